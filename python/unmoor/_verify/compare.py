"""Whether two values agree, and where two runs part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Step:
    """A layer or node of a run, with the positions of the earlier steps whose results it takes."""

    name: str
    values: list[Array]
    parents: list[int]


class Reference(Protocol):
    """A model in its own library."""

    def run(self, inputs: Sequence[Array]) -> list[Array]: ...

    def steps(self, inputs: Sequence[Array], output: int) -> list[Step]:
        """The steps of a run in order, of which the last gives this output."""


def as_text(values: Array) -> Array:
    texts = [text.decode(errors="replace") if isinstance(text, bytes) else str(text) for text in values.flat]
    return np.array(texts, object).reshape(values.shape)


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float
    # What quantisation adds, for integers too.
    slack: float = 0

    def agree(self, got: Array, want: Array) -> Array:
        if want.dtype.kind in "OSU":
            return np.asarray(as_text(got) == as_text(want))
        if want.dtype.kind in "biu" and not self.slack:
            return np.asarray(got == want)
        atol = self.atol + self.slack
        return np.asarray(np.isclose(got.astype(float), want.astype(float), self.rtol, atol, equal_nan=True))

    def largest_error(self, got: Array, want: Array) -> float:
        if want.dtype.kind in "OSU":
            return 0.0
        with np.errstate(invalid="ignore"):
            return float(np.fmax.reduce(abs(got.astype(float) - want.astype(float)), axis=None, initial=0))

    def difference(self, got: Array, want: Array) -> str | None:
        if got.shape != want.shape:
            return f"has the shape {list(got.shape)} in place of {list(want.shape)}"
        wrong = np.count_nonzero(~self.agree(got, want))
        by = f", by up to {self.largest_error(got, want):.3g}" if want.dtype.kind not in "OSU" else ""
        return f"differs in {wrong} of {want.size} values{by}" if wrong else None

    def agree_in_some_layout(self, got: Array, want: Array) -> bool:
        got, want = got.squeeze(), want.squeeze()
        orders = permutations(range(got.ndim)) if got.ndim <= 5 else ()
        layouts = [got.reshape(want.shape), *(got.transpose(order) for order in orders)]
        return any(layout.shape == want.shape and self.agree(layout, want).all() for layout in layouts)


def _ancestors(steps: Sequence[Step], marked: Iterable[int]) -> set[int]:
    found = set(marked)
    for position in reversed(range(len(steps))):
        if position in found:
            found.update(steps[position].parents)
    return found


def first_difference(steps: Sequence[Step], values: Iterable[Array], tolerance: Tolerance) -> str | None:
    """Names the first step that the output depends on and whose result is not among `values`.

    Steps are matched by their values, since converters rename, transpose and fuse them. A step that has no
    match still counts as correct if a later step that depends on it has one.
    """
    by_size = defaultdict(list)
    for value in values:
        by_size[value.size].append(value)

    def is_telling(value: Array) -> bool:
        # Sizes, masks and values that are all alike would match by chance.
        return value.dtype.kind == "f" and value.size > 0 and (value.size == 1 or value.min() < value.max())

    def is_found(step: Step) -> bool:
        telling = list(filter(is_telling, step.values))
        return any(
            tolerance.agree_in_some_layout(got, want) for want in telling for got in by_size[want.size]
        )

    def computes(step: Step) -> bool:
        """Whether it does more than rearrange what it takes."""
        taken = [np.sort(value, axis=None) for parent in step.parents for value in steps[parent].values]
        given = (np.sort(value, axis=None) for value in step.values if is_telling(value))
        return any(not any(np.array_equal(value, other) for other in taken) for value in given)

    right = _ancestors(steps, (position for position, step in enumerate(steps[:-1]) if is_found(step)))
    suspects = sorted(_ancestors(steps, [len(steps) - 1] if steps else []) - right)
    computing = (steps[position] for position in suspects if computes(steps[position]))
    return next((step.name for step in computing), steps[-1].name if steps else None)
