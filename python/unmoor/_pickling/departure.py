"""Hands a model to whichever pickler is running.

`__reduce_ex__` is not told which pickler calls it, yet models in one pickle must share their layers. So each
model first offers the pickler the ticket of the newest pickle under way. A pickler that has it in its memo
writes a reference, and the model joins that pickle. Any other asks the ticket to reduce itself, which begins
a new one.
"""

from __future__ import annotations

import pickle
import random
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, SupportsIndex

from .._core import pickling
from .._libraries import keras_bases
from . import loader
from .arrival import Arrival
from .container import Array, Container, raw
from .decoder import Arrivals
from .encoder import Members
from .errors import Uncarriable, refusing
from .packing import KerasMustDoIt, pack


class _UnderWay(threading.local):
    def __init__(self) -> None:
        # Only a pickler's memo keeps its ticket alive.
        self.tickets: list[weakref.ref[_Ticket]] = []

    def newest(self) -> _Ticket | None:
        self.tickets = [ticket for ticket in self.tickets if ticket()]
        return self.tickets[-1]() if self.tickets else None


_under_way = _UnderWay()


class _Ticket:
    """Stands for one pickle, and loads as its `Shipment`."""

    def __init__(self) -> None:
        self.members = Members()
        self._pieces: dict[int, tuple[Array, object]] = {}
        self._has_container = False
        self.is_new = False
        #: The parcel that is offering it.
        self.parcel: _Parcel | None = None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if self.is_new:
            self.is_new = False
            return loader.Shipment, ()
        assert self.parcel is not None
        self.parcel.ticket = new = _Ticket()
        new.is_new = True
        _under_way.tickets.append(weakref.ref(new))
        return loader.begin, (new,)

    def pieces(self, arrays: list[Array], protocol: int) -> Iterator[object]:
        """The same object for the same array, which the pickler then writes once."""
        is_first, self._has_container = not self._has_container, True
        if protocol == 4 and is_first:
            # It needs a copy, and one block is far quicker to make. Earlier protocols limit its size.
            yield pickling.join(list(map(raw, arrays)))
            return
        for array in arrays:
            if id(array) not in self._pieces:
                data = raw(array).data.toreadonly()
                self._pieces[id(array)] = (
                    array,
                    pickle.PickleBuffer(data) if protocol >= 5 else data.tobytes(),
                )
            yield self._pieces[id(array)][1]


class _Parcel:
    """Becomes the pieces of a container, once it is known which pickle they go into."""

    def __init__(self, root: object) -> None:
        self.root = root
        self.ticket = self.offered = _under_way.newest() or _Ticket()
        self.offered.parcel = self
        self.outside: list[object] = []

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        self.offered.parcel = None
        del self.offered
        self.ticket.members.roots.add(id(self.root))
        try:
            pieces, fault = pack(
                self.root, self.ticket.members, self.outside if keras_bases(type(self.root)) else None
            )
        except KerasMustDoIt as handed_over:
            with _trying_to_load(handed_over.args[0]):
                reduced: Any = self.root.__reduce__()
                reduced[0](*deepcopy(reduced[1]))
            return reduced
        if fault:
            with _trying_to_load(fault):
                Arrival(Container(pieces), Arrivals())
        return list, (), None, self.ticket.pieces(pieces, int(protocol))


@contextmanager
def _trying_to_load(fault: Uncarriable) -> Iterator[None]:
    """A config may not build its model. Initialisers draw seeds from `random`, which is put back."""
    state = random.getstate()
    try:
        with refusing(fault), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        random.setstate(state)


class _Rest:
    """Becomes what the parcel left to the pickler."""

    def __init__(self, parcel: _Parcel) -> None:
        self.parcel = parcel

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        outside = self.parcel.outside
        return tuple, ([self.parcel.ticket if outside else None, outside],)


def is_carried(obj: object) -> bool:
    """Whether the newest pickle under way holds an object."""
    ticket = _under_way.newest()
    return ticket is not None and id(obj) in ticket.members.numbers


def reduce(root: object) -> Any:
    parcel = _Parcel(root)
    return loader.load, (parcel.offered, parcel), _Rest(parcel), None, None, loader.finish
