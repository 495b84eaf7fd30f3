"""The tensors, variables, tables and traced functions of TensorFlow, JAX and PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from .._libraries import keras_bases, package_of, per_class
from .._protocols import Table
from .container import Array

# By a class among the bases; the first that fits.
_KINDS = {
    ("keras", "AutoCastVariable"): "autocast",
    ("tf_keras", "AutoCastVariable"): "autocast",
    ("tensorflow", "_DictWrapper"): "wrapper",
    ("tensorflow", "_TupleWrapper"): "wrapper",
    ("tensorflow", "Variable"): "tf.Variable",
    ("tensorflow", "_EagerTensorBase"): "tf.Tensor",
    ("tensorflow", "StaticHashTable"): "tf.StaticHashTable",
    ("tensorflow", "MutableHashTable"): "tf.MutableHashTable",
    ("tensorflow", "StrategyBase"): "tf.Strategy",
    ("tensorflow", "GenericFunction"): "tf.function",
    ("tensorflow", "PolymorphicFunction"): "tf.function",
    ("torch", "Parameter"): "torch.Parameter",
    ("torch", "Tensor"): "torch.Tensor",
    ("jax", "Array"): "jax.Array",
    ("jaxlib", "ArrayImpl"): "jax.Array",
}
#: The kinds that hold state, and so must stay shared.
VARIABLES = frozenset({"tf.Variable", "torch.Parameter", "tf.MutableHashTable"})
#: Values, whose identity means nothing.
VALUES = {"Dimension", "DType", "TypeSpec"}
#: What only has a meaning in the process that traced or opened it.
PROCESS_BOUND = {"Graph", "Operation", "ConcreteFunction", "RestoredFunction", "Tensor", "CapturableResource"}


@per_class
def kind_of(cls: type) -> str | None:
    bases = {(package_of(base), base.__name__) for base in cls.__mro__}
    if ("tensorflow", "RestoredFunction") in bases:
        return None
    return next((kind for base, kind in _KINDS.items() if base in bases), None)


def tensorflow_bases(cls: type) -> set[str]:
    return {base.__name__ for base in cls.__mro__ if package_of(base) == "tensorflow"}


def holder_of(value: Any) -> Any:
    """The backend's own variable or tensor inside one of Keras."""
    while bases := keras_bases(type(value)):
        value = value._variable if "AutoCastVariable" in bases else value._value
    return value


def to_array(value: Any) -> Array:
    """The elements, without a copy if they are in main memory. TensorFlow copies before it next writes."""
    kind = kind_of(type(value))
    if kind == "tf.Variable":
        value, kind = _read(value), "tf.Tensor"
    if kind == "tf.Tensor":
        return np.asarray(value._numpy(), object if value.dtype.name == "string" else None)
    if kind in ("torch.Parameter", "torch.Tensor"):
        dtype = _numpy_dtype(str(value.dtype).removeprefix("torch."))
        flat = value.detach().cpu().contiguous().reshape(-1)
        array: Array = flat.view(sys.modules["torch"].uint8).numpy().view(dtype).reshape(value.shape)
        return array
    return np.asarray(value)


def _read(variable: Any) -> Any:
    if type(variable).__name__ != "ResourceVariable":
        return variable.value()
    # Several times as fast, for the usual kind.
    return _tf().raw_ops.ReadVariableOp(resource=variable.handle, dtype=variable.dtype)


def _numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(import_module("ml_dtypes"), name, name))


def take_apart(kind: str, value: Any, read: Callable[[Any], Array]) -> list[Any]:
    """The arguments from which `put_together` makes the same."""
    if kind == "tf.Variable":
        name = value.name.removesuffix(":0")
        settings = [value.trainable, value.synchronization.name, value.aggregation.name]
        return [read(value), value.dtype.name, name, value.shape.is_fully_defined(), *settings]
    if kind == "tf.Tensor":
        return [read(value), value.dtype.name]
    if kind in ("tf.StaticHashTable", "tf.MutableHashTable"):
        dtypes = [value.key_dtype.name, value.value_dtype.name]
        return [_entries(value), *dtypes, to_array(value._default_value)]
    if kind == "tf.function":
        return [value.python_function, value.input_signature, value._autograph, value._jit_compile]
    if kind == "torch.Parameter":
        return [read(value), value.requires_grad]
    if kind == "wrapper":
        return [type(value), value.__wrapped__]
    if kind == "autocast":
        return [type(value), value._variable]
    return [] if kind == "tf.Strategy" else [read(value)]


