"""Fresh optimisers from what the user gave, and their state."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, cast

from .._findings import error
from .._fitting.optimisers import variables_of
from .._libraries import keras_of, library_of
from .._protocols import KerasModel, Optimiser, Variable
from ._model import takes_no_arguments

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


@dataclass(frozen=True)
class Recipe:
    """One of Keras's optimisers, in whichever Keras the model turns out to use."""

    name: str
    options: dict[str, Any]


def is_optimizer(thing: object) -> TypeGuard[Optimiser]:
    return library_of(thing) is not None and hasattr(thing, "apply_gradients")


def make_optimizer(given: Any, keras: ModuleType, place: str) -> Optimiser:
    """An optimiser that has taken no step, and that nobody else holds."""
    if isinstance(given, str):
        return cast(Optimiser, keras.optimizers.get(given))
    optimizer, is_shared = given, True
    if takes_no_arguments(given):
        optimizer = given()
        is_shared = optimizer is given()
    if isinstance(optimizer, Recipe):
        return cast(Optimiser, getattr(keras.optimizers, optimizer.name)(**optimizer.options))
    if not is_optimizer(optimizer) or library_of(optimizer) is not keras:
        kind = f"{type(optimizer).__module__.split('.')[0]}.{type(optimizer).__name__}"
        cause = f"it gives a {kind}, not an optimiser of {keras.__name__}, which the model uses"
        raise error("invalid-optimizer", place, cause, f"Pass lambda: {keras.__name__}.optimizers.SGD(0.1).")
    return _unused_copy(optimizer, keras, place) if is_shared else optimizer


def _unused_copy(optimizer: Optimiser, keras: ModuleType, place: str) -> Optimiser:
    schedule = type(getattr(optimizer, "_learning_rate", None))
    try:
        with keras.utils.custom_object_scope({schedule.__name__: schedule}):
            copy = type(optimizer).from_config(optimizer.get_config())
    except (NotImplementedError, TypeError, ValueError) as cause:
        advice = "Pass a function that makes a new optimiser each time it is called."
        raise error(
            "invalid-optimizer", place, "the optimiser cannot be copied from its config", advice
        ) from cause
    # The config leaves this out.
    vars(copy).update({name: value for name, value in vars(optimizer).items() if "exclude_from" in name})
    return copy


def replace_optimizer(model: KerasModel, optimizer: Optimiser) -> None:
    """Keeps the loss scaling that `compile` gives a model of mixed precision."""
    scaled = keras_of(model).mixed_precision.LossScaleOptimizer
    needs_scaling = isinstance(model.optimizer, scaled) and not isinstance(optimizer, scaled)
    model.optimizer = scaled(optimizer) if needs_scaling else optimizer


def built_state(optimizer: Optimiser, variables: list[Variable]) -> list[Variable]:
    """Builds an optimiser, and returns the variables that its steps change."""
    if hasattr(optimizer, "_create_all_weights") and not hasattr(optimizer, "build"):
        optimizer._create_all_weights(variables)
    else:
        optimizer.build(variables)
    return variables_of(optimizer, with_settings=False)


def set_learning_rate(optimizer: Any, rate: float) -> None:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    current = inner._learning_rate if hasattr(inner, "_learning_rate") else inner.learning_rate
    if not hasattr(current, "assign"):
        cause = (
            "the optimiser has a learning-rate schedule of its own, which conflicts with "
            "client_learning_rate_fn"
        )
        raise error(
            "invalid-optimizer",
            "client_optimizer_fn",
            cause,
            "Give the optimiser a plain number as its learning rate, or leave client_learning_rate_fn out.",
        )
    current.assign(rate)
