"""The server's work: collects what clients hand in, and moves the model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._findings import Error, warn
from .._fitting.optimisers import recount
from .._libraries import is_keras_3, keras_of
from .._protocols import Optimiser, Variable
from ._keras import Array, read, write
from ._learner import Learner, Report
from ._mean import WeightedMean
from ._optimizers import built_state, make_optimizer
from ._state import ModelWeights, RoundMetrics, RoundResult, State, shape_fault
from ._steps import Tally, metric_variables


class ServerOptimizer:
    """Takes the clients' mean update for a gradient. Without an optimiser, that is SGD at rate 1."""

    def __init__(self, optimizer_fn: object, learner: Learner) -> None:
        self._optimizer: Optimiser | None = None
        self._state: list[Variable] = []
        if optimizer_fn is not None:
            self._optimizer = make_optimizer(optimizer_fn, keras_of(learner.model), "server_optimizer_fn")
            self._weights = _plain_variables(learner)
            self._state = built_state(self._optimizer, self._weights)
        self.name = type(self._optimizer).__name__ if self._optimizer else ""
        self.initial_state = read(self._state)

    def step(
        self, weights: Sequence[Array], state: Sequence[Array], gradients: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The next weights and state."""
        if self._optimizer is None:
            with np.errstate(all="ignore"):
                return [np.asarray(weight - gradient) for weight, gradient in zip(weights, gradients)], []
        write(self._weights, weights)
        write(self._state, state)
        recount(self._optimizer)
        tensors = [_as_tensor(gradient, self._optimizer) for gradient in gradients]
        self._optimizer.apply_gradients(list(zip(tensors, self._weights)))
        return read(self._weights), read(self._state)


def _plain_variables(learner: Learner) -> list[Variable]:
    """Copies of the trainable variables without constraints, which only clients apply."""
    named = zip(learner.initial_weights.trainable, learner.model.trainable_weights)
    if is_keras_3(learner.model):
        variable = keras_of(learner.model).Variable
        return [variable(value, dtype=value.dtype.name, name=like.name) for value, like in named]
    import tensorflow as tf

    return [tf.Variable(value, name=like.name.split(":")[0]) for value, like in named]


def _as_tensor(array: Array, optimizer: Optimiser) -> object:
    if is_keras_3(optimizer):
        return keras_of(optimizer).ops.convert_to_tensor(array)
    import tensorflow as tf

    return tf.convert_to_tensor(array)


Reports = Iterable[tuple[Hashable, Report]]


class Evaluation:
    """Sums the metrics of clients, one report at a time."""

    training = False

    def __init__(self, learner: Learner, state: State) -> None:
        self.state = state
        self.accepted = 0
        self.dropped: dict[Hashable, str] = {}
        self._learner, self._tally = learner, Tally()

    def collect(self, reports: Reports) -> None:
        for _ in self._accept(reports):
            pass

    def drop(self, client: Hashable, cause: str) -> None:
        self.dropped[client] = cause
        stage = f"round {self.state.round + 1}" if self.training else "evaluation"
        warn(
            "dropped-update",
            f"client {client!r} in {stage}",
            cause,
            "The client is left out this time. Check its data and its log.",
        )

    def metrics(self) -> dict[str, Any]:
        return self._learner.metrics_of(self._tally)

    def _accept(self, reports: Reports) -> Iterator[Report]:
        for client, report in reports:
            if fault := self._fault_in(report.tally) or self._take(report):
                self.drop(client, fault)
            else:
                self.accepted += 1
                self._tally.add(report.tally)
                yield report

    def _fault_in(self, tally: Tally) -> str | None:
        if tally.examples <= 0:
            return "it has no examples, or its data is a generator that is already used up"
        return shape_fault(tally.metrics, metric_variables(self._learner.model), "metric variable")

    def _take(self, report: Report) -> str | None:
        """Uses the rest of a report, or says why not."""
        return None


class Round(Evaluation):
    """Also averages their updates, of which it keeps none."""

    training = True

    def __init__(self, learner: Learner, state: State, server: ServerOptimizer, uniform: bool) -> None:
        super().__init__(learner, state)
        self._server, self._uniform = server, uniform
        weights = state.global_model_weights
        self._like = [*weights.trainable, *(weights.non_trainable[at] for at in learner.statistics)]
        self._mean = WeightedMean(self._averaged(self._like))
        self._aggregator_state = state.aggregator
        self._measured: dict[str, Any] = {}

    def _averaged(self, update: list[Array]) -> list[Array]:
        """The arrays that take the plain mean."""
        return update

    def _combined(self) -> list[Array] | None:
        return self._mean.finish()

    def _weight(self, report: Report) -> int:
        return 1 if self._uniform else report.tally.examples

    def _take(self, report: Report) -> str | None:
        try:
            self._mean.add(self._averaged(report.update), self._weight(report))
        except Error as refusal:
            return f"in its update, {refusal.findings[0].cause}"
        return None

    def finish(self) -> RoundResult:
        number, weights, optimizer = (
            self.state.round + 1,
            self.state.global_model_weights,
            self.state.optimizer,
        )
        mean, overflowed = self._combined(), False
        if mean is not None:
            count = len(weights.trainable)
            trainable, stepped = self._server.step(weights.trainable, optimizer, mean[:count])
            overflowed = not all(np.isfinite(array).all() for array in (*trainable, *stepped))
            if overflowed:
                cause = "its step gave NaN or infinity, so the model stays as it was"
                warn("dropped-update", f"the server in round {number}", cause, "Lower the learning rates.")
            else:
                statistics = dict(zip(self._learner.statistics, mean[count:]))
                others = [statistics.get(at, old) for at, old in enumerate(weights.non_trainable)]
                weights, optimizer = ModelWeights(trainable, others), stepped
        metrics = RoundMetrics(
            client_work={"train": self.metrics()},
            aggregator={**self._measured, "num_clients": self.accepted, "dropped": self.dropped},
            finalizer={"update_non_finite": int(overflowed)},
        )
        return RoundResult(State(number, weights, optimizer, self._aggregator_state), metrics)
