"""The federated averaging process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal

import numpy as np

from .._findings import error
from .._live.keras_model import is_model
from ._data import by_client
from ._learner import Learner, Settings
from ._model import ModelSource
from ._round import Evaluation, Round, ServerOptimizer
from ._state import ModelWeights, RoundResult, State, check_weights, shape_fault


def build_weighted_fed_avg(
    model_fn: Callable[[], object],
    client_optimizer_fn: object,
    server_optimizer_fn: object = None,
    *,
    local_epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = False,
    clients_per_round: int | None = None,
    client_weighting: Literal["num_examples", "uniform"] = "num_examples",
    average_batch_norm: bool = True,
    seed: int = 0,
) -> Process:
    """Builds federated averaging: clients train the server's model, which follows their mean update.

    Args:
        model_fn: Returns a compiled Keras model, or `from_keras_model(...)`.
        client_optimizer_fn: A Keras optimiser, or a function that returns one. Each client starts it anew.
        server_optimizer_fn: The same for the server, where it keeps its state. The default is SGD at rate 1.
        local_epochs: Passes over its data that a client makes in a round.
        batch_size: For data given as `(x, y)`.
        shuffle: Whether data given as `(x, y)` is shuffled for each pass.
        clients_per_round: How many clients are drawn for each round. The default is all.
        client_weighting: Whether a client counts by the examples it processed, or all count alike.
        average_batch_norm: False leaves batch-norm statistics as they began, like TensorFlow Federated.
        seed: For drawing clients, shuffling, and Keras 3's dropout.
    """
    if client_weighting not in ("num_examples", "uniform"):
        raise ValueError(f"client_weighting must be 'num_examples' or 'uniform', not {client_weighting!r}")
    settings = Settings(
        local_epochs=whole_number("local_epochs", local_epochs),
        batch_size=whole_number("batch_size", batch_size),
        shuffle=shuffle,
        clients_per_round=None
        if clients_per_round is None
        else whole_number("clients_per_round", clients_per_round),
        uniform=client_weighting == "uniform",
        average_batch_norm=average_batch_norm,
        seed=whole_number("seed", seed, least=0),
    )
    learner = Learner(ModelSource(model_fn), client_optimizer_fn, settings)
    return Process(learner, ServerOptimizer(server_optimizer_fn, learner), settings)


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


class Process:
    """What `build_weighted_fed_avg` returns. All progress is in the states. Not for several threads."""

    def __init__(self, learner: Learner, server: ServerOptimizer, settings: Settings) -> None:
        self._learner, self._server, self._settings = learner, server, settings

    def initialize(self) -> State:
        """The state before the first round, with the weights that `model_fn` first gave."""
        return deepcopy(State(0, self._learner.initial_weights, self._server.initial_state))

    def next(self, state: State, client_datasets: object) -> RoundResult:
        """Runs a round on a list or dict with the data of each client."""
        this_round = self._round(state)
        clients = by_client(client_datasets)
        self._run(this_round, clients, self._draw(state, len(clients)))
        return this_round.finish()

    def evaluate(self, state: State, client_datasets: object) -> dict[str, Any]:
        """The loss and metrics of the state's model over the examples of all clients."""
        evaluation = self._evaluation(state)
        clients = by_client(client_datasets)
        self._run(evaluation, clients, range(len(clients)))
        return evaluation.metrics()

    def get_model(self, state: State) -> Any:
        """A new, compiled Keras model with the state's weights."""
        self._check(state)
        model = self._learner.new_model()
        state.global_model_weights.assign_weights_to(model)
        return model

    def get_model_weights(self, state: State) -> ModelWeights:
        self._check(state)
        return deepcopy(state.global_model_weights)

    def set_model_weights(self, state: State, weights: object) -> State:
        """The state with other weights, from `ModelWeights` or a Keras model."""
        self._check(state)
        given = ModelWeights.from_model(weights) if is_model(weights) else weights
        if not isinstance(given, ModelWeights):
            raise TypeError(f"weights must be ModelWeights or a Keras model, not {type(weights).__name__}")
        initial = self._learner.initial_weights
        check_weights(given, initial, "weights")
        copies = ([np.array(new, old.dtype) for new, old in zip(*pair)] for pair in zip(given, initial))
        return replace(state, global_model_weights=ModelWeights(*copies))

    def _round(self, state: State) -> Round:
        self._check(state)
        return Round(self._learner, state, self._server, self._settings.uniform)

    def _evaluation(self, state: State) -> Evaluation:
        self._check(state)
        return Evaluation(self._learner, state)

    def _draw(self, state: State, available: int) -> Sequence[int]:
        """The positions of the clients that take part in the round after `state`."""
        wanted = self._settings.clients_per_round
        if wanted is None or wanted >= available:
            return range(available)
        random = np.random.default_rng(np.random.SeedSequence([self._settings.seed, state.round]).spawn(1)[0])
        return sorted(random.choice(available, wanted, replace=False).tolist())

    def _run(self, collector: Evaluation, clients: dict[Hashable, object], positions: Sequence[int]) -> None:
        names, training = list(clients), collector.training
        # All data is checked before the first step.
        opened = {at: self._learner.open(names[at], clients[names[at]], training) for at in positions}
        for at, data in opened.items():
            collector.add(names[at], self._learner.work(names[at], at, data, collector.state, training))

    def _check(self, state: State, place: object = "state") -> None:
        if not isinstance(state, State):
            raise TypeError(
                f"state must come from initialize() or be a result's .state, not {type(state).__name__}"
            )
        check_weights(state.global_model_weights, self._learner.initial_weights, place)
        if fault := shape_fault(state.optimizer, self._server.initial_state, "optimiser variable"):
            raise error("weights-do-not-fit", place, fault, "Use the server optimiser that it was made with.")
