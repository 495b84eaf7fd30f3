"""A tensor too large to keep resident is transposed in tiles, which land all over the file."""

import keras
import numpy as np
import tensorflow as tf
from support import assert_same, convert, unmoor


def test_every_writer_puts_each_tile_in_its_place(tmp_path):
    keras.utils.set_random_seed(0)
    layers = [
        keras.layers.Conv2D(1100, 3, use_bias=False),
        keras.layers.BatchNormalization(gamma_initializer="uniform"),
    ]
    model = keras.Sequential([keras.Input((3, 3, 350), name="x"), *layers])
    model.save(source := tmp_path / "model.keras")
    x = np.random.default_rng(0).standard_normal((2, 3, 3, 350), np.float32)
    assert_same(convert(source, tmp_path / "model.onnx")(x)[0], model(x))
    assert_same(convert(source, tmp_path / "half.onnx", "--float16")(x)[0], model(x), atol=1e-3)
    assert unmoor("convert", source, "-o", tmp_path / "saved", "--to", "saved-model").returncode == 0
    (got,) = tf.saved_model.load(tmp_path / "saved").signatures["serving_default"](x=x).values()
    assert_same(got, model(x))
