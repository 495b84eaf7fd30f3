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
    "embedded-code": "running the original model would run Python code that is stored in its file",
    "example-inputs": "the model takes tf.Example records, while the ONNX file takes their parsed features",
    "random-output": "the model's result is random, so two runs cannot be compared",
    "state-inputs": "the model keeps state between calls, so single runs cannot be compared",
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
    """Checks that an ONNX file computes the same as the model that it was made from.

    The model runs in its own library, and the ONNX file runs in onnxruntime, on the same inputs. A float
    agrees if it is within `atol + rtol * abs(expected)` of the model's value. Integers and strings must be
    equal.

    Args:
        source: The original model, in any form that `convert` takes.
        onnx_file: The path of the ONNX file, which may come from any converter.
        samples: The inputs, as one array, a list in the order of the inputs, or a dict by name. Inputs that
            you leave out get random values, which are the same on every run.
        rtol: The allowed error, relative to the model's value.
        atol: The allowed absolute error, on top of that.
        **options: The options that `convert` was given. With `target`, the ONNX file runs in that runtime.

    Returns:
        A dict with the largest absolute error of each output, by the output's name.

    Raises:
        Error: The code is `mismatch` if the results differ, and the finding's `place` is then the first layer
            or node that differs. The code is `cannot-verify` if this model cannot be compared, `run-failed`
            if either side fails to run, and `no-runtime` if a library is not installed.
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
            "this is an ONNX file, but the original model was expected",
            "Pass the original model first, and then the ONNX file.",
        )
    if not report.converts:
        raise Error(*(finding for finding in report.findings if finding.severity == "error"))
    causes = [_OBSTACLES[found.code] for found in report.findings if found.code in _OBSTACLES]
    if report.format == "stable_baselines":
        causes.append("only Stable Baselines can run the original agent")
    if report.format == "tfjs_graph":
        causes.append("only TensorFlow.js can run the original model")
    for cause in causes:
        advice = "Run the original yourself, save its outputs, and compare them with `unmoor run --expect`."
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
        raise error(
            "run-failed", "the source", cause, "Call unmoor.verify with `samples` that the model accepts."
        ) from failure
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
                    "mismatch",
                    name,
                    cause,
                    "Convert the model with this runtime as the target. If you already did, run the "
                    "file in onnxruntime instead.",
                )
            values = converted.all_values(inputs.as_in_onnx(fed))
            place = first_difference(reference.steps(fed, position), values, tolerance) or name
            cause = (
                f"output {name!r} {difference}, and the difference starts here or in a step that was merged "
                "with this one"
            )
            advice = (
                "Check that the ONNX file was made from this model with its current weights. If unmoor "
                "made it from them, please report this as a bug."
            )
            raise error("mismatch", place, cause, advice)
    return {name: tolerance.largest_error(got[name], want) for name, want in wanted.items()}
