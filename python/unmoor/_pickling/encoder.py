"""Turns the objects of a model into JSON and tensors.

Objects that other models may share are *members*: layers, variables and all else of Keras, and the user's classes. Each
has a number for the whole pickle, a recipe for its empty shell, and a state. Members refer to each other by number, so
neither walk is deep. Any other value is a JSON atom, or a list that starts with a tag; decoder.py mirrors the tags.
"""

from __future__ import annotations

import copyreg
import dataclasses
import sys
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._findings import warn
from . import backends, by_value, internals
from .container import Array, Tensors, as_bytes
from .errors import Uncarriable
from .foreign import is_for_the_pickler, is_foreign
from .names import (
    FRAMEWORKS,
    is_importable,
    is_named_in_main,
    keras_bases,
    module_of,
    name_of,
    package_of,
    place_in_module,
    user_method,
)

_ATOMS = frozenset({type(None), bool, int, float, str})
_CONTAINERS = (list, OrderedDict, dict, set)
#: Made anew where a class's own code has put them.
RENEWED: dict[str, Callable[[], Any]] = {
    "lock": threading.Lock,
    "RLock": threading.RLock,
    "_local": threading.local,
}
#: What has no name to be imported by.
CONSTANTS: dict[str, Any] = {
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
_CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}
_HEAP_TYPE = 1 << 9


def _is_plain(cls: type) -> bool:
    """Whether all state of its objects is in their `__dict__`."""
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return bool(cls.__dictoffset__) and not has_slots and not issubclass(cls, (tuple, Enum, BaseException))


