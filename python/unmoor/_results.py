"""What `convert` and `inspect` return. The fields are those of `unmoor inspect --json`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ._findings import Finding


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model.

    Attributes:
        name: The name by which it is fed or fetched.
        dtype: The type of its elements, such as `"float32"`.
        shape: The size of each axis, or None if the rank is unknown. A size is a number if it is fixed, and
            otherwise a name such as `"batch"` or None. Axes with the same name have the same size.
    """

    name: str
    dtype: str
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Converted:
    """The result of `convert`.

    Attributes:
        inputs: A `TensorInfo` for each input of the written model, in order.
        outputs: A `TensorInfo` for each output, in order.
        opset: The ONNX opset, or None if the output is not ONNX.
        files: The paths that were written. The model comes first.
        warnings: A `Finding` for each warning about the conversion.
    """

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    opset: int | None
    files: list[Path]
    warnings: list[Finding]


@dataclass(frozen=True)
class Report:
    """The result of `inspect`: what a model is, and whether it converts.

    Attributes:
        file: The file that holds the graph, or a short description of a model that is in memory.
        format: The kind of file, such as `"saved_model"`, `"keras"` or `"tflite"`.
        producer: The library that wrote the file, or None if that is unknown.
        inputs: A `TensorInfo` for each input, in order.
        outputs: A `TensorInfo` for each output, in order.
        parameters: The number of values in the model's weights.
        converts: Whether the model converts to ONNX with the given options.
        findings: A `Finding` for each error and warning that a conversion would give.
        json: The whole report as a dict, with the fields of `unmoor inspect --json`.
    """

    file: str
    format: str
    producer: str | None
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    parameters: int
    converts: bool
    findings: list[Finding]
    json: dict[str, Any] = field(repr=False)


_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Outcome(Generic[_Result]):
    """The result for one model of `convert_all` or `inspect_all`.

    Attributes:
        model: The path to pass to `convert` to convert this model alone.
        select: The model's name within an archive, to pass as the option `select`, or None.
        result: The `Converted` or the `Report`, or None if the model failed.
        errors: A `Finding` for each reason why the model failed.
    """

    model: Path
    select: str | None
    result: _Result | None
    errors: list[Finding]


def _tensors_in(fields: dict[str, Any], side: str) -> list[TensorInfo]:
    return [TensorInfo(tensor["name"], tensor["dtype"], tensor["shape"]) for tensor in fields[side]]


def converted_of(text: str, files: list[Path]) -> Converted:
    fields = json.loads(text)
    return Converted(
        inputs=_tensors_in(fields, "inputs"),
        outputs=_tensors_in(fields, "outputs"),
        opset=fields["opset"],
        files=files,
        warnings=[Finding(**finding) for finding in fields["warnings"]],
    )


def report_of(fields: dict[str, Any]) -> Report:
    return Report(
        file=fields["file"],
        format=fields["format"],
        producer=fields["producer"],
        inputs=_tensors_in(fields, "inputs"),
        outputs=_tensors_in(fields, "outputs"),
        parameters=fields["parameters"]["count"],
        converts=fields["converts"],
        findings=[Finding(**finding) for finding in fields["findings"]],
        json=fields,
    )
