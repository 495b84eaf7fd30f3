"""The objects of Keras 2 and Keras 3. A member that only one of them has is marked."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from numpy.typing import NDArray


class Variable(Protocol):
    """A variable of Keras 3, or of TensorFlow."""

    name: str
    shape: Sequence[int]
    # A name in Keras 3, and a `tf.DType` in TensorFlow.
    dtype: Any
    # Keras 3
    path: str

    def assign(self, value: object) -> object: ...
    def numpy(self) -> NDArray[Any]: ...


class KerasTensor(Protocol):
    """A symbolic input or output."""

    name: str
    shape: Sequence[int | None]
    dtype: object
    # The layer that made it, which of its calls that was, and which of that call's results.
    _keras_history: tuple[Layer, int, int]


class Node(Protocol):
    """One call of a layer."""

    outputs: object
    # Keras 3
    arguments: Any
    # Keras 2
    _keras_inputs: list[KerasTensor]


class SeedGenerator(Protocol):
    state: Variable


class Weighted(Protocol):
    trainable_weights: list[Variable]
    non_trainable_weights: list[Variable]


class Layer(Weighted, Protocol):
    name: str
    built: bool
    trainable: bool
    input: Any
    output: Any
    weights: list[Variable]
    variables: list[Variable]
    losses: list[Any]
    call: Callable[..., Any]
    _inbound_nodes: list[Node]
    _outbound_nodes: list[Node]
    # Keras 3
    _seed_generators: list[SeedGenerator]

    def __call__(self, *args: object, **kwargs: object) -> Any: ...
    def _flatten_layers(self, include_self: bool = True) -> Iterable[Layer]: ...


class Metric(Protocol):
    name: str
    variables: list[Variable]

    def result(self) -> object: ...


class Optimiser(Protocol):
    # A method in Keras 2.
    variables: list[Variable] | Callable[[], list[Variable]]
    iterations: Variable
    learning_rate: object
    # Keras 3
    _trainable_variables: list[Variable]

    def build(self, variables: Sequence[Variable]) -> None: ...
    def apply_gradients(self, pairs: Iterable[tuple[object, Variable]]) -> object: ...
    def finalize_variable_values(self, variables: Sequence[Variable]) -> None: ...
    def get_config(self) -> dict[str, Any]: ...
    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Optimiser: ...


class Callback(Protocol):
    def set_model(self, model: KerasModel) -> None: ...
    def on_train_begin(self) -> None: ...


class KerasModel(Layer, Protocol):
    layers: list[Layer]
    metrics: list[Metric]
    optimizer: Optimiser
    # A name, a function or an object, or a nest of those.
    loss: Any
    history: Callback | None
    input_dtype: str
    run_eagerly: bool
    jit_compile: bool
    stop_training: bool
    compile: Callable[..., None]
    compute_loss: Callable[..., Any]
    fit: Callable[..., Callback]
    train_step: Callable[[Any], dict[str, Any]]
    test_step: Callable[[Any], dict[str, Any]]
    train_on_batch: Callable[..., object]
    test_on_batch: Callable[..., object]

    # Sequential and functional models
    inputs: list[KerasTensor]
    outputs: list[KerasTensor]
    _nodes_by_depth: dict[int, list[Node]]

    # Keras 3
    compiled: bool
    steps_per_execution: int
    get_build_config: Callable[[], dict[str, Any] | None]
    get_compile_config: Callable[[], dict[str, Any] | None]
    _compile_loss: Layer | None
    _compile_metrics: Layer | None

    # Keras 2
    compiled_loss: Callable[..., Any]
    _is_compiled: bool
    _build_input_shape: object
    _steps_per_execution: Variable
    _train_counter: Variable
    _trainable_weights: list[Variable]
    _non_trainable_weights: list[Variable]

    def get_config(self) -> dict[str, Any]: ...
    def get_metrics_result(self) -> dict[str, Any]: ...
    def reset_metrics(self) -> None: ...
    def save(self, path: str) -> None: ...
