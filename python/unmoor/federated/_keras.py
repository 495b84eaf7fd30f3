"""What Keras 3 and tf-keras spell differently."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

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


def overrides(model: Any, *methods: str) -> bool:
    return any(not is_built_in(getattr(type(model), method)) for method in methods)


def layers_of(model: Any) -> list[Any]:
    """The model and every layer in it, at any depth."""
    return list(model._flatten_layers())


def variables_in(weights: Iterable[Any]) -> list[Any]:
    """tf-keras lists lookup tables among the weights."""
    return [weight for weight in weights if hasattr(weight, "assign")]


def read(variables: Iterable[Any]) -> list[Array]:
    """Copies of the values. Half precision is widened, since NumPy's files cannot hold bfloat16."""
    arrays = (np.asarray(_value_of(variable).numpy()) for variable in variables)
    return [array.astype(np.float32) if "float16" in array.dtype.type.__name__ else array for array in arrays]


def write(variables: Sequence[Any], values: Sequence[Any]) -> None:
    """The caller has checked the shapes."""
    for variable, value in zip(variables, values):
        if (plain := _plain(variable)) is None:
            variable.assign(value)
        else:
            typed = np.asarray(value, plain.dtype.as_numpy_dtype)
            sys.modules["tensorflow"].raw_ops.AssignVariableOp(resource=plain.handle, value=typed)


def _value_of(variable: Any) -> Any:
    if (plain := _plain(variable)) is None:
        return variable
    return sys.modules["tensorflow"].raw_ops.ReadVariableOp(resource=plain.handle, dtype=plain.dtype)


def _plain(variable: Any) -> Any:
    """The TensorFlow variable within, if any. The Python around its ops would outweigh a small client."""
    inner = getattr(variable, "_value", variable)
    return inner if type(inner).__name__ in ("ResourceVariable", "UnliftedInitializerVariable") else None