def _entries(table: Table) -> list[Array]:
    if not int(table.size()):
        return [np.array([], dtype.as_numpy_dtype) for dtype in (table.key_dtype, table.value_dtype)]
    keys, values = map(to_array, table.export())
    order = np.argsort(keys)
    return [keys[order], values[order]]


def put_together(kind: str, *parts: Any) -> Any:
    return _MAKERS[kind](*parts)


@cache
def _tf() -> ModuleType:
    return import_module("tensorflow")


def _tf_tensor(array: Array, dtype: str) -> Any:
    # TensorFlow adopts memory that is aligned, and a pickle's buffers are the caller's.
    return _tf().constant(array.copy(), dtype)


def _tf_variable(
    array: Array,
    dtype: str,
    name: str,
    is_fixed: bool,
    trainable: bool,
    synchronization: str,
    aggregation: str,
) -> object:
    tf = _tf()
    return tf.Variable(
        _tf_tensor(array, dtype),
        trainable=trainable,
        name=name,
        shape=None if is_fixed else tf.TensorShape(None),
        synchronization=tf.VariableSynchronization[synchronization],
        aggregation=tf.VariableAggregation[aggregation],
    )


def _static_table(entries: list[Array], key_dtype: str, value_dtype: str, default: Array) -> object:
    lookup = _tf().lookup
    keys, values = map(_tf_tensor, entries, (key_dtype, value_dtype))
    initializer = lookup.KeyValueTensorInitializer(keys, values)
    if not len(keys):  # The layer has not been adapted, and TensorFlow refuses to enter nothing.
        initializer.initialize = lambda table: None
    table = lookup.StaticHashTable(initializer, _tf_tensor(default, value_dtype))
    vars(initializer).pop("initialize", None)
    return table


def _mutable_table(entries: list[Array], key_dtype: str, value_dtype: str, default: Array) -> object:
    tf = _tf()
    dtypes = tf.as_dtype(key_dtype), tf.as_dtype(value_dtype)
    table = tf.lookup.experimental.MutableHashTable(*dtypes, _tf_tensor(default, value_dtype))
    table.insert(*map(_tf_tensor, entries, (key_dtype, value_dtype)))
    return table


def _tf_function(function: Any, signature: object, autograph: bool, jit_compile: bool | None) -> object:
    return _tf().function(function, input_signature=signature, autograph=autograph, jit_compile=jit_compile)


def _wrapper(cls: type, wrapped: Any) -> Any:
    wrapper = cls({} if isinstance(wrapped, dict) else ())
    wrapper.__wrapped__ = wrapped
    return wrapper


def track_contents(wrapper: Any) -> None:
    """Completes a wrapper of a dict or tuple. This touches the contents, so they must be whole by now."""
    wrapped = wrapper.__wrapped__
    type(wrapper).__init__(wrapper, dict(wrapped) if isinstance(wrapped, dict) else wrapped)
    wrapper.__wrapped__ = wrapped


def _torch_tensor(array: Array) -> Any:
    torch = import_module("torch")
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name))
    np.copyto(to_array(tensor), array)
    return tensor.to(import_module("keras.src.backend.torch.core").get_device())


_MAKERS: dict[str, Callable[..., Any]] = {
    "autocast": lambda cls, variable: import_module(cls.__module__).create_autocast_variable(variable),
    "jax.Array": lambda array: import_module("jax.numpy").array(array, copy=True),
    "tf.function": _tf_function,
    "tf.MutableHashTable": _mutable_table,
    "tf.StaticHashTable": _static_table,
    "tf.Strategy": lambda: _tf().distribute.get_strategy(),
    "tf.Tensor": _tf_tensor,
    "tf.Variable": _tf_variable,
    "torch.Parameter": lambda array, grad: import_module("torch").nn.Parameter(_torch_tensor(array), grad),
    "torch.Tensor": _torch_tensor,
    "wrapper": _wrapper,
}


def extra_attributes(variable: object) -> dict[str, Any]:
    """What Keras and the user have added to a variable of the backend."""
    is_kept = ("_constraint", "_keras_initialized").__contains__
    return {name: value for name, value in vars(variable).items() if name[0] != "_" or is_kept(name)}
