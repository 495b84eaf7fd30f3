"""The inputs to run a model on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from .._findings import error
from .._results import TensorInfo
from .compare import Array, as_text

# More than one row, so that a fault that mixes rows shows.
_OPEN_BATCH = 2
_OPEN_SIZE = 32


def complete(given: object, inputs: Sequence[TensorInfo], other_names: Sequence[str]) -> list[Array]:
    """A value for each input: the one given, or one that is drawn alike on every run."""
    names = [info.name for info in inputs]
    if not isinstance(given, Mapping):
        is_list = isinstance(given, (list, tuple)) and (
            len(inputs) > 1 or all(hasattr(item, "shape") for item in given)
        )
        listed = [] if given is None else given if isinstance(given, (list, tuple)) and is_list else [given]
        if listed and len(listed) != len(inputs):
            cause = f"{len(listed)} samples were given, but the model's inputs are {names}"
            raise error(
                "invalid-value",
                "samples",
                cause,
                "Give one array for each input, or a dict of arrays by input name.",
            )
        given = dict(zip(names, listed))
    positions = {name.removesuffix(":0"): at for both in (other_names, names) for at, name in enumerate(both)}
    values = {}
    sizes: dict[str, int] = {}
    for name, value in given.items():
        if (position := positions.get(name.removesuffix(":0"))) is None:
            raise error(
                "unknown-name", "samples", f"the model has no input {name!r}", f"Its inputs are {names}."
            )
        info, array = inputs[position], np.asarray(value)
        values[position] = as_text(array) if info.dtype == "string" else array.astype(info.dtype)
        sizes |= {
            size: length for size, length in zip(info.shape or (), array.shape) if isinstance(size, str)
        }
    random = np.random.default_rng(0)
    return [values[at] if at in values else _draw(info, sizes, random) for at, info in enumerate(inputs)]


def _draw(info: TensorInfo, sizes: dict[str, int], random: np.random.Generator) -> Array:
    if info.shape is None:
        raise error(
            "unknown-rank",
            info.name,
            "this input may have any shape, so no random sample can be made for it",
            "Call unmoor.verify with a sample for it.",
        )

    def length(axis: int, size: int | str | None) -> int:
        usual = _OPEN_SIZE if axis else _OPEN_BATCH
        return size if isinstance(size, int) else sizes.setdefault(size, usual) if size else usual

    shape = [length(axis, size) for axis, size in enumerate(info.shape)]
    if info.dtype == "string":
        return as_text(np.asarray(random.choice(["a", "b", "the"], shape)))
    if "float" in info.dtype:
        return np.asarray(random.random(shape), info.dtype)
    # Any table or embedding has room for 0 and 1; bytes are pixels.
    return np.asarray(random.integers(0, 256 if info.dtype == "uint8" else 2, shape), info.dtype)
