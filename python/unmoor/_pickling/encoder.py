"""Turns the objects of a model into JSON and tensors.

Objects that other models may share are *members*: layers, variables and all else of Keras, and the user's
classes. Each has a number for the whole pickle, a recipe for its empty shell, and a state. Members refer to
each other by number, so neither this walk nor the decoder's is deep.
"""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable
from enum import Enum
from itertools import chain
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from .._core import pickling as walk
from .._findings import warn
from .._libraries import keras_bases, package_of
from . import backends, by_value, internals
from .container import Array, Tensors
from .errors import Uncarriable
from .foreign import is_for_the_pickler, is_foreign
from .names import (
    FRAMEWORKS,
    is_custom,
    is_importable,
    is_named_in_main,
    module_of,
    place_in_module,
    user_method,
)
from .values import CONSTANT_NAMES, CONTAINERS, ValueEncoder, is_attributes

#: Made anew where a class's own code has put them.
RENEWED: dict[str, Callable[[], Any]] = {
    "lock": threading.Lock,
    "RLock": threading.RLock,
    "_local": threading.local,
}
_BATCH = 256
_HEAP_TYPE = 1 << 9


def _is_plain(cls: type) -> bool:
    """Whether all state of its objects is in their `__dict__`."""
    has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    return bool(cls.__dictoffset__) and not has_slots and not issubclass(cls, (tuple, Enum, BaseException))


class _Home(NamedTuple):
    module: str
    #: Whether another process has the same globals, in that module.
    is_importable: bool
    #: The name of a framework's code there.
    place: str | None


def _home_of(function: FunctionType) -> _Home:
    module = function.__globals__.get("__name__", "")
    if getattr(sys.modules.get(module), "__dict__", None) is not function.__globals__:
        return _Home(module, False, None)
    if module.partition(".")[0] in FRAMEWORKS:
        return _Home(module, True, place_in_module(module, function.__code__))
    return _Home(module, is_importable(module), None)


class Members:
    """The members of one pickle, and the values of its variables."""

    def __init__(self, roots: set[int] | None = None) -> None:
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        #: The models that the pickler has been given.
        self.roots = roots or set()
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


