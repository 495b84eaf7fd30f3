"""Federated averaging under TensorFlow Federated's names: `import unmoor.federated.compat as tff`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._findings import error, warn
from . import _aggregators, _model, _privacy, _process
from ._aggregators import Aggregator, Bound
from ._arguments import real_number
from ._client_data import ClientData
from ._layout import Spec
from ._optimizers import Recipe
from ._state import ModelWeights, State

__all__ = [
    "StructType",
    "TensorType",
    "aggregators",
    "learning",
    "simulation",
    "tensorflow",
    "tf_computation",
    "types",
]


def tf_computation(*arguments: Any) -> Any:
    """Warns and changes nothing, with or without types in brackets."""
    warn(
        "unneeded-decorator",
        "tf_computation",
        "it does nothing here: functions run as plain Python",
        "Remove it.",
    )
    if arguments and callable(arguments[0]) and not isinstance(arguments[0], type):
        return arguments[0]
    return lambda function: function


def StructType(elements: Mapping[str, Any] | Iterable[Any]) -> Any:
    """A dict of the `(name, spec)` pairs, or a tuple if they have no names."""
    if isinstance(elements, Mapping):
        return dict(elements)
    pairs: list[Any] = [each if _is_named(each) else (None, each) for each in elements]
    return dict(pairs) if all(name for name, _ in pairs) else tuple(spec for _, spec in pairs)


def _is_named(element: object) -> bool:
    return (
        isinstance(element, (tuple, list)) and len(element) == 2 and isinstance(element[0], (str, type(None)))
    )


def TensorType(dtype: Any, shape: Iterable[int | None] | None = ()) -> Spec:
    """The spec of one array."""
    like = Spec.of(np.empty(0, getattr(dtype, "as_numpy_dtype", dtype)))
    return Spec(None if shape is None else tuple(shape), like.dtype)


class _ClientWeighting(Enum):
    NUM_EXAMPLES = "num_examples"
    UNIFORM = "uniform"


def _from_keras_model(
    keras_model: object,
    loss: object = None,
    input_spec: object = None,
    loss_weights: object = None,
    metrics: object = None,
) -> _model.ModelWithLoss:
    return _model.from_keras_model(keras_model, loss, input_spec, metrics, loss_weights)


def _build_weighted_fed_avg(
    model_fn: Callable[[], object],
    client_optimizer_fn: object,
    server_optimizer_fn: object = None,
    *,
    client_weighting: object = None,
    **options: Any,
) -> _process.Process:
    weighting: Any = _ClientWeighting(client_weighting or _ClientWeighting.NUM_EXAMPLES).value
    return _process.build_weighted_fed_avg(
        model_fn, client_optimizer_fn, server_optimizer_fn, client_weighting=weighting, **_ours(options)
    )


def _build_unweighted_fed_avg(*arguments: Any, **options: Any) -> _process.Process:
    return _build_weighted_fed_avg(*arguments, client_weighting=_ClientWeighting.UNIFORM, **options)


def _build_weighted_fed_prox(
    model_fn: Callable[[], object], proximal_strength: float, *optimizers: Any, **options: Any
) -> _process.Process:
    return _build_weighted_fed_avg(model_fn, *optimizers, proximal_strength=proximal_strength, **options)


def _build_unweighted_fed_prox(*arguments: Any, **options: Any) -> _process.Process:
    return _build_weighted_fed_prox(*arguments, client_weighting=_ClientWeighting.UNIFORM, **options)


def _build_with_optimizer_schedule(
    model_fn: Callable[[], object],
    client_learning_rate_fn: Callable[[int], float],
    client_optimizer_fn: Callable[[float], Any],
    server_optimizer_fn: object = None,
    **options: Any,
) -> _process.Process:
    def optimizer_for(finished_rounds: int) -> Any:
        return client_optimizer_fn(float(client_learning_rate_fn(finished_rounds)))

    def rate_for(finished_rounds: int) -> Any:
        """The function that makes the optimiser may scale the rate that it is given."""
        made = optimizer_for(finished_rounds)
        return made.options["learning_rate"] if isinstance(made, Recipe) else made.learning_rate.numpy()

    return _build_weighted_fed_avg(
        model_fn, lambda: optimizer_for(0), server_optimizer_fn, client_learning_rate_fn=rate_for, **options
    )


def _build_federated_averaging_process(
    *arguments: Any, model_update_aggregation_factory: Aggregator | None = None, **options: Any
) -> _process.Process:
    return _build_weighted_fed_avg(*arguments, model_aggregator=model_update_aggregation_factory, **options)


def _clipping_factory(clipping_norm: float, inner_agg_factory: Aggregator) -> Aggregator:
    return _aggregators.Clipping(Bound(real_number("clipping_norm", clipping_norm)), inner_agg_factory)


def _zeroing_factory(zeroing_norm: float, inner_agg_factory: Aggregator) -> Aggregator:
    return _aggregators.Zeroing(Bound(real_number("zeroing_norm", zeroing_norm)), inner_agg_factory)


def _ours(options: dict[str, Any]) -> dict[str, Any]:
    """Drops the options that change only speed, and refuses those that change the result."""
    for name in ("loop_implementation", "use_experimental_simulation_loop"):
        options.pop(name, None)
    for name in ("model_distributor", "broadcast_process", "metrics_aggregator"):
        if options.pop(name, None) is not None:
            raise error(
                "unsupported-option",
                name,
                "unmoor supports only the default value of this argument",
                "Leave it out.",
            )
    return options


class _Output(NamedTuple):
    state: State
    metrics: dict[str, Any]


class _FederatedEvaluation:
    """`build_fed_eval`: its `next` evaluates the weights in the state."""

    def __init__(self, model_fn: Callable[[], object], **options: Any) -> None:
        self._process = _process.build_weighted_fed_avg(model_fn, "sgd", **_ours(options))
        self.initialize = self._process.initialize
        self.get_model_weights = self._process.get_model_weights
        self.set_model_weights = self._process.set_model_weights

    def next(self, state: State, client_datasets: object) -> _Output:
        metrics = self._process.evaluate(state, client_datasets)
        return _Output(state, {"client_work": {"eval": {"current_round_metrics": metrics}}})


def _build_sgdm(learning_rate: float = 0.01, momentum: float | None = None) -> Recipe:
    return Recipe("SGD", {"learning_rate": learning_rate, "momentum": momentum or 0.0})


def _build_adam(
    learning_rate: float, beta_1: float = 0.9, beta_2: float = 0.999, epsilon: float = 1e-7
) -> Recipe:
    return Recipe(
        "Adam", {"learning_rate": learning_rate, "beta_1": beta_1, "beta_2": beta_2, "epsilon": epsilon}
    )


def _build_adagrad(
    learning_rate: float, initial_preconditioner_value: float = 0.1, epsilon: float = 1e-7
) -> Recipe:
    options = {"initial_accumulator_value": initial_preconditioner_value, "epsilon": epsilon}
    return Recipe("Adagrad", {"learning_rate": learning_rate, **options})


class _Names:
    """Stands for one of TensorFlow Federated's modules, and lists what it has when asked for more."""

    def __init__(self, path: str, **members: Any) -> None:
        self._path = path
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        raise _absent(vars(self).get("_path", "tff"), name, [each for each in vars(self) if each != "_path"])


