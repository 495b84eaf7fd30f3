"""The objects of TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray

from .keras import Variable


class DType(Protocol):
    name: str
    is_floating: bool
    as_numpy_dtype: type


class Tensor(Protocol):
    name: str
    dtype: DType
    # A `tf.TensorShape`.
    shape: Any
    op: Operation

    def consumers(self) -> list[Operation]: ...


class Operation(Protocol):
    name: str
    type: str
    inputs: Sequence[Tensor]
    outputs: list[Tensor]
    control_inputs: list[Operation]


class GraphDef(Protocol):
    # Protobuf's containers of NodeDef and FunctionDef.
    node: Any
    library: Any

    def SerializeToString(self) -> bytes: ...


class Graph(Protocol):
    def as_graph_def(self) -> GraphDef: ...
    def as_graph_element(self, name: str) -> Tensor: ...
    def get_collection(self, key: str) -> list[Tensor | Operation]: ...
    def get_operations(self) -> list[Operation]: ...


class Session(Protocol):
    graph: Graph

    def run(
        self, fetches: Sequence[object], feeds: dict[Tensor, NDArray[Any]] | None = None
    ) -> list[Any]: ...


class ConcreteFunction(Protocol):
    outputs: list[Tensor]
    captured_inputs: list[Tensor]
    variables: Sequence[Variable]
    # Nests of specs and tensors.
    structured_input_signature: object
    structured_outputs: object

    def __call__(self, *args: object, **kwargs: object) -> object: ...


class Table(Protocol):
    key_dtype: DType
    value_dtype: DType

    def size(self) -> int: ...
    def export(self) -> tuple[Tensor, Tensor]: ...


class Dataset(Protocol):
    # A nest of specs.
    element_spec: object
    _as_serialized_graph: Callable[..., Any]

    def __iter__(self) -> Any: ...
    def as_numpy_iterator(self) -> Iterator[object]: ...
    def batch(self, size: int) -> Dataset: ...
    def cardinality(self) -> int: ...
    def options(self) -> Any: ...
    def with_options(self, options: object) -> Dataset: ...
    def _inputs(self) -> list[Dataset]: ...
