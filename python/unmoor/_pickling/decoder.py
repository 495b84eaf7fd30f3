"""Makes objects from what encoder.py wrote. No constructor of a layer runs, and so no initialiser."""

from __future__ import annotations

import builtins
import marshal
import sys
import types
import weakref
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, reduce
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from typing import Any

import numpy as np

from .._libraries import KERAS
from . import backends, by_value, internals
from .container import Array
from .encoder import RENEWED
from .errors import LoadError, cannot_load
from .names import module_code, user_method
from .values import CONSTANTS

#: Bytecode runs only where this is the same.
BYTECODE = f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]} ({MAGIC_NUMBER[:2].hex()})"
_PUBLIC_MODULES = ("layers", "losses", "metrics", "optimizers", "initializers", "regularizers", "constraints")
_namedtuple = cache(namedtuple)


class Arrivals:
    """The members of one pickle, as they are loaded."""

    def __init__(self) -> None:
        #: In the place of one that cannot be made is the error that says why.
        self.members: dict[int, Any] = {}
        self.namespaces: dict[str, dict[str, Any]] = {}
        #: Graphs are finished together, since one may be loaded in the middle of another.
        self.open_graphs: list[Decoder] = []


class Decoder:
    """Decodes one graph: first its shells, and then their states."""

    def __init__(
        self,
        graph: dict[str, Any],
        arrivals: Arrivals,
        array: Callable[[int], Array],
        bytecode: str = BYTECODE,
    ) -> None:
        self._graph, self._arrivals, self._array_at, self._bytecode = graph, arrivals, array, bytecode
        self._members = arrivals.members
        self._numbers = range(graph["first"], graph["first"] + len(graph["shells"]))
        self._memo: dict[int, Any] = {}
        self._outside: Sequence[Any] = ()
        #: The classes and functions that were made here, as opposed to recognised.
        self._new_code: set[int] = set()
        self._prints: dict[int, list[str]] = {}
        self._own_states: list[tuple[Any, Any]] = []
        self._objects: list[Any] = []
        self._wrappers: list[Any] = []
        self._is_filled = False
        self._tags = {
            name[5:].replace("_", " "): getattr(self, name) for name in dir(self) if name[:5] == "_tag_"
        }

    def _make_shells(self) -> None:
        tf = sys.modules.get("tensorflow")
        # Variables keep their names, and outlive a function that is being traced.
        with tf.init_scope() if tf else nullcontext():
            for number, shell in zip(self._numbers, self._graph["shells"]):
                try:
                    self._members[number] = self.decode(shell)
                except LoadError as error:
                    self._members[number] = error
        self._memo = {}

    def start(self) -> Any:
        """The root, which must be a member, still empty."""
        self._make_shells()
        for number in self._numbers:
            self._tag_member(number)
        self._open()
        return self.decode(self._graph["root"])

    def whole(self, outside: Sequence[Any] = ()) -> Any:
        self._make_shells()
        self._open()
        return self.fill(outside)

    def _open(self) -> None:
        self._arrivals.open_graphs.append(self)
        # Classes come first, since other states, and the objects left to the pickler, may be their instances.
        for member, state in self._states(of_code=True):
            if id(member) in self._new_code:
                self._fill_code(member, state)

    def _states(self, of_code: bool) -> list[tuple[Any, Any]]:
        """Either the classes and functions or the other members, each with its encoded state."""
        shells, first = self._graph["shells"], self._graph["first"]
        return [
            (self._members[number], state)
            for batch in self._graph["states"]
            for number, state in batch
            if (shells[number - first][0] in ("class", "named function")) == of_code
        ]

    def abandon(self) -> None:
        for number in self._numbers:
            self._members.pop(number, None)
        if self in self._arrivals.open_graphs:
            self._arrivals.open_graphs.remove(self)

    def fill(self, outside: Sequence[Any]) -> Any:
        """Returns the root."""
        self._outside = outside
        root = self.decode(self._graph["root"])
        for member, state in self._states(of_code=False):
            self._fill_object(member, state)
        self._is_filled = True
        graphs = self._arrivals.open_graphs
        if all(graph._is_filled for graph in graphs):
            finished = graphs.copy()
            graphs.clear()
            for graph in finished:
                graph._finish()
        return root

    def _fill_object(self, obj: Any, encoded: Any) -> None:
        state = self._state(encoded)
        if encoded is None or isinstance(obj, LoadError):
            return
        self._objects.append(obj)
        if user_method(type(obj), "__setstate__"):
            self._own_states.append((obj, state))
        else:
            vars(obj).update(state)

    def _finish(self) -> None:
        for obj, state in reversed(self._own_states):
            obj.__setstate__(state)
        for wrapper in self._wrappers:
            backends.track_contents(wrapper)
        internals.relink(self._objects, [self._members[number] for number in self._graph["nodes"]])

    def decode(self, encoded: Any) -> Any:
        return self._tags[encoded[0]](*encoded[1:]) if type(encoded) is list else encoded

    def _state(self, encoded: Any) -> Any:
        if type(encoded) is not dict:
            return self.decode(encoded)
        state = dict(encoded)
        for name, item in encoded.items():
            if type(item) is list:
                state[name] = self._tags[item[0]](*item[1:])
            elif type(item) is str:
                # Keras 2.7 compares some of its settings with `is`.
                state[name] = sys.intern(item)
        return state

    def _pairs(self, encoded: Sequence[Any]) -> list[tuple[Any, Any]]:
        items = list(map(self.decode, encoded))
        return list(zip(items[::2], items[1::2]))

    def _tag_member(self, number: int) -> Any:
        if number not in self._members:
            cause = (
                "it shares a layer or variable with a model that had to be rebuilt for this version of Keras"
            )
            raise cannot_load("other-version", cause, "Load it with the version of Keras that pickled it.")
        member = self._members[number]
        if isinstance(member, LoadError):
            raise member
        return member

    def _tag_again(self, number: int) -> Any:
        return self._memo[number]

    def _tag_keep(self, number: int, encoded: Any) -> Any:
        return self._memo.setdefault(number, self.decode(encoded))

    def _tag_outside(self, number: int) -> Any:
        return self._outside[number]

    def _tag_alias(self, how: str, encoded: Any) -> Any:
        return internals.alias(how, self.decode(encoded))

    def _tag_blank(self, cls: Any) -> Any:
        return object.__new__(self.decode(cls))

    def _tag_call(self, function: Any, *arguments: Any) -> Any:
        return self.decode(function)(*map(self.decode, arguments))

    def _tag_constant(self, name: str) -> Any:
        return CONSTANTS[name]

    def _tag_namedtuple(self, module: str, name: str, *fields: str) -> Any:
        return _namedtuple(name, fields, module=module)

    def _tag_renewed(self, name: str) -> Any:
        return RENEWED[name]()

    def _tag_weak(self, target: Any) -> Any:
        return weakref.ref(set() if target is None else self.decode(target))

    def _tag_tuple(self, *items: Any) -> Any:
        return tuple(map(self.decode, items))

    def _tag_frozenset(self, *items: Any) -> Any:
        return frozenset(map(self.decode, items))

    def _empty(self, base: Any, number: int, cls: Any) -> Any:
        self._memo[number] = made = base() if cls is None else base.__new__(self.decode(cls))
        return made

    def _with_attributes(self, made: Any, attributes: Any) -> Any:
        if attributes:
            vars(made).update(self._state(attributes))
        return made

    # These go by the methods of the base, since Keras's own would track the items a second time.
    def _tag_list(
        self, number: int, items: Sequence[Any] = (), cls: Any = None, attributes: Any = None
    ) -> Any:
        made = self._empty(list, number, cls)
        list.extend(made, map(self.decode, items))
        return self._with_attributes(made, attributes)

    def _tag_set(
        self, number: int, items: Sequence[Any] = (), cls: Any = None, attributes: Any = None
    ) -> Any:
        made = self._empty(set, number, cls)
        set.update(made, map(self.decode, items))
        return self._with_attributes(made, attributes)

    def _tag_dict(
        self,
        number: int,
        items: Sequence[Any] = (),
        cls: Any = None,
        attributes: Any = None,
        base: Any = dict,
    ) -> Any:
        made = self._empty(base, number, cls)
        for key, value in self._pairs(items):
            base.__setitem__(made, key, value)
        return self._with_attributes(made, attributes)

    def _tag_OrderedDict(
        self, number: int, items: Sequence[Any] = (), cls: Any = None, attributes: Any = None
    ) -> Any:
        return self._tag_dict(number, items, cls, attributes, OrderedDict)

    def _tag_bytes(self, data: str | int) -> bytes:
        return data.encode("latin-1") if isinstance(data, str) else self._array_at(data).tobytes()

    def _tag_view(self, number: int) -> Array:
        return self._array_at(number)

    def _tag_array(self, number: int) -> Array:
        return self._array_at(number).copy()

    def _tag_scalar(self, array: Any) -> Any:
        return self.decode(array)[()]

    def _tag_objects(self, shape: list[int], items: list[Any]) -> Array:
        array = np.empty(len(items), object)
        for at, item in enumerate(items):
            array[at] = self.decode(item)
        return array.reshape(shape)

    def _tag_backend(self, kind: str, *parts: Any) -> Any:
        made = backends.put_together(kind, *map(self.decode, parts))
        if kind == "wrapper":
            self._wrappers.append(made)
        return made

    def _tag_filled(self, made: Any, items: list[Any], entries: list[Any], encoded: Any, setter: Any) -> Any:
        obj = self.decode(made)
        for item in items:
            obj.append(self.decode(item))
        for key, value in self._pairs(entries):
            obj[key] = value
        state, set_state = (
            self._state(encoded),
            self.decode(setter) or getattr(type(obj), "__setstate__", None),
        )
        if state is not None and set_state:
            set_state(obj, state)
        elif state is not None:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            if attributes:
                vars(obj).update(attributes)
            for name, value in slots.items():
                setattr(obj, name, value)
        return obj

    def _tag_module(self, name: str) -> Any:
        try:
            return sys.modules.get(name) or import_module(name)
        except ImportError as error:
            cause = f"it needs the module {name}, which cannot be imported ({error})"
            raise cannot_load("custom-code", cause, "Install it, or put it on Python's path.") from error

    def _tag_global(self, module: str, qualname: str) -> Any:
        try:
            return reduce(getattr, qualname.split("."), self._tag_module(module))
        except AttributeError as error:
            cause = f"it needs {qualname}, which the module {module} does not have"
            raise cannot_load(
                "custom-code", cause, "Install the version of that module with which the model was pickled."
            ) from error

    def _tag_code(self, module: str, place: str) -> types.CodeType:
        if place not in module_code(module):
            raise cannot_load(
                "other-version",
                f"the module {module} has changed since the model was pickled",
                "Load it with the version of Keras that pickled it.",
            )
        return module_code(module)[place]

    def _tag_lambda(self, module: str, place: str) -> types.FunctionType:
        return _empty_function(self._tag_code(module, place), self._tag_globals(module))

    def _tag_bytecode(self, name: str, data: Any) -> Any:
        self._require_bytecode(name)
        return marshal.loads(self.decode(data))

    def _require_bytecode(self, name: str) -> None:
        if self._bytecode != BYTECODE:
            cause = f"it holds {name} as bytecode of {self._bytecode}, but this Python is {BYTECODE}"
            advice = (
                "Use the Python that pickled it, or define the class or function before you load the pickle."
            )
            raise cannot_load("custom-code", cause, advice)

    def _tag_globals(self, module: str) -> Any:
        return vars(self._tag_module(module))

    def _tag_namespace(self, module: str) -> dict[str, Any]:
        return self._arrivals.namespaces.setdefault(module, {"__name__": module, "__builtins__": builtins})

    def _tag_function(self, number: int, code: Any, home: Any, state: Any) -> Any:
        self._memo[number] = function = _empty_function(self.decode(code), self.decode(home))
        _fill_function(function, self._state(state))
        return function

    def _in_script(self, module: str, qualname: str, prints: list[str], absent: str | None) -> Any:
        """What this process has under the name, if its code is the same or the pickled code is of no use."""
        can_be_made = self._bytecode == BYTECODE and not absent
        found = by_value.recognise(module, qualname, prints[0] if can_be_made else None)
        if found is None and absent:
            cause = f"it holds only the name of {qualname}, because {absent}"
            raise cannot_load("custom-code", cause, f"Define {qualname} before you load the pickle.")
        if found is None:
            self._require_bytecode(qualname)
        return found

    def _tag_named_function(
        self, module: str, qualname: str, prints: list[str], code: Any, absent: Any
    ) -> Any:
        function = self._in_script(module, qualname, prints, absent)
        if function is None:
            function = _empty_function(self.decode(code), self._tag_namespace(module))
            self._new_code.add(id(function))
        return function

    def _tag_class(self, module: str, qualname: str, prints: list[str], recipe: Any, absent: Any) -> Any:
        if (found := self._in_script(module, qualname, prints, absent)) is not None:
            return found
        self._memo = {}
        metaclass, bases, slots, members = self.decode(recipe)
        if (found := by_value.equal_class(qualname, bases[0], prints[1])) is not None:
            return found
        cls = by_value.empty_class(module, qualname, metaclass, bases, slots, members)
        self._new_code.add(id(cls))
        self._prints[id(cls)] = prints
        return cls

    def _fill_code(self, thing: Any, encoded: Any) -> None:
        outer, self._memo = self._memo, {}
        state = self._state(encoded)
        self._memo = outer
        if not isinstance(thing, type):
            return _fill_function(thing, state)
        for name, value in state.items():
            setattr(thing, name, value)
            if hasattr(type(value), "__set_name__"):
                value.__set_name__(thing, name)
        by_value.ARRIVED[thing] = self._prints[id(thing)]


class PortableDecoder(Decoder):
    """For the user's code from another version of Keras, which kept its classes in other modules."""

    def _tag_module(self, name: str) -> Any:
        return super()._tag_module(name.replace(".api._v2.keras", ""))

    def _tag_global(self, module: str, qualname: str) -> Any:
        try:
            return super()._tag_global(module, qualname)
        except LoadError:
            keras = sys.modules.get("keras") if module.partition(".")[0] in KERAS else None
            homes = (keras, *(getattr(keras, name, None) for name in _PUBLIC_MODULES))
            if found := next(filter(None, (getattr(home, qualname, None) for home in homes)), None):
                return found
            raise


def _empty_function(code: types.CodeType, home: dict[str, Any]) -> types.FunctionType:
    return types.FunctionType(code, home, closure=tuple(types.CellType() for _ in code.co_freevars))


def _fill_function(function: types.FunctionType, state: dict[str, Any]) -> None:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
    for key, value in state.items():
        scope, _, name = key.rpartition(".")
        if scope == "<closure>":
            cells[name].cell_contents = value
        elif scope == "<globals>":
            function.__globals__[name] = value
        elif key != "<imports>":
            setattr(function, key, value)