class Encoder(ValueEncoder):
    """Encodes one root, and the members that it adds to the pickle."""

    def __init__(self, members: Members, tensors: Tensors, outside: list[Any] | None) -> None:
        """`outside` collects what is left to the pickler; with None, nothing is."""
        super().__init__(tensors, members.numbers)
        self._members, self._outside = members, outside
        self._first = len(members.objects)
        self._shells: list[Any] = []
        self._origins: list[tuple[int | None, str]] = []
        self._owner: int | None = None
        self._attribute = ""
        self._has_lambdas = False
        self._waiting: deque[int] = deque()
        self._optimisers: deque[int] = deque()
        self._bases: dict[type, dict[str, type]] = {}
        # Every layer has closures of the same code.
        self._homes: dict[tuple[int, int], tuple[FunctionType, _Home]] = {}
        #: The frameworks whose private parts it holds, which only the same versions can take back.
        self.frameworks: set[str] = set()

    @property
    def shares(self) -> bool:
        """Whether it refers to state of a root that came before."""
        earlier = (self._members.objects[number] for number in self._referred if number < self._first)
        return not all(isinstance(obj, (type, FunctionType)) for obj in earlier)

    @property
    def has_only_keras(self) -> bool:
        """Whether all classes and functions of the root were met, and none is the user's."""
        named = (thing for thing, _ in self._globals.values())
        code = (obj for obj in self._members.objects[self._first :] if isinstance(obj, (type, FunctionType)))
        is_whole = not self._outside and not self.shares
        return is_whole and not self._has_lambdas and not any(map(is_custom, chain(named, code)))

    def graph(self, root: Any, keep: Callable[[list[Any]], Any] = list) -> dict[str, Any]:
        """`keep` takes the states in batches, so that they need not all be in memory."""
        batches, states = [], []
        try:
            encoded = self.encode(root)
            while queue := self._waiting or self._optimisers:
                self._owner = number = queue.popleft()
                states.append([number, self._state(number)])
                if len(states) == _BATCH:
                    batches.append(keep(states))
                    states = []
        except Uncarriable as fault:
            raise fault.inside(self._path(self._owner, root)) from fault.__cause__
        except RecursionError:
            raise Uncarriable(root, "it is nested too deeply").inside(self._path(self._owner, root)) from None
        finally:
            self._handlers.clear()  # They refer to it, and the cycle would hold on to all weights.
        graph = {
            "first": self._first,
            "shells": self._shells,
            "root": encoded,
            "states": [*batches, keep(states)],
        }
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
            steps.append(step and f".{step}")
        name = vars(root).get("name", vars(root).get("_name")) if hasattr(root, "__dict__") else None
        start = f"{type(root).__name__}({name!r})" if name else getattr(root, "__name__", type(root).__name__)
        return start + "".join(reversed(steps))

    def _handler(self, cls: type) -> Callable[[Any], Any]:
        if cls is FunctionType:
            return self._function
        if handler := self._plain_handler(cls):
            return handler
        if issubclass(cls, type):
            return self._class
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
        if cls.__name__ == "AttributeSentinel":  # A cache.
            return lambda sentinel: self._call(cls, sentinel.always_propagate)
        if "ListWrapper" in in_tensorflow:
            return self._list_wrapper
        if bases and issubclass(cls, CONTAINERS):
            return self._container_handler(cls)
        has_own_way = user_method(cls, "__reduce__") or user_method(cls, "__reduce_ex__")
        if not bases or has_own_way or not _is_plain(cls):
            return self._reduced
        self._bases[cls] = bases
        shell = ["blank", self.encode(cls)]
        return lambda obj: self._enrol(obj, shell)

    def _backend(self, kind: str, value: Any) -> Any:
        if kind == "tf.function" and (named := self._global(value)):
            return named
        try:
            parts = backends.take_apart(kind, value, self._members.read)
        except (AttributeError, RuntimeError, TypeError) as error:
            raise Uncarriable(value, str(error)) from error
        if kind not in backends.VARIABLES:
            return self._remember_after(value, ["backend", kind, *self._parts(parts)])
        # A shell is made before any state, and so cannot refer to what states have remembered.
        return self._enrol(value, ["backend", kind, *self._in_own_scope(lambda: self._parts(parts))])

    def _parts(self, parts: list[Any]) -> list[Any]:
        return [
            self._array(part, is_borrowed=True) if isinstance(part, np.ndarray) else walk.encode(self, part)
            for part in parts
        ]

    def _foreign(self, value: Any) -> Any:
        if self._outside is None or not self._is_for_outside(value):
            return self._reduced(value)
        self._outside.append(value)
        return self._remember_after(value, ["outside", len(self._outside) - 1])

    def _is_for_outside(self, value: Any) -> bool:
        return is_for_the_pickler(value, self._members.roots)

    def _enrol(self, obj: Any, shell: Any) -> Any:
        number = self._members.numbers[id(obj)] = len(self._members.objects)
        self._members.objects.append(obj)
        self._shells.append(shell)
        self._origins.append((self._owner, self._attribute))
        # An optimiser's keys are resolved among the variables that were met before it.
        is_last = internals.is_optimiser(type(obj))
        (self._optimisers if is_last else self._waiting).append(number)
        return ["member", number]

    def _state(self, number: int) -> Any:
        obj = self._members.objects[number]
        if isinstance(obj, (type, FunctionType)):
            return self._code_state(obj, self._shells[number - self._first])
        if type(obj) not in self._bases:
            return walk.attributes(self, backends.extra_attributes(obj), obj)
        bases = self._bases[type(obj)]
        self._aliases = internals.aliases_of(obj, bases, self._members.objects)
        state = internals.state_of(obj, bases)
        encoded = walk.attributes(self, state, obj) if is_attributes(state) else self.encode(state)
        self._aliases = {}
        return encoded

    def _excuse(self, fault: Uncarriable, owner: object, name: str, value: object) -> Any:
        """The walk asks what may stand for an attribute that cannot be carried."""
        if (variable := internals.unquantised(value, self._members.objects)) is not None:
            return self.encode(variable)
        fault.is_remade = bool(internals.setters_of(type(owner), name))
        if fault.is_remade and package_of(type(value)) == "_thread":
            return ["renewed", type(value).__name__]
        raise fault

    def _class(self, cls: type) -> Any:
        if id(cls) in CONSTANT_NAMES:
            return ["constant", CONSTANT_NAMES[id(cls)]]
        if named := self._global(cls):
            return named
        if package_of(cls) in FRAMEWORKS and hasattr(cls, "_fields"):
            return ["namedtuple", cls.__module__, cls.__name__, *cls._fields]
        if package_of(cls) in FRAMEWORKS or not cls.__flags__ & _HEAP_TYPE:
            raise Uncarriable(cls, f"{cls.__qualname__} was made at run time and cannot be imported")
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
            return self._in_own_scope(lambda: walk.attributes(self, state))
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
        key = id(function.__code__), id(function.__globals__)
        if key not in self._homes:
            self._homes[key] = function, _home_of(function)
        module, is_at_home, place = self._homes[key][1]
        if place and not (
            function.__closure__ or function.__defaults__ or function.__kwdefaults__ or vars(function)
        ):
            return ["lambda", module, place]
        self._has_lambdas |= not place
        code = ["code", module, place] if place else self.encode(function.__code__)
        home = ["globals" if is_at_home else "namespace", module]
        return self._closure(function, code, home, not is_at_home)

    def _closure(self, function: FunctionType, code: Any, home: Any, with_globals: bool) -> Any:
        head = ["function", self._remember(function), code, home]
        return [*head, walk.attributes(self, self._function_state(function, with_globals))]

    def _function_state(self, function: FunctionType, with_globals: bool) -> dict[str, Any]:
        names = ("__name__", "__qualname__", "__defaults__", "__kwdefaults__")
        state = {name: getattr(function, name) for name in names} | {"__module__": module_of(function)}
        state |= {f"<closure>.{name}": value for name, value in by_value.closure_of(function).items()}
        if with_globals:
            state |= {f"<globals>.{name}": value for name, value in by_value.globals_of(function).items()}
            state["<imports>"] = by_value.submodules_of(function)
        # TensorFlow's decorators copy these from an op to its wrapper, which has no use for them.
        return state | {name: value for name, value in vars(function).items() if "_dispatcher" not in name}