class Members:
    """The members of one pickle, and the values of its variables."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        #: The models that the pickler has been given.
        self.roots: set[int] = set()
        self._arrays: dict[int, tuple[Any, Array]] = {}

    def read(self, value: Any) -> Array:
        """The elements of a variable or tensor; one array however often it is asked for."""
        holder = backends.holder_of(value)
        if id(holder) not in self._arrays:
            self._arrays[id(holder)] = holder, backends.to_array(holder)
        return self._arrays[id(holder)][1]

    def forget_from(self, first: int) -> None:
        for obj in self.objects[first:]:
            del self.numbers[id(obj)]
        del self.objects[first:]


class Encoder:
    """Encodes one root, and the members that it adds to the pickle."""

    def __init__(self, members: Members, tensors: Tensors, outside: list[Any] | None) -> None:
        """`outside` collects what is left to the pickler; with None, nothing is."""
        self._members, self._tensors, self._outside = members, tensors, outside
        self._first = len(members.objects)
        self._shells: list[Any] = []
        self._origins: list[tuple[int | None, str]] = []
        self._origin: tuple[int | None, str] = None, ""
        self._waiting: deque[int] = deque()
        self._optimisers: deque[int] = deque()
        self._memo: dict[int, tuple[int, Any]] = {}
        self._globals: dict[int, tuple[Any, Any]] = {}
        self._aliases: internals.Aliases = {}
        self._handlers: dict[type, Callable[[Any], Any]] = {}
        self._bases: dict[type, dict[str, type]] = {}
        #: The frameworks whose private parts it holds, which only the same versions can take back.
        self.frameworks: set[str] = set()
        #: Whether it shares state with a root that came before.
        self.shares = False

    def graph(self, root: Any) -> dict[str, Any]:
        states = []
        try:
            encoded = self.encode(root)
            while queue := self._waiting or self._optimisers:
                number = queue.popleft()
                self._origin = number, ""
                states.append([number, self._state(number)])
        except Uncarriable as fault:
            raise fault.inside(self._path(self._origin[0], root)) from fault.__cause__
        except RecursionError:
            raise Uncarriable(root, "it is nested too deeply").inside(
                self._path(self._origin[0], root)
            ) from None
        graph = {"first": self._first, "shells": self._shells, "root": encoded, "states": states}
        return graph | {"nodes": self._nodes()}

    def _nodes(self) -> list[int]:
        """The new nodes, each layer's in the order of its calls."""
        numbers = self._members.numbers
        new = self._members.objects[self._first :]
        nodes = [obj for obj in new if "Node" in self._bases.get(type(obj), ())]
        calls = [(*internals.node_position(node), numbers[id(node)]) for node in nodes]
        return [node for *_, node in sorted((numbers[id(layer)], call, node) for layer, call, node in calls)]

    def _path(self, number: int | None, root: Any) -> str:
        """The way to a member from the nearest layer."""
        steps = []
        while number is not None:
            obj = self._members.objects[number]
            if "Layer" in self._bases.get(type(obj), ()):
                root = obj
                break
            number, step = self._origins[number - self._first]
            steps.append(step)
        name = vars(root).get("name", vars(root).get("_name")) if hasattr(root, "__dict__") else None
        start = f"{type(root).__name__}({name!r})" if name else getattr(root, "__name__", type(root).__name__)
        return start + "".join(reversed(steps))

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls in _ATOMS:
            if self._aliases and cls in (int, str) and value in self._aliases:
                how, obj = self._aliases[value]
                return ["alias", how, self.encode(obj)]
            return value
        if (number := self._members.numbers.get(id(value))) is not None:
            self.shares |= number < self._first and not isinstance(value, (type, FunctionType))
            return ["member", number]
        if id(value) in self._globals:
            return self._globals[id(value)][1]
        if id(value) in self._memo:
            return ["again", self._memo[id(value)][0]]
        if cls not in self._handlers:
            self._handlers[cls] = self._handler(cls)
        return self._handlers[cls](value)

    def _handler(self, cls: type) -> Callable[[Any], Any]:
        plain: dict[type, Callable[[Any], Any]] = {
            tuple: lambda value: ["tuple", *self._items(value)],
            frozenset: lambda value: ["frozenset", *self._items(self._ordered(value))],
            bytes: self._bytes,
            np.ndarray: self._array,
            FunctionType: self._function,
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
        if cls in plain or cls in _CONTAINERS:
            return plain.get(cls, self._container)
        if issubclass(cls, type):
            return self._class
        if issubclass(cls, ModuleType):
            return self._module
        if issubclass(cls, np.generic) and cls is not np.void:
            return lambda scalar: ["scalar", self._array(np.asarray(scalar))]
        if is_foreign(cls):
            return self._foreign
        self.frameworks |= FRAMEWORKS & set(map(package_of, cls.__mro__))
        return self._framework_handler(cls)

    def _framework_handler(self, cls: type) -> Callable[[Any], Any]:
        if kind := backends.kind_of(cls):
            return lambda value: self._backend(kind, value)
        bases, in_tensorflow = keras_bases(cls), backends.tensorflow_bases(cls)
        if in_tensorflow & backends.PROCESS_BOUND and not bases:
            return self._refuse
        if "TensorShape" in in_tensorflow:
            return lambda shape: self._call(cls, None if shape.rank is None else tuple(shape.as_list()))
        if in_tensorflow & backends.VALUES:
            return lambda value: self._reduced(value, has_identity=False)
        if cls.__name__ == "TrackableReference":
            return lambda reference: self._call(cls, reference.name, reference.ref)
        if "ListWrapper" in in_tensorflow:
            return self._list_wrapper
        if bases and issubclass(cls, _CONTAINERS):
            return self._container
        has_own_way = user_method(cls, "__reduce__") or user_method(cls, "__reduce_ex__")
        if not bases or has_own_way or not _is_plain(cls):
            return self._reduced
        self._bases[cls] = bases
        return lambda obj: self._enrol(obj, ["blank", self.encode(cls)])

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

    def _call(self, function: Any, *arguments: Any) -> Any:
        return ["call", self.encode(function), *map(self.encode, arguments)]

    def _items(self, items: Iterable[Any]) -> list[Any]:
        encoded: list[Any] = []
        plain = () if self._aliases else _ATOMS
        try:
            for item in items:
                encoded.append(item if type(item) in plain else self.encode(item))
        except Uncarriable as fault:
            raise fault.inside(f"[{len(encoded)}]") from fault.__cause__
        return encoded

    def _entries(self, mapping: Any) -> list[Any]:
        encoded = []
        for key, value in mapping:
            try:
                encoded += self.encode(key), self.encode(value)
            except Uncarriable as fault:
                raise fault.inside(f"[{key!r}]") from fault.__cause__
        return encoded

    def _attributes(self, state: dict[str, Any], owner: object = None) -> dict[str, Any]:
        encoded = {}
        is_member = owner is not None
        for name, value in state.items():
            if type(value) in _ATOMS and not self._aliases:
                encoded[name] = value
                continue
            if is_member:
                self._origin = self._origin[0], f".{name}"
            try:
                encoded[name] = self.encode(value)
            except Uncarriable as fault:
                fault.is_remade = is_member and internals.is_set_by_class(type(owner), name)
                if not (fault.is_remade and package_of(type(value)) == "_thread"):
                    raise fault.inside(f".{name}") from fault.__cause__
                encoded[name] = ["renewed", type(value).__name__]
        return encoded

    def _ordered(self, items: Iterable[Any]) -> list[Any]:
        """The items of a set, in an order that does not depend on addresses or on the hash seed."""
        aliases = {key: at for at, key in enumerate(self._aliases)}

        def rank(item: Any) -> tuple[int, str]:
            if type(item) in _ATOMS and item in aliases:
                return aliases[item], ""
            number = self._members.numbers.get(id(item))
            return (-1, str(getattr(item, "name", None) or repr(item))) if number is None else (number, "")

        return sorted(items, key=rank)

    def _container(self, value: Any) -> Any:
        cls = type(value)
        if cls in _CONTAINERS and not value:
            return [cls.__name__, self._remember(value)]
        base = cls if cls in _CONTAINERS else next(base for base in _CONTAINERS if issubclass(cls, base))
        head = [base.__name__, self._remember(value), None if cls is base else self.encode(cls)]
        if issubclass(base, dict):
            items = self._entries(value.items())
        else:
            items = self._items(self._ordered(value) if base is set else value)
        return [*head, items, None if cls is base else self._attributes(vars(value))]

    def _list_wrapper(self, value: Any) -> Any:
        """Its items are among its attributes. The sentinel is a cache, made when it is first needed."""
        state = {name: item for name, item in vars(value).items() if name != "_self_attribute_sentinel"}
        return ["list", self._remember(value), self.encode(type(value)), [], self._attributes(state)]

    def _bytes(self, data: bytes) -> Any:
        return ["bytes", data.decode("latin-1") if len(data) < 1024 else self._tensors.add(as_bytes(data))]

    def _array(self, array: Array, is_borrowed: bool = False) -> Any:
        if array.dtype == object:
            return self._remember_after(array, ["objects", list(array.shape), self._items(array.flat)])
        if array.dtype.names or array.dtype.hasobject or array.dtype.kind == "T":
            return self._reduced(array)
        number = self._tensors.add(array)
        return ["view", number] if is_borrowed else self._remember_after(array, ["array", number])

    def _module(self, module: ModuleType) -> Any:
        return ["module", module.__name__]

    def _backend(self, kind: str, value: Any) -> Any:
        if kind == "tf.function" and (named := self._global(value)):
            return named
        try:
            parts = backends.take_apart(kind, value, self._members.read)
        except (AttributeError, RuntimeError, TypeError) as error:
            raise Uncarriable(value, str(error)) from error
        if kind not in backends.VARIABLES:
            return self._remember_after(value, ["backend", kind, *map(self._part, parts)])
        # A shell is made before any state, and so cannot refer to what states have remembered.
        return self._enrol(value, self._in_own_scope(lambda: ["backend", kind, *map(self._part, parts)]))

    def _part(self, part: Any) -> Any:
        return self._array(part, is_borrowed=True) if isinstance(part, np.ndarray) else self.encode(part)

    def _in_own_scope(self, encode: Callable[[], Any]) -> Any:
        outer = self._memo, self._aliases
        self._memo, self._aliases = {}, {}
        try:
            return encode()
        finally:
            self._memo, self._aliases = outer

    def _foreign(self, value: Any) -> Any:
        if self._outside is None or not self._is_for_outside(value):
            return self._reduced(value)
        self._outside.append(value)
        return self._remember_after(value, ["outside", len(self._outside) - 1])

    def _is_for_outside(self, value: Any) -> bool:
        return is_for_the_pickler(value, self._members.roots)

    def _reduced(self, value: Any, has_identity: bool = True) -> Any:
        """Any other object, by the protocol that pickle itself follows."""
        if id(value) in _CONSTANT_NAMES:
            return ["constant", _CONSTANT_NAMES[id(value)]]
        if callable(value) and (named := self._global(value)):
            return named
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            parts = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            raise Uncarriable(value, "" if "pickle" in str(error) else str(error)) from error
        if isinstance(parts, str):
            module = getattr(value, "__module__", None) or package_of(type(value))
            return ["global", module, parts] if is_importable(module) else self._refuse(value)
        function, arguments, state, items, entries, setter = (*parts, None, None, None, None)[:6]
        made = self._call(function, *arguments)
        made = self._remember_after(value, made) if has_identity else made
        if state is None and items is None and entries is None:
            return made
        contents = [self._items(items or ()), self._entries(entries or ())]
        return ["filled", made, *contents, self._any_state(state), self.encode(setter)]

    def _any_state(self, state: Any, owner: object = None) -> Any:
        is_attributes = type(state) is dict and all(type(name) is str for name in state)
        return self._attributes(state, owner) if is_attributes else self.encode(state)

    def _enrol(self, obj: Any, shell: Any) -> Any:
        number = self._members.numbers[id(obj)] = len(self._members.objects)
        self._members.objects.append(obj)
        self._shells.append(shell)
        self._origins.append(self._origin)
        # An optimiser's keys are resolved among the variables that were met before it.
        is_last = internals.is_optimiser(self._bases.get(type(obj), ()))
        (self._optimisers if is_last else self._waiting).append(number)
        return ["member", number]

    def _state(self, number: int) -> Any:
        obj = self._members.objects[number]
        if isinstance(obj, (type, FunctionType)):
            return self._code_state(obj, self._shells[number - self._first])
        if type(obj) not in self._bases:
            return self._attributes(backends.extra_attributes(obj), obj)
        bases = self._bases[type(obj)]
        self._aliases = internals.aliases_of(obj, bases, self._members.objects)
        state = self._any_state(internals.state_of(obj, bases), obj)
        self._aliases = {}
        return state

    def _class(self, cls: type) -> Any:
        if id(cls) in _CONSTANT_NAMES:
            return ["constant", _CONSTANT_NAMES[id(cls)]]
        if named := self._global(cls):
            return named
        if package_of(cls) in FRAMEWORKS and hasattr(cls, "_fields"):
            return ["namedtuple", cls.__module__, cls.__name__, *cls._fields]
        if package_of(cls) in FRAMEWORKS or not cls.__flags__ & _HEAP_TYPE:
            raise Uncarriable(cls, f"{cls.__qualname__} was made at run time")
        recipe = (type(cls), cls.__bases__, vars(cls).get("__slots__"), by_value.members_of(cls))
        return self._enrol_code("class", cls, recipe)

    def _enrol_code(self, tag: str, thing: Any, recipe: Any) -> Any:
        name = module_of(thing), thing.__qualname__
        parts = self._in_own_scope(lambda: self.encode(recipe))
        return self._enrol(thing, [tag, *name, by_value.fingerprints(thing), parts, None])

    def _code_state(self, thing: Any, shell: list[Any]) -> Any:
        """Stands alone, because a process that has the code skips it."""
        state = by_value.body_of(thing) if isinstance(thing, type) else self._function_state(thing, True)
        outside, self._outside = self._outside, None
        try:
            return self._in_own_scope(lambda: self._attributes(state))
        except Uncarriable as fault:
            if not is_named_in_main(thing):
                raise
            shell[-1] = f"{thing.__qualname__}{fault.path} is {fault.what}"
            advice = f"Only its name is pickled: define {thing.__qualname__} where the model is loaded."
            warn("cannot-carry", thing.__qualname__ + fault.path, fault.cause, advice)
            return None
        finally:
            self._outside = outside

    def _function(self, function: FunctionType) -> Any:
        if "<locals>" not in function.__qualname__ and (named := self._global(function)):
            return named
        if "." not in function.__qualname__ and is_named_in_main(function):
            return self._enrol_code("named function", function, function.__code__)
        module = function.__globals__.get("__name__", "")
        is_framework = module.partition(".")[0] in FRAMEWORKS
        is_at_home = getattr(sys.modules.get(module), "__dict__", None) is function.__globals__
        is_at_home = is_at_home and (is_framework or is_importable(module))
        place = is_at_home and is_framework and place_in_module(module, function.__code__)
        if place and not (function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function)):
            return ["lambda", module, place]
        code = ["code", module, place] if place else self.encode(function.__code__)
        home = ["globals" if is_at_home else "namespace", module]
        return self._closure(function, code, home, not is_at_home)

    def _closure(self, function: FunctionType, code: Any, home: Any, with_globals: bool) -> Any:
        head = ["function", self._remember(function), code, home]
        return [*head, self._attributes(self._function_state(function, with_globals))]

    def _function_state(self, function: FunctionType, with_globals: bool) -> dict[str, Any]:
        names = ("__name__", "__qualname__", "__defaults__", "__kwdefaults__")
        state = {name: getattr(function, name) for name in names} | {"__module__": module_of(function)}
        state |= {f"<closure>.{name}": value for name, value in by_value.closure_of(function).items()}
        if with_globals:
            state |= {f"<globals>.{name}": value for name, value in by_value.globals_of(function).items()}
            state["<imports>"] = by_value.submodules_of(function)
        # TensorFlow's decorators copy these from an op to its wrapper, which has no use for them.
        return state | {name: value for name, value in vars(function).items() if "_dispatcher" not in name}
