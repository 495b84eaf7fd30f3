"""From a user's `model_fn` to compiled models that nobody else holds."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from .._findings import Error, error
from .._libraries import is_built_in, is_keras_3, keras_of, layers_of, library_of
from .._live.keras_model import input_tensors, is_model
from .._protocols import KerasModel, Optimiser
from ._checks import check_batch, lacks_batch_axis, with_batch_axis
from ._keras import overrides
from ._layout import Batch, Misfit, Spec, as_batch, leaves, map_leaves


@dataclass(frozen=True)
class ModelWithLoss:
    """What `from_keras_model` returns: a model, and how to compile it."""

    model: KerasModel
    loss: object = None
    input_spec: Batch | None = None
    metrics: object = None
    loss_weights: object = None


def from_keras_model(
    model: object,
    loss: object = None,
    input_spec: object = None,
    metrics: object = None,
    loss_weights: object = None,
) -> ModelWithLoss:
    """Pairs an uncompiled Keras model with its loss and metrics, for a `model_fn` to return.

    Args:
        model: The Keras model.
        loss, metrics, loss_weights: The same as for `model.compile`. A metric may also be a function without
            arguments that returns one.
        input_spec: The tensor specs of `(x, y)`, with or without the batch axis, such as a dataset's
            `element_spec`. It is needed only to build a model that has no `Input`.

    Returns:
        An object that `model_fn` can return in place of a compiled model.

    Raises:
        Error: `model` is not a Keras model, or the loss, the metrics or `input_spec` cannot be used with it.
    """
    if not is_model(model):
        raise _invalid(f"from_keras_model got a {type(model).__name__}", "Give it a Keras model.")
    if loss is None and (metrics is not None or loss_weights is not None):
        raise missing_loss()
    if isinstance(loss, type):
        raise _invalid(f"the loss is the class {loss.__name__}", f"Write loss={loss.__name__}().")
    keras = keras_of(model)
    for part in leaves((loss, metrics)):
        if library_of(part) not in (None, keras):
            cause = f"{type(part).__name__} comes from a different Keras package than the model"
            raise _invalid(cause, f"Take losses and metrics from {keras.__name__}.")
    return ModelWithLoss(model, loss, _read_spec(input_spec), metrics, loss_weights)


def _read_spec(input_spec: object) -> Batch | None:
    if input_spec is None:
        return None
    try:
        layout = as_batch(input_spec)
        if not all(hasattr(leaf, "shape") and hasattr(leaf, "dtype") for leaf in leaves(layout)):
            raise Misfit("it holds something other than tensor specs", "Use the dataset's element_spec.")
    except Misfit as misfit:
        raise error("data-does-not-fit", "input_spec", *misfit.args) from None
    return tuple(map_leaves(Spec.of, layout))


class ModelSource:
    """Makes models from a `model_fn`, and copies those that share anything with an earlier one."""

    def __init__(self, model_fn: Callable[[], object]) -> None:
        _check_function(model_fn)
        self._model_fn = model_fn
        self._first: ModelWithLoss | None = self._call()
        self._is_shared = not _parts(self._first.model).keys().isdisjoint(_parts(self._call().model))
        self._written_spec = self._first.input_spec

    def make(self, optimizer_for: Callable[[ModuleType], Optimiser]) -> KerasModel:
        """A built and compiled model. One that comes uncompiled gets `optimizer_for(keras)`."""
        made, self._first = self._first or self._call(), None
        model = made.model
        if self._is_shared:
            from .._pickling import clone

            model = clone(model)
        if made.loss is not None:
            keras = keras_of(model)
            metrics = _made_metrics(made.metrics, keras)
            model.compile(optimizer_for(keras), made.loss, loss_weights=made.loss_weights, metrics=metrics)
        elif not _may_have_loss(model):
            raise missing_loss()
        if not (model.built and model.weights):
            self._build(model)
        if not model.trainable_weights:
            raise _invalid("the model has no trainable weights", "Unfreeze a layer.")
        return model

    def input_spec(self, model: KerasModel) -> tuple[Batch | None, bool]:
        """The spec with its batch axis, checked against the model, and whether that axis had to be added."""
        if self._written_spec is None:
            return None, False
        spec = with_batch_axis(self._written_spec, model)
        try:
            check_batch(spec, model, None)
        except Misfit as misfit:
            cure = "Describe (x, y) as the model takes them, or leave input_spec out."
            raise error("data-does-not-fit", "input_spec", misfit.args[0], cure) from None
        return spec, lacks_batch_axis(self._written_spec, model)

    def _build(self, model: KerasModel) -> None:
        if self._written_spec is not None:
            model(map_leaves(Spec.zeros, with_batch_axis(self._written_spec, model)[0]))
        elif not model.built or not input_tensors(model):
            cure = "Start the model with keras.Input(shape), call it once in model_fn, or give an input_spec."
            raise _invalid("the model has no weights yet", cure)

    def _call(self) -> ModelWithLoss:
        made = self._model_fn()
        if is_model(made):
            return ModelWithLoss(made)
        if isinstance(made, ModelWithLoss):
            return made
        what = "None" if made is None else f"a {type(made).__name__}"
        raise _invalid(
            f"it returned {what}", "Return a compiled Keras model, or from_keras_model(model, loss)."
        )


def _check_function(model_fn: object) -> None:
    if is_model(model_fn) or isinstance(model_fn, ModelWithLoss):
        raise _invalid("it is a model, not a function", "Pass a function that returns it: lambda: model.")
    if hasattr(model_fn, "get_concrete_function"):
        raise _invalid("it is wrapped in tf.function, which cannot return a model", "Remove the decorator.")
    if not takes_no_arguments(model_fn):
        raise _invalid(
            "it cannot be called without arguments", "Pass a function such as lambda: make_model(...)."
        )


def takes_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return False
    return True


def _parts(model: KerasModel) -> dict[int, object]:
    return {id(part): part for part in (*layers_of(model), *(model.weights if model.built else ()))}


def _made_metrics(metrics: object, keras: ModuleType) -> Any:
    """TensorFlow Federated also takes functions that return a metric."""
    if metrics is None or isinstance(metrics, dict):
        return metrics

    def made(metric: Any) -> Any:
        is_maker = not isinstance(metric, keras.metrics.Metric) and takes_no_arguments(metric)
        return metric() if is_maker else metric

    return [made(metric) for metric in (metrics if isinstance(metrics, (list, tuple)) else [metrics])]


def _may_have_loss(model: KerasModel) -> bool:
    """Whether it is compiled with a loss, or has code that may compute or add one."""
    if not (model.compiled if is_keras_3(model) else model._is_compiled):
        return False
    layers = layers_of(model)
    return bool(model.loss) or any(
        not is_built_in(each) or type(each).__name__ == "AddLoss" for each in layers
    )


def report_loss_without_penalties(model: KerasModel) -> None:
    """TensorFlow Federated trains with regularisers, but leaves them out of the loss that it reports.

    Here they keep their gradient and lose their value.
    """
    if not model.loss or overrides(model, "compute_loss", "train_step"):
        return
    if is_keras_3(model):
        ops, with_penalties = keras_of(model).ops, model.compute_loss

        def compute_loss(*args: Any, **kwargs: Any) -> Any:
            loss = with_penalties(*args, **kwargs)
            penalties = (ops.sum(ops.cast(penalty, loss.dtype)) for penalty in model.losses)
            return loss - sum(map(ops.stop_gradient, penalties))
    else:
        import tensorflow as tf

        def compute_loss(*args: Any, **kwargs: Any) -> Any:
            penalties = [penalty - tf.stop_gradient(penalty) for penalty in model.losses]
            return model.compiled_loss(*args[1:], **kwargs, regularization_losses=penalties)

    model.compute_loss = compute_loss


def missing_loss() -> Error:
    cure = "Call model.compile(loss=...) in model_fn, or return from_keras_model(model, loss=...)."
    return error("missing-loss", "model_fn", "the model has no loss", cure)


def _invalid(cause: str, advice: str) -> Error:
    return error("invalid-model-fn", "model_fn", cause, advice)
