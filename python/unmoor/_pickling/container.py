"""The bytes of a model: a checksummed JSON header and raw tensors. docs/pickling.md has the layout."""

from __future__ import annotations

import json
import struct
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._core import crc32c, pickling
from .errors import cannot_load, damaged

Array = NDArray[Any]
Bytes = NDArray[np.uint8]

MAGIC = b"\x89UNMOOR\n"
VERSION = 1
# The magic, the version and the checksum of all that follows.
_START = struct.Struct("<8sII")
# The lengths of the header and of the tensors.
_LENGTHS = struct.Struct("<QQ")
# Smaller tensors are packed together; larger ones are handed to the pickler where they lie.
_OWN_PIECE = 4 << 10


def as_bytes(data: Any) -> Bytes:
    return np.frombuffer(data, np.uint8)


def _checksum(pieces: Iterable[Bytes]) -> int:
    checksum = 0
    for piece in pieces:
        checksum = crc32c(piece, checksum)
    return checksum


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.str if dtype.kind in "SUMm" or not dtype.isnative else dtype.name


def to_json(value: object) -> bytes:
    return pickling.to_json(value, json.JSONEncoder(separators=(",", ":")).encode)


class Tensors:
    """Numbers the arrays of one container."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def add(self, array: Array) -> int:
        number = self._numbers.setdefault(id(array), len(self.arrays))
        if number == len(self.arrays):
            self.arrays.append(array)
        return number


def raw(array: Array) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def write(header: dict[str, Any], arrays: Sequence[Array]) -> list[Array]:
    """Arrays whose bytes, one after another, are the container."""
    small = [array for array in arrays if array.nbytes < _OWN_PIECE]
    large = [array for array in arrays if array.nbytes >= _OWN_PIECE]
    ends = list(accumulate((array.nbytes for array in small + large), initial=0))
    offsets = dict(zip(map(id, small + large), ends))
    table = [[_dtype_name(array.dtype), array.shape, offsets[id(array)]] for array in arrays]
    text = to_json(header | {"tensors": table})
    head = [as_bytes(_LENGTHS.pack(len(text), ends[-1])), as_bytes(text), *map(raw, small)]
    start = _START.pack(MAGIC, VERSION, _checksum(head + list(map(raw, large))))
    return [np.concatenate([as_bytes(start), *head]), *large]


class Container:
    """A container that has passed its checksum."""

    def __init__(self, pieces: Sequence[Any]) -> None:
        try:
            self._pieces = [as_bytes(piece) for piece in pieces]
            magic, version, checksum = _START.unpack_from(self._pieces[0].data)
            header_length, data_length = _LENGTHS.unpack_from(self._pieces[0].data, _START.size)
        except (TypeError, ValueError, IndexError, struct.error):
            magic = None
        if magic != MAGIC:
            raise damaged("its data does not start with the header of unmoor's format")
        if version > VERSION:
            cause = f"it is in version {version} of unmoor's format, and this unmoor reads version {VERSION}"
            raise cannot_load("newer-format", cause, "Upgrade unmoor.")
        self._starts = list(accumulate(map(len, self._pieces), initial=0))
        self._data = _START.size + _LENGTHS.size + header_length
        if self._starts[-1] != self._data + data_length:
            raise damaged(f"it has {self._starts[-1]} bytes, and should have {self._data + data_length}")
        if version < 1 or checksum != _checksum([self._pieces[0][_START.size :], *self._pieces[1:]]):
            raise damaged("its checksum is wrong")
        self.header: dict[str, Any] = json.loads(
            self._pieces[0][self._data - header_length : self._data].tobytes()
        )

    def array(self, number: int) -> Array:
        """A view of a tensor."""
        dtype, shape, offset = self.header["tensors"][number]
        start = self._data + offset
        piece = min(bisect_right(self._starts, start), len(self._pieces)) - 1
        return np.ndarray(shape, dtype, self._pieces[piece], start - self._starts[piece])

    def json(self, number: int) -> Any:
        return json.loads(self.array(number).tobytes())

    def to_bytes(self) -> bytes:
        return b"".join(piece.data for piece in self._pieces)
