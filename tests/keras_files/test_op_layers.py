"""The functions of TensorFlow and of `keras.ops`, as op layers, give what Keras gave."""

import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import functional, rewrite_zip, save
from recordings import recorded
from support import assert_same, convert, refusal

CASES = recorded("op_layers_*")
X = np.arange(8, dtype="float32").reshape(2, 4)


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


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda x: tf.signal.stft(x, 2, 1), "this layer's result is complex"),
        (lambda x: tf.norm(x, 2, [0, 1]), "norm is not supported with ord=2"),
        (lambda x: tf.nn.embedding_lookup(x, [0], max_norm=1.0), "not supported with max_norm=1.0"),
        (lambda x: x == 3, "is called without its argument 'other'"),
    ],
)
def test_a_refusal_names_its_cause(build, cause, tmp_path):
    path = save(functional(tf_keras, build, X), tmp_path / "model.h5")
    message = " ".join(refusal(path, tmp_path / "model.onnx").split())
    assert "[unsupported-layer]" in message
    assert cause in message


def test_a_random_function_draws_within_its_bounds_and_warns(tmp_path):
    def build(x):
        shape = [tf.shape(x)[0], 2000]
        normal, uniform = tf.random.normal(shape, 5.0, 2.0), tf.random.uniform(shape, 3, 6, tf.int32)
        return [normal, uniform, tf.nn.dropout(tf.ones(shape), 0.75)]

    path = save(functional(tf_keras, build, X), tmp_path / "model.h5")
    converted = convert(path, tmp_path / "model.onnx")
    normal, uniform, dropped = converted(X)
    assert "random-output" in converted.messages
    assert (normal.mean(), normal.std(), dropped.mean()) == pytest.approx((5, 2, 1), abs=0.25)
    assert (set(uniform.flat), set(dropped.flat)) == ({3, 4, 5}, {0, 4})


@pytest.mark.parametrize(("release", "column"), [("3.2.1", 0), ("3.3.3", 3)])
def test_take_clipped_a_negative_index_in_early_keras_3(release, column, tmp_path):
    model = functional(keras, lambda x: keras.ops.take(x, [-1], axis=1), X)
    path = save(model, tmp_path / "model.keras")
    rewrite_zip(path, "metadata.json", lambda _: json.dumps({"keras_version": release}))
    assert_same(convert(path, tmp_path / "model.onnx")(X)[0], X[:, [column]])


class Sort(keras.layers.Layer):
    """Its config is that of the op `Sort` in the releases of Keras that leave out an op's name."""

    def get_config(self):
        return {}

    def call(self, x):
        return x


class RMSNorm(Sort):
    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:])


@pytest.mark.parametrize(("layer", "release"), [(Sort, "3.11.0"), (RMSNorm, "3.4.1")])
def test_a_layer_of_the_author_is_not_taken_for_the_op_of_its_name(layer, release, tmp_path):
    path = save(functional(keras, layer(), X), tmp_path / "model.h5")
    with h5py.File(path, "a") as file:
        file.attrs["keras_version"] = file["model_weights"].attrs["keras_version"] = release
    assert "[custom-code]" in refusal(path, tmp_path / "model.onnx")
