"""`from_keras`, `from_function` and `from_graph_def`, with the arguments and results of tf2onnx's."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from . import _convert
from ._extras import require
from ._findings import error, warn
from ._live import as_file, trace
from ._options import PathLike, Shapes, normalise
from ._protocols import GraphDef, Opset

__all__ = ["ExternalTensorStorage", "convert", "from_function", "from_graph_def", "from_keras"]

# Scripts say `tf2onnx.convert.from_keras`.
convert = sys.modules[__name__]

_MODEL_MEMBER = "__MODEL_PROTO.onnx"


@dataclass(frozen=True)
class ExternalTensorStorage:
    """The weights that are stored outside the `ModelProto` when `large_model` is true.

    Attributes:
        name_to_tensor_data: The bytes of each external file, by the name that the model uses for it.
    """

    name_to_tensor_data: dict[str, bytes]


_Result = tuple[Any, "ExternalTensorStorage | None"]


def from_keras(
    model: object,
    input_signature: object = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: object = None,
    custom_rewriter: object = None,
    inputs_as_nchw: Sequence[str] | None = None,
    outputs_as_nchw: Sequence[str] | None = None,
    extra_opset: Sequence[Opset] | None = None,
    shape_override: Shapes | None = None,
    target: object = None,
    large_model: bool = False,
    output_path: PathLike | None = None,
    optimizers: object = None,
) -> _Result:
    """Converts a Keras model to ONNX, like `tf2onnx.convert.from_keras`.

    Args:
        model: The Keras model.
        input_signature: A `tf.TensorSpec` or a sample array for each input. The default is the model's own.
        opset: The ONNX opset. The default is 17, or a later one if the model needs it.
        custom_ops: The TensorFlow ops to keep as they are, as a dict from an op's name to its ONNX domain.
        custom_op_handlers, custom_rewriter: These are not supported, and passing either raises `Error`.
        inputs_as_nchw, outputs_as_nchw: The names of the inputs and outputs to change from NHWC to NCHW.
        extra_opset: More opsets for the file to import, each with a `domain` and a `version`.
        shape_override: New shapes for inputs, as a dict by name.
        target, optimizers: These are ignored, with a `ModelWarning`.
        large_model: Whether to store the weights outside the `ModelProto`.
        output_path: Where to save the model. By default it is only returned.

    Returns:
        A pair of the `onnx.ModelProto` and its `ExternalTensorStorage`, which is None if the weights are
            inside the model.

    Raises:
        Error: The model cannot be converted, or the `onnx` package is not installed.
    """
    return _run(model, locals(), input_signature=input_signature)


def from_function(
    function: object,
    input_signature: object = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: object = None,
    custom_rewriter: object = None,
    inputs_as_nchw: Sequence[str] | None = None,
    outputs_as_nchw: Sequence[str] | None = None,
    extra_opset: Sequence[Opset] | None = None,
    shape_override: Shapes | None = None,
    target: object = None,
    large_model: bool = False,
    output_path: PathLike | None = None,
) -> _Result:
    """Converts a `tf.function` to ONNX, like `tf2onnx.convert.from_function`.

    `input_signature` has a `tf.TensorSpec` for each argument of `function`, and is needed unless the function
    has a signature of its own. If the function returns a dict, the outputs are named after its keys.
    Otherwise they are `Identity:0`, `Identity_1:0` and so on. The other arguments, the result and the errors
    are those of `from_keras`.
    """
    arguments = dict(locals())
    traced = trace.of_function(function, input_signature)
    if not isinstance(traced.function.structured_outputs, Mapping):
        traced = replace(traced, outputs=[tensor.name for tensor in traced.function.outputs])
    return _run(traced, arguments)


def from_graph_def(
    graph_def: GraphDef,
    name: str | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset: int | None = None,
    custom_ops: Mapping[str, str] | None = None,
    custom_op_handlers: object = None,
    custom_rewriter: object = None,
    inputs_as_nchw: Sequence[str] | None = None,
    outputs_as_nchw: Sequence[str] | None = None,
    extra_opset: Sequence[Opset] | None = None,
    shape_override: Shapes | None = None,
    target: object = None,
    large_model: bool = False,
    tensors_to_rename: Mapping[str, str] | None = None,
    output_path: PathLike | None = None,
) -> _Result:
    """Converts a frozen GraphDef to ONNX, like `tf2onnx.convert.from_graph_def`.

    The arguments that are not listed here, the result and the errors are those of `from_keras`.

    Args:
        graph_def: The graph, with its weights as constants.
        name: This is ignored.
        input_names, output_names: The tensors to feed and to compute. By default unmoor finds them.
        tensors_to_rename: New names for inputs and outputs, as a dict from the old name to the new one.
    """
    return _run(graph_def, locals(), inputs=input_names, outputs=output_names)


def _check(arguments: Mapping[str, Any]) -> None:
    for name in ("custom_op_handlers", "custom_rewriter"):
        if arguments[name]:
            advice = "Leave it out. To keep an op as it is, name it in custom_ops."
            raise error(
                "unsupported-option",
                name,
                "this argument is code that works on tf2onnx's own graph classes, which unmoor does not have",
                advice,
            )
    for name in ("target", "optimizers"):
        if arguments.get(name) is not None:
            warn(
                "unsupported-option",
                name,
                "unmoor ignores this argument, so it has no effect on the ONNX file",
                "Leave it out.",
            )


def _run(source: object, arguments: Mapping[str, Any], **options: object) -> _Result:
    onnx = require("onnx", "verify", "returning an onnx.ModelProto")
    _check(arguments)
    is_large, path = bool(arguments["large_model"]), arguments["output_path"]
    options |= {name: arguments[name] for name in ("opset", "inputs_as_nchw", "outputs_as_nchw")}
    options |= {
        "custom_ops": [f"{op}:{domain}" for op, domain in (arguments["custom_ops"] or {}).items()],
        "extra_opsets": [(opset.domain, opset.version) for opset in arguments["extra_opset"] or []],
        "external_data": is_large,
    }
    with as_file(source, normalise(options)) as file, TemporaryDirectory(prefix="unmoor-") as folder:
        shapes, new_names = arguments["shape_override"], arguments.get("tensors_to_rename")
        if shapes or new_names:
            report = _convert.inspect_file(file)
            ends = {side: [end.name for end in getattr(report, side)] for side in ("inputs", "outputs")}
            file = replace(file, options=file.options | _changes_of_ends(ends, shapes or {}, new_names or {}))
        output = Path(path or Path(folder) / ("model.zip" if is_large else "model.onnx"))
        files = _convert.convert_file(file, output).files
        if len(files) > 1 or not is_large:
            storage = ExternalTensorStorage({data.name: data.read_bytes() for data in files[1:]})
            return onnx.load_from_string(output.read_bytes()), storage if files[1:] else None
        with ZipFile(output) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        return onnx.load_from_string(members.pop(_MODEL_MEMBER)), ExternalTensorStorage(members)


def _changes_of_ends(
    ends: Mapping[str, list[str]], shapes: Shapes, new_names: Mapping[str, str]
) -> dict[str, Any]:
    own = {name.removesuffix(":0"): name for name in ends["inputs"]}
    inputs = dict.fromkeys(ends["inputs"]) | {
        own.get(name.removesuffix(":0"), name): shape for name, shape in shapes.items()
    }
    renamed = {
        f"rename_{side}": [new_names.get(name, name) for name in names] for side, names in ends.items()
    }
    return normalise({"inputs": inputs, **(renamed if new_names else {})})
