"""What Keras 3 and tf-keras spell differently."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._libraries import is_built_in

Array = NDArray[Any]


def overrides(model: Any, *methods: str) -> bool:
    return any(not is_built_in(getattr(type(model), method)) for method in methods)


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
