"""What the page holds is true of the model. No browser is needed to see that."""

import json

import page_models
import pytest
from hostile_files import architecture, capped, const, function, functional, graph, layer, node
from page_models import FLOAT, X, dense, func
from pages import data_of, drawn, reads, write_page
from support import ROOT, convert, inspect, unmoor

DATA = ROOT / "tests/data/tensorflow"
EXAMPLE = ROOT / "examples/tiny_cnn"


@pytest.fixture
def page_of(tmp_path):
    return lambda model, *args: write_page(tmp_path / "m.html", model, *args)


def regions_around(data, name):
    names, region = [], drawn(data)[name].get("region")
    while region is not None:
        names.insert(0, (data["regions"][region]["kind"], data["regions"][region]["name"]))
        region = data["regions"][region]["parent"]
    return names


def cuts_at(data, name):
    position = data["nodes"].index(drawn(data)[name])
    return data["cuts"]["before"][data["cuts"]["of_node"][str(position)]], data["cuts"]["after"]


def test_a_node_is_drawn_as_itself_where_the_loss_computes_the_same(page_of):
    outputs = "loss/add_2:0,output/Softmax:0"
    data = page_of(DATA / "cartpole_checkpoint", "--outputs", outputs)
    softmax = drawn(data)["output/Softmax"]
    assert (softmax["op"], reads(data, softmax)) == ("Softmax", ["model/pi/add:0"])


def test_the_page_and_the_terminal_have_one_report(tmp_path):
    model = DATA / "cartpole_checkpoint"
    screen = unmoor("inspect", model, "--html", tmp_path / "m.html").stdout
    report = data_of(tmp_path / "m.html")["report"]
    assert report == inspect(model) and screen == unmoor("inspect", model).stdout
    assert (report["parameters"]["count"], len(report["outputs"])) == (4610, 1)


@pytest.mark.parametrize(
    ("option", "name", "weights"),
    [
        ("--outputs", "functional_1/re_lu_1/Relu:0", 56),
        ("--inputs", "functional_1/re_lu_1/Relu:0", 303),
        ("--outputs", "functional_1/conv2d_1/convolution:0", 36),
    ],
)
def test_a_cut_inside_a_function_leaves_only_its_own_weights(option, name, weights, page_of):
    data = page_of(EXAMPLE, option, name)
    assert data["report"]["parameters"]["count"] == weights
    assert sum(own.get("parameters", 0) for own in data["nodes"]) == weights
    assert all("parameters" not in own for own in data["nodes"] if own["op"] == "Relu")


def test_a_shared_layer_is_drawn_for_each_call_and_a_nested_model_as_its_layers(page_of, tmp_path):
    inner = functional("inner", [layer("ReLU", "act", [("x", 0)])], ("act", 0), [("twice", 1)])
    twice = layer("Softmax", "twice", [("x", 0)], [("twice", 0)])
    data = page_of(architecture(tmp_path, functional("m", [twice, inner], ("inner", 1))))
    assert [(own["name"], own.get("inputs")) for own in data["nodes"]] == [
        ("x", None),
        ("twice", [[0, 0]]),
        ("twice", [[1, 0]]),
        ("inner/act", [[2, 0]]),
    ]
    # By its name, `--outputs` means the first call, and `--inputs` is refused.
    first, second = (own["outputs"][0] for own in data["nodes"][1:3])
    assert "as_output" in first and not {"as_input"} & first.keys()
    assert not {"as_output", "as_input"} & second.keys()


def test_loops_and_branches_are_regions_whose_nodes_offer_no_option(page_of, tmp_path):
    data = page_of(page_models.loop(tmp_path))
    in_body = [("loop", "repeat"), ("part", "body")]
    assert regions_around(data, "goes_on") == [("loop", "repeat"), ("part", "condition")]
    assert regions_around(data, "grown") == [*in_body, ("branch", "choice"), ("part", "else")]
    assert reads(data, drawn(data)["v"]) == ["start:0", "choice:0"]
    offering = {name for name, own in drawn(data).items() if own["outputs"][0].get("as_output")}
    assert offering == {"start", "repeat", "y"}


def test_a_branch_of_tensorflow_1_is_a_region(page_of):
    data = page_of(DATA / "tf1_cond_is_training")
    switches = [name for name, own in drawn(data).items() if own["op"] == "Switch"]
    assert switches and all(regions_around(data, name)[0][0] == "branch" for name in switches)
    assert not any(output.get("as_output") for name in switches for output in drawn(data)[name]["outputs"])


