"""What a pickle calls. Pickles hold these names for ever, so they must neither move nor change."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar

from .arrival import Arrival
from .collector import collector_paused
from .container import Container
from .decoder import Arrivals
from .hooks import install

#: Whether loading a model switches unmoor's pickling on.
INSTALLS = ContextVar("INSTALLS", default=True)


class Shipment(Arrivals):
    """What the models of one pickle share. The pickler's memo hands the same one to each."""

    def __init__(self) -> None:
        super().__init__()
        self.unfinished: dict[int, Arrival] = {}


def begin(shipment: Shipment) -> Shipment:
    return shipment


@collector_paused()
def load(shipment: Shipment, pieces: object) -> object:
    """Makes a model from the pieces of its container. One that Keras had to pickle comes ready-made."""
    if INSTALLS.get():
        install()
    if type(pieces) is not list:
        return pieces
    arrival = Arrival(Container(pieces), shipment)
    if arrival.awaits_outside:
        shipment.unfinished[id(arrival.root)] = arrival
    return arrival.root


@collector_paused()
def finish(model: object, state: tuple[Shipment, Sequence[object]]) -> None:
    """Gives a model the objects that were left to the pickler. They come later, as they may refer to it."""
    shipment, outside = state
    if outside:
        shipment.unfinished.pop(id(model)).finish(outside)
