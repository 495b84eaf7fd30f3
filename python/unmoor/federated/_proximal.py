"""FedProx's term, which pulls a client's weights towards the server's."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._libraries import is_keras_3, keras_of
from .._protocols import KerasModel, Variable


def add_proximal_term(model: KerasModel, strength: float) -> list[Variable]:
    """Has the built optimiser add `strength * (weight - anchor)` to each gradient, and returns the anchors.

    In the optimiser, the term also reaches a `train_step` of the user's own, and stays out of the loss.
    """
    return (_for_keras_3 if is_keras_3(model) else _for_keras_2)(model, strength)


def _for_keras_3(model: KerasModel, strength: float) -> list[Variable]:
    # An optimiser that scales the loss hands the true gradients to the one within.
    optimizer: Any = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    weights: list[Any] = model.trainable_weights
    ops, apply = keras_of(model).ops, optimizer.apply
    # As the optimiser's variables, they are arguments of JAX's compiled step, and not constants in it.
    anchors = [optimizer.add_variable_from_reference(weight, "anchor") for weight in weights]
    anchor_of = {optimizer._var_key(weight): anchor for weight, anchor in zip(weights, anchors)}

    def pulled(gradient: Any, weight: Any) -> Any:
        if gradient is None:
            return None
        distance = ops.subtract(weight, anchor_of[optimizer._var_key(weight)])
        return ops.convert_to_tensor(gradient, sparse=False) + strength * ops.stop_gradient(distance)

    def apply_with_term(grads: Iterable[Any], trainable_variables: Any = None) -> Any:
        variables = optimizer._trainable_variables if trainable_variables is None else trainable_variables
        return apply(list(map(pulled, grads, variables)), trainable_variables)

    optimizer.apply = apply_with_term
    return anchors


def _for_keras_2(model: KerasModel, strength: float) -> list[Variable]:
    import tensorflow as tf

    optimizer: Any = model.optimizer
    weights: list[Any] = model.trainable_weights
    apply = optimizer.apply_gradients
    anchor_of = {id(weight): tf.Variable(weight.numpy(), trainable=False) for weight in weights}

    def pulled(gradient: Any, weight: Any) -> Any:
        if gradient is None:
            return None
        return tf.convert_to_tensor(gradient) + strength * (weight - anchor_of[id(weight)])

    def apply_with_term(grads_and_vars: Iterable[tuple[Any, Any]], *args: Any, **kwargs: Any) -> Any:
        pairs = [(pulled(gradient, weight), weight) for gradient, weight in grads_and_vars]
        return apply(pairs, *args, **kwargs)

    optimizer.apply_gradients = apply_with_term
    return list(anchor_of.values())
