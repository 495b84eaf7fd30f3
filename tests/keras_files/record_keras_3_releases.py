"""Saves a model of the layers in which Keras 3's releases differ, with its predictions.

Run it once for each release, with that one installed or first on PYTHONPATH. The result goes to
tests/data/keras_3_releases.
"""

import inspect
from pathlib import Path

import keras
import numpy as np
from keras import layers

FOLDER = Path(__file__).parents[1] / "data" / "keras_3_releases"


def build():
    x = keras.Input((4, 3), name="x")
    ids = keras.Input((1,), dtype="int32", name="ids")
    tokens = keras.Input((4,), dtype="int32", name="tokens")
    embedded = layers.Embedding(5, 3, mask_zero=True)(tokens)
    outputs = {
        "unit": layers.UnitNormalization()(layers.Rescaling(1e-8)(x)),
        "one_hot": layers.CategoryEncoding(5, "one_hot")(ids),
        "bins": layers.Discretization([1.5, 2.5], output_mode="one_hot")(ids),
        "attended": layers.Attention()([layers.Masking()(x), embedded]),
        # From 3.16 this trains, and so does the layer after it.
        "training": layers.BatchNormalization()(
            layers.Dense(3)(layers.BatchNormalization()(x, training=True))
        ),
    }
    if "output_padding" in inspect.signature(layers.Conv1DTranspose).parameters:
        for padding in ("same", "valid"):
            larger = layers.Conv1DTranspose(2, 3, strides=3, padding=padding, output_padding=1)(x)
            outputs[padding] = layers.Flatten()(larger)
    named = [layers.Identity(name=name)(output) for name, output in outputs.items()]
    return keras.Model([x, ids, tokens], named), list(outputs)


if __name__ == "__main__":
    keras.utils.set_random_seed(1)
    model, names = build()
    inputs = {
        "x": np.random.default_rng(1).normal(2, 3, (3, 4, 3)).astype("float32"),
        "ids": np.array([[1], [4], [2]], "int32"),
        "tokens": np.array([[0, 0, 0, 0], [1, 0, 2, 0], [3, 4, 1, 2]], "int32"),
    }
    FOLDER.mkdir(exist_ok=True)
    model.save(FOLDER / f"{keras.__version__}.keras")
    # Before 3.12, Attention takes a mask only for a batch of one.
    batch_size = 1 if keras.__version__.startswith("3.3.") else 3
    outputs = model.predict(list(inputs.values()), batch_size, verbose=0)
    np.savez_compressed(
        FOLDER / f"{keras.__version__}.npz", **inputs, **dict(zip(names, outputs, strict=True))
    )
