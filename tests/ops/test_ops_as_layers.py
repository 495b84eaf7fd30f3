"""The op cases again, with each node of their graphs as an op layer of a Keras model."""

import numpy as np
import op_signatures
import pytest
import tensorflow as tf
import tf_keras
from nodes_as_layers import NotForKeras, architecture, write_h5
from recordings import recorded
from support import assert_same, convert


def models_of(recordings):
    """One draw with fixed and one with open sizes. An input of Keras always has a rank."""
    draws = {draw.notes["shapes"]: draw for draw in recordings if draw.notes["shapes"] != "any"}
    try:
        return [(draw, architecture(draw)) for draw in draws.values()]
    except NotForKeras:
        return []


ALL_CASES = recorded("ops_*")
CASES = {name: models for name, draws in ALL_CASES.items() if (models := models_of(draws))}


def assert_as_recorded(outputs, recording):
    for got, want in zip(outputs, recording.outputs, strict=True):
        # A Keras model is computed in float32, even where it has half precision.
        rounded = got.astype(want.dtype) if want.dtype == np.float16 else got
        assert_same(rounded, want, atol=recording.notes["atol"])


@pytest.mark.parametrize("name", CASES)
def test_matches_tensorflow(name, tmp_path):
    for recording, model in CASES[name]:
        converted = convert(write_h5(model, tmp_path / "model.h5"), tmp_path / "model.onnx")
        assert_as_recorded(converted(*recording.inputs), recording)


def test_few_cases_are_left_out():
    assert len(CASES) > 0.7 * len(ALL_CASES)


@pytest.mark.parametrize("name", ["conv2d", "max_pool", "Mod", "leaky_relu", "pad_with_a_value"])
def test_keras_itself_loads_such_a_file_and_agrees(name, tmp_path):
    recording, model = CASES[name][0]
    loaded = tf_keras.models.load_model(write_h5(model, tmp_path / "model.h5"), compile=False)
    outputs = tf.nest.flatten(loaded([tf.constant(array) for array in recording.inputs]))
    assert_as_recorded([output.numpy() for output in outputs], recording)


def test_the_signatures_are_those_of_tensorflows_registry():
    # Other tests may have loaded libraries that register further ops.
    assert set(op_signatures.TABLE.read_text().splitlines()) <= set(op_signatures.table().splitlines())