def test_a_finding_marks_all_its_nodes_and_each_has_cuts_that_convert(page_of, tmp_path):
    model = page_models.refused(tmp_path, count=18)
    data = page_of(model)
    assert data["report"]["findings"][0]["place"].endswith("and 17 more")
    assert [data["nodes"][at]["name"] for at in data["marks"][0]] == [f"odd{at}" for at in range(18)]
    before, after = cuts_at(data, "odd9")
    assert (before["outputs"], after["inputs"]) == (["before/Relu:0"], ["odd17:0"])
    assert convert(model, tmp_path / "a.onnx", "--outputs", *before["outputs"]).outputs == before["outputs"]
    assert convert(model, tmp_path / "b.onnx", "--inputs", *after["inputs"]).outputs == ["after/Relu:0"]
    assert not drawn(data)["after/Relu"]["outputs"][0].get("as_output")


def test_the_cuts_around_a_refused_node_in_a_loop_lie_outside_it(page_of, tmp_path):
    model = page_models.loop(tmp_path)
    model.write_text(model.read_text().replace("'Exp'", "'Unheard'"))
    before, after = cuts_at(page_of(model), "grown")
    assert (before["outputs"], after["inputs"]) == (["start:0"], ["repeat:0[-1,6]"])


def test_a_cut_that_does_not_convert_gives_way_to_the_next(page_of, tmp_path):
    # Nothing tells the type of `odd`, so it cannot be an input.
    nodes = [X, node("odd", "Unheard", "x"), node("typed", "Neg", "odd", T=FLOAT), node("y", "Exp", "typed")]
    before, after = cuts_at(page_of(graph(tmp_path, nodes)), "odd")
    assert (before["kind"], after["inputs"]) == ("none", ["typed:0"])


def test_no_cut_is_offered_where_none_converts(page_of, tmp_path):
    layers = [layer("ReLU", "a", [("x", 0)]), layer("Mine", "b", [("a", 0)]), layer("ReLU", "c", [("b", 0)])]
    before, after = cuts_at(page_of(architecture(tmp_path, functional("m", layers, ("c", 0)))), "b")
    assert before["outputs"] == ["a"]
    assert after["kind"] == "none" and "--inputs 'b[" in after["reason"]


def test_missing_weights_are_marked_at_the_nodes_that_read_them(page_of):
    data = page_of(DATA / "cartpole_meta_only")
    assert [data["nodes"][at]["op"] for at in data["marks"][0]] == ["MatMul", "Add"] * 3


def test_no_input_is_offered_whose_type_the_file_does_not_tell(page_of, tmp_path):
    # The type that `Less` has as an attribute is that of its inputs.
    nodes = [X, node("n", "Neg", "x", T=FLOAT), node("is_less", "Less", "n", "x", T=FLOAT)]
    data = page_of(graph(tmp_path, [*nodes, node("y", "LogicalNot", "is_less")]))
    assert [name for name, own in drawn(data).items() if own["outputs"][0].get("as_input")] == ["x", "n"]


def test_a_name_that_a_list_would_split_is_not_offered(page_of, tmp_path):
    data = page_of(graph(tmp_path, [X, node("a,b", "Neg", "x", T=FLOAT), node("y", "Exp", "a,b")]))
    assert not {"as_output", "as_input"} & drawn(data)["a,b"]["outputs"][0].keys()


def test_a_constant_of_a_function_that_is_called_twice_counts_once(tmp_path):
    body = [const("c", [1, 2], [6]), node("y", "Mul", "x", "c:output:0")]
    calls = [node("a", "PartitionedCall", "x", f=func("f")), node("b", "PartitionedCall", "a", f=func("f"))]
    model = graph(tmp_path, [X, *calls, *dense("last", "b")], [function("f", "x", body, "y:z:0")])
    assert inspect(model)["parameters"] == {"count": 42, "bytes": 168}


@pytest.mark.slow
def test_calls_that_double_at_each_level_are_not_drawn_without_end(tmp_path):
    def twice(at):
        calls = [node("a", f"f{at}", "x"), node("b", f"f{at}", "a:r0:0")]
        return function(f"f{at + 1}", "x", calls, "b:r0:0")

    first = function("f0", "x", [node("y", "Identity", "x")], "y:y:0")
    model = graph(tmp_path, [X, node("y", "f17", "x")], [first, *map(twice, range(17))])
    result = capped("inspect", model, "--html", tmp_path / "m.html", "--json")
    assert json.loads(result.stdout)["converts"] and data_of(tmp_path / "m.html")["nodes"] == []


@pytest.mark.slow
def test_the_cuts_of_many_refused_nodes_are_not_all_tried(tmp_path):
    count = 5000
    steps = [node(f"n{at + 1}", "Neg", f"n{at}" if at else "x") for at in range(count)]
    unknown = [node(f"odd{at}", f"Unheard{at}", f"n{at + 1}") for at in range(count)]
    last = node("y", "AddN", *(f"odd{at}" for at in range(count)))
    capped("inspect", graph(tmp_path, [X, *steps, *unknown, last]), "--html", tmp_path / "m.html")
    data = data_of(tmp_path / "m.html")
    kinds = [cut["kind"] for cut in data["cuts"]["before"]]
    assert len(kinds) == count and kinds[0] == "found" and kinds[-1] == "untried"
