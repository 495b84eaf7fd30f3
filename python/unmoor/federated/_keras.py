"""What Keras 3 and tf-keras spell differently."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._libraries import is_built_in
from .._protocols import KerasModel, Variable

Array = NDArray[Any]


def overrides(model: KerasModel, *methods: str) -> bool:
    return any(not is_built_in(getattr(type(model), method)) for method in methods)


def variables_in(weights: Iterable[Variable]) -> list[Variable]:
    """tf-keras lists lookup tables among the weights."""
    return [weight for weight in weights if hasattr(weight, "assign")]


def read(variables: Iterable[Variable]) -> list[Array]:
    """Copies of the values. Half precision is widened, since NumPy's files cannot hold bfloat16."""
    arrays = map(_value_of, variables)
    return [array.astype(np.float32) if "float16" in array.dtype.type.__name__ else array for array in arrays]


def write(variables: Sequence[Variable], values: Sequence[object]) -> None:
    """The caller has checked the shapes."""
    for variable, value in zip(variables, values):
        if (plain := _plain(variable)) is None:
            variable.assign(value)
        else:
            typed = np.asarray(value, plain.dtype.as_numpy_dtype)
            sys.modules["tensorflow"].raw_ops.AssignVariableOp(resource=plain.handle, value=typed)


def _value_of(variable: Variable) -> Array:
    if (plain := _plain(variable)) is None:
        return np.asarray(variable.numpy())
    value = sys.modules["tensorflow"].raw_ops.ReadVariableOp(resource=plain.handle, dtype=plain.dtype)
    return np.asarray(value.numpy())


def _plain(variable: Variable) -> Any:
    """The TensorFlow variable within, if any. The Python around its ops would outweigh a small client."""
    inner = getattr(variable, "_value", variable)
    return inner if type(inner).__name__ in ("ResourceVariable", "UnliftedInitializerVariable") else None
