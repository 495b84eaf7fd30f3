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
    """Builds a process for federated averaging.

    In each round, every client trains a copy of the server's model on its own data. The server then applies
    the mean of the clients' updates to its model.

    Args:
        model_fn: A function without arguments that returns a compiled Keras model, or the result of
            `from_keras_model`.
        client_optimizer_fn: The clients' optimiser, as a Keras optimiser, its name, or a function that
            returns one. Its state is reset for each client in each round.
        server_optimizer_fn: The server's optimiser, in the same forms. It takes the mean update as its
            gradient, and keeps its state between rounds. The default is SGD with a learning rate of 1.
        local_epochs: How many passes a client makes over its data in a round.
        batch_size: The batch size for data that is given as `(x, y)` arrays.
        shuffle: Whether data that is given as `(x, y)` arrays is shuffled for each pass.
        clients_per_round: How many clients are drawn at random for each round. The default is all of them.
        client_weighting: With `"num_examples"`, each client's update is weighted by the number of examples
            that the client processed. With `"uniform"`, all clients count equally.
        average_batch_norm: Whether the clients' batch-norm statistics are averaged. If not, they keep their
            initial values, as in TensorFlow Federated. The default is true unless there is a
            `model_aggregator`.
        seed: The seed for drawing clients, for shuffling, and for Keras 3's dropout.
        model_aggregator: An `Aggregator` that combines the updates in place of the plain mean, such as
            `robust_aggregator()`.
        client_learning_rate_fn: A function that takes the number of finished rounds, and returns the clients'
            learning rate for the next round.
        proximal_strength: How strongly a client's weights are pulled towards the server's, as in
            `build_weighted_fed_prox`. The default of 0 turns this off.

    Returns:
        A `Process`.

    Raises:
        Error: The model, an optimiser or the aggregator cannot be used.
        TypeError, ValueError: An option has the wrong type, or is out of range.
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
    """Builds a process for FedProx, which keeps each client's weights close to the server's.

    Each client adds `proximal_strength / 2 * |w - w_server|^2` to the loss that it minimises. The other
    arguments, the result and the errors are those of `build_weighted_fed_avg`.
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
    """Does the same as `build_weighted_fed_prox` with `client_weighting="uniform"`."""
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
        raise error(
            "invalid-option",
            "average_batch_norm",
            cause,
            "Leave average_batch_norm out when you use a private aggregator.",
        )


class Process:
    """A federated training algorithm, as `build_weighted_fed_avg` returns it. Do not construct one yourself.

    A process keeps no progress of its own: you pass it a `State`, and it returns the next one. Its methods
    raise `Error` if a state or a client's data does not fit the model. Do not share a process between
    threads.
    """

    def __init__(
        self, learner: Learner, server: ServerOptimizer, settings: Settings, aggregator: Aggregator | None
    ) -> None:
        self._learner, self._server, self._settings = learner, server, settings
        self._aggregator = aggregator
        self._aggregator_name = " of ".join(type(part).__name__ for part in parts_of(aggregator))
        aggregator_state = [] if aggregator is None else checked_state(aggregator.initialize())
        self._initial = State(0, learner.initial_weights, server.initial_state, aggregator_state)

    def initialize(self) -> State:
        """Returns the `State` before the first round, with the weights of `model_fn`'s first model."""
        return deepcopy(self._initial)

    def next(self, state: State, client_datasets: object) -> RoundResult:
        """Runs one round from `state`, and returns a `RoundResult` with the new state.

        `client_datasets` is a list or a dict with the data of each client: an `(x, y)` pair of arrays, a
        batched `tf.data.Dataset`, or an iterable of batches. A client that has no examples, or whose update
        holds NaN or infinity, is left out with a `ModelWarning`.
        """
        this_round = self._round(state)
        clients = by_client(client_datasets)
        self._run(this_round, clients, self._draw(state, len(clients)))
        return this_round.finish()

    def evaluate(self, state: State, client_datasets: object) -> dict[str, Any]:
        """Returns a dict with the loss and metrics of the model in `state`, over all `client_datasets`."""
        evaluation = self._evaluation(state)
        clients = by_client(client_datasets)
        self._run(evaluation, clients, range(len(clients)))
        return evaluation.metrics()

    def get_model(self, state: State) -> Any:
        """Returns a new, compiled Keras model with the weights in `state`."""
        self._check(state)
        model = self._learner.new_model()
        state.global_model_weights.assign_weights_to(model)
        return model

    def get_model_weights(self, state: State) -> ModelWeights:
        """Returns a copy of the `ModelWeights` in `state`."""
        self._check(state)
        return deepcopy(state.global_model_weights)

    def set_model_weights(self, state: State, weights: object) -> State:
        """Returns a copy of `state` with new `weights`, given as `ModelWeights` or as a Keras model."""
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
                "Use the model_aggregator that this state was made with, or copy its weights into a new "
                "state with set_model_weights."
            )
            raise error("weights-do-not-fit", place, fault, advice)
        if fault := shape_fault(state.optimizer, self._server.initial_state, "optimiser variable"):
            raise error(
                "weights-do-not-fit", place, fault, "Use the server optimiser that this state was made with."
            )
