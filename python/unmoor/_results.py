"""What `convert` and `inspect` return. The fields are those of `unmoor inspect --json`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from ._findings import Finding


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A size is a number, a name that is the same wherever the size is, or None."""

    name: str
    dtype: str
    shape: list[int | str | None] | None


@dataclass(frozen=True)
class Converted:
    """What `convert` wrote. The model is the first of `files`."""

    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    opset: int | None
    files: list[Path]
    warnings: list[Finding]


@dataclass(frozen=True)
class Report:
    """What a model is, and whether it converts."""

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
    """What became of one of several models. `result` is None if it was refused, and `errors` says why.

    `model` is the path by which it can be converted on its own, and `select` its name in an archive.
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
