"""Ways to combine the clients' updates that withstand a client whose update is far too large."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional, Protocol, runtime_checkable

import numpy as np

from ._arguments import real_number
from ._keras import Array
from ._mean import WeightedMean

#: How far each trainable weight fell on a client, and how much that client counts.
Updates = Iterable[tuple[Sequence[Array], float]]
#: The combined update, the next state, and what was measured.
Aggregate = tuple[Optional[Sequence[Array]], Sequence[Array], Mapping[str, Any]]


@runtime_checkable
class Aggregator(Protocol):
    """The protocol for `model_aggregator`: an object that combines the clients' updates in each round.

    An aggregator must keep everything that it remembers between rounds in its state, so that a run can resume
    from a checkpoint.
    """

    def initialize(self) -> Sequence[Array]:
        """Returns the first state: a list of numeric arrays, whose number and shapes must never change."""

    def aggregate(self, state: Sequence[Array], updates: Updates, weights: Sequence[Array]) -> Aggregate:
        """Combines the updates of one round.

        `state` is the state after the previous round, and `weights` holds the server's trainable weights,
        read-only. `updates` yields `(update, weight)` for each client, and can be read only once. An update
        is the server's weights minus the client's trained weights, and is always finite. Return a tuple of
        three things: the combined update (or None to leave the model as it is), the next state, and a dict of
        numbers to report.
        """


def robust_aggregator(*, zeroing: bool = True, clipping: bool = True, weighted: bool = True) -> Aggregator:
    """Returns an `Aggregator` that limits extreme updates before it takes their mean.

    Its limits adapt from round to round, following estimated percentiles of the updates.

    Args:
        zeroing: Whether to replace an update with zeros if its largest absolute value is an outlier. The
            limit is 1 plus twice the 98th percentile of those values.
        clipping: Whether to scale updates down to at most the 80th percentile of their L2 norms.
        weighted: Whether the mean follows the process's `client_weighting`. If not, all clients count
            equally.
    """
    aggregator: Aggregator = Mean(weighted)
    if clipping:
        aggregator = Clipping(Bound(1.0, quantile=0.8, rate=0.2), aggregator)
    return with_zeroing(aggregator) if zeroing else aggregator


def clipping_aggregator(clip: float) -> Aggregator:
    """Returns an `Aggregator` that scales each update down to a fixed L2 norm, and takes the mean.

    Args:
        clip: The largest L2 norm that an update may have. Smaller updates are not changed.

    Raises:
        ValueError: `clip` is not a positive number.
    """
    return Clipping(Bound(real_number("clip", clip)), Mean())


def with_zeroing(inner: Aggregator) -> Aggregator:
    return Zeroing(Bound(10.0, quantile=0.98, rate=math.log(10), multiplier=2, increment=1), inner)


@dataclass(frozen=True)
class Bound:
    """A limit on norms, from an estimate of one of their quantiles. At a rate of 0 it is fixed."""

    first_estimate: float
    quantile: float = 0.5
    rate: float = 0.0
    multiplier: float = 1.0
    increment: float = 0.0

    def estimate(self, stored: Array) -> float:
        return float(stored) if self.rate else self.first_estimate

    def next_estimate(self, estimate: float, share_below: float) -> Array:
        share_below = min(max(share_below, 0.0), 1.0)
        return np.array(estimate * math.exp(self.rate * (self.quantile - share_below)))


def l2_norm(update: Sequence[Array]) -> float:
    """In float64, since the square of a large float32 is infinite."""
    with np.errstate(over="ignore"):
        return math.sqrt(sum(float(np.square(array, dtype=np.float64).sum()) for array in update))


def clipped(update: Sequence[Array], norm: float, limit: float) -> Sequence[Array]:
    return update if norm <= limit else [array * np.float64(limit / norm) for array in update]


@dataclass(frozen=True)
class Mean:
    weighted: bool = True

    def initialize(self) -> Sequence[Array]:
        return []

    def aggregate(self, state: Sequence[Array], updates: Updates, weights: Sequence[Array]) -> Aggregate:
        mean = WeightedMean(weights)
        for update, weight in updates:
            mean.add(update, weight if self.weighted else 1)
        return mean.finish(), [], {}


@dataclass(frozen=True)
class Clipping:
    """Limits each update on its way to `inner`. Its state is the estimate, and then the state of `inner`."""

    bound: Bound
    inner: Aggregator
    _measures = ("clipping_norm", "clipped_count")

    def initialize(self) -> Sequence[Array]:
        return [np.array(self.bound.first_estimate), *self.inner.initialize()]

    def aggregate(self, state: Sequence[Array], updates: Updates, weights: Sequence[Array]) -> Aggregate:
        estimate = self.bound.estimate(state[0])
        limit = estimate * self.bound.multiplier + self.bound.increment
        norms: list[float] = []

        def limited() -> Iterator[tuple[Sequence[Array], float]]:
            for update, weight in updates:
                norms.append(self._norm(update))
                yield self._limited(update, norms[-1], limit), weight

        result, inner_state, measured = self.inner.aggregate(state[1:], limited(), weights)
        following = state[0]
        if norms:
            share_below = sum(norm <= estimate for norm in norms) / len(norms)
            following = self.bound.next_estimate(estimate, share_below)
        own = dict(zip(self._measures, (limit, sum(norm > limit for norm in norms))))
        return result, [following, *inner_state], {**own, **measured}

    def _norm(self, update: Sequence[Array]) -> float:
        return l2_norm(update)

    def _limited(self, update: Sequence[Array], norm: float, limit: float) -> Sequence[Array]:
        return clipped(update, norm, limit)


class Zeroing(Clipping):
    """An update with any value beyond the limit becomes zero, and still counts."""

    _measures = ("zeroing_norm", "zeroed_count")

    def _norm(self, update: Sequence[Array]) -> float:
        return max(float(np.abs(array).max(initial=0)) for array in update)

    def _limited(self, update: Sequence[Array], norm: float, limit: float) -> Sequence[Array]:
        return update if norm <= limit else [np.zeros_like(array) for array in update]


def parts_of(aggregator: Aggregator | None) -> list[Aggregator]:
    """An aggregator and those within it."""
    if aggregator is None:
        return []
    return [aggregator, *parts_of(aggregator.inner if isinstance(aggregator, Clipping) else None)]
