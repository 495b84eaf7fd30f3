"""Which Keras an object belongs to."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_LIBRARIES = ("keras", "tf_keras")


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).split(".")[0]


def library_of(thing: object) -> Any:
    """The Keras that an object's class comes or derives from, if any."""
    names = (_package(cls) for cls in type(thing).__mro__)
    return next((import_module(name) for name in names if name in _LIBRARIES), None)


def is_built_in(thing: object) -> bool:
    return _package(thing) in _LIBRARIES


def is_keras_3(thing: object) -> bool:
    return hasattr(library_of(thing), "ops")


def layers_of(model: Any) -> list[Any]:
    """The model and every layer in it, at any depth."""
    return list(model._flatten_layers())
