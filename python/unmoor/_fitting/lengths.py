"""Whether a source of batches ends."""

from __future__ import annotations

import dis
import inspect
import itertools
from types import CodeType
from typing import TYPE_CHECKING, Any

from .._protocols import Dataset

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

ENDLESS = -1
UNKNOWN = -2

# These go on for as long as their input does.
_UNBOUNDED = ("Filter", "FlatMap", "Interleave", "Batch", "Unbatch", "Map", "Prefetch", "Shuffle", "Options")


def is_dataset(value: object) -> TypeGuard[Dataset]:
    return any(base.__name__ == "DatasetV2" for base in type(value).__mro__)


def stated_length(source: Any) -> int:
    """The batches in a pass, as far as Keras knows: a count, ENDLESS or UNKNOWN."""
    if is_dataset(source):
        return int(source.cardinality())
    if not hasattr(source, "on_epoch_end") or not hasattr(source, "__getitem__"):
        return UNKNOWN
    length = source.num_batches if hasattr(type(source), "num_batches") else len(source)
    return ENDLESS if length is None else int(length)


def is_endless(source: object) -> bool:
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
    steps = list(dis.get_instructions(code))
    loops = any("JUMP" in step.opname and step.argval <= step.offset for step in steps)
    # The compiler leaves out the return after a `while True` that has no way out.
    return loops and not any(step.opname in ("RETURN_VALUE", "RETURN_CONST") for step in steps)


def _generator_of(dataset: Dataset) -> object:
    """The function that `Dataset.from_generator` was given, if it made this dataset."""
    found = getattr(getattr(dataset, "_map_func", None), "_func", None)
    for name in ("get_iterator_id_fn", "generator_state"):
        found = inspect.getclosurevars(found).nonlocals.get(name) if inspect.isfunction(found) else None
    return getattr(found, "_generator", None)
