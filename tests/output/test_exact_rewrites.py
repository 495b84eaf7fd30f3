"""Results that depend on how onnxruntime runs what we write. The Rust tests check the rewrites themselves."""

import keras
import numpy as np
import tensorflow as tf
from support import assert_same, convert, unmoor
from tf_models import save, spec


def test_formulas_at_the_edge_of_floats(tmp_path):
    def function(x):
        half = tf.cast(x * 102.47, tf.float16)
        return (
            tf.math.log(tf.sigmoid(x)),
            tf.math.log(tf.sigmoid(x) + 1e-12),
            tf.math.cumprod(tf.abs(x)),
            tf.math.cumprod(x / 30, reverse=True),
            tf.cast(tf.floor(half), tf.float32),
        )

    x = np.float32([0, -20, -17, 20, *[10] * 80])
    converted = convert(save(tmp_path / "model", function, spec("x", None)), tmp_path / "model.onnx")
    for got, want in zip(converted(x), function(x), strict=True):
        assert_same(got, want)


def test_keras_layers_on_a_sequence_of_no_steps(tmp_path):
    layers = [keras.layers.GRU(2, return_state=True), keras.layers.SimpleRNN(2, return_state=True)]
    model = keras.Model(
        inputs := [keras.Input((None, 3)), keras.Input((2,))],
        [layer(inputs[0], initial_state=[inputs[1]])[1] for layer in layers],
    )
    model.save(tmp_path / "model.keras")
    state = np.float32([[1, 2]])
    for got in convert(tmp_path / "model.keras", tmp_path / "model.onnx")(np.zeros((1, 0, 3), "f"), state):
        assert_same(got, state)


def test_each_weight_is_stored_once(tmp_path):
    table = tf.Variable(np.random.default_rng(0).standard_normal((300, 300), np.float32) / 17)

    def function(ids):
        x = tf.gather(table, ids)
        for scale in (0.5, 1.5, 2.5):
            x = tf.tanh(x @ table * scale)
        return tf.matmul(x, table, transpose_b=True)

    source = save(tmp_path / "model", function, spec("ids", None, dtype=tf.int32), kept=table)
    ids, size = np.int32([7, 0]), table.numpy().nbytes
    for options, share, atol in [((), 1, 1e-5), (["--float16"], 0.5, 1e-3)]:
        converted = convert(source, tmp_path / "model.onnx", *options)
        assert converted.path.stat().st_size < 1.02 * share * size
        assert_same(converted(ids)[0], function(ids), atol=atol)

    assert unmoor("convert", source, "-o", tmp_path / "saved", "--to", "saved-model").returncode == 0
    assert sum(path.stat().st_size for path in (tmp_path / "saved/variables").iterdir()) < 1.02 * size
    (got,) = tf.saved_model.load(tmp_path / "saved").signatures["serving_default"](ids=ids).values()
    assert_same(got, function(ids))
