"""Every case, in onnxruntime at each opset, against what TensorFlow computed for it."""

import re

import pytest
from op_nodes import OPSETS, Nodes
from recordings import recorded
from support import ROOT, Converted, assert_same, convert, refusal, unmoor

CASES = recorded("ops_*")


def usual_opset(recording):
    return 17 if recording.notes["opset"] <= 17 else OPSETS[-1]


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
        replay(recording, usual_opset(recording), tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow_at_the_other_opsets(name, tmp_path):
    for recording in CASES[name]:
        for opset in OPSETS:
            if opset != usual_opset(recording):
                replay(recording, opset, tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_an_early_opset_is_exact_or_names_the_first_that_is(name, tmp_path):
    recording, output = CASES[name][0], tmp_path / "model.onnx"
    opset = 11
    result = unmoor("convert", recording.model, "-o", output, *recording.options, "--opset", opset)
    if result.returncode == 0:
        converted = Converted(output, result.stderr)
    else:
        needed = re.search(r"needs-opset.*Pass --opset (\d+)", result.stderr, re.S)
        assert needed and opset < int(needed[1]) <= recording.notes["opset"], result.stderr
        converted = convert(recording.model, output, *recording.options, "--opset", needed[1])
    for got, want in zip(converted(*recording.inputs), recording.outputs, strict=True):
        assert_same(got, want, atol=recording.notes["atol"])


def test_the_page_of_ops_is_current():
    assert unmoor("ops").stdout in (ROOT / "docs/ops.md").read_text(), "paste `unmoor ops` into docs/ops.md"
