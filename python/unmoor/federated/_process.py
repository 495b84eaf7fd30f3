"""The federated averaging process."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._findings import error
from .._live.keras_model import is_model
from ._aggregated_round import AggregatedRound, checked_state, invalid_aggregator
from ._aggregators import Aggregator, parts_of
from ._arguments import real_number, whole_number
from ._data import by_client
from ._learner import Learner, Settings
from ._model import ModelSource
from ._privacy import Gaussian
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
    average_batch_norm: bool | None = None,
    seed: int = 0,
    model_aggregator: Aggregator | None = None,
    client_learning_rate_fn: Callable[[int], float] | None = None,
    proximal_strength: float = 0.0,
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
            By default they are averaged, unless there is a `model_aggregator`.
        seed: For drawing clients, shuffling, and Keras 3's dropout.
        model_aggregator: What combines the updates in place of their mean, such as `robust_aggregator()`.
        client_learning_rate_fn: Gives the clients' learning rate from the number of finished rounds.
        proximal_strength: FedProx's pull towards the server's weights.
    """
    if client_weighting not in ("num_examples", "uniform"):
        raise ValueError(f"client_weighting must be 'num_examples' or 'uniform', not {client_weighting!r}")
    _check_aggregator(model_aggregator, bool(average_batch_norm))
    if client_learning_rate_fn is not None and not callable(client_learning_rate_fn):
        raise TypeError("client_learning_rate_fn must be a function from the round's number to a rate")
    settings = Settings(
        local_epochs=whole_number("local_epochs", local_epochs),
        batch_size=whole_number("batch_size", batch_size),
        shuffle=shuffle,
        clients_per_round=None
        if clients_per_round is None
        else whole_number("clients_per_round", clients_per_round),
        uniform=client_weighting == "uniform",
        average_batch_norm=model_aggregator is None if average_batch_norm is None else average_batch_norm,
        seed=whole_number("seed", seed, least=0),
        proximal_strength=real_number("proximal_strength", proximal_strength, may_be_zero=True),
        client_learning_rate_fn=client_learning_rate_fn,
    )
    learner = Learner(ModelSource(model_fn), client_optimizer_fn, settings)
    return Process(learner, ServerOptimizer(server_optimizer_fn, learner), settings, model_aggregator)


def build_weighted_fed_prox(
    model_fn: Callable[[], object],
    proximal_strength: float,
    client_optimizer_fn: object,
    server_optimizer_fn: object = None,
    **options: Any,
) -> Process:
    """Builds FedProx: clients add `proximal_strength / 2 * |w - w_server|^2` to what they minimise.

    The options are those of `build_weighted_fed_avg`.
    """
    return build_weighted_fed_avg(
        model_fn, client_optimizer_fn, server_optimizer_fn, proximal_strength=proximal_strength, **options
    )


def build_unweighted_fed_prox(
    model_fn: Callable[[], object],
    proximal_strength: float,
    client_optimizer_fn: object,
    server_optimizer_fn: object = None,
    **options: Any,
) -> Process:
    """Builds FedProx in which all clients count alike."""
    return build_weighted_fed_prox(
        model_fn,
        proximal_strength,
        client_optimizer_fn,
        server_optimizer_fn,
        client_weighting="uniform",
        **options,
    )


def _check_aggregator(aggregator: object, average_batch_norm: bool) -> None:
    if aggregator is None:
        return
    if isinstance(aggregator, type) or not isinstance(aggregator, Aggregator):
        raise invalid_aggregator("it is not an object with the methods initialize and aggregate")
    if average_batch_norm and any(isinstance(part, Gaussian) for part in parts_of(aggregator)):
        cause = "the clients' batch-norm statistics would reach the model without noise"
        raise error("invalid-option", "average_batch_norm", cause, "Leave it out.")


class Process:
    """What `build_weighted_fed_avg` returns. All progress is in the states. Not for several threads."""

    def __init__(
        self, learner: Learner, server: ServerOptimizer, settings: Settings, aggregator: Aggregator | None
    ) -> None:
        self._learner, self._server, self._settings = learner, server, settings
        self._aggregator = aggregator
        self._aggregator_name = " of ".join(type(part).__name__ for part in parts_of(aggregator))
        aggregator_state = [] if aggregator is None else checked_state(aggregator.initialize())
        self._initial = State(0, learner.initial_weights, server.initial_state, aggregator_state)

    def initialize(self) -> State:
        """The state before the first round, with the weights that `model_fn` first gave."""
        return deepcopy(self._initial)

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
        """The weights of the global model in a state."""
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
        if self._aggregator is None:
            return Round(self._learner, state, self._server, self._settings.uniform)
        return AggregatedRound(self._learner, state, self._server, self._settings.uniform, self._aggregator)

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

    def _run(
        self, collector: Evaluation, clients: Mapping[Hashable, object], positions: Sequence[int]
    ) -> None:
        names, training = list(clients), collector.training
        # All data is checked before the first step.
        opened = {at: self._learner.open(names[at], clients[names[at]], training) for at in positions}
        work, state = self._learner.work, collector.state
        collector.collect(
            (names[at], work(names[at], at, data, state, training)) for at, data in opened.items()
        )

    def _check(self, state: State, place: object = "state") -> None:
        if not isinstance(state, State):
            raise TypeError(
                f"state must come from initialize() or be a result's .state, not {type(state).__name__}"
            )
        check_weights(state.global_model_weights, self._learner.initial_weights, place)
        if fault := shape_fault(state.aggregator, self._initial.aggregator, "aggregator variable"):
            advice = (
                "Use the model_aggregator that it was made with, or take its weights with set_model_weights."
            )
            raise error("weights-do-not-fit", place, fault, advice)
        if fault := shape_fault(state.optimizer, self._server.initial_state, "optimiser variable"):
            raise error("weights-do-not-fit", place, fault, "Use the server optimiser that it was made with.")
