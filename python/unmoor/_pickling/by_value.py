"""Takes apart the classes and functions that another process cannot import, and recognises them there."""

from __future__ import annotations

import dis
import hashlib
import marshal
import os
import sys
from abc import ABCMeta
from collections import namedtuple
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from types import CodeType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType, new_class
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from .names import is_named_in_main, look_up, module_of, name_of, nested_code

_MADE_WITH_THE_CLASS = {"_abc_impl", "__module__", "__slotnames__", "__slots__"}
_FIELD: Any = type(vars(namedtuple("Any", "field"))["field"])
#: The fingerprints that rebuilt classes came with, so that they are recognised when they go home.
ARRIVED: WeakKeyDictionary[type, list[str]] = WeakKeyDictionary()
# A function that was called twice has made two equal classes. The one pickled last is the likelier.
_departed: WeakValueDictionary[str, type] = WeakValueDictionary()


@lru_cache(maxsize=4096)
def names_in(code: CodeType, *opnames: str) -> tuple[str, ...]:
    """The names that some instructions of a function use."""
    steps = (step for inner in nested_code(code) for step in dis.get_instructions(inner))
    return tuple(dict.fromkeys(step.argval for step in steps if step.opname in opnames))


def marshalled(code: CodeType) -> bytes:
    # Later versions of the format record reference counts, so that equal code could give other bytes.
    return marshal.dumps(code, 2)


def globals_of(function: FunctionType) -> dict[str, Any]:
    names = names_in(function.__code__, "LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The cell is empty.
            values[name] = cell.cell_contents
    return values


def submodules_of(function: FunctionType) -> list[ModuleType]:
    """Those that it reaches through a package, as in `scipy.special.erf`, and that must be imported."""
    used = {name for code in nested_code(function.__code__) for name in code.co_names}
    values = (*globals_of(function).values(), *closure_of(function).values())
    packages = [value for value in values if isinstance(value, ModuleType)]
    start = len(packages)
    for package in packages:
        names = (f"{package.__name__}.{name}" for name in sorted(used))
        packages += [
            sys.modules[name] for name in names if name in sys.modules and sys.modules[name] not in packages
        ]
    return packages[start:]


def body_of(cls: type) -> dict[str, Any]:
    """The attributes that a class does not get by being created."""
    if issubclass(cls, Enum):
        return {name: value for name, value in vars(cls).items() if _is_own_method(cls, value)}
    slots = (GetSetDescriptorType, MemberDescriptorType)
    # Reading the annotations of a class makes them.
    items = sorted(item for item in vars(cls).items() if item[0] != "__annotations__" or item[1])
    return {
        name: value
        for name, value in items
        if name not in _MADE_WITH_THE_CLASS and not isinstance(value, slots)
    }


def members_of(cls: type) -> list[tuple[str, Any]]:
    """The names and values of an enumeration."""
    return [(name, member.value) for name, member in cls.__members__.items()] if issubclass(cls, Enum) else []


def _is_own_method(cls: type, value: object) -> bool:
    return any(module_of(function) == module_of(cls) for function in functions_in(value))


def functions_in(value: Any) -> Iterator[FunctionType]:
    """The functions behind a method of any kind."""
    if isinstance(value, FunctionType):
        yield value
    elif isinstance(value, (staticmethod, classmethod)):
        yield from functions_in(value.__func__)
    elif isinstance(value, property):
        yield from (part for part in (value.fget, value.fset, value.fdel) if isinstance(part, FunctionType))
    elif isinstance(value, cached_property):
        yield from functions_in(value.func)
    elif hasattr(type(value), "python_function"):
        yield from functions_in(value.python_function)


class _Outline:
    """Plain data that is equal for equal code. A full outline also has the values that the code refers to."""

    def __init__(self, is_full: bool) -> None:
        self.is_full = is_full
        #: Whether it holds the identity of an object, which means nothing to another process.
        self.is_private = False
        self._seen: dict[int, int] = {}

    def fingerprint(self, thing: object) -> str:
        return hashlib.sha256(repr(self._of(thing)).encode()).hexdigest()[:32]

    def _of(self, value: Any) -> Any:
        if value is None or isinstance(value, (str, bytes, int, float, complex, type(...))):
            return value
        if isinstance(value, (tuple, list)):
            return list(map(self._of, value))
        if isinstance(value, (set, frozenset)):
            return sorted(repr(self._of(item)) for item in value)
        if isinstance(value, dict):
            return self._of(list(value.items()))
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_varnames, self._of(value.co_consts)
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, (np.ndarray, np.generic)):
            return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if name := name_of(value):
            return name
        if id(value) in self._seen:
            return self._seen[id(value)]
        self._seen[id(value)] = len(self._seen)
        return self._of(self._parts(value))

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            own = [value.__code__, value.__defaults__, value.__kwdefaults__, vars(value).get("__wrapped__")]
            return [own, closure_of(value), globals_of(value)] if self.is_full else own
        if isinstance(value, type):
            body = [
                item for item in body_of(value).items() if item[0][:2] != "__" or any(functions_in(item[1]))
            ]
            return [value.__name__, value.__bases__, body, members_of(value)]
        functions = list(functions_in(value))
        if functions or not self.is_full:
            return functions
        # These two are what a namedtuple holds beside functions.
        if isinstance(value, _FIELD):
            return list(value.__reduce__()[1])
        if value is tuple.__new__:
            return [tuple]
        self.is_private = True
        return [os.getpid(), id(value)]


def fingerprints(thing: Any) -> list[str]:
    """Returns two hashes: one of the code alone, and one that includes the values that it refers to."""
    prints = _fingerprints(thing)
    if isinstance(thing, type):
        _departed[prints[1]] = thing
    return prints


def _fingerprints(thing: Any) -> list[str]:
    if isinstance(thing, type) and thing in ARRIVED:
        return ARRIVED[thing]
    full = _Outline(is_full=True)
    prints = [_Outline(is_full=False).fingerprint(thing), full.fingerprint(thing)]
    # What has a name is found by it, and its bytes need not differ from process to process.
    return [prints[0], ""] if full.is_private and is_named_in_main(thing) else prints


def recognise(module: str, qualname: str, fingerprint: str | None) -> Any:
    """What this process has under a name, if its code is the same or there is no fingerprint."""
    named = look_up(module, qualname)
    return named if fingerprint is None or _Outline(is_full=False).fingerprint(named) == fingerprint else None


def equal_class(qualname: str, base: type, fingerprint: str) -> type | None:
    """A class without a name to be found by, that has the same code and refers to the same values."""
    siblings: list[type] = type.__subclasses__(base)
    namesakes = [cls for cls in siblings if cls.__name__ == qualname.rpartition(".")[2]]
    candidates = (cls for cls in (_departed.get(fingerprint), *namesakes) if cls is not None and fingerprint)
    return next((cls for cls in candidates if _fingerprints(cls)[1] == fingerprint), None)


def empty_class(module: str, qualname: str, metaclass: type, bases: Any, slots: Any, members: Any) -> type:
    """A class with only what cannot be added later."""
    body = {"__module__": module, "__qualname__": qualname} | ({} if slots is None else {"__slots__": slots})

    def define(namespace: dict[str, Any]) -> None:
        # One by one, since that is how an enumeration learns of its members.
        for name, value in (*body.items(), *members):
            namespace[name] = value

    cls = new_class(qualname.rpartition(".")[2], bases, {"metaclass": metaclass}, define)
    if isinstance(cls, ABCMeta):  # Its objects are made before its methods arrive.
        cls.__abstractmethods__ = frozenset()
    return cls
