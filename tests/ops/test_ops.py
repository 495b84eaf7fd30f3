"""Every case, in onnxruntime at each opset, against what TensorFlow computed for it."""

import pytest
from op_nodes import OPSETS, Nodes
from recordings import recorded
from support import ROOT, assert_same, convert, refusal, unmoor

CASES = recorded("ops_*")


def replay(recording, opset, output):
    print(f"opset {opset}: {recording}")
    notes = recording.notes
    args = (recording.model, output, *recording.options, "--opset", opset)
    if opset < notes["opset"]:
        assert "needs-opset" in refusal(*args)
        return
    converted = convert(*args)
    for got, want in zip(converted(*recording.inputs), recording.outputs, strict=True):
        assert_same(got, want, atol=notes["atol"])
    if notes["nodes"]:
        Nodes(**notes["nodes"]).check(converted)


@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, tmp_path):
    for recording in CASES[name]:
        for opset in OPSETS:
            replay(recording, opset, tmp_path / "model.onnx")


def test_the_page_of_ops_is_current():
    assert unmoor("ops").stdout in (ROOT / "docs/ops.md").read_text(), "paste `unmoor ops` into docs/ops.md"
