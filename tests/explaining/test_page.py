"""The HTML page, in headless Chromium."""

import json
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import convert, unmoor
from tf_models import DATA, EXAMPLE

pytestmark = pytest.mark.browser


@pytest.fixture
def open_page(tmp_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], offline=True).new_page()
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))

        def open_model(model):
            assert unmoor("inspect", model, "--html", tmp_path / "m.html").returncode == 0
            page.goto((tmp_path / "m.html").as_uri())
            return page

        yield open_model
        browser.close()
    assert errors == [] and all(url.endswith("m.html") for url in requests)


def test_scopes_open_and_a_click_copies_an_option_that_works(open_page, tmp_path):
    page = open_page(EXAMPLE)
    assert page.locator(".shape", has_text="[?, 10, 10, 4]").count() == 3
    assert page.locator("svg text", has_text="BiasAdd").count() == 0
    page.locator("svg text", has_text="+ conv2d_1").click()
    page.locator("svg text", has_text="BiasAdd").first.click()
    option = page.evaluate("navigator.clipboard.readText()")
    assert option == page.inner_text("#copied") == "--outputs functional_1/conv2d_1/BiasAdd:0"
    assert dict(convert(EXAMPLE, tmp_path / "m.onnx", *shlex.split(option)).ops) == {
        "Transpose": 2,
        "Conv": 1,
    }
    page.locator("svg text", has_text="conv2d_1").click()
    assert page.locator("svg text", has_text="BiasAdd").count() == 0


def test_search_reveals_a_node_and_findings_are_marked(open_page):
    page = open_page(DATA / "cartpole_checkpoint")
    assert page.locator(".box.warning").count() == 1
    page.fill("#search", "OUTPUT/softmax")
    page.locator("#matches").get_by_text("output/Softmax", exact=True).click()
    assert page.locator(".found > text").first.text_content() == "Softmax"


def test_a_model_that_cannot_be_drawn_still_shows_why(open_page):
    assert "empty-graph" in open_page(DATA / "cartpole_outside_graph/model").inner_text("#findings")


def test_names_stay_text(open_page, tmp_path):
    name = "<b>it's<!--</script><img src=x onerror=document.title='run'>"
    (model := tmp_path / "m.pbtxt").write_text(
        "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
        f"node {{ name: {json.dumps(name)} op: 'Unheard' input: 'x' }}"
    )
    page = open_page(model)
    assert name in page.inner_text("#findings") and page.locator("img, b").count() == 0
    page.locator(".box.error").click()
    assert shlex.split(page.inner_text("#copied")) == ["--outputs", f"{name}:0"]
