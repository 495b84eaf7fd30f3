"""Whether a source of batches ends."""

from __future__ import annotations

import dis
import inspect
import itertools
from types import CodeType
from typing import Any

from .._findings import Error, error
from ._datasets import is_dataset

ENDLESS = -1
UNKNOWN = -2

# These go on for as long as their input does.
_UNBOUNDED = ("Filter", "FlatMap", "Interleave", "Batch", "Unbatch", "Map", "Prefetch", "Shuffle", "Options")


def endless(name: str, cause: str = "it never ends") -> Error:
    steps = "steps_per_epoch" if name == "x" else "validation_steps"
    advice = f"Pass {steps}, or state a dataset's length with tf.data.experimental.assert_cardinality."
    return error("endless-data", name, f"{cause}, and {steps} is not given", advice)


def stated_length(source: Any) -> int:
    """The batches in a pass, as far as Keras knows: a count, ENDLESS or UNKNOWN."""
    if is_dataset(source):
        return int(source.cardinality())
    if not hasattr(source, "on_epoch_end"):
        return UNKNOWN
    length = source.num_batches if hasattr(type(source), "num_batches") else len(source)
    return ENDLESS if length is None else int(length)


def is_endless(source: Any) -> bool:
    """True only if that is certain."""
    length = stated_length(source)
    if length != UNKNOWN:
        return length == ENDLESS
    if inspect.isgenerator(source):
        return _never_returns(source.gi_code)
    if not is_dataset(source):
        return isinstance(source, itertools.cycle)
    generator = _generator_of(source)
    if inspect.isgeneratorfunction(generator):
        return _never_returns(generator.__code__)
    kind = type(source).__name__
    return any(part in kind for part in _UNBOUNDED) and any(map(is_endless, source._inputs()))


def _never_returns(code: CodeType) -> bool:
    # The compiler leaves out the return after a `while True` that has no way out.
    return not any(step.opname in ("RETURN_VALUE", "RETURN_CONST") for step in dis.get_instructions(code))


def _generator_of(dataset: Any) -> Any:
    """The function that `Dataset.from_generator` was given, if it made this dataset."""
    found = getattr(getattr(dataset, "_map_func", None), "_func", None)
    for name in ("get_iterator_id_fn", "generator_state"):
        found = inspect.getclosurevars(found).nonlocals.get(name) if inspect.isfunction(found) else None
    return getattr(found, "_generator", None)
