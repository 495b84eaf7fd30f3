"""Options are declared once, and none is passed over in silence."""

import re

import numpy as np
import pytest
import support
from support import ROOT

import unmoor

TINY_CNN = ROOT / "examples/tiny_cnn"
AGENT = ROOT / "examples/cartpole.zip"
H5 = ROOT / "tests/data/keras/old_h5_groups/model.h5"
GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "one" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape {} float_val: 1 } } } }
node { name: "scale" op: "PlaceholderWithDefault" input: "one"
       attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Mul" input: "x" input: "scale" }
"""


@pytest.fixture
def graph(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(GRAPH)
    return tmp_path / "graph.pbtxt"


def warned_of(model, output, *args):
    result = support.unmoor("convert", model, "-o", output, *args)
    assert result.returncode == 0, result.stderr
    return re.findall(r"warning\[\w+-option\].*\n  at: (.*)", result.stderr)


@pytest.mark.parametrize(
    ("model", "args", "unread"),
    [
        (TINY_CNN, "--to saved-model --float16 --opset 13", ["--opset", "--float16"]),
        (TINY_CNN, "--to saved-model --large_model --rename-inputs x", ["--large_model"]),
        (TINY_CNN, "--select nope --tag serve --signature serving_default", ["--select"]),
        (TINY_CNN, "--float16 --opset 13 --extra_opset a:1 --custom-ops B --continue_on_error", []),
        (AGENT, "--signature_def nope --use-graph-names", ["--signature_def", "--use-graph-names"]),
        (H5, "--select nope --continue_on_error", ["--select", "--continue_on_error"]),
    ],
)
def test_an_option_that_nothing_read_draws_a_warning(model, args, unread, tmp_path):
    assert warned_of(model, tmp_path / "out", *args.split()) == unread


def test_options_that_do_nothing_in_a_graph(graph, tmp_path):
    assert warned_of(graph, tmp_path / "m.onnx", "--use_default", "scale") == []
    assert warned_of(graph, tmp_path / "m.onnx", "--use_default", "x") == ["--use_default"]
    assert warned_of(graph, tmp_path / "m.onnx", "--tag", "serve") == ["--tag"]


def test_inspect_reports_them_too():
    report = support.inspect(AGENT, "--tag", "serve")
    assert report["converts"]
    assert [finding["place"] for finding in report["findings"]] == ["--tag"]


@pytest.mark.parametrize(
    ("model", "name", "args"),
    [
        (H5, "m.onnx", "--signature_def s"),
        (H5, "m.keras", "--float16"),
        (TINY_CNN, "m.onnx", "--activation relu"),
        (AGENT, "m.onnx", "--weights w.h5"),
    ],
)
def test_some_are_refused(model, name, args, tmp_path):
    flag, *value = args.split()
    messages = support.refusal(model, tmp_path / name, flag, *value)
    assert re.search(rf"error\[unsupported-option\].*\n  at: {flag}\n", messages)


def test_python_hears_of_keywords(tmp_path):
    with pytest.raises(unmoor.Error) as raised:
        unmoor.convert(TINY_CNN, tmp_path / "m.onnx", signature="nope")
    [finding] = raised.value.findings
    assert finding.place == "signature"
    assert "Pass `signature` with" in finding.advice

    with pytest.warns(unmoor.ModelWarning, match="external_data: "):
        unmoor.convert(TINY_CNN, tmp_path / "m", to="saved-model", external_data=True)
    assert "leave `opset` out" in unmoor.inspect(TINY_CNN, opset=7).findings[0].advice


@pytest.mark.parametrize("shape", [[np.int64(2), 12, np.int32(12), None], np.array([2, 12, 12, -1])])
def test_a_shape_may_hold_numpys_integers(shape):
    assert unmoor.inspect(TINY_CNN, inputs={"image": shape}).inputs[0].shape[:3] == [2, 12, 12]


def test_more_domains_are_pairs(tmp_path):
    unmoor.convert(TINY_CNN, tmp_path / "m.onnx", extra_opsets=[("a.b", 3)])
    imported = support.Converted(tmp_path / "m.onnx").proto.opset_import
    assert ("a.b", 3) in [(opset.domain, opset.version) for opset in imported]


def test_the_docs_have_every_keyword():
    page = (ROOT / "docs/python.md").read_text()
    assert [keyword for keyword, _ in unmoor._core.files.option_forms() if f"`{keyword}`" not in page] == []
