"""Traced functions, as SavedModels."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from .._findings import error
from .._options import Options
from .._protocols import ConcreteFunction, Tensor
from .file import ModelFile


@dataclass(frozen=True)
class Trace:
    """A concrete function, with a name for each tensor that it takes and gives, in `tf.nest`'s order."""

    function: ConcreteFunction
    inputs: list[str]
    outputs: list[str]

    def save(self, folder: Path, options: Options, label: str) -> ModelFile:
        import tensorflow as tf

        def call(*tensors: Tensor) -> dict[str, Tensor]:
            fed = iter(tensors)
            args, kwargs = tf.nest.map_structure(
                lambda leaf: next(fed) if isinstance(leaf, tf.TensorSpec) else leaf,
                self.function.structured_input_signature,
            )
            return {f"out{at}": result for at, result in enumerate(_tensors(self.function(*args, **kwargs)))}

        specs = [
            tf.TensorSpec(spec.shape, spec.dtype, f"in{at}") for at, spec in enumerate(_specs(self.function))
        ]
        root = tf.Module()
        root.state = _state_of(self.function)
        tf.saved_model.save(
            root, str(folder), tf.function(call, autograph=False).get_concrete_function(*specs)
        )
        self._name_ends(folder / "saved_model.pb")
        return ModelFile(folder, options, label, ends={"inputs": self.inputs, "outputs": self.outputs})

    def _name_ends(self, file: Path) -> None:
        """TensorFlow would respell names that are no Python identifiers, so they are put in afterwards."""
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        saved = SavedModel.FromString(file.read_bytes())
        signature = saved.meta_graphs[0].signature_def["serving_default"]
        for ends, prefix, names in (
            (signature.inputs, "in", self.inputs),
            (signature.outputs, "out", self.outputs),
        ):
            tensors = [ends[f"{prefix}{at}"].SerializeToString() for at in range(len(names))]
            ends.clear()
            for name, tensor in zip(names, tensors):
                ends[name].ParseFromString(tensor)
        file.write_bytes(saved.SerializeToString())


def is_function(source: object) -> bool:
    return hasattr(source, "get_concrete_function") or hasattr(source, "structured_input_signature")


def _specs(function: ConcreteFunction) -> list[Any]:
    import tensorflow as tf

    specs = [
        leaf for leaf in tf.nest.flatten(function.structured_input_signature) if isinstance(leaf, tf.TypeSpec)
    ]
    for spec in specs:
        if not isinstance(spec, tf.TensorSpec):
            advice = (
                "Make the function take the input's parts as dense tensors, and put them together inside it."
            )
            raise error("unsupported-op", type(spec).__name__, "ONNX has no input of this kind", advice)
    return specs


def _tensors(results: object) -> list[Tensor]:
    import tensorflow as tf

    return [leaf for leaf in tf.nest.flatten(results, expand_composites=True) if leaf is not None]


def _state_of(function: ConcreteFunction) -> list[object]:
    """The variables and tables that a function uses. TensorFlow saves only those that it can reach."""
    import tensorflow as tf

    state: list[object] = list(function.variables)
    handles = {id(tensor) for tensor in function.captured_inputs if tensor.dtype == tf.resource}
    if len(handles) > len(state):
        # A function keeps the handle of a table, and not the table.
        resource = tf.saved_model.experimental.TrackableResource.__base__
        tables = (item for item in gc.get_objects() if issubclass(type(item), resource))
        state += [table for table in tables if id(vars(table).get("_resource_handle_value")) in handles]
    return state


def distinct(names: Iterable[str]) -> list[str]:
    """The same names, with `_1`, `_2` and so on after those that came before."""
    taken: dict[str, None] = {}
    for name in names:
        choices = (f"{name}_{number}" if number else name for number in count())
        taken[next(choice for choice in choices if choice not in taken)] = None
    return list(taken)


def keys_of(results: object, path: tuple[str, ...] = ()) -> list[str]:
    """For each leaf in `tf.nest`'s order, the keys of the dicts that lead to it; empty if there are none."""
    if isinstance(results, Mapping):
        return [name for key in sorted(results) for name in keys_of(results[key], (*path, str(key)))]
    if isinstance(results, (list, tuple)):
        return [name for item in results for name in keys_of(item, path)]
    return [] if results is None else ["/".join(path)]


def as_specs(signature: object) -> list[object]:
    """A signature in which sample arrays may stand for specs."""
    import tensorflow as tf

    def spec(leaf: Any) -> object:
        is_sample = hasattr(leaf, "shape") and not isinstance(leaf, tf.TypeSpec)
        return (
            tf.TensorSpec(leaf.shape, tf.string if str(leaf.dtype)[:2] == "<U" else leaf.dtype)
            if is_sample
            else leaf
        )

    arguments = signature if isinstance(signature, (list, tuple)) else [signature]
    return [tf.nest.map_structure(spec, argument) for argument in arguments]


def of_function(function: Any, signature: object) -> Trace:
    """Names inputs after their specs or arguments, and outputs after their keys, or `output_0` and on."""
    if hasattr(function, "get_concrete_function"):
        try:
            function = function.get_concrete_function(*as_specs(() if signature is None else signature))
        except TypeError as failure:
            if signature is not None or function.input_signature is not None:
                raise
            advice = "Pass input_signature=[tf.TensorSpec(shape, dtype), ...]."
            raise error(
                "unknown-rank", "the function", "the shapes and types of its arguments are unknown", advice
            ) from failure
    inputs = distinct(spec.name or f"input_{at}" for at, spec in enumerate(_specs(function)))
    keys = keys_of(function.structured_outputs)
    if len(keys) != len(_tensors(function.structured_outputs)):
        advice = "Return dense tensors instead: use tf.sparse.to_dense() or to_tensor(), or return the parts."
        raise error("unsupported-op", "the function", "it returns a sparse or ragged tensor", advice)
    return Trace(function, inputs, distinct(key or f"output_{at}" for at, key in enumerate(keys)))
