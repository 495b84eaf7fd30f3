"""Turns values into JSON and tensors: an atom stays as it is, and all else is a list that starts with a tag.

decoder.py has a method for each tag.
"""

from __future__ import annotations

import copyreg
import dataclasses
import os
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Collection
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._core import pickling as walk
from .._libraries import package_of
from . import by_value, internals
from .container import Array, Tensors, as_bytes
from .errors import Uncarriable
from .names import is_importable, name_of

ATOMS = frozenset({type(None), bool, int, float, str})
CONTAINERS = (list, OrderedDict, dict, set)
#: What has no name to be imported by.
CONSTANTS: dict[str, Any] = {
    "environ": os.environ,  # The loading side's own, since it holds secrets.
    "NoneType": type(None),
    "function": FunctionType,
    "method": MethodType,
    "mappingproxy": MappingProxyType,
    **{
        name: getattr(dataclasses, name)
        for name in ("MISSING", "_FIELD", "_FIELD_CLASSVAR", "_FIELD_INITVAR")
    },
    "_HAS_DEFAULT_FACTORY": vars(dataclasses)["_HAS_DEFAULT_FACTORY"],
}
CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}


class ValueEncoder(ABC):
    """Encodes Python's own values, keeping the identity of those that can change.

    Atoms, containers and references are the work of `walk`, in Rust, which uses the tables and handlers here.
    """

    def __init__(self, tensors: Tensors, numbers: dict[int, int]) -> None:
        """`numbers` are those of the objects that are encoded elsewhere, by address."""
        self._tensors, self._numbers = tensors, numbers
        self._memo: dict[int, tuple[int, Any]] = {}
        self._globals: dict[int, tuple[Any, Any]] = {}
        self._aliases: internals.Aliases = {}
        self._handlers: dict[type, Callable[[Any], Any]] = {}
        #: The numbered objects that were referred to.
        self._referred: set[int] = set()

    @abstractmethod
    def _handler(self, cls: type) -> Callable[[Any], Any]: ...

    def encode(self, value: Any) -> Any:
        return walk.encode(self, value)

    def _plain_handler(self, cls: type) -> Callable[[Any], Any] | None:
        if cls in CONTAINERS:
            return self._container_handler(cls)
        if cls in (int, str):  # The walk hands over only those among the aliases.
            return lambda key: ["alias", self._aliases[key][0], self.encode(self._aliases[key][1])]
        if issubclass(cls, ModuleType):
            return self._module
        if issubclass(cls, np.generic) and cls is not np.void:
            return lambda scalar: ["scalar", self._array(np.asarray(scalar))]
        plain: dict[type, Callable[[Any], Any]] = {
            frozenset: lambda value: ["frozenset", *walk.items(self, self._ordered(value))],
            bytes: self._bytes,
            np.ndarray: self._array,
            CodeType: lambda code: ["bytecode", code.co_name, self._bytes(by_value.marshalled(code))],
            MethodType: lambda method: self._call(MethodType, method.__func__, method.__self__),
            MappingProxyType: lambda mapping: self._call(MappingProxyType, dict(mapping)),
            property: lambda value: self._call(property, value.fget, value.fset, value.fdel, value.__doc__),
            staticmethod: lambda method: self._call(staticmethod, method.__func__),
            classmethod: lambda method: self._call(classmethod, method.__func__),
            cached_property: lambda value: self._call(cached_property, value.func),
            weakref.ref: lambda ref: ["weak", self.encode(ref())],
            weakref.WeakKeyDictionary: lambda mapping: self._call(cls, list(mapping.items())),
            weakref.WeakValueDictionary: lambda mapping: self._call(cls, list(mapping.items())),
        }
        return plain.get(cls)

    def _container_handler(self, cls: type) -> Callable[[Any], Any]:
        """Given the base, the walk encodes them itself."""
        return next(base for base in CONTAINERS if issubclass(cls, base))

    def _refuse(self, value: object) -> Any:
        raise Uncarriable(value)

    def _global(self, value: object) -> Any:
        """A reference by name, if it has one."""
        name = name_of(value)
        return name and self._globals.setdefault(id(value), (value, ["global", *name]))[1]

    def _remember(self, value: object) -> int:
        return self._memo.setdefault(id(value), (len(self._memo), value))[0]

    def _remember_after(self, value: object, encoded: Any) -> Any:
        return ["keep", self._remember(value), encoded]

    def _in_own_scope(self, encode: Callable[[], Any]) -> Any:
        outer = self._memo, self._aliases
        self._memo, self._aliases = {}, {}
        try:
            return encode()
        finally:
            self._memo, self._aliases = outer

    def _call(self, function: Any, *arguments: Any) -> Any:
        return ["call", self.encode(function), *map(self.encode, arguments)]

    def _list_wrapper(self, value: Any) -> Any:
        """Its items are among its attributes."""
        try:
            return [
                "list",
                self._remember(value),
                [],
                self.encode(type(value)),
                walk.attributes(self, vars(value)),
            ]
        except Uncarriable as fault:
            fault.path = fault.path.removeprefix("._storage")
            raise

    def _bytes(self, data: bytes) -> Any:
        return ["bytes", data.decode("latin-1") if len(data) < 1024 else self._tensors.add(as_bytes(data))]

    def _array(self, array: Array, is_borrowed: bool = False) -> Any:
        if array.dtype == object:
            return self._remember_after(array, ["objects", list(array.shape), walk.items(self, array.flat)])
        if array.dtype.names or array.dtype.hasobject or array.dtype.kind == "T":
            return self._reduced(array)
        number = self._tensors.add(array)
        return ["view", number] if is_borrowed else self._remember_after(array, ["array", number])

    def _module(self, module: ModuleType) -> Any:
        return ["module", module.__name__]

    def _reduced(self, value: Any, has_identity: bool = True) -> Any:
        """Any other object, by the protocol that pickle itself follows."""
        if id(value) in CONSTANT_NAMES:
            return ["constant", CONSTANT_NAMES[id(value)]]
        if callable(value) and (named := self._global(value)):
            return named
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            parts: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            raise Uncarriable(value, "" if "pickle" in str(error) else str(error)) from error
        if isinstance(parts, str):
            module = getattr(value, "__module__", None) or package_of(type(value))
            return ["global", module, parts] if is_importable(module) else self._refuse(value)
        padded: list[Any] = [*parts, None, None, None, None]
        function, arguments, state, items, entries, setter = padded[:6]
        made = self._call(function, *arguments)
        made = self._remember_after(value, made) if has_identity else made
        if state is None and items is None and entries is None:
            return made
        contents = [walk.items(self, items or ()), walk.entries(self, entries or ())]
        return [
            "filled",
            made,
            *contents,
            walk.attributes(self, state) if is_attributes(state) else self.encode(state),
            self.encode(setter),
        ]

    def _ordered(self, items: Collection[Any]) -> list[Any]:
        """The items of a set, in an order that does not depend on addresses or on the hash seed."""
        aliases = {key: at for at, key in enumerate(self._aliases)}

        def rank(item: Any) -> tuple[int, str]:
            if type(item) in ATOMS and item in aliases:
                return aliases[item], ""
            number = self._numbers.get(id(item))
            return (-1, str(getattr(item, "name", None) or repr(item))) if number is None else (number, "")

        return sorted(items, key=rank) if len(items) > 1 else list(items)


def is_attributes(state: Any) -> bool:
    return type(state) is dict and {str}.issuperset(map(type, state))
