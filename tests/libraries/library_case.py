"""What the cases for libraries share. A case takes a `Draw`, and gives a model and arrays to feed it."""

from typing import NamedTuple

BOTH_FORMATS = ("model.h5", "model.keras")


class Case(NamedTuple):
    library: str
    draw: object
    # It is drawn once for each of these.
    files: tuple


class Cases(dict):
    def of(self, library, files=BOTH_FORMATS):
        def register(draw):
            self[draw.__name__] = Case(library, draw, files)
            return draw

        return register
