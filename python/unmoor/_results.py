"""What `convert` and `inspect` return. The fields are those of `unmoor inspect --json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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


def tensors_in(json: dict[str, Any], side: str) -> list[TensorInfo]:
    return [TensorInfo(tensor["name"], tensor["dtype"], tensor["shape"]) for tensor in json[side]]
