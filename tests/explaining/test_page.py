"""The page in headless Chromium: in a wide, light window and in a narrow, dark one."""

import json
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import page_models
import pytest
from pages import chromium, tab_in, write_page
from playwright.sync_api import expect
from support import ROOT, convert

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("page")]
expect.set_options(timeout=60_000)

DATA = ROOT / "tests/data/tensorflow"
EXAMPLE = ROOT / "examples/tiny_cnn"
GEOMETRY = Path(__file__).with_name("page_geometry.js").read_text()


def near(point):
    """A stroke may grow as its box is selected."""
    return pytest.approx(point, abs=3)


class Page:
    """A tab, with what a user does there."""

    def __init__(self, tab, folder):
        self.tab, self.folder = tab, folder

    def open(self, model, *args):
        self.data = write_page(self.folder / "m.html", model, *args)
        self.tab.goto((self.folder / "m.html").as_uri())
        return self.tab

    def box(self, name):
        return self.tab.locator(f".handle[aria-label^={json.dumps(name + ' ·', ensure_ascii=False)}]")

    def place_of(self, name):
        area = self.box(name).bounding_box()
        return area["x"], area["y"]

    def shows(self, name):
        box, window = self.box(name).bounding_box(), self.tab.locator("#graph").bounding_box()
        sides = ("x", "width"), ("y", "height")
        return all(window[at] <= box[at] <= window[at] + window[size] - box[size] for at, size in sides)

    def press(self, *keys):
        for key in keys:
            self.tab.keyboard.press(key)

    def search(self, text):
        self.press("/")
        self.tab.fill("#search", text)

    def go_to(self, text):
        self.search(text)
        self.press("Enter")

    def texts(self, selector):
        return self.tab.locator(selector).all_text_contents()

    def listed(self, section):
        return self.texts(f"section[aria-label='{section}'] .name:visible")

    def selected(self):
        return self.tab.text_content("#details h1")

    def options(self):
        return self.texts("#details .option code")


@pytest.fixture(scope="module")
def tab_of():
    """Gives one tab for each window, since a new one costs more than a test."""
    with chromium() as browser, ExitStack() as stack:
        tabs = {}

        def tab(width, scheme):
            settings = {
                "viewport": {"width": width, "height": 800},
                "color_scheme": scheme,
                "permissions": ["clipboard-read", "clipboard-write"],
            }
            if (width, scheme) not in tabs:
                tabs[width, scheme] = stack.enter_context(tab_in(browser, **settings))
            return tabs[width, scheme]

        yield tab


@pytest.fixture(params=[(1280, "light"), (390, "dark")], ids=["wide", "narrow"])
def page(request, tab_of, tmp_path):
    return Page(tab_of(*request.param), tmp_path)


@pytest.fixture
def wide(tab_of, tmp_path):
    return Page(tab_of(1280, "light"), tmp_path)


def test_a_node_shows_what_it_is_and_both_its_options_convert(page, tmp_path):
    tab = page.open(EXAMPLE)
    page.box("functional_1/conv2d_1").click()
    page.box("functional_1/conv2d_1/convolution").click()
    assert tab.text_content("#details .op") == "Conv2D · 36 weights"
    assert dict(zip(page.texts("dt"), page.texts("dd"), strict=True))["padding"] == "VALID"
    assert page.listed("Inputs") == ["serving_default_image:0"]
    assert page.texts("[aria-label=Weights] .quiet") == ["float32 [3, 3, 1, 4]"]
    ending, starting = (convert(EXAMPLE, tmp_path / "m.onnx", *shlex.split(own)) for own in page.options())
    assert ending.outputs == starting.inputs == ["functional_1/conv2d_1/convolution:0"]


def test_copied_is_said_only_when_it_was_and_then_goes(wide):
    tab = wide.open(EXAMPLE)
    wide.go_to("Relu")
    tab.locator("#details .option button").first.click()
    tab.wait_for_function("() => document.getElementById('message').textContent")
    assert tab.text_content("#message") == "Copied"
    assert tab.evaluate("navigator.clipboard.readText()") == wide.options()[0]
    expect(tab.locator("#message")).to_be_hidden()
    tab.evaluate("() => { navigator.clipboard.writeText = () => Promise.reject(new Error()); }")
    tab.locator("#details .option button").last.click()
    expect(tab.locator("#message")).to_contain_text("copy it yourself")
    assert tab.evaluate("String(getSelection())") == wide.options()[1]


def test_each_output_of_a_node_has_its_own_edge_and_options(page, tmp_path):
    model = page_models.split(tmp_path)
    tab = page.open(model)
    tab.locator(".shape", has_text=":2 [?, 2]").click()
    assert page.options() == ["--outputs split:2", "--inputs 'split:2[-1,2],x:0,offset:0'"]
    assert len(convert(model, tmp_path / "m.onnx", *shlex.split(page.options()[1])).inputs) == 3
    page.go_to("first/sum")
    tab.locator("[aria-label=Inputs] button", has_text="split:2").click()
    assert (page.selected(), page.options()[0]) == ("split", "--outputs split:2")


