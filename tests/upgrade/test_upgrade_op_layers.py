"""Op layers whose nearest spelling in `keras.ops` would give other numbers."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import functional
from nodes_as_layers import write_h5
from recordings import recorded
from support import assert_same, convert
from upgraded import assert_close, outputs_of, save, through_file


def assert_both_outputs_agree(model, path, x):
    want = outputs_of(model, x)
    assert_close(outputs_of(through_file(path, path.parent), x), want, rtol=1e-6)
    for got, expected in zip(convert(path, path.with_name("model.onnx"))(x), want, strict=True):
        assert_same(got, expected, rtol=1e-6)


@pytest.mark.parametrize("batch", [1, 2])
def test_ranges_and_squeezes_follow_the_batch(batch, tmp_path):
    def build(x):
        size = tf.shape(x)[0]
        long_range = tf.range(0.0, tf.cast(size, "float32") * 1000, 0.1)
        return [long_range, tf.range(size - 1), tf.range(7, size, -2), tf.squeeze(x), tf.shape(x)]

    x = np.ones((batch, 1, 3), "float32")
    model = functional(tf_keras, build, x)
    assert_both_outputs_agree(model, save(model, tmp_path, "h5"), x)


def test_a_mod_node_takes_the_sign_of_the_dividend(tmp_path):
    x = np.array([[-1, -4, 5]], "int32")
    node = {"name": "mod", "op": "Mod", "input": ["x", "y"], "attr": {"T": {"type": "DT_INT32"}}}
    model = functional(tf_keras, tf_keras.layers.Activation("linear", name="tf_op_layer_mod"), x)
    architecture = json.loads(model.to_json())
    architecture["config"]["layers"][1] |= {
        "class_name": "TensorFlowOpLayer",
        "config": {"name": "mod", "node_def": node, "constants": {"1": 3}},
    }
    path = write_h5(architecture, tmp_path / "old.h5")
    model = tf_keras.models.load_model(path, compile=False)
    assert outputs_of(model, x)[0].tolist() == [[-1, -1, 2]]
    assert_both_outputs_agree(model, path, x)


@pytest.mark.parametrize("name", recorded("op_layers_keras3"))
def test_each_op_of_keras_3_is_written_with_its_module(name, tmp_path):
    (recording,) = recorded("op_layers_keras3")[name]
    written = through_file(recording.model, tmp_path)
    assert isinstance(written, keras.Model)
    assert_close(outputs_of(written, *recording.inputs), recording.outputs)
