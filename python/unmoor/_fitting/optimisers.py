"""The state of an optimiser, of which Keras 2 lists only a part."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeVar

from .._protocols import Optimiser, Variable

if TYPE_CHECKING:
    from typing_extensions import TypeGuard


T = TypeVar("T")


def is_variable(value: object) -> TypeGuard[Variable]:
    return any(base.__name__ in ("Variable", "KerasVariable") for base in type(value).__mro__)


def unique(values: Iterable[T]) -> list[T]:
    return list({id(value): value for value in values}.values())


def variables_of(optimiser: Optimiser, *, with_settings: bool) -> list[Variable]:
    """Returns the variables that training steps change. Saved states depend on this order.

    `with_settings` adds those that only a callback changes, such as the learning rate.
    """
    listed = optimiser.variables
    found: list[object] = list(listed() if callable(listed) else listed)
    if with_settings:
        hyper = getattr(optimiser, "_hyper", {})
        found += [getattr(optimiser, "_learning_rate", None), *(hyper[name] for name in sorted(hyper))]
    found += getattr(getattr(optimiser, "_loss_scale", None), "_weights", {}).values()
    if hasattr(optimiser, "inner_optimizer"):
        found += variables_of(optimiser.inner_optimizer, with_settings=with_settings)
    # Such as Nadam's running product.
    found += [value for _, value in sorted(vars(optimiser).items())]
    rate = None if with_settings else optimiser.learning_rate
    return unique(value for value in found if is_variable(value) and value is not rate)


def recount(optimiser: Optimiser) -> None:
    """Updates the step count that Keras 2's eager Nadam keeps in Python, after its variables were set."""
    inner = getattr(optimiser, "inner_optimizer", optimiser)
    if hasattr(inner, "_u_product_counter"):
        inner._u_product_counter = int(inner.iterations.numpy()) + 1
