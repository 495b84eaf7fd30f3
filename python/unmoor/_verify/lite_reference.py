"""Runs a TensorFlow Lite model in LiteRT."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._extras import require
from .._findings import error
from .._live import ModelFile
from .._results import Report, TensorInfo
from .compare import Array, Step

# Runtimes round differently between integer ops, and a deep network makes that a few percent.
_SHARE_OF_RANGE = 0.05
_STEPS = 2


def _is_quantised(tensor: Mapping[str, Any]) -> bool:
    return len(tensor["quantization_parameters"]["scales"]) > 0 and np.issubdtype(tensor["dtype"], np.integer)


def _keys(ends: Sequence[TensorInfo], tensors: Mapping[Any, Mapping[str, Any]]) -> list[Any]:
    """The key under which LiteRT has each of the model's inputs or outputs."""
    by_name = {tensor["name"] or f"tensor_{tensor['index']}": key for key, tensor in tensors.items()}
    keys = [end.name if end.name in tensors else by_name.get(end.name) for end in ends]
    if None in keys:
        cause = "LiteRT can run only the whole model, not a part of it"
        raise error("cannot-verify", "the source", cause, "Leave `inputs` and `outputs` out.")
    return keys


class LiteReference:
    def __init__(self, report: Report, file: ModelFile) -> None:
        require("ai_edge_litert", None, "running a TensorFlow Lite model")
        self.runtime = import_module("ai_edge_litert.interpreter")
        self.report = report
        packed = _core.files.packed_files(file.path, file.keywords())
        self.content = packed[0][1] if packed else Path(report.file).read_bytes()
        self.signature = file.options.get("signature")

    def _open(self, kernels: str) -> Any:
        resolver = self.runtime.OpResolverType[kernels]
        try:
            interpreter = self.runtime.Interpreter(
                model_content=self.content, experimental_op_resolver_type=resolver
            )
            interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as failure:
            advice = (
                "Run the original yourself, save its outputs, and compare them with `unmoor run --expect`."
            )
            cause = f"LiteRT cannot load it: {failure}"
            raise error("cannot-verify", self.report.file, cause, advice) from failure
        return interpreter

    def _run_signature(self, interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
        is_sole = len(interpreter.get_signature_list()) == 1
        runner = interpreter.get_signature_runner(None if is_sole else self.signature or "serving_default")
        fed = _keys(self.report.inputs, runner.get_input_details())
        results = runner(**dict(zip(fed, inputs)))
        return [results[key] for key in _keys(self.report.outputs, runner.get_output_details())]

    def _run_graph(self, interpreter: Any, inputs: Sequence[Array]) -> list[Array]:
        fed = _keys(self.report.inputs, {own["index"]: own for own in interpreter.get_input_details()})
        read = _keys(self.report.outputs, {own["index"]: own for own in interpreter.get_output_details()})
        for index, value in zip(fed, inputs):
            interpreter.resize_tensor_input(index, value.shape)
        interpreter.allocate_tensors()
        for index, value in zip(fed, inputs):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in read]

    def run(self, inputs: Sequence[Array], kernels: str = "BUILTIN_WITHOUT_DEFAULT_DELEGATES") -> list[Array]:
        interpreter = self._open(kernels)
        run = self._run_signature if interpreter.get_signature_list() else self._run_graph
        return run(interpreter, inputs)

    def steps(self, inputs: Sequence[Array], output: int) -> list[Step]:
        return []

    def slack(self, inputs: Sequence[Array]) -> list[float]:
        """By how much each output may differ because the model is quantised."""
        outputs = self.run(inputs)
        if not any(map(_is_quantised, self._open("BUILTIN_REF").get_tensor_details())):
            return [0.0] * len(outputs)
        slack = []
        for output, other in zip(outputs, self.run(inputs, "BUILTIN_REF")):
            numbers = output.astype(float)
            between_kernels = abs(numbers - other).max(initial=0) if other.shape == output.shape else 0
            steps = _STEPS if output.dtype.itemsize <= 2 and output.dtype.kind in "iu" else 0
            extent = np.ptp(numbers) if numbers.size > 1 else abs(numbers).sum()
            slack.append(float(2 * between_kernels + max(steps, _SHARE_OF_RANGE * extent)))
        return slack
