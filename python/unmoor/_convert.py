"""`convert` and `inspect`, for files and for live models."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from . import _core
from ._findings import Error, Finding, warn_of
from ._live import ModelFile, as_file
from ._options import Options, PathLike, normalise
from ._results import Converted, Report, tensors_in

if TYPE_CHECKING:
    from typing_extensions import Unpack


def convert(source: object, output: PathLike, **options: Unpack[Options]) -> Converted:
    """Converts a model to ONNX, or to what `to` names. An output that ends in `.keras` is a Keras 3 file.

    `source` is a path, a Keras model, a `tf.function`, a GraphDef or a `tf.Session`. A refusal raises `Error`
    and writes nothing; what you should know of a result comes as a `ModelWarning`.
    """
    given = normalise(options)
    suffix = Path(output).suffix.lower()
    if suffix == ".h5" and "to" not in given:
        raise ValueError("unmoor writes no .h5 files: name the output .onnx or .keras")
    given.setdefault("to", "keras" if suffix == ".keras" else "onnx")
    with as_file(source, given) as file:
        return convert_file(file, output)


def convert_file(file: ModelFile, output: PathLike) -> Converted:
    try:
        text, files = _core.files.convert(file.path, output, file.options)
    except Error as error:
        raise Error(*map(file.as_seen_by_caller, error.findings)) from None
    result = json.loads(text)
    warnings = [file.as_seen_by_caller(Finding(**fields)) for fields in result["warnings"]]
    warn_of(warnings)
    inputs, outputs = tensors_in(result, "inputs"), tensors_in(result, "outputs")
    return Converted(inputs, outputs, result["opset"], files, warnings)


def inspect(source: object, **options: Unpack[Options]) -> Report:
    """Says what a model is, and whether it converts with these options.

    It raises `Error` only for a source that cannot be read at all.
    """
    with as_file(source, normalise(options)) as file:
        return inspect_file(file)


def inspect_file(file: ModelFile) -> Report:
    result = json.loads(_core.files.inspect(file.path, file.options))
    findings = [file.as_seen_by_caller(Finding(**fields)) for fields in result["findings"]]
    result |= {"file": file.label or result["file"], "findings": list(map(vars, findings))}
    return Report(
        file=result["file"],
        format=result["format"],
        producer=result["producer"],
        inputs=tensors_in(result, "inputs"),
        outputs=tensors_in(result, "outputs"),
        parameters=result["parameters"]["count"],
        converts=result["converts"],
        findings=findings,
        json=result,
    )
