"""Data in memory: a pickle of its structure, with each large array in an .npy file of its own."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from .._pickling import DataPickler, without_installing
from ._bundle import Bundle
from ._storage import CHUNK_SIZE, Chunk
from ._writer import Writer

_SMALL = 1 << 12
# These pickle themselves, and Keras treats them otherwise than the array that they convert to.
_OWN_PICKLE = ("pandas", "scipy", "tensorflow")


def is_array(value: object) -> bool:
    """Whether Keras can slice `value` into batches."""
    return hasattr(value, "__array__") or (_package(value) in _OWN_PICKLE and hasattr(value, "shape"))


def _package(value: object) -> str:
    return type(value).__module__.split(".")[0]


class Arrays:
    """Pickles at once, so that a failure comes before anything is written, and copies no array to do so."""

    def __init__(self, name: str, value: object) -> None:
        self._name = name
        self._arrays: dict[int, tuple[str, NDArray[Any]]] = {}
        self._held: list[object] = []
        structure = io.BytesIO()
        arrays = self

        class Pickler(DataPickler):
            def persistent_id(self, value: object) -> str | None:
                return arrays._set_aside(value)

        Pickler(structure, 4).dump(value)
        self.structure = structure.getvalue()

    def _set_aside(self, value: object) -> str | None:
        if not hasattr(type(value), "__array__") or _package(value) in _OWN_PICKLE or np.isscalar(value):
            return None
        if id(value) not in self._arrays:
            array = np.asarray(value)
            if array.dtype.hasobject or (type(value) is np.ndarray and array.nbytes < _SMALL):
                return None
            # Types from outside NumPy, such as bfloat16, have no name in an .npy file.
            if array.dtype.isbuiltin == 2:
                return None
            self._held.append(value)
            self._arrays[id(value)] = (f"call/{self._name}-{len(self._arrays)}.npy", array)
        return self._arrays[id(value)][0]

    def write(self, writer: Writer) -> dict[str, Any]:
        for name, array in self._arrays.values():
            writer.put(name, _npy_chunks(array))
        writer.put(f"call/{self._name}.pkl", self.structure)
        return {"kind": "arrays", "file": f"call/{self._name}.pkl"}


def _npy_chunks(array: NDArray[Any]) -> Iterator[Chunk]:
    header, fields = io.BytesIO(), npy.header_data_from_array_1_0(array)
    npy.write_array_header_2_0(header, fields)
    yield header.getvalue()
    rows = np.atleast_1d(array.T if fields["fortran_order"] else array)
    if rows.flags.c_contiguous:
        rows = rows.reshape(-1)
    step = max(1, CHUNK_SIZE // max(1, rows[:1].nbytes))
    for start in range(0, len(rows), step):
        yield np.ascontiguousarray(rows[start : start + step]).reshape(-1).view(np.uint8).data


def load(bundle: Bundle, name: str) -> Any:
    loaded: dict[str, NDArray[Any]] = {}

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, file: str) -> Any:
            if file not in loaded:
                loaded[file] = _from_npy(bundle.read(file))
            return loaded[file]

    with without_installing():
        return Unpickler(io.BytesIO(bundle.read(name).data)).load()


def _from_npy(content: NDArray[np.uint8]) -> NDArray[Any]:
    header = io.BytesIO(content[: 1 << 16].data)
    npy.read_magic(header)
    shape, fortran_order, dtype = npy.read_array_header_2_0(header)
    return content[header.tell() :].view(dtype).reshape(shape, order="F" if fortran_order else "C")
