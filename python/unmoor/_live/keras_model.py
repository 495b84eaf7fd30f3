"""A live Keras model of any generation, as a file."""

from __future__ import annotations

import json
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import _core
from .._findings import error
from .._libraries import is_built_in, is_keras_3, keras_of, layers_of, library_of
from .._options import Options
from .._protocols import KerasModel, KerasTensor, Layer
from . import trace
from .file import ModelFile

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

# These errors come from the options, so tracing the model would not avoid them.
_OF_OPTIONS = ("invalid-option", "needs-opset", "unknown-name", "unsupported-option")


def is_model(source: object) -> TypeGuard[KerasModel]:
    keras = library_of(source)
    return keras is not None and isinstance(source, keras.Model)


def input_tensors(model: KerasModel) -> list[KerasTensor]:
    """The symbolic inputs of a Sequential or functional model. Any other has none."""
    return list(getattr(model, "inputs", None) or [])


def layer_name(tensor: KerasTensor) -> str:
    return str(tensor._keras_history[0].name)


def pack_inputs(model: KerasModel, values: Sequence[object]) -> object:
    """What to call a Sequential or functional model with, given a value for each input in order."""
    pending = iter(values)

    def fill(part: object) -> object:
        if isinstance(part, dict):
            return {key: fill(part[key]) for key in sorted(part)}
        return type(part)(map(fill, part)) if isinstance(part, (list, tuple)) else next(pending)

    functional = getattr(model, "_functional", model)
    return fill(functional.input)


def results_of_layers(model: KerasModel) -> dict[str, Any]:
    """What each layer gives within this model. `layer.output` may be of a call in another."""
    functional: Any = getattr(model, "_functional", None) or model
    results = {}
    for _, nodes in sorted(getattr(functional, "_nodes_by_depth", {}).items()):
        for node in nodes:
            layer = node.operation if hasattr(node, "operation") else node.outbound_layer
            outputs = node.outputs
            results[layer.name] = outputs[0] if isinstance(outputs, list) and len(outputs) == 1 else outputs
    return results


def cut(model: KerasModel, options: Options) -> KerasModel:
    """Returns the part of the model that ends at the layers in the option `outputs`.

    The option is then removed. This has to happen before tracing, because a traced graph no longer has
    layers.
    """
    names = options.get("outputs", [])
    results = results_of_layers(model) if names else {}
    if not (names and all(name in results for name in names)):
        return model
    del options["outputs"]
    part: KerasModel = keras_of(model).Model(model.inputs, [results[name] for name in names])
    return part


def save(model: KerasModel, path: Path, signature: object, options: Options, stack: ExitStack) -> ModelFile:
    """Writes it at or beside `path`.

    Keras's own layers go through Keras's file, as that is quicker and keeps masked recurrent layers native.
    """
    label = f"model {model.name!r}"
    is_tensorflow = keras_of(model).backend.backend() == "tensorflow"
    must_save = options.get("to") == "keras" or not is_tensorflow
    if must_save and signature is not None:
        raise TypeError(
            "input_signature needs Keras's TensorFlow backend, and cannot be used for a .keras output; "
            "give shapes with `inputs` instead"
        )
    if must_save:
        if not is_tensorflow and options.get("to") != "keras":
            _check_needs_no_trace(model)
        return ModelFile(_save_as_keras_does(model, path), options, label)
    if signature is None and input_tensors(model) and not _own_code(model):
        # Keras 2 cannot write every layer of its own to HDF5.
        with suppress(NotImplementedError, TypeError, ValueError):
            file = ModelFile(_save_as_keras_does(model, path), options, label).open_in(stack)
            if _is_read_whole(file):
                return file
    return traced(model, signature).save(path, options, label)


def _is_read_whole(file: ModelFile) -> bool:
    findings = json.loads(_core.files.inspect(file.opened or file.path, file.keywords()))["findings"]
    return all(found["code"] in _OF_OPTIONS for found in findings if found["severity"] == "error")


