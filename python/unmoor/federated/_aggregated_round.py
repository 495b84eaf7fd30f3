"""A round in which a `model_aggregator` combines the updates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from .._findings import Error, error
from ._aggregators import Aggregator
from ._keras import Array
from ._learner import Learner, Report
from ._round import Reports, Round, ServerOptimizer
from ._state import State, shape_fault


class AggregatedRound(Round):
    """The aggregator sees only sound updates of the trainable weights."""

    def __init__(
        self, learner: Learner, state: State, server: ServerOptimizer, uniform: bool, aggregator: Aggregator
    ) -> None:
        self._aggregator, self._count = aggregator, len(state.global_model_weights.trainable)
        self._update: list[Array] | None = None
        super().__init__(learner, state, server, uniform)

    def collect(self, reports: Reports) -> None:
        weights, accepted = self._like[: self._count], self._accept(reports)
        updates = ((report.update[: self._count], self._weight(report)) for report in accepted)
        # The old state stays valid, whatever the aggregator does to its arguments.
        result = self._aggregator.aggregate(deepcopy(self.state.aggregator), updates, _read_only(weights))
        for _ in accepted:
            pass
        if not isinstance(result, tuple) or len(result) != 3 or not isinstance(result[2], Mapping):
            raise invalid_aggregator("aggregate did not return (update, state, dict of measurements)")
        update, state, measured = result
        self._aggregator_state = checked_state(state)
        if fault := shape_fault(self._aggregator_state, self.state.aggregator, "state array"):
            raise invalid_aggregator(fault)
        self._measured = {str(name): _numeric(value, name).tolist() for name, value in measured.items()}
        if update is not None:
            if fault := shape_fault(update, weights, "result array"):
                raise invalid_aggregator(fault)
            self._update = _typed(update, weights)

    def _averaged(self, update: list[Array]) -> list[Array]:
        return update[self._count :]

    def _combined(self) -> list[Array] | None:
        return None if self._update is None else [*self._update, *(self._mean.finish() or ())]

    def _take(self, report: Report) -> str | None:
        if fault := shape_fault(report.update, self._like, "array"):
            return f"in its update, {fault}"
        if any(array.dtype.kind not in "biuf" for array in report.update):
            return "its update holds something other than real numbers"
        report.update = _typed(report.update, self._like)
        if not all(np.isfinite(array).all() for array in report.update):
            return "its update holds NaN or infinity"
        return super()._take(report)


def checked_state(state: Any) -> list[Array]:
    if not isinstance(state, (list, tuple)):
        raise invalid_aggregator(f"its state is a {type(state).__name__}, not a list of arrays")
    return [_numeric(array, "its state") for array in state]


def invalid_aggregator(cause: str) -> Error:
    advice = (
        "Use a built-in aggregator such as robust_aggregator(), or implement unmoor.federated.Aggregator."
    )
    return error("invalid-aggregator", "model_aggregator", cause, advice)


def _numeric(value: object, name: str) -> Array:
    array = np.array(value)
    if array.dtype.kind not in "biuf":
        raise invalid_aggregator(
            f"{name} holds something other than numbers, and a checkpoint can store only numbers"
        )
    return array


def _typed(arrays: Sequence[Array], like: Sequence[Array]) -> list[Array]:
    """What is too large for the model's type becomes infinite."""
    with np.errstate(over="ignore"):
        return [np.asarray(array, model.dtype) for array, model in zip(arrays, like)]


def _read_only(arrays: Sequence[Array]) -> list[Array]:
    return [np.broadcast_to(array, array.shape) for array in arrays]
