"""Each row of the table in docs/onnx.md. One that fails has been fixed in onnxruntime, and can go."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from support import convert
from tf_models import save, spec

NAN = np.nan


def in_float16(x):
    half = tf.cast(x, tf.float16)
    return tf.cast((half + 1) - half, tf.float32)


def scaled_convolution(x):
    return (tf.nn.conv2d(x, tf.ones((1, 1, 1, 1)), 1, "SAME") - 4000) * 777.7


# A function, its argument, and the results of TensorFlow and of onnxruntime.
NUMBERS = [
    (tf.sigmoid, np.float32([-20]), 2.0611537e-9, 0),
    (tf.reduce_max, np.float32([1, NAN, 2]), NAN, 2),
    (tf.reduce_min, np.float32([1, NAN, 2]), NAN, 1),
    (tf.reduce_mean, np.float32([]), NAN, 0),
    (tf.reduce_prod, np.int32([100000, 100000]), 1410065408, 2147483647),
    (lambda x: x**39, np.int64([3]), 4052555153018976267, 4052555153018976256),
    (in_float16, np.float32([2048]), 0, 1),
    (scaled_convolution, np.float32([[[[4000.5]]]]), 388.85, 389),
]


def test_the_numbers(tmp_path):
    def model(*inputs):
        return [row[0](x) for row, x in zip(NUMBERS, inputs, strict=True)]

    arrays = [row[1] for row in NUMBERS]
    specs = [spec(f"x{at}", None, *x.shape[1:], dtype=x.dtype) for at, x in enumerate(arrays)]
    converted = convert(save(tmp_path / "model", model, *specs), tmp_path / "model.onnx")
    for (function, x, *documented), got in zip(NUMBERS, converted(*arrays), strict=True):
        results = [function(tf.constant(x)).numpy().item(), got.item()]
        assert results == (pytest.approx(documented, nan_ok=True) if x.dtype.kind == "f" else documented)


def test_an_open_size_in_an_empty_batch(tmp_path):
    def flatten(x):
        return tf.reshape(x, [tf.shape(x)[0], -1])

    x = np.zeros((0, 2, 3), "float32")
    converted = convert(save(tmp_path / "model", flatten, spec("x", None, None, 3)), tmp_path / "model.onnx")
    assert flatten(x).shape == (0, 6)
    with pytest.raises(Exception, match="cannot be reshaped"):
        converted(x)


def recurrent(layer, folder):
    model = keras.Sequential([keras.Input((None, 2), name="x"), layer(2)])
    model.save(folder / "model.h5")
    return model, convert(folder / "model.h5", folder / "model.onnx")


def test_nan_in_an_lstm(tmp_path):
    model, converted = recurrent(keras.layers.LSTM, tmp_path)
    x = np.full((1, 2, 2), NAN, "float32")
    assert np.isnan(model(x)).all() and np.isfinite(converted(x)).all()


@pytest.mark.slow
@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
def test_an_empty_batch_in_a_recurrent_op(layer, tmp_path):
    model, converted = recurrent(layer, tmp_path)
    assert model(np.zeros((0, 2, 2), "float32")).shape == (0, 2)
    script = (
        "import numpy, onnxruntime, sys;"
        "onnxruntime.InferenceSession(sys.argv[1]).run(None, {'x': numpy.zeros((0, 2, 2), 'float32')})"
    )
    command = [sys.executable, "-c", script, converted.path]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, check=False).returncode < 0
