"""Puts unmoor's pickling on the classes of Keras, now or when they are imported."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .._libraries import KERAS, keras_bases
from .names import user_method

_CLASSES = {
    # Keras 3
    "layers.layer": ["Layer"],
    "metrics.metric": ["Metric"],
    "optimizers.base_optimizer": ["BaseOptimizer"],
    "backend.common.variables": ["Variable", "KerasVariable"],
    "losses.loss": ["Loss"],
    # Keras 2, where metrics are layers and Model has methods of its own to override
    "engine.base_layer": ["Layer"],
    "engine.training": ["Model"],
    "optimizer_v2.optimizer_v2": ["OptimizerV2"],
    "optimizers.optimizer_v2.optimizer_v2": ["OptimizerV2"],
    "optimizers.legacy.optimizer_v2": ["OptimizerV2"],
    "optimizers.optimizer_experimental.optimizer": ["_BaseOptimizer"],
    "optimizers.optimizer": ["_BaseOptimizer"],
}
_TARGETS = {
    f"{keras}.{src}{module}": names
    for keras in KERAS
    for src in ("", "src.")
    for module, names in _CLASSES.items()
}
_TF_VARIABLES = "tensorflow.python.ops.resource_variable_ops"
_TARGETS[_TF_VARIABLES] = ["BaseResourceVariable"]
_NAMES = {name for names in _CLASSES.values() for name in names}

_lock = threading.RLock()
#: What each class had under each name before; None for nothing.
_replaced: dict[tuple[type, str], Any] = {}


def is_ours(cls: type) -> bool:
    """Whether objects of a class go through unmoor. A class that pickles itself is left to do so."""
    return not _NAMES.isdisjoint(keras_bases(cls)) and not user_method(cls, "__reduce__")


def _reduce_ex(self: object, protocol: int) -> Any:
    if not is_ours(type(self)):
        return object.__reduce_ex__(self, protocol)
    return import_module(f"{__package__}.departure").reduce(self)


def _reduce_variable(self: object, protocol: int) -> Any:
    """A variable of TensorFlow is left alone, unless it belongs to a model in the same pickle."""
    departure = import_module(f"{__package__}.departure")
    return departure.reduce(self) if departure.is_carried(self) else object.__reduce_ex__(self, protocol)


def _deepcopy(self: object, memo: dict[int, Any]) -> Any:
    if not is_ours(type(self)):
        return vars(copy)["_reconstruct"](self, memo, *self.__reduce__())
    return import_module(f"{__package__}.copying").deepcopy(self, memo)


def _copy(self: object) -> Any:
    """Keeps `copy.copy` as it is without unmoor: deep for what Keras can save, and otherwise shallow."""
    if not keras_bases(type(self)).keys().isdisjoint({"Model", "KerasSaveable"}):
        return copy.deepcopy(self)
    return vars(copy)["_reconstruct"](self, None, *object.__reduce_ex__(self, 4))


def _patch(module: ModuleType) -> None:
    classes = (vars(module).get(name) for name in _TARGETS[module.__name__])
    methods: dict[str, Any] = {"__reduce_ex__": _reduce_ex, "__deepcopy__": _deepcopy, "__copy__": _copy}
    if module.__name__ == _TF_VARIABLES:
        methods = {"__reduce_ex__": _reduce_variable}
    for cls in filter(None, classes):
        for name, method in methods.items():
            _replaced.setdefault((cls, name), vars(cls).get(name))
            setattr(cls, name, method)


class _Finder:
    """Patches the modules of Keras as they are imported."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _TARGETS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        with _lock:
            if _finder in sys.meta_path:
                _patch(module)


_finder = _Finder()


def install() -> None:
    """Makes pickle, cloudpickle, dill, joblib and `copy.deepcopy` use unmoor's format for Keras models.

    The change applies to the whole process. You may call this before Keras is imported, and more than once.
    It imports neither Keras nor TensorFlow.
    """
    with _lock:
        if _finder not in sys.meta_path:
            sys.meta_path.insert(0, _finder)
        for name in _TARGETS.keys() & sys.modules.keys():
            _patch(sys.modules[name])


def uninstall() -> None:
    """Restores Keras's own pickling. Loading a pickle in unmoor's format calls `install` again."""
    with _lock:
        if _finder in sys.meta_path:
            sys.meta_path.remove(_finder)
        while _replaced:
            (cls, name), method = _replaced.popitem()
            if method is None:
                delattr(cls, name)
            else:
                setattr(cls, name, method)
