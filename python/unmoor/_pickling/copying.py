"""`copy.deepcopy` of a model: the walk of pickling, with no bytes in between."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._core import pickling as walk
from .._libraries import keras_bases, library_name
from . import backends
from .by_value import closure_of
from .collector import collector_paused
from .container import Tensors
from .decoder import Arrivals, Decoder
from .description import custom_code
from .encoder import Encoder, Members
from .errors import Uncarriable, refusing
from .foreign import can_be_pickled
from .names import name_of
from .packing import KerasMustDoIt, describe_if_possible, settle, user_attributes
from .rebuilding import rebuild
from .trial import check_keras_of
from .values import ATOMS


class _CopyEncoder(Encoder):
    """Code is shared with the copy, except closures over what is copied."""

    def __init__(self, members: Members, tensors: Tensors, outside: list[Any], memo: dict[int, Any]) -> None:
        super().__init__(members, tensors, outside)
        self._copies = memo

    def _same(self, value: object) -> Any:
        return ["same", value]

    def _class(self, cls: type) -> Any:
        return self._same(cls)

    def _module(self, module: ModuleType) -> Any:
        return self._same(module)

    def _function(self, function: FunctionType) -> Any:
        if not _holds_state([function], set()):
            return self._same(function)
        return self._closure(function, self._same(function.__code__), self._same(function.__globals__), False)

    def _is_for_outside(self, value: object) -> bool:
        return id(value) in self._copies or hasattr(value, "__deepcopy__") or can_be_pickled(value)

    def _container_handler(self, cls: type) -> Callable[[Any], Any]:
        base: Any = super()._container_handler(cls)
        copies = self._copies
        return lambda value: (
            self._same(copies[id(value)]) if id(value) in copies else walk.container(self, value, base)
        )

    def _enrol(self, obj: Any, shell: Any) -> Any:
        return super()._enrol(obj, self._same(self._copies[id(obj)]) if id(obj) in self._copies else shell)

    def _state(self, number: int) -> Any:
        return None if id(self._members.objects[number]) in self._copies else super()._state(number)

    def _nodes(self) -> list[int]:
        return [node for node in super()._nodes() if id(self._members.objects[node]) not in self._copies]


def _holds_state(values: Iterable[object], seen: set[int]) -> bool:
    for value in values:
        if id(value) in seen or isinstance(value, (type, ModuleType)):
            continue
        seen.add(id(value))
        if keras_bases(type(value)) or (backends.kind_of(type(value)) or "") in backends.VARIABLES:
            return True
        inner: Iterable[object] = ()
        if isinstance(value, FunctionType) and not name_of(value):
            inner = [
                *closure_of(value).values(),
                *(value.__defaults__ or ()),
                *(value.__kwdefaults__ or {}).values(),
            ]
        elif isinstance(value, MethodType):
            inner = [value.__self__]
        elif isinstance(value, (list, tuple, dict)):
            inner = value.values() if isinstance(value, dict) else value
        if _holds_state(inner, seen):
            return True
    return False


class _CopyDecoder(Decoder):
    def _tag_same(self, value: object) -> Any:
        return value


@collector_paused()
def deepcopy(root: object, memo: dict[int, Any]) -> Any:
    """The copy of a model, or of a part of one."""
    try:
        check_keras_of(root)
        return copy_objects(root, memo)
    except Uncarriable as fault:
        return _rebuilt(root, fault, memo)


def copy_objects(root: object, memo: dict[int, Any]) -> Any:
    members, arrivals = memo.setdefault(id(deepcopy), (Members(), Arrivals()))
    tensors, first = Tensors(), len(members.objects)
    outside: list[Any] = []
    try:
        graph = _CopyEncoder(members, tensors, outside, memo).graph(root)
    except Uncarriable:
        members.forget_from(first)
        raise
    decoder = _CopyDecoder(graph, arrivals, tensors.arrays.__getitem__)
    copied = decoder.start()
    for number in range(first, len(members.objects)):
        memo[id(members.objects[number])] = arrivals.members[number]
    decoder.fill([copy.deepcopy(value, memo) for value in outside])
    return copied


def _rebuilt(root: Any, fault: Uncarriable, memo: dict[int, Any]) -> Any:
    tensors = Tensors()
    described = describe_if_possible(root, Members(), tensors)
    try:
        settle(root, fault, is_described="model" in described)
    except KerasMustDoIt:
        with refusing(fault):
            load, arguments = root.__reduce__()[:2]
            return load(*arguments)
    description = json.loads(described["model"])
    custom = custom_code(root, described["model"])
    with refusing(fault):
        copied = rebuild(str(library_name(root)), description, tensors.arrays.__getitem__, custom)
    memo[id(root)] = copied
    for name, value in user_attributes(root).items():
        if type(value) in ATOMS or not hasattr(copied, name):
            setattr(copied, name, copy.deepcopy(value, memo))
    return copied
