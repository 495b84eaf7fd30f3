"""The values that go into a round and come out of it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._findings import error
from .._protocols import Variable, Weighted
from ._keras import Array, read, variables_in, write


class ModelVariables(NamedTuple):
    """The variables that `ModelWeights` holds the values of."""

    trainable: list[Variable]
    non_trainable: list[Variable]

    @classmethod
    def of(cls, model: Weighted) -> ModelVariables:
        return cls(list(model.trainable_weights), variables_in(model.non_trainable_weights))


class ModelWeights(NamedTuple):
    """The weights of a model, as a named tuple of two lists of NumPy arrays.

    Attributes:
        trainable: The arrays in the order of the model's `trainable_weights`.
        non_trainable: The arrays in the order of its `non_trainable_weights`.
    """

    trainable: Sequence[Array]
    non_trainable: Sequence[Array]

    @classmethod
    def from_model(cls, model: Weighted) -> ModelWeights:
        """Returns a copy of the current weights of the Keras model `model`."""
        return cls(*map(read, ModelVariables.of(model)))

    def assign_weights_to(self, model: Weighted) -> None:
        """Copies these weights into the Keras model `model`, or raises `Error` if the shapes differ."""
        variables = ModelVariables.of(model)
        check_weights(self, variables, "weights")
        for targets, values in zip(variables, self):
            write(targets, values)


@dataclass(frozen=True, eq=False)
class State:
    """Everything that the server keeps between rounds. Each round returns a new state.

    Attributes:
        round: The number of finished rounds.
        global_model_weights: The server's model, as `ModelWeights`.
        optimizer: The variables of the server's optimiser, as arrays.
        aggregator: The state of the `model_aggregator`, as arrays. It is empty if there is no aggregator.
    """

    round: int
    global_model_weights: ModelWeights
    optimizer: Sequence[Array]
    aggregator: Sequence[Array] = ()

    @property
    def model(self) -> ModelWeights:
        """TensorFlow Federated's older name for `global_model_weights`."""
        return self.global_model_weights


class RoundMetrics(dict[str, Any]):
    """TensorFlow Federated's nested metrics, where `["loss"]` also reads `client_work.train.loss`."""

    def __missing__(self, name: str) -> Any:
        work = self["client_work"]
        return work[name] if name == "train" else work["train"][name]


class RoundResult(NamedTuple):
    """The named tuple that `Process.next` returns.

    Attributes:
        state: The `State` after the round.
        metrics: What was measured, in TensorFlow Federated's nested dicts. The clients' training metrics are
            in `metrics["client_work"]["train"]`, and `metrics["loss"]` is a shortcut to the loss there.
    """

    state: State
    metrics: RoundMetrics

    @property
    def dropped(self) -> dict[Hashable, str]:
        """A dict that gives the reason for each client that was left out of the round."""
        return dict(self.metrics["aggregator"]["dropped"])


def shape_fault(arrays: Sequence[Array], like: Sequence[Array | Variable], what: str) -> str | None:
    if len(arrays) != len(like):
        return f"it has {len(arrays)} {what}s instead of {len(like)}"
    for index, (array, model) in enumerate(zip(arrays, like)):
        if tuple(np.shape(array)) != tuple(model.shape):
            return f"{what} {index} has shape {tuple(np.shape(array))} instead of {tuple(model.shape)}"
    return None


def check_weights(weights: ModelWeights, like: ModelWeights | ModelVariables, place: object) -> None:
    parts = [
        ("trainable weight", weights.trainable, like.trainable),
        ("non-trainable weight", weights.non_trainable, like.non_trainable),
    ]
    for what, arrays, expected in parts:
        if fault := shape_fault(arrays, expected, what):
            raise error("weights-do-not-fit", place, fault, "Use the model_fn that these weights came from.")
