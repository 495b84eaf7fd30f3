"""Decides which of the user's objects in a model are left to the pickler that is running."""

from __future__ import annotations

import pickle
from collections.abc import Container
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

from .._libraries import package_of
from .names import FRAMEWORKS, is_named_in_main, name_of

# Their objects are values, or are part of how Keras works.
_OURS = FRAMEWORKS | {"builtins", "collections", "functools", "inspect", "typing", "dataclasses", "_thread"}
_OURS |= {"weakref", "_weakrefset"}


def is_foreign(cls: type) -> bool:
    return package_of(cls) not in _OURS and not any(package_of(base) in FRAMEWORKS for base in cls.__mro__)


class _Rehearsal(pickle.Pickler):
    """Pickles an object to nowhere, and notes what it meets."""

    def __init__(self, roots: Container[int]) -> None:
        super().__init__(self, protocol=5, buffer_callback=lambda _: None)
        self._roots = roots
        self.leads_back = self.needs_us = False

    def write(self, data: bytes) -> None:
        pass

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, FunctionType)) and (name_of(obj) or is_named_in_main(obj)):
            return NotImplemented
        is_code = isinstance(obj, (type, FunctionType, ModuleType))
        if not is_code and not any(package_of(base) in FRAMEWORKS for base in type(obj).__mro__):
            return NotImplemented
        self.leads_back |= id(obj) in self._roots
        self.needs_us = True
        return int, ()

    def succeeds(self, obj: object) -> bool:
        try:
            self.dump(obj)
        except Exception:  # Our own walk will name what is in the way.
            return False
        return True


def can_be_pickled(obj: object) -> bool:
    return _Rehearsal(()).succeeds(obj)


def is_for_the_pickler(obj: object, roots: Container[int]) -> bool:
    """Whether to leave an object to the running pickler, instead of encoding it with the model.

    The pickler keeps the object shared with the rest of the pickle, but may be unable to pickle its code.
    """
    if isinstance(obj, Enum):  # Its class keeps it shared.
        return False
    rehearsal = _Rehearsal(roots)
    return rehearsal.succeeds(obj) and (rehearsal.leads_back or not (rehearsal.needs_us or callable(obj)))
