"""Runs a model and its ONNX file on the same inputs, and compares."""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from .. import _own_code
from .._convert import inspect_file
from .._findings import Error, error
from .._live import ModelFile, as_file, keras_model
from .._options import Options, PathLike, normalise
from .._results import Report
from .compare import Reference, Tolerance, first_difference
from .ends import Ends
from .keras_reference import KerasReference, load_keras_file
from .lite_reference import LiteReference
from .onnx_file import OnnxFile
from .runtimes import RUNTIMES
from .samples import complete
from .session_reference import SessionReference

__all__ = ["verify"]

_OF_THE_RESULT = ("inputs_as_nchw", "outputs_as_nchw", "rename_inputs", "rename_outputs")
_OBSTACLES = {
    "embedded-code": "running it would run code from the file",
    "example-inputs": "it takes tf.Example records, and the ONNX file their features",
    "random-output": "its result is random",
    "state-inputs": "it keeps state between calls",
}


def verify(
    source: object,
    onnx_file: PathLike,
    samples: object = None,
    *,
    rtol: float = 1e-3,
    atol: float = 1e-4,
    **options: object,
) -> dict[str, float]:
    """Runs `source` in its own library and `onnx_file` in onnxruntime, and gives each output's largest error.

    `samples` is an array, a list in the order of the inputs or a dict by name; what it leaves out is drawn at
    random. Pass the options that `convert` was given. With `target`, the file runs in that runtime instead.
    A mismatch raises `Error`, with the code `mismatch` and the first layer or node that differs as its place.
    """
    given, converted = normalise(options), OnnxFile(Path(onnx_file))
    converted.runtime = next(
        (name for name in map(str.lower, given.get("target", [])) if name in RUNTIMES), None
    )
    of_result = {key: given.pop(key, []) for key in _OF_THE_RESULT}
    if isinstance(source, (str, os.PathLike)) and any(keyword in given for keyword in _own_code.KEYWORDS):
        source = keras_model.cut(_own_code.load(Path(source), given), given)
    with as_file(source, given) as file, ExitStack() as stack:
        report = inspect_file(file)
        _check_can_run(report)
        ends = [
            Ends(side, getattr(report, side), getattr(converted, side), of_result, converted.path)
            for side in ("inputs", "outputs")
        ]
        reference = _reference(source, file, report, given, stack)
        return _compare(reference, converted, ends[0], ends[1], samples, Tolerance(rtol, atol))


def _check_can_run(report: Report) -> None:
    if report.format == "onnx":
        raise error(
            "cannot-verify",
            report.file,
            "this is ONNX already",
            "Pass the source first, and then the ONNX file.",
        )
    if not report.converts:
        raise Error(*(finding for finding in report.findings if finding.severity == "error"))
    causes = [_OBSTACLES[found.code] for found in report.findings if found.code in _OBSTACLES]
    if report.format == "stable_baselines":
        causes.append("only Stable Baselines can run it")
    if report.format == "tfjs_graph":
        causes.append("only TensorFlow.js can run it")
    for cause in causes:
        advice = "Run it yourself, and check the outputs with `unmoor run --expect`."
        raise error("cannot-verify", report.file, cause, advice)


def _reference(
    source: object, file: ModelFile, report: Report, options: Options, stack: ExitStack
) -> Reference:
    if keras_model.is_model(source):
        return KerasReference(source, report, options)
    if report.format == "tflite":
        return LiteReference(report, file)
    if report.format in ("saved_model", "graphdef", "checkpoint"):
        return SessionReference(report, file, stack)
    return KerasReference(load_keras_file(file, report), report, options)


def _compare(
    reference: Reference,
    converted: OnnxFile,
    inputs: Ends,
    outputs: Ends,
    given: object,
    tolerance: Tolerance,
) -> dict[str, float]:
    fed = complete(given, inputs.with_fixed_sizes(), [end.name for end in inputs.theirs])
    try:
        wanted = outputs.as_in_onnx([np.asarray(value) for value in reference.run(fed)])
    except Error:
        raise
    except Exception as failure:
        cause = f"the model itself fails on these inputs: {failure}"
        raise error("run-failed", "the source", cause, "Pass samples that it takes.") from failure
    got = converted.run(inputs.as_in_onnx(fed))
    slack = reference.slack(fed) if isinstance(reference, LiteReference) else [0.0] * len(wanted)
    differences = {
        name: replace(tolerance, slack=own_slack).difference(got[name], want)
        for (name, want), own_slack in zip(wanted.items(), slack)
    }
    for position, (name, difference) in enumerate(differences.items()):
        if difference is not None:
            if converted.runtime:
                cause = f"in {converted.runtime}, this output {difference}"
                raise error(
                    "mismatch", name, cause, "Convert with this `target`. If you did, use onnxruntime."
                )
            values = converted.all_values(inputs.as_in_onnx(fed))
            place = first_difference(reference.steps(fed, position), values, tolerance) or name
            cause = (
                f"the values first differ here, or in what is fused with it, and output {name!r} {difference}"
            )
            advice = "Check that the file has these weights. If unmoor made it from them, please report this."
            raise error("mismatch", place, cause, advice)
    return {name: tolerance.largest_error(got[name], want) for name, want in wanted.items()}
