"""The objects of onnx and onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray


class Opset(Protocol):
    domain: str
    version: int


class RuntimeTensor(Protocol):
    """An input or output of a session."""

    name: str
    type: str
    shape: list[int | str | None]


class RuntimeSession(Protocol):
    def get_inputs(self) -> Sequence[RuntimeTensor]: ...
    def get_outputs(self) -> Sequence[RuntimeTensor]: ...
    def run(self, outputs: None, inputs: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]: ...
