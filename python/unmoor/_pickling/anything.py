"""Pickles and copies for unmoor's own use. They need no `install()`, and do not switch it on."""

from __future__ import annotations

import io
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from . import backends, copying, departure, loader
from .hooks import is_ours
from .names import name_of

T = TypeVar("T")


class DataPickler(pickle.Pickler):
    """Python's own, but a class that cannot be imported, such as a script's namedtuple, goes by value."""

    def reducer_override(self, obj: Any) -> Any:
        return departure.reduce(obj) if isinstance(obj, type) and name_of(obj) is None else NotImplemented


class _Pickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if obj is os.environ:  # It holds secrets.
            return getattr, (os, "environ")
        cls = type(obj)
        if issubclass(cls, (type, FunctionType)):
            needs_us = name_of(obj) is None
        else:
            needs_us = is_ours(cls) or issubclass(cls, ModuleType) or backends.kind_of(cls) is not None
        return departure.reduce(obj) if needs_us else NotImplemented


def dumps(obj: object) -> bytes:
    """Any objects, with models in unmoor's format and code that cannot be imported by value."""
    file = io.BytesIO()
    _Pickler(file, protocol=5).dump(obj)
    return file.getvalue()


def dump_data(obj: object, protocol: int) -> bytes:
    file = io.BytesIO()
    DataPickler(file, protocol).dump(obj)
    return file.getvalue()


@contextmanager
def without_installing() -> Iterator[None]:
    token = loader.INSTALLS.set(False)
    try:
        yield
    finally:
        loader.INSTALLS.reset(token)


def loads(data: bytes | bytearray | memoryview) -> Any:
    with without_installing():
        return pickle.loads(data)


def clone(obj: T) -> T:
    """A deep copy."""
    copied: T = copying.deepcopy(obj, {}) if is_ours(type(obj)) else loads(dumps(obj))
    return copied
