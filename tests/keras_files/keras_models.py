"""Builds Keras models with random weights, and compares them with their conversions."""

import random
import warnings
import zipfile
import zlib

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_same, convert

LIBRARIES = {"keras3": keras, "keras2": tf_keras}
both_libraries = pytest.mark.parametrize("k", LIBRARIES.values(), ids=LIBRARIES)
both_formats = pytest.mark.parametrize("suffix", [".keras", ".h5"])


class Draw(random.Random):
    """Options and data, seeded by a test's name."""

    def __init__(self, name):
        super().__init__(name)
        self.numpy = np.random.default_rng(zlib.crc32(name.encode()))

    def one_of(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self.one_of(False, True)

    def sizes(self, count, low, high):
        return tuple(self.randint(low, high) for _ in range(count))

    def floats(self, *shape):
        return self.numpy.normal(size=shape).astype("float32")

    def tokens(self, *shape):
        """Ids below 6. One row is all padding, and the others have it anywhere."""
        ids = self.numpy.integers(0, 6, shape) * (self.numpy.random(shape) < 0.7)
        ids[0], ids[1:, 2] = 0, 1
        return ids.astype("int32")

    def randomise(self, model):
        for weight in model.weights:
            if "float" in str(weight.dtype):
                values = self.floats(*weight.shape) * 0.5
                weight.assign(np.abs(values) + 0.3 if "variance" in weight.name else values)
        for layer in model.layers:
            if isinstance(layer, keras.layers.Normalization | tf_keras.layers.Normalization):
                layer.finalize_state()
        return model


def functional(k, build, *arrays, open_axes=(0,)):
    """The model that `build` makes of inputs like these."""

    def like(array):
        shape = [None if axis in open_axes else size for axis, size in enumerate(array.shape)]
        dtype = "string" if array.dtype.kind in "OU" else array.dtype.name
        return k.Input(shape[1:], batch_size=shape[0], dtype=dtype)

    inputs = [like(array) for array in arrays]
    return k.Model(inputs if len(inputs) > 1 else inputs[0], build(*inputs))


def save(model, path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(path)
    return path


def predictions(model, *arrays):
    tensors = [tf.constant(array) for array in arrays]
    outputs = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def assert_converts(model, path, *arrays, args=(), atol=2e-5):
    """Saves a model unless the file is there, converts it, and compares the outputs."""
    converted = convert(path if path.exists() else save(model, path), path.with_name("model.onnx"), *args)
    for got, want in zip(converted(*arrays), predictions(model, *arrays), strict=True):
        assert_same(got, want, atol=atol)
    return converted


def small_model(k, units=3):
    layers = [
        k.layers.Dense(units, activation="hard_sigmoid", name="first"),
        k.layers.Dense(2, name="second"),
    ]
    return Draw("small").randomise(k.Sequential([k.Input((4,), name="x"), *layers]))


def over_2_gb(path):
    """A file with an embedding of 600 million rows, all a hole on the disk but the last, which is 1.5."""
    rows, layer = 600_000_000, tf_keras.layers.Embedding(7, 1, name="table")
    save(tf_keras.Sequential([tf_keras.Input((), dtype="int64", name="i"), layer]), path)
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace(
            '"input_dim": 7', f'"input_dim": {rows}'
        )
        group = file["model_weights/table"]
        (name,) = group.attrs["weight_names"]
        del group[name]
        group.create_dataset(name, (rows, 1), "float32", fill_time="never")[-1] = 1.5
    return path


def rewrite_zip(path, member, change):
    """Changes the bytes of one member, or drops it if `change` gives None."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            if content is not None:
                archive.writestr(name, content)
    return path
