"""Finds out whether a Keras newer than the tested ones still keeps its private state as they do."""

from __future__ import annotations

import re
import threading
import warnings
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from .._libraries import keras_bases, library_name, version_of
from .errors import Uncarriable

_NEWEST_TESTED = {"keras": (3, 15), "tf_keras": (2, 21)}
# For a library and its version: what went wrong, or nothing.
_verdicts: dict[tuple[str, str], str] = {}
_trying = threading.RLock()


def check_keras_of(root: object) -> None:
    """Raises `Uncarriable` if a model or layer has to go by its description."""
    library = library_name(root)
    if library is None or keras_bases(type(root)).keys().isdisjoint({"Model", "KerasSaveable"}):
        return
    version = version_of(library)
    if tuple(map(int, re.findall(r"\d+", version)[:2])) <= _NEWEST_TESTED[library]:
        return
    with _trying:
        if (library, version) not in _verdicts:
            # The trial itself comes through here.
            _verdicts[library, version] = ""
            try:
                _verdicts[library, version] = _fault_in_a_copy(import_module(library))
            except BaseException:
                del _verdicts[library, version]
                raise
        verdict = _verdicts[library, version]
    if verdict:
        fault = Uncarriable(root, f"{library} {version} is newer than unmoor was tested with, and {verdict}")
        fault.is_remade = True
        raise fault.inside(type(root).__name__)


def _fault_in_a_copy(keras: ModuleType) -> str:
    from .copying import copy_objects

    x = np.linspace(-1, 1, 12, dtype="float32").reshape(4, 3)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = _small_model(keras)
            model.train_on_batch(x, x)
            twin = copy_objects(model, {})
            # If the two shared any state, the second step would start from the first.
            losses = [each.train_on_batch(x, x) for each in (twin, model)]
            pairs = zip(twin.get_weights(), model.get_weights())
            trains_alike = losses[0] == losses[1] and all(np.array_equal(*pair) for pair in pairs)
            is_wired_alike = _wiring(twin) == _wiring(model)
    except Exception as failure:
        return f"copying a small test model raised {type(failure).__name__}"
    return (
        "" if trains_alike and is_wired_alike else "the copy of a small test model differed from the original"
    )


def _small_model(keras: ModuleType) -> Any:
    """All is named and seeded, so that the user's names and random numbers stay as they would be."""
    start = keras.initializers.GlorotUniform(seed=1)
    shared = keras.layers.Dense(3, kernel_initializer=start, name="shared")
    features = keras.Input((3,), name="features")
    normal = keras.layers.BatchNormalization(name="normal")(shared(features))
    model = keras.Model(features, shared(normal), name="trial")
    model.compile(keras.optimizers.Adam(name="adam"), "mse", jit_compile=False)
    return model


def _wiring(model: Any) -> list[int]:
    return [len(layer["inbound_nodes"]) for layer in model.get_config()["layers"]]