def _absent(path: str, name: str, present: list[str]) -> AttributeError:
    return AttributeError(f"unmoor has no {path}.{name}; in {path} it has only {', '.join(present)}")


def __getattr__(name: str) -> Any:
    raise _absent("tff", name, __all__)


tensorflow = _Names("tff.tensorflow", computation=tf_computation)
types = _Names("tff.types", StructType=StructType, TensorType=TensorType)
aggregators = _Names(
    "tff.aggregators",
    DifferentiallyPrivateFactory=_Names(
        "tff.aggregators.DifferentiallyPrivateFactory",
        gaussian_adaptive=partial(_privacy.dp_aggregator, zeroing=False),
        gaussian_fixed=_privacy.gaussian_aggregator,
    ),
    MeanFactory=partial(_aggregators.Mean, weighted=True),
    UnweightedMeanFactory=partial(_aggregators.Mean, weighted=False),
    clipping_factory=_clipping_factory,
    zeroing_factory=_zeroing_factory,
)
simulation = _Names(
    "tff.simulation",
    datasets=_Names("tff.simulation.datasets", ClientData=ClientData, TestClientData=ClientData),
)
learning = _Names(
    "tff.learning",
    ClientWeighting=_ClientWeighting,
    build_federated_averaging_process=_build_federated_averaging_process,
    dp_aggregator=_privacy.dp_aggregator,
    from_keras_model=_from_keras_model,
    robust_aggregator=_aggregators.robust_aggregator,
    algorithms=_Names(
        "tff.learning.algorithms",
        build_weighted_fed_avg=_build_weighted_fed_avg,
        build_unweighted_fed_avg=_build_unweighted_fed_avg,
        build_weighted_fed_prox=_build_weighted_fed_prox,
        build_unweighted_fed_prox=_build_unweighted_fed_prox,
        build_weighted_fed_avg_with_optimizer_schedule=_build_with_optimizer_schedule,
        build_fed_eval=_FederatedEvaluation,
    ),
    models=_Names(
        "tff.learning.models",
        from_keras_model=_from_keras_model,
        ModelWeights=ModelWeights,
        VariableModel=_model.ModelWithLoss,
    ),
    optimizers=_Names(
        "tff.learning.optimizers",
        build_sgdm=_build_sgdm,
        build_adam=_build_adam,
        build_adagrad=_build_adagrad,
    ),
)
