"""The page of each shared case against the case's own file, and its options against `convert`."""

import json
import random
import shlex
from collections import Counter

import pytest
from pages import chromium, data_of, shared_cases, tab_in, tensor_name

pytestmark = [pytest.mark.shared_cases, pytest.mark.xdist_group("pages")]

# Finds a tensor as a user would, and gives the options that are then offered.
OPTIONS_OF = """(name) => {
  const field = document.getElementById("search");
  field.value = name;
  field.dispatchEvent(new Event("input"));
  document.querySelector("#matches button").click();
  return [...document.querySelectorAll("#details .option code")].map((code) => code.textContent);
}"""


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Each case, with its page and the report that the same command printed."""
    folder, made = tmp_path_factory.mktemp("pages"), []
    for case in shared_cases():
        page = folder / f"{case.folder.name}.html"
        result = case.run("inspect", *case.args, "--html", page, "--json")
        assert result.returncode == 0, (case, result.stderr)
        made.append((case, page, json.loads(result.stdout)))
    return made


def test_the_drawn_nodes_ops_and_edges_are_those_of_the_source(pages):
    from source_graphs import CHECKS

    checked = Counter()
    for case, page, report in pages:
        data, path = data_of(page), case.folder / report["file"]
        assert data["nodes"] or not report["converts"], case
        # An agent holds no graph, and no reader but ours finds the one inside a pickle.
        is_pickled = path.read_bytes()[:1] == b"\x80" if path.is_file() else True
        if data["nodes"] and report["format"] in CHECKS and not is_pickled:
            CHECKS[report["format"]](data, path)
            checked[report["format"]] += 1
    assert checked.keys() == CHECKS.keys() - {"keras_json"} and checked.total() > 700


@pytest.mark.parametrize("name", ["cartpole_checkpoint", "keras3_cnn_keras", "made-cnn-float32"])
@pytest.mark.parametrize("change", [{"op": "Other"}, {"inputs": [[0, 0]]}], ids=["op", "edge"])
def test_the_comparison_notices_a_wrong_node(name, change, pages):
    from source_graphs import CHECKS

    [(case, page, report)] = [own for own in pages if own[0].folder.name == name]
    data = data_of(page)
    data["nodes"][-1] |= change
    with pytest.raises(AssertionError):
        CHECKS[report["format"]](data, case.folder / report["file"])


def test_the_figures_are_those_of_the_json(pages):
    for number, (case, page, report) in enumerate(pages):
        data = data_of(page)
        assert data["report"] == report, case
        if number % 8 == 0:
            assert json.loads(case.run("inspect", *case.args, "--json").stdout) == report, case
        if not data["nodes"]:
            continue
        totals = [
            sum(own.get("parameters", 0) for own in parts) for parts in (data["nodes"], report["layers"])
        ]
        assert totals == [report["parameters"]["count"]] * 2, case
        outputs = {own["name"] for own in report["outputs"] if not own["name"].endswith("/updated")}
        assert outputs <= {name for name, *_ in data["outputs"]}, case


def offering(data, key):
    """The names of the tensors that have an option, and are no inputs."""
    return [
        tensor_name(data, (position, index))
        for position, node in enumerate(data["nodes"])
        for index, output in enumerate(node["outputs"])
        if output.get(key) and "input" not in output
    ]


def failure(case, options, output):
    """Why a case does not convert with these options in place of its own of the same names."""
    args = list(case.args)
    for flag in {"--inputs", "--outputs"} & {word.split("=")[0] for word in options} & set(args):
        del args[args.index(flag) : args.index(flag) + 2]
    result = case.run("convert", *args, *options, "-o", output)
    return [f"{case.folder.name} {options}: {result.stderr}"] if result.returncode else []


def test_an_output_that_each_page_offers_converts(pages, tmp_path):
    failures, tried = [], 0
    for case, page, _ in pages:
        if names := offering(data_of(page), "as_output"):
            name = random.Random(case.folder.name).choice(names)
            failures += failure(case, [f"--outputs={name}"], tmp_path / "m.onnx")
            tried += 1
    assert not failures, "\n".join(failures)
    assert tried > 750


@pytest.mark.browser
@pytest.mark.parametrize("step", [20, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_the_options_of_a_selected_node_convert(step, pages, tmp_path):
    failures, flags = [], Counter()
    with chromium() as browser, tab_in(browser) as tab:
        for case, page, _ in pages[::step]:
            tab.goto(page.as_uri())
            options = tab.locator(".option code").all_text_contents()
            if names := offering(data_of(page), "as_input"):
                options += tab.evaluate(OPTIONS_OF, random.Random(case.folder.name).choice(names))[:2]
            for option in map(shlex.split, options):
                failures += failure(case, option, tmp_path / "m.onnx")
                flags[option[0]] += 1
    assert not failures, "\n".join(failures)
    assert min(flags["--inputs"], flags["--outputs"]) > 400 / step
