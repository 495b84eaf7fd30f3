"""The streaming weighted mean, whose arithmetic is in Rust."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from .. import _core
from .._findings import Error, error
from ._keras import Array


class WeightedMean:
    """Computes the weighted mean of many updates, each of which is a list of arrays.

    Updates are summed in float64 as they arrive, so memory does not grow with their number. Threads may share
    one instance.

    Args:
        like: Arrays with the shapes and types that each update has.
    """

    def __init__(self, like: Iterable[ArrayLike]) -> None:
        self._layout = [(array.shape, _float_type(array)) for array in map(np.asarray, like)]
        self._sums = _core.averaging.Sums([shape for shape, _ in self._layout])

    def add(self, update: Iterable[ArrayLike], weight: float = 1.0) -> None:
        """Adds `update` to the mean, with the given `weight`, which must be positive.

        If the update has other shapes than `like`, or holds NaN or infinity, this raises `Error` and adds
        nothing.
        """
        arrays = []
        for index, array in enumerate(map(np.asarray, update)):
            if not np.can_cast(array.dtype, np.float64, "same_kind"):
                raise _dropped(f"array {index} holds {array.dtype}, not real numbers")
            dtype = self._layout[index][1] if index < len(self._layout) else np.float32
            # What is too large for the model's type becomes infinite, and is dropped.
            with np.errstate(over="ignore"):
                arrays.append(np.require(array, dtype, ["C", "A"]))
        if fault := self._sums.add(arrays, weight):
            raise _dropped(fault)

    def finish(self) -> list[Array] | None:
        """Returns the mean as a list of arrays, or None if nothing was added.

        This frees the sums, so any later call of `add` or `finish` raises `ValueError`.
        """
        means: list[Array] = [np.empty(shape, dtype) for shape, dtype in self._layout]
        return means if self._sums.finish(means) else None


def _float_type(array: Array) -> type:
    return np.float32 if np.can_cast(array.dtype, np.float32) else np.float64


def _dropped(cause: str) -> Error:
    return error(
        "dropped-update", "update", cause, "The update was not added, and you can go on adding others."
    )