def test_an_edge_between_scopes_shows_the_data_and_lists_the_rest(page, tmp_path):
    tab = page.open(page_models.split(tmp_path))
    tab.locator(".shape", has_text="[?, 2] +2").click()
    assert (page.selected(), page.options()[0]) == ("first/sum:0", "--outputs first/sum:0")
    assert sorted(page.listed("Also on this edge")) == ["first/rate:0", "first/sizes:0"]


def test_a_loop_is_a_region_and_says_why_its_nodes_have_no_option(page, tmp_path):
    tab = page.open(page_models.loop(tmp_path))
    page.go_to("doubled")
    assert page.texts("#breadcrumb button") == ["Model", "repeat", "body", "choice", "then", "doubled"]
    assert tab.locator(".loop .branch .selected.node").count() == 1
    assert page.options() == [] and "inside a loop or a branch" in tab.text_content("#details")


def test_a_finding_leads_to_all_its_nodes_and_to_cuts_that_convert(page, tmp_path):
    model = page_models.refused(tmp_path, count=18)
    tab = page.open(model)
    assert tab.locator(".box.error").count() == 18
    tab.locator("#findings .more").click()
    tab.locator("#findings button", has_text="odd16").click()
    assert page.selected() == "odd16" and page.shows("odd16")
    assert page.options() == ["--outputs before/Relu:0", "--inputs odd17:0"]
    assert all(convert(model, tmp_path / "m.onnx", *shlex.split(own)).ops["Relu"] for own in page.options())


@pytest.mark.parametrize(
    "model",
    [
        page_models.loop,
        page_models.split,
        lambda _: EXAMPLE,
        lambda _: DATA / "tf1_cond_is_training",
        lambda _: ROOT / "tests/data/keras/tf115_lstm_h5/model.h5",
    ],
    ids=["loop", "split", "saved_model", "branch", "keras"],
)
def test_lines_join_the_nodes_that_read_each_other_and_cross_no_text(model, wide, tmp_path):
    tab = wide.open(model(tmp_path))
    assert tab.evaluate(GEOMETRY)["crossed"] == []
    while (closed := tab.locator(".handle[aria-expanded=false]")).count():
        closed.first.dispatch_event("click")
    picture = tab.evaluate(GEOMETRY)
    nodes = wide.data["nodes"]
    names = {at: f"{own['name']} · {own['op']}" for at, own in enumerate(nodes) if not own.get("is_stored")}
    edges = {(names[at], names[to]) for to in names for at, _ in nodes[to].get("inputs", []) if at in names}
    assert sorted(picture["boxes"]) == sorted(names.values())
    assert set(map(tuple, picture["edges"])) == edges and picture["crossed"] == []


def test_a_scope_stays_in_its_place_as_it_opens_and_closes(page, tmp_path):
    page.open(page_models.chain(tmp_path, 40))
    page.go_to("block20/Relu")
    page.press("Escape", "Escape")
    place = page.place_of("block20")
    for is_open in ("false", "true", "false"):
        page.box("block20").click()
        assert page.box("block20").get_attribute("aria-expanded") == is_open
        assert page.place_of("block20") == near(place) and page.shows("block20")


def test_the_background_drags_and_closes_nothing(page):
    tab = page.open(EXAMPLE)
    boxes = tab.locator(".box").count()
    frame = tab.locator(".open > .frame").bounding_box()
    tab.mouse.click(frame["x"] + 4, frame["y"] + 100)
    x, y = page.place_of("functional_1/dense_1")
    area = page.box("functional_1/conv2d_1").bounding_box()
    tab.mouse.move(area["x"] + 10, area["y"] + 10)
    tab.mouse.down()
    tab.mouse.move(area["x"] + 40, area["y"] + 60, steps=2)
    tab.mouse.up()
    assert page.place_of("functional_1/dense_1") == near((x + 30, y + 50))
    assert tab.locator(".box").count() == boxes and tab.locator(".selected").count() == 0


def test_zoom_keeps_the_point_under_the_pointer_and_fit_and_overview_lead_back(page, tmp_path):
    tab = page.open(page_models.chain(tmp_path, 30))
    start, before = page.place_of("block3"), page.box("block3").bounding_box()
    assert page.shows("x") and not page.shows("block29")
    tab.mouse.move(before["x"], before["y"])
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, -100)
    tab.keyboard.up("Control")
    expect(tab.locator("#sheet")).not_to_have_attribute("transform", re.compile(r"scale\(1\)"))
    assert page.box("block3").bounding_box()["width"] > 1.2 * before["width"]
    assert page.place_of("block3") == near(start)
    tab.click("#fit")
    assert page.shows("x") and page.shows("block29")
    page.box("block1").click()
    tab.click("#overview")
    assert page.place_of("block3") == near(start) and tab.locator(".open").count() == 0


