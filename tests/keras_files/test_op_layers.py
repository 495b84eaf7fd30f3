"""The functions of TensorFlow and of `keras.ops`, as op layers, give what Keras gave."""

import pytest
from recordings import recorded
from support import assert_same, convert

CASES = recorded("op_layers_*")


@pytest.mark.parametrize("name", CASES)
def test_each_output_matches_keras(name, tmp_path):
    (recording,) = CASES[name]
    converted = convert(recording.model, tmp_path / "model.onnx")
    outputs = zip(converted.outputs, converted(*recording.inputs), recording.outputs, strict=True)
    wrong = {}
    for layer, got, want in outputs:
        try:
            assert_same(got, want, atol=2e-5)
        except AssertionError as error:
            wrong[layer] = " ".join(str(error).split())[:300]
    assert not wrong, "\n".join(f"{layer}: {fault}" for layer, fault in wrong.items())
