"""A training script as people write them. It must not get as far as the training."""

import argparse
import sys

import keras
import numpy as np
from keras import layers, ops

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int, default=8)
parser.add_argument("output", nargs="?")
args = parser.parse_args()

image_size, patch_size = 8, 4
num_patches = (image_size // patch_size) ** 2
sizes = [16]
sizes.append(args.width)
temperature = 0.5

if args.output is None:
    sys.exit("The data set is not on this machine.")
images = np.random.default_rng(0).normal(size=(4, image_size, image_size, 3)).astype("float32")


def soft_relu(x):
    return ops.softplus(x * 2) / 2


class Patches(layers.Layer):
    def call(self, images):
        patches = ops.image.extract_patches(images, patch_size)
        return ops.reshape(patches, (ops.shape(images)[0], num_patches, patch_size * patch_size * 3))


class PatchEncoder(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.projection = layers.Dense(sizes[-1])
        self.position = layers.Embedding(num_patches, sizes[-1])

    def call(self, patches):
        return self.projection(patches) + self.position(ops.arange(num_patches))


class Block(layers.Layer):
    def __init__(self, heads, **kwargs):
        super().__init__(**kwargs)
        self.heads = heads
        self.norm = layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(heads, 4)
        self.mlp = keras.Sequential([layers.Dense(size, activation="gelu") for size in sizes])

    def call(self, x):
        normalised = self.norm(x)
        x = x + self.attention(normalised, normalised)
        return x + self.mlp(x)

    def get_config(self):
        return super().get_config() | {"heads": self.heads}


def own_loss(truth, guess):
    return ops.mean(ops.abs(truth - guess))


if __name__ == "__main__":
    model = keras.Sequential(
        [
            keras.Input((image_size, image_size, 3), name="image"),
            layers.Lambda(lambda x: x / temperature),
            Patches(),
            PatchEncoder(name="encoder"),
            Block(2),
            Block(1),
            layers.GlobalAveragePooling1D(),
            layers.Dense(3, activation=soft_relu, name="scores"),
        ]
    )
    model.compile("adam", own_loss)
    history = model.fit(images, np.ones((4, 3)), epochs=2, verbose=0)
    model.save(args.output)
    np.savez(f"{args.output}.npz", images=images, scores=model.predict(images, verbose=0))
