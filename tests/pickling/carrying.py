"""The Keras under test, small models for it, and ways to compare them.

UNMOOR_KERAS names the package. This runs on Python 3.9 with TensorFlow 2.7 too, and without TensorFlow.
"""

import copy
import os
import pickle
from importlib import import_module

import numpy as np

keras = import_module(os.environ.get("UNMOOR_KERAS", "keras"))
KERAS_3 = keras.__version__.startswith("3.")
if keras.__name__ == "keras" and not KERAS_3:
    keras = import_module("tensorflow").keras
BACKEND = keras.backend.backend()
layers = keras.layers

_random = np.random.default_rng(0)
X = _random.normal(size=(8, 4)).astype("float32")
Y = _random.normal(size=(8, 2)).astype("float32")


def round_trip(obj):
    return pickle.loads(pickle.dumps(obj))


WAYS = {"pickle": round_trip, "deepcopy": copy.deepcopy}


def array(value):
    return keras.ops.convert_to_numpy(value) if KERAS_3 else np.array(value)


def compiled(model, optimizer="adam", loss="mse", **settings):
    """Eager, since tracing takes most of a test's time."""
    model.compile(optimizer, loss, **{"run_eagerly": BACKEND != "jax", **settings})
    return model


def small(*middle):
    return keras.Sequential([keras.Input((4,)), layers.Dense(5, activation="tanh"), *middle, layers.Dense(2)])


def trained(model, x=X, y=Y, **settings):
    compiled(model, **settings).train_on_batch(x, y)
    return model


def state(model):
    optimizer = getattr(model, "optimizer", None)
    variables = [] if optimizer is None else optimizer.variables
    return [*model.variables, *(variables if isinstance(variables, list) else variables())]


def assert_same_state(got, want):
    assert len(state(got)) == len(state(want))
    for ours, theirs in zip(state(got), state(want)):
        assert ours is not theirs
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(array(ours), array(theirs))


def assert_same_model(got, want, x=X, y=Y):
    """The same now, and after one more step on each."""
    assert type(got) is type(want)
    for key in ("name", "trainable", *(["path"] if KERAS_3 else [])):
        assert [getattr(weight, key) for weight in state(got)] == [
            getattr(weight, key) for weight in state(want)
        ]
    assert_same_state(got, want)
    np.testing.assert_array_equal(array(got(x)), array(want(x)))
    if getattr(want, "optimizer", None) is not None:
        before = [array(weight).copy() for weight in want.trainable_weights]
        logs = got.train_on_batch(x, y, return_dict=True)
        assert all(np.array_equal(array(new), old) for new, old in zip(want.trainable_weights, before))
        assert logs == want.train_on_batch(x, y, return_dict=True)
        assert not all(np.array_equal(array(new), old) for new, old in zip(want.trainable_weights, before))
        assert_same_state(got, want)
