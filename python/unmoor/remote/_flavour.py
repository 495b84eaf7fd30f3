"""Which Keras a model belongs to, and the global settings and random state that its training reads."""

from __future__ import annotations

import os
import platform
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import __version__
from .._libraries import library_name, names_keras_3
from .._live.keras_model import is_model
from .._protocols import KerasModel, Variable


def checked_model(model: object) -> KerasModel:
    if not is_model(model):
        raise TypeError(f"model must be a Keras model, not {type(model).__name__}")
    return model


class Flavour:
    def __init__(self, package: str) -> None:
        self.package = package
        self.keras: ModuleType = import_module(package)
        self.is_keras_3 = names_keras_3(package)
        if package == "keras" and not self.is_keras_3:
            # Until TensorFlow 2.13, the package had not all of the public names.
            self.keras = import_module("tensorflow").keras
        self.backend: str = self.keras.backend.backend()

    @classmethod
    def of(cls, model: KerasModel) -> Flavour:
        return cls(str(library_name(model)))

    def libraries(self) -> dict[str, str]:
        versions = {"python": platform.python_version(), "unmoor": __version__}
        for name in ("numpy", self.package, self.backend):
            versions[name] = str(getattr(import_module(name), "__version__", ""))
        return versions

    def environment(self) -> dict[str, str]:
        """What must be set before Keras is imported."""
        legacy = os.environ.get("TF_USE_LEGACY_KERAS", "0")
        return {"KERAS_BACKEND": self.backend, "TF_USE_LEGACY_KERAS": legacy}

    def numpy(self, variable: Variable) -> NDArray[Any]:
        return np.array(self.keras.ops.convert_to_numpy(variable) if self.is_keras_3 else variable.numpy())

    def settings(self) -> dict[str, Any]:
        backend = self.keras.backend
        settings = {
            "floatx": backend.floatx(),
            "epsilon": backend.epsilon(),
            "image_data_format": backend.image_data_format(),
            "policy": self.keras.mixed_precision.global_policy().name,
        }
        if self.backend == "tensorflow":
            from tensorflow.python.framework import config

            settings["deterministic"] = config.is_op_determinism_enabled()
        if hasattr(backend, "experimental"):
            settings["generators"] = backend.experimental.is_tf_random_generator_enabled()
        return settings

    def apply(self, settings: dict[str, Any]) -> None:
        backend = self.keras.backend
        backend.set_floatx(settings["floatx"])
        backend.set_epsilon(settings["epsilon"])
        backend.set_image_data_format(settings["image_data_format"])
        self.keras.mixed_precision.set_global_policy(settings["policy"])
        if settings.get("deterministic"):
            sys.modules["tensorflow"].config.experimental.enable_op_determinism()
        if settings.get("generators"):
            backend.experimental.enable_tf_random_generator()

    def random_state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"python": random.getstate(), "numpy": np.random.get_state()}
        if self.backend == "tensorflow":
            context = _tensorflow_context()
            state["tensorflow"] = None if context._seed is None else (context._seed, context._rng.getstate())
        if self.backend == "torch":
            state["torch"] = sys.modules["torch"].get_rng_state().numpy()
        if self.is_keras_3:
            generator = self._globals().get_global_attribute("global_seed_generator")
            state["keras"] = generator and self.numpy(generator.state)
        else:
            generator = getattr(self._globals(), "generator", None)
            state["keras"] = generator and generator.getstate()
        return state

    def set_random_state(self, state: dict[str, Any]) -> None:
        if state["keras"] is not None and self.is_keras_3:
            import_module("keras.src.random.seed_generator").global_seed_generator().state.assign(
                state["keras"]
            )
        elif state["keras"] is not None:
            self._globals().generator = random.Random()
            self._globals().generator.setstate(state["keras"])
        if state.get("tensorflow"):
            seed, op_seeds = state["tensorflow"]
            # Setting the seed restarts every random op, so it is left alone if it is right.
            if _tensorflow_context()._seed != seed:
                sys.modules["tensorflow"].random.set_seed(seed)
            _tensorflow_context()._rng.setstate(op_seeds)
        if "torch" in state:
            sys.modules["torch"].set_rng_state(sys.modules["torch"].from_numpy(state["torch"]))
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        state = self.random_state()
        try:
            yield
        finally:
            self.set_random_state(state)

    def _globals(self) -> Any:
        if self.is_keras_3:
            return import_module("keras.src.backend.common.global_state")
        return sys.modules[self.keras.backend.floatx.__module__.replace("_config", "")]._SEED_GENERATOR


def _tensorflow_context() -> Any:
    from tensorflow.python.eager import context

    return context.context()
