"""A client's data: a `tf.data.Dataset`, whole arrays, or an iterable of batches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Union
from weakref import WeakKeyDictionary

import numpy as np

from .._findings import error
from .._fitting.lengths import is_dataset, is_endless
from .._protocols import Dataset as TfDataset
from ._keras import Array
from ._layout import Batch, Misfit, Spec, as_batch, is_literal, leaves, map_leaves, name_of, paths

_KINDS = "Give a tf.data.Dataset, an (x, y) pair or an iterable of batches."


@dataclass
class Arrays:
    """All examples at once."""

    whole: Batch
    batch_size: int
    float_type: str

    def __post_init__(self) -> None:
        self.size = rows_of(self.whole)
        self.layout = layout_of(self.whole, self.float_type) if self.size else None

    def rows(self, which: slice | Array = slice(None)) -> Batch:
        return tuple(map_leaves(lambda leaf: _converted(leaf[which], self.float_type), self.whole))

    def __iter__(self) -> Iterator[Batch]:
        starts = range(0, self.size, self.batch_size)
        return (self.rows(slice(start, start + self.batch_size)) for start in starts)


_FEW_BATCHES = 100
_untuned_twins: WeakKeyDictionary[TfDataset, TfDataset] = WeakKeyDictionary()


def _untuned(dataset: TfDataset) -> TfDataset:
    """The same batches without tf.data's tuning, whose start takes longer than a small client's epoch."""
    if dataset not in _untuned_twins:
        data = sys.modules["tensorflow"].data
        options = data.Options()
        options.autotune.enabled = bool(dataset.options().autotune.enabled)
        options.experimental_optimization.apply_default_optimizations = False
        # Made from the handle alone, the twin does not keep its key alive.
        handle = data.experimental.to_variant(dataset.with_options(options))
        _untuned_twins[dataset] = data.experimental.from_variant(handle, dataset.element_spec)
    return _untuned_twins[dataset]


@dataclass
class Dataset:
    """A batched `tf.data.Dataset`."""

    dataset: TfDataset

    def __post_init__(self) -> None:
        self.layout: Batch = map_leaves(Spec.of, as_batch(self.dataset.element_spec))
        if 0 <= int(self.dataset.cardinality()) <= _FEW_BATCHES:
            self.dataset = _untuned(self.dataset)

    def __iter__(self) -> Iterator[Batch]:
        return map(as_batch, self.dataset.as_numpy_iterator())


class Batches:
    """Any other iterable. The first batch is read ahead, and `check` sees later ones of another layout."""

    def __init__(self, source: Iterable[object], float_type: str, check: Callable[[Batch], None]) -> None:
        self._source, self._float_type, self._check = source, float_type, check
        self._rest: Iterator[Batch] | None = self._read()
        self._first = list(islice(self._rest, 1))
        self.layout = layout_of(self._first[0], float_type) if self._first else None

    def __iter__(self) -> Iterator[Batch]:
        rest, self._rest = self._rest, None
        for batch in self._read() if rest is None else chain(self._first, rest):
            if (layout := layout_of(batch, self._float_type)) != self.layout:
                self._check(layout)
            yield batch

    def _read(self) -> Iterator[Batch]:
        source: Any = self._source
        if hasattr(source, "on_epoch_begin"):
            source.on_epoch_begin()
        # Keras's own sequences do not say when an index is past the end.
        for element in map(source.__getitem__, range(len(source))) if _is_indexed(source) else source:
            batch = map_leaves(lambda leaf: _converted(leaf, self._float_type), as_batch(element))
            if rows_of(batch):
                yield batch
        if hasattr(source, "on_epoch_end"):
            source.on_epoch_end()


Data = Union[Arrays, Dataset, Batches]


def open_data(
    data: Any, batch_size: int, float_type: str, input_count: int, check: Callable[[Batch], None]
) -> Data:
    if is_endless(data):
        raise Misfit(
            "its data never ends",
            "Remove repeat() or add take(n), and set the number of passes with local_epochs.",
        )
    if is_dataset(data):
        return Dataset(data)
    if _is_whole(data, input_count):
        return Arrays(map_leaves(np.asarray, as_batch(data)), batch_size, float_type)
    if isinstance(data, (str, bytes)) or hasattr(data, "shape") or not _is_iterable(data):
        raise Misfit(f"its data is of type {type(data).__name__}", _KINDS)
    return Batches(data, float_type, check)


def _is_iterable(data: object) -> bool:
    return hasattr(data, "__iter__") or _is_indexed(data)


def _is_indexed(data: object) -> bool:
    return hasattr(data, "__getitem__") and hasattr(data, "__len__")


def _is_whole(data: object, input_count: int) -> bool:
    """Tells `(x, y)` from a list or tuple of batches."""
    if not isinstance(data, (list, tuple)) or not 1 <= len(data) <= 3:
        return isinstance(data, Mapping)
    if any(hasattr(part, "shape") or is_literal(part) for part in data):
        return True
    if isinstance(data[0], Mapping):
        return isinstance(data, tuple) and not {"x", "y"} <= set(data[0])
    return isinstance(data, tuple) and len(leaves(data[0])) == input_count


def reusable(data: object) -> object:
    """A generator can be read only once, so its batches are kept."""
    return list(data) if isinstance(data, Iterator) and not is_endless(data) else data


def by_client(client_datasets: Any) -> Mapping[Hashable, object]:
    """Each client's data under its name, or its position."""
    place, cure = "client_datasets", "Give a list or dict with the data of each client, such as [(x, y)]."
    if is_dataset(client_datasets) or hasattr(client_datasets, "shape") or not _is_iterable(client_datasets):
        raise error(
            "data-does-not-fit",
            place,
            f"it is one {type(client_datasets).__name__}, not a collection of clients",
            cure,
        )
    # A mapping is not copied, since it may make a client's data only when asked.
    clients = client_datasets if isinstance(client_datasets, Mapping) else dict(enumerate(client_datasets))
    if not clients:
        raise error("data-does-not-fit", place, "there are no clients", cure)
    if all(hasattr(data, "shape") for data in clients.values()):
        raise error(
            "data-does-not-fit",
            place,
            "it holds bare arrays, where each client needs its own (x, y) or dataset",
            cure,
        )
    return clients


def layout_of(batch: Batch, float_type: str) -> Batch:
    def describe(leaf: Any) -> Spec:
        return Spec.of(_converted(leaf[:1], float_type) if isinstance(leaf, np.ndarray) else leaf)

    return tuple(map_leaves(lambda leaf: describe(leaf).of_any_batch_size(), batch))


def rows_of(batch: Batch) -> int:
    sizes = {}
    for path, leaf in paths(batch):
        if len(leaf.shape) == 0:
            raise Misfit(f"{name_of(path)} is a single value, not an array of examples", _KINDS)
        sizes[name_of(path)] = int(leaf.shape[0])
    if len(set(sizes.values())) > 1:
        counts = " and ".join(f"{size} in {name}" for name, size in sizes.items())
        raise Misfit(f"the numbers of examples differ: {counts}", "Give each example one row in each array.")
    return sizes.popitem()[1]


def _converted(leaf: Any, float_type: str) -> Any:
    """As `fit` does it: NumPy's default float64 becomes the model's precision."""
    if hasattr(leaf, "_type_spec"):
        return leaf
    array = np.asarray(leaf)
    return array.astype(float_type, copy=False) if array.dtype == np.float64 else array