def _own_code(model: KerasModel) -> list[Layer]:
    """Returns the layers whose class or functions are the user's. A Keras file would only name that code."""

    def has_own_code(layer: Layer) -> bool:
        functions = (
            value for key, value in vars(layer).items() if key == "call" or key.endswith("activation")
        )
        code = [type(layer), *filter(callable, functions)]
        return type(layer).__name__ == "Lambda" or not all(map(is_built_in, code))

    return list(filter(has_own_code, layers_of(model)))


def _check_needs_no_trace(model: KerasModel) -> None:
    for layer in _own_code(model):
        advice = (
            "Build the model again with KERAS_BACKEND=tensorflow, load its weights, and convert that model."
        )
        raise error(
            "custom-code",
            layer.name,
            "this layer has Python code of its own, which can be converted only on the TensorFlow backend",
            advice,
        )


def _save_output_padding(layer: Any, stack: ExitStack) -> None:
    """Before 3.15, Keras 3 leaves this option out of a config. It is put in until the stack closes."""
    padding = getattr(layer, "output_padding", None)
    if padding is None or not is_built_in(layer) or "output_padding" in layer.get_config():
        return
    config = {**layer.get_config(), "output_padding": padding}
    vars(layer)["get_config"] = config.copy
    stack.callback(vars(layer).pop, "get_config")


def _save_as_keras_does(model: KerasModel, path: Path) -> Path:
    # Keras 2 wrote HDF5 all along, and its zip only in its last versions.
    file = path.with_suffix(".keras" if is_keras_3(model) else ".h5")
    with warnings.catch_warnings(), ExitStack() as stack:
        for layer in layers_of(model):
            _save_output_padding(layer, stack)
        warnings.filterwarnings("ignore", "You are saving your model as an HDF5")
        model.save(str(file))
    return file


def _recorded_signature(model: KerasModel) -> list[object]:
    """The arguments that a subclassed model was built for, with the batch size open."""
    import tensorflow as tf

    if hasattr(model, "save_spec") and model.save_spec():
        return list(model.save_spec()[0])

    def spec(shape: Any, name: str) -> object:
        if isinstance(shape, dict):
            return {key: spec(part, key) for key, part in shape.items()}
        if shape and isinstance(shape[0], (list, tuple, dict)):
            return [spec(part, f"{name}_{at}") for at, part in enumerate(shape)]
        return tf.TensorSpec([None, *shape[1:]][: len(shape)], model.input_dtype, name)

    shapes = getattr(model, "_build_shapes_dict", None)
    if not shapes:
        advice = "Call it on a batch first, or pass input_signature=[tf.TensorSpec(shape, dtype)]."
        raise error(
            "unknown-rank",
            model.name,
            "the model has not recorded the shapes and types of its inputs",
            advice,
        )
    return [spec(shape, name.removesuffix("_shape")) for name, shape in shapes.items()]


def arguments_for(model: KerasModel, signature: object) -> list[object]:
    """The specs to call a model with. Inputs that `signature` does not name keep the model's names."""
    import tensorflow as tf

    own = input_tensors(model)
    if not own:
        return _recorded_signature(model) if signature is None else trace.as_specs(signature)
    given = own if signature is None else tf.nest.flatten(trace.as_specs(signature))
    if len(given) != len(own):
        cause = f"the signature has {len(given)} tensors, but the model takes {len(own)}"
        raise error("invalid-option", "input_signature", cause, "Give a spec for each input of the model.")
    names = list(map(layer_name, own))
    if signature is not None and {spec.name for spec in given} == set(names):
        given.sort(key=lambda spec: names.index(spec.name))
    specs = [
        tf.TensorSpec(spec.shape, spec.dtype, name if signature is None else spec.name or name)
        for spec, name in zip(given, names)
    ]
    return [pack_inputs(model, specs)]


def traced(model: KerasModel, signature: object) -> trace.Trace:
    import tensorflow as tf

    arguments = arguments_for(model, signature)
    if not model.built:
        advice = "Train it, load its weights, or at least call it on a batch."
        raise error("missing-weights", model.name, "the model is not built, so it has no weights", advice)
    result = trace.of_function(tf.function(lambda *args: model(*args, training=False)), arguments)
    layers = [layer_name(tensor) for tensor in getattr(model, "outputs", None) or []]
    return replace(result, outputs=trace.distinct(layers)) if len(layers) == len(result.outputs) else result
