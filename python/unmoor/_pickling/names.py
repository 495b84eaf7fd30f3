"""Finds classes and functions by name, and tells the frameworks' from the user's."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import cache, reduce
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from .._libraries import KERAS, package_of, per_class

FRAMEWORKS = KERAS | {"tensorflow", "jax", "jaxlib", "torch", "optree"}
_KNOWN = FRAMEWORKS | {"builtins", "collections", "copyreg", "functools", "inspect", "typing", "weakref"}
# A spawned process runs the main script under the second name.
_MAIN = ("__main__", "__mp_main__")


def is_custom(code: object) -> bool:
    """Whether a class or function may be one that Keras cannot find by its name in a config."""
    return package_of(code) not in _KNOWN


def module_of(thing: object) -> str:
    name = str(getattr(thing, "__module__", None))
    return "__main__" if name in _MAIN else name


@per_class
def user_method(cls: type, name: str) -> Any:
    """A method, if neither a framework nor Python supplies it."""
    owner = next((base for base in cls.__mro__ if name in vars(base)), object)
    return None if owner is object or package_of(owner) in FRAMEWORKS else getattr(cls, name)


def is_importable(module: str) -> bool:
    """Whether another process can be expected to have a module."""
    if module in _MAIN or module not in sys.modules:
        return False
    picklers = filter(None, map(sys.modules.get, ("cloudpickle", "ray.cloudpickle")))
    by_value = [
        name for pickler in picklers for name in getattr(pickler, "list_registry_pickle_by_value", tuple)()
    ]
    return not any(f"{module}.".startswith(f"{name}.") for name in by_value)


def look_up(module: str, qualname: str) -> Any:
    """What a module that is already imported has under a name, or None."""
    return reduce(lambda at, name: getattr(at, name, None), qualname.split("."), sys.modules.get(module))


def name_of(thing: object) -> tuple[str, str] | None:
    """The module and the name under which another process finds something."""
    if isinstance(thing, FunctionType) and (op := _tensorflow_op(thing)):
        return op
    module, name = module_of(thing), getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    if isinstance(name, str) and look_up(module, name) is thing and is_importable(module):
        return module, name
    return None


def _tensorflow_op(function: FunctionType) -> tuple[str, str] | None:
    """Keras 2 holds ops inside other wrappers than those that TensorFlow exports."""
    home = function.__globals__.get("__name__", "")
    if not home.startswith("tensorflow."):
        return None
    op = inspect.unwrap(function, stop=lambda inner: hasattr(inner, "_tf_api_names"))
    old_names = (f"compat.v1.{name}" for name in getattr(op, "_tf_api_names_v1", ()))
    names = (*getattr(op, "_tf_api_names", ()), *old_names)
    is_wrapper = home.startswith("tensorflow.python.util.")
    for name in names:
        exported = look_up("tensorflow", name)
        if exported is function or (is_wrapper and exported):
            return "tensorflow", name
    return None


def is_named_in_main(thing: Any) -> bool:
    return module_of(thing) == "__main__" and look_up("__main__", thing.__qualname__) is thing


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@cache
def module_code(module: str) -> dict[str, CodeType]:
    """All code in a module, by name and line. It gives a name to the frameworks' closures and lambdas."""
    loader: Any = import_module(module).__loader__
    whole = loader.get_code(module)
    found: dict[str, CodeType] = {}
    for code in nested_code(whole) if whole else ():
        place = f"{code.co_name}:{code.co_firstlineno}"
        while place in found:
            place += "'"
        found[place] = code
    return found


@cache
def place_in_module(module: str, code: CodeType) -> str | None:
    return next((place for place, other in module_code(module).items() if other == code), None)
