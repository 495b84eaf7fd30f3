"""Models after Keras 3's `quantize`."""

import keras
import numpy as np
import onnx
import pytest
from keras import layers, quantizers
from support import assert_same, convert
from tiers import with_mark

SETTINGS = {
    "int8": quantizers.Int8QuantizationConfig,
    "int8 weights only": lambda: quantizers.Int8QuantizationConfig(activation_quantizer=None),
    "int4": quantizers.Int4QuantizationConfig,
    "int4 in short blocks": lambda: quantizers.Int4QuantizationConfig(block_size=4),
    "int4 by channel": lambda: quantizers.Int4QuantizationConfig(block_size=None),
}


@pytest.mark.parametrize("name", with_mark(pytest.mark.slow, SETTINGS, but=["int8"]))
def test_a_quantised_model_gives_what_keras_gives_and_keeps_small_weights(name, tmp_path):
    keras.utils.set_random_seed(3)
    stack = [
        layers.Embedding(50, 33),
        layers.EinsumDense("abc,cde->abde", (5, 2, 16), bias_axes="de"),
        layers.EinsumDense("abcd,de->abce", (5, 2, 9), activation="tanh"),
        layers.Flatten(),
        layers.Dense(64),
        layers.Dense(7, use_bias=False),
    ]
    model = keras.Sequential([keras.Input((5,), dtype="int32"), *stack])
    model.quantize(name[:4], config=SETTINGS[name]())
    model.save(tmp_path / "m.keras")
    converted = convert(tmp_path / "m.keras", tmp_path / "m.onnx")
    tokens = np.random.default_rng(0).integers(0, 50, (3, 5), "int32")
    assert_same(converted(tokens)[0], np.asarray(model(tokens)))
    largest = max(converted.proto.graph.initializer, key=lambda tensor: np.prod(tensor.dims))
    assert largest.data_type == getattr(onnx.TensorProto, name[:4].upper())
