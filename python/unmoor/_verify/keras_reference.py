"""Runs a Keras model in Keras, on any backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import cast
from unittest import mock

import numpy as np

from .. import _own_code
from .._extras import require
from .._findings import error
from .._libraries import keras_of, layers_of
from .._live import ModelFile, keras_model
from .._options import Options
from .._protocols import KerasModel, Layer
from .._results import Report
from .compare import Array, Step


def load_keras_file(file: ModelFile, report: Report) -> KerasModel:
    """Loads with the Keras that wrote the file where that can be done, and otherwise with `load_model`."""
    keras = require("keras", None, "running a Keras model")
    is_old = not (report.producer or "").startswith("Keras 3")
    if is_old and find_spec("tf_keras"):
        keras = import_module("tf_keras")
    # Keras would run the bytecode of a Lambda.
    is_own = is_old != hasattr(keras, "ops") and not report.json["lambdas"]
    if is_own and report.format == "keras_json":
        model = keras.models.model_from_json(file.path.read_text(encoding="utf-8"))
        model.load_weights(str(file.options["weights"]))
        return cast(KerasModel, model)
    if is_own and file.path.suffix == f".{report.format}" and Path(report.file) == file.path:
        return cast(KerasModel, keras.models.load_model(str(file.path), compile=False))
    part = {key: value for key, value in file.options.items() if key in _own_code.OF_THE_FILE}
    return cast(KerasModel, import_module("unmoor._upgrade").load_with(file.path, None, part))


def _leaves(nested: object) -> Iterator[object]:
    if isinstance(nested, Mapping):
        nested = [nested[key] for key in sorted(nested)]
    if isinstance(nested, (list, tuple)):
        for item in nested:
            yield from _leaves(item)
    elif hasattr(nested, "shape"):
        yield nested


class KerasReference:
    def __init__(self, model: KerasModel, report: Report, options: Options) -> None:
        self.keras = keras_of(model)
        self.signature = options.get("input_signature")
        inner = {layer.name for layer in model.layers if type(layer).__name__ != "InputLayer"}
        starts_inside = options.get("inputs") and any(end.name in inner for end in report.inputs)
        self.model = self._cut(model, report) if options.get("outputs") or starts_inside else model

    def _cut(self, model: KerasModel, report: Report) -> KerasModel:
        """The part that `inputs` and `outputs` chose."""
        ends = keras_model.results_of_layers(model)
        ends |= {keras_model.layer_name(tensor): tensor for tensor in keras_model.input_tensors(model)}
        if not all(end.name in ends for end in (*report.inputs, *report.outputs)):
            advice = "Leave `inputs` and `outputs` out, or build that part as a Keras model and verify that."
            raise error(
                "cannot-verify",
                "outputs",
                "Keras can run a part of a model only if that part starts and ends at its top-level layers",
                advice,
            )
        inputs, outputs = ([ends[end.name] for end in side] for side in (report.inputs, report.outputs))
        return cast(KerasModel, self.keras.Model(inputs, outputs))

    def _as_array(self, tensor: object) -> Array:
        return np.asarray(self.keras.ops.convert_to_numpy(tensor) if hasattr(self.keras, "ops") else tensor)

    def _arguments(self, inputs: Sequence[Array]) -> list[object]:
        is_tensorflow = self.keras.backend.backend() == "tensorflow"
        library = import_module("tensorflow") if is_tensorflow else self.keras.ops
        tensors = [library.convert_to_tensor(value) for value in inputs]
        if keras_model.input_tensors(self.model):
            return [keras_model.pack_inputs(self.model, tensors)]
        return list(
            library.nest.pack_sequence_as(keras_model.arguments_for(self.model, self.signature), tensors)
        )

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return list(map(self._as_array, _leaves(self.model(*self._arguments(inputs), training=False))))

    def steps(self, inputs: Sequence[Array], output: int) -> list[Step]:
        arguments = self._arguments(inputs)
        steps: list[Step] = []
        # By identity; the tensors are kept so that no identity is used twice.
        makers: dict[int, tuple[object, list[int]]] = {
            id(tensor): (tensor, []) for tensor in _leaves(arguments)
        }

        def parents(taken: object) -> list[int]:
            # What no layer made comes from plain code, which follows the latest layer.
            latest = (None, list(range(len(steps))[-1:]))
            return [at for tensor in _leaves(taken) for at in makers.get(id(tensor), latest)[1]]

        def recording(layer: Layer, call: Callable[..., object]) -> Callable[..., object]:
            def record(*args: object, **kwargs: object) -> object:
                before, start = parents([args, kwargs]), len(steps)
                results = call(*args, **kwargs)
                new = [tensor for tensor in _leaves(results) if id(tensor) not in makers]
                if new:
                    makers.update({id(tensor): (tensor, [len(steps)]) for tensor in new})
                    values = list(map(self._as_array, new))
                    steps.append(Step(layer.name, values, [*before, *range(start, len(steps))]))
                return results

            return record

        cells = {
            id(inner)
            for layer in layers_of(self.model)
            if hasattr(layer, "cell")
            for inner in layer._flatten_layers(include_self=False)
        }
        with ExitStack() as stack:
            for layer in layers_of(self.model):
                if id(layer) not in cells:
                    stack.enter_context(mock.patch.dict(vars(layer), call=recording(layer, layer.call)))
            result = list(_leaves(self.model(*arguments, training=False)))[output]
        return steps[: max(parents(result), default=-1) + 1]