def test_search_takes_printed_names_and_ranks_its_hits(page):
    page.open(DATA / "cartpole_checkpoint")
    page.search("OUTPUT/softmax:0")
    assert page.texts("#matches .row span") == ["output/Softmax", "Softmax · float32 [?, 2]"]
    page.search("tanh_2")
    assert page.texts("#matches .name") == ["model/Tanh_2"]
    page.search("reshape")
    assert page.texts("#matches .name") == ["model/flatten/Reshape", "model/flatten/Reshape/shape"]
    page.go_to("model/pi/w")
    assert page.selected() == "model/pi/MatMul" and page.shows("model/pi/MatMul")


def test_search_reaches_every_hit(wide, tmp_path):
    tab = wide.open(page_models.chain(tmp_path, 210))
    wide.search("relu")
    assert tab.text_content("#matches h2") == "210 found"
    tab.click("#matches .more")
    tab.locator("#matches .row").nth(209).click()
    assert wide.selected() == "block209/Relu" and wide.shows("block209/Relu")


def test_findings_and_likely_outputs_come_first_with_the_figures_of_the_report(page):
    tab = page.open(DATA / "cartpole_checkpoint")
    report = page.data["report"]
    page.press("d")
    assert page.texts("#summary h2")[:4] == ["Findings", "Likely outputs", "Inputs", "Outputs"]
    assert "4,610 parameters · converts" in tab.text_content("#about")
    assert page.texts(".finding strong") == [
        f"{own['severity']}: {own['code']}" for own in report["findings"]
    ]
    for section, key in (("Likely outputs", "likely_outputs"), ("Inputs", "inputs"), ("Outputs", "outputs")):
        assert page.listed(section) == [own["name"] for own in report[key]]


def test_the_keyboard_alone_opens_a_scope_and_copies_an_option(page, tmp_path):
    tab = page.open(page_models.chain(tmp_path, 20))
    page.press("g", *["ArrowDown"] * 14, "Enter", "ArrowDown", "Enter")
    assert page.selected() == "block12/MatMul"
    page.press("Tab", "Tab", "Enter")
    tab.wait_for_function("() => document.getElementById('message').textContent")
    assert tab.evaluate("navigator.clipboard.readText()") == "--outputs block12/MatMul:0"
    assert page.shows("block12/MatMul")
    page.press("g", "Escape", "Enter")
    assert page.selected() == "block12" and tab.locator(".open").count() == 0
    page.search("relu")
    page.press("ArrowDown", "ArrowDown", "Enter")
    assert page.selected() == "block1/Relu"


def lightness(tab, selector, style):
    colour = tab.locator(selector).first.evaluate(f"(element) => getComputedStyle(element).{style}")
    return sum(map(int, colour.removeprefix("rgb(").removesuffix(")").split(","))) / 3


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [390, 1280])
def test_the_panel_folds_and_the_colours_follow_the_system(width, scheme, tab_of, tmp_path):
    tab = Page(tab_of(width, scheme), tmp_path).open(EXAMPLE)
    assert tab.is_visible("#panel") == (width > 390)
    for _ in range(2):
        taken = 360 if width > 390 and tab.is_visible("#panel") else 0
        graph = tab.locator("#graph").bounding_box()
        assert graph["width"] == width - taken and graph["height"] > 300
        assert tab.evaluate("document.documentElement.scrollWidth") == width
        tab.click("#fold")
    backgrounds = [("body", "backgroundColor"), ("aside", "backgroundColor"), (".weighted > .frame", "fill")]
    inks = [("body", "color"), ("#graph text", "fill"), (".detail", "fill")]
    light, dark = (backgrounds, inks) if scheme == "light" else (inks, backgrounds)
    assert min(lightness(tab, *own) for own in light) > 160 > 110 > max(lightness(tab, *own) for own in dark)


def test_a_model_that_cannot_be_drawn_still_shows_why(page):
    tab = page.open(DATA / "cartpole_outside_graph/model")
    page.press("g", "ArrowDown", "f", "o")
    assert tab.is_visible("#empty") and "empty-graph" in tab.inner_text("#findings")


@pytest.mark.parametrize("name", ["<b>it's<!--</script><img src=x onerror=document.title='run'>", "-$(x)"])
def test_names_stay_text(name, wide, tmp_path):
    (model := tmp_path / "m.pbtxt").write_text(
        "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
        f"node {{ name: {json.dumps(name)} op: 'Neg' input: 'x' }}"
        f"node {{ name: 'y' op: {json.dumps(name)} input: {json.dumps(name)} }}"
    )
    tab = wide.open(model)
    assert name in tab.text_content("#findings")
    wide.go_to(name)
    assert wide.selected() == name and tab.locator("img, b").count() == 0
    assert convert(model, tmp_path / "m.onnx", *shlex.split(wide.options()[0])).outputs == [f"{name}:0"]
