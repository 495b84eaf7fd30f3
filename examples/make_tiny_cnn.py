"""Writes examples/tiny_cnn: a small SavedModel that tells vertical from horizontal stripes from noise."""

from pathlib import Path

import keras
import numpy as np

keras.utils.set_random_seed(0)
rng = np.random.default_rng(0)
stripes = np.tile(np.arange(12) % 2, (12, 1))
labels = rng.integers(0, 3, 600)
images = np.stack([stripes, stripes.T, 0 * stripes])[labels] + rng.normal(0, 0.3, (600, 12, 12))

image = keras.Input((12, 12, 1), name="image")
hidden = keras.layers.Conv2D(4, 3)(image)
hidden = keras.layers.ReLU()(keras.layers.BatchNormalization()(hidden))
hidden = keras.layers.Flatten()(keras.layers.MaxPooling2D()(hidden))
model = keras.Model(image, {"scores": keras.layers.Dense(3, "softmax")(hidden)})
model.compile("adam", {"scores": "sparse_categorical_crossentropy"})
model.fit(images[..., None], {"scores": labels}, epochs=20, verbose=0)
model.export(Path(__file__).parent / "tiny_cnn", verbose=False)
