"""Compares the layout of a batch with a model and an `input_spec`, to say plainly what does not fit."""

from __future__ import annotations

from .._libraries import is_built_in
from .._live.keras_model import input_tensors
from .._protocols import KerasModel
from ._keras import overrides
from ._layout import Batch, Misfit, Shape, Spec, compatible, leaves, map_leaves, name_of, paths

_BATCH_IT = "Batch it, as with dataset.batch(32)."
_FREE_FORM_LOSSES = ("ctc", "circle", "lossfunctionwrapper")


def check_batch(layout: Batch, model: KerasModel, input_spec: Batch | None) -> None:
    for path, spec in paths(layout):
        if spec.shape == ():
            raise Misfit(f"{name_of(path)} has no batch axis", _BATCH_IT)
    targets = layout[1] if len(layout) > 1 else None
    # A model with a step of its own may read a batch in any way.
    if not overrides(model, "train_step"):
        _check_inputs(layout[0], model)
        if not overrides(model, "compute_loss"):
            _check_targets(targets, model)
    if input_spec is not None:
        _check_against_spec(layout, input_spec)


def with_batch_axis(input_spec: Batch, model: KerasModel) -> Batch:
    """The spec of whole batches, whether it was written for those or for single examples."""
    x, *rest = (map_leaves(Spec.of_any_batch_size, part) for part in input_spec)
    if lacks_batch_axis(input_spec, model):
        x = map_leaves(Spec.batched, input_spec[0])
        rest = [map_leaves(_batched_unless_open, part) for part in input_spec[1:]]
    return (x, *rest)


def _batched_unless_open(spec: Spec) -> Spec:
    return spec if spec.shape and spec.shape[0] is None else spec.batched()


def lacks_batch_axis(layout: Batch, model: KerasModel) -> bool:
    """Whether a layout is that of one example."""
    if pairs := _paired_inputs(layout[0], model):
        return all(_is_one_example(spec.shape, expected) for spec, expected in pairs)
    shapes = [spec.shape for spec in leaves(layout) if spec.shape is not None]
    firsts = {shape[0] if shape else 0 for shape in shapes}
    return firsts != {None} and (len(firsts) > 1 or max(map(len, shapes), default=2) < 2)


def _is_one_example(shape: Shape | None, expected: Shape) -> bool:
    if not shape:
        return shape == ()
    as_example, as_batch = _fits((None, *shape), expected), _fits(shape, expected)
    if as_example != as_batch:
        return as_example
    return len(shape) < len(expected) and not (shape[0] is None and expected[-1] == 1)


def _paired_inputs(x: object, model: KerasModel) -> list[tuple[Spec, Shape]]:
    """Each array with the shape of the input that takes it, as far as that is certain."""
    inputs = input_tensors(model)
    if isinstance(x, dict):
        named = {tensor.name: tensor for tensor in inputs}
        pairs = [(spec, named[key]) for key, spec in x.items() if key in named and isinstance(spec, Spec)]
    else:
        pairs = list(zip(leaves(x), inputs)) if len(leaves(x)) == len(inputs) else []
    return [(spec, tuple(tensor.shape)) for spec, tensor in pairs]


def _fits(shape: Shape | None, expected: Shape) -> bool:
    """Keras adds or removes a last axis of size 1."""
    if shape is None:
        return True
    given, wanted = shape[1:], expected[1:]
    return compatible(given, wanted) or compatible((*given, 1), wanted) or compatible(given, (*wanted, 1))


def _check_inputs(x: object, model: KerasModel) -> None:
    inputs = input_tensors(model)
    if inputs and not isinstance(x, dict) and len(leaves(x)) != len(inputs):
        raise Misfit(
            f"x has {len(leaves(x))} arrays but the model takes {len(inputs)}", "Give one for each input."
        )
    for spec, expected in _paired_inputs(x, model):
        if not _fits(spec.shape, expected):
            cure = (
                _BATCH_IT
                if compatible(spec.shape, expected[1:])
                else "Reshape it, or change the model's Input."
            )
            raise Misfit(f"x has shape {spec.shape} but the model takes {expected}", cure)


def _check_targets(y: object, model: KerasModel) -> None:
    if y is None and model.loss:
        raise Misfit(
            "there are no targets for the loss", "Give the data as (x, y), where y holds the targets."
        )
    outputs = getattr(model, "outputs", None) or []
    if len(outputs) != 1 or not isinstance(y, Spec):
        return
    # Keras's own losses broadcast targets of another shape, and then learn something else in silence.
    loss = model.loss[0] if isinstance(model.loss, (list, tuple)) and model.loss else model.loss
    if not isinstance(loss, str) and not (callable(loss) and is_built_in(loss)):
        return
    name = (loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)).lower()
    expected = list(outputs[0].shape)
    if "sparse" in name:
        del expected[getattr(loss, "_fn_kwargs", {}).get("axis", -1)]
    if name not in _FREE_FORM_LOSSES and not _fits(y.shape, tuple(expected)):
        cure = "Reshape it, or change the model's last layer."
        if "categorical" in name:
            cure = (
                "Use sparse_categorical_crossentropy for class numbers, and categorical_crossentropy for "
                "one-hot rows."
            )
        raise Misfit(f"y has shape {y.shape} but the loss needs {tuple(expected)}", cure)


def _check_against_spec(layout: Batch, input_spec: Batch) -> None:
    given = dict(paths(layout))
    for path, wanted in paths(input_spec):
        spec = given.get(path)
        if spec is None:
            continue
        is_text = [each.dtype == "string" for each in (spec, wanted)]
        if is_text[0] != is_text[1] or (wanted.shape is not None and not _fits(spec.shape, wanted.shape)):
            raise Misfit(
                f"{name_of(path)} is {spec.dtype} {spec.shape}, "
                f"but input_spec says {wanted.dtype} {wanted.shape}",
                "Use the batched dataset's element_spec, or leave input_spec out.",
            )
