"""Recorded batches, epoch by epoch, in shards. A batch that comes again is stored once."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .. import _pickling
from .._fitting.lengths import ENDLESS, UNKNOWN
from .._protocols import Dataset
from ._bundle import Bundle
from ._flavour import Flavour
from ._storage import Folder

SHARD_SIZE = 16 << 20

# The shard, offset and size of a batch.
_Span = tuple[int, int, int]


class Recorder:
    def __init__(self, flavour: Flavour, name: str, length: int, put: Callable[[str, bytes], None]) -> None:
        self._flavour, self._name, self._length, self._put = flavour, name, length, put
        self._epochs: dict[int, list[_Span]] = {}
        self._known: dict[bytes, _Span] = {}
        self._shards: list[str] = []
        self._pending = bytearray()
        self._spec: Any = None
        self.size = 0

    def add(self, epoch: int, batch: object, iterator: Any) -> int:
        """Returns the number of batches that the epoch now has."""
        content = _pickling.dump_data(self._plain(batch, iterator), 5)
        digest = hashlib.sha256(content).digest()
        if digest not in self._known:
            self._known[digest] = (len(self._shards), len(self._pending), len(content))
            self._pending += content
            if len(self._pending) >= SHARD_SIZE:
                self._flush()
        self.size += len(content)
        self._epochs.setdefault(epoch, []).append(self._known[digest])
        return len(self._epochs[epoch])

    def _plain(self, batch: object, iterator: Any) -> Any:
        if self._flavour.backend != "tensorflow":
            map_structure = self._flavour.keras.tree.map_structure
            if self._spec is None:
                # It tells the bundle which modules define the classes of a batch.
                self._spec = map_structure(lambda _: None, batch)
            return map_structure(self._plain_leaf, batch)
        import tensorflow as tf

        if self._spec is None:
            # Keras spells a missing input as an empty Optional, and takes None just as well.
            none = tf.type_spec_from_value(None)
            self._spec = tf.nest.map_structure(
                lambda spec: none if isinstance(spec, tf.OptionalSpec) else spec, iterator.element_spec
            )
        parts = tf.nest.flatten(batch, expand_composites=True)
        return tuple(part.numpy() for part in parts if part is not None and part.dtype != tf.variant)

    def _plain_leaf(self, leaf: Any) -> Any:
        is_dense = hasattr(leaf, "__array__") and not isinstance(leaf, np.ndarray)
        return self._flavour.keras.ops.convert_to_numpy(leaf) if is_dense else leaf

    def _flush(self) -> None:
        self._shards.append(f"call/{self._name}-{len(self._shards):05}.shard")
        self._put(self._shards[-1], bytes(self._pending))
        self._pending.clear()

    def finish(self) -> dict[str, Any]:
        if self._pending:
            self._flush()
        fields = {"shards": self._shards, "epochs": self._epochs, "length": self._length, "spec": self._spec}
        return {"kind": "spool", **fields}


class Spool:
    """Gives each epoch the batches that it would have had on the caller's machine."""

    def __init__(self, flavour: Flavour, bundle: Bundle, entry: dict[str, Any], scratch: Path) -> None:
        self._flavour, self._bundle, self._entry = flavour, bundle, entry
        self._scratch = Folder(scratch)
        self._epochs: dict[int, list[_Span]] = entry["epochs"]
        self._last_use = {
            span[0]: (epoch, step) for epoch, spans in self._epochs.items() for step, span in enumerate(spans)
        }
        self._fetched: dict[int, Path] = {}
        # The epoch that has begun last.
        self._epoch = -1
        self._dataset: Dataset | None = None
        # TensorFlow turns an exception in a generator into one of its own.
        self.failure: Exception | None = None

    def check(self) -> None:
        for name in self._entry["shards"]:
            self._bundle.check(name)

    def skip(self, epoch: int) -> Iterator[int]:
        """As many items as the epoch has batches, none of which is read."""
        self._epoch = epoch
        return iter(range(len(self._epochs.get(epoch, ()))))

    def _batches(self, epoch: int, evict: bool = True) -> Iterator[Any]:
        try:
            for step, (shard, offset, size) in enumerate(self._epochs.get(epoch, ())):
                name = self._entry["shards"][shard]
                if shard not in self._fetched:
                    self._fetched[shard] = self._bundle.fetch(name, self._scratch)
                with self._fetched[shard].open("rb") as file:
                    file.seek(offset)
                    content = file.read(size)
                if evict and self._last_use[shard] == (epoch, step):
                    del self._fetched[shard]
                    self._scratch.delete(name)
                yield _pickling.loads(content)
        except Exception as failure:
            self.failure = failure
            raise

    def iterator(self, epoch: int) -> object:
        self._epoch = epoch
        if self._flavour.backend != "tensorflow":
            return self._batches(epoch)
        import tensorflow as tf

        spec = self._entry["spec"]
        if self._dataset is None:
            signature = tuple(tf.nest.flatten(spec, expand_composites=True))
            flat = tf.data.Dataset.from_generator(
                lambda: self._batches(self._epoch), output_signature=signature
            )
            pack = tf.autograph.experimental.do_not_convert(
                lambda *parts: tf.nest.pack_sequence_as(spec, parts, expand_composites=True)
            )
            self._dataset = flat.map(pack).prefetch(4)
        return iter(self._dataset)

    def placeholder(self, is_validation: bool) -> object:
        """What `fit` is given. It is as long as the source was, so Keras counts the same steps."""
        length, backend = self._entry["length"], self._flavour.backend
        counts = {epoch: len(spans) for epoch, spans in self._epochs.items()}
        if length >= 0 and not self._entry["has_steps"] and set(counts.values()) - {length}:
            # A Sequence has changed its length. Keras 2 asks for it only after a validation has begun.
            ahead = 0 if is_validation and not self._flavour.is_keras_3 else 1
            return self._sequence(
                lambda: next((n for at, n in counts.items() if at >= self._epoch + ahead), length)
            )
        if backend == "tensorflow":
            return _unreadable_dataset(length)
        if backend == "torch" and length < 0:
            # PyTorch's loop finds the end of an epoch by reading, not through the train function.
            length = max(counts.values(), default=1)
        return self._sequence(lambda: None if length < 0 else length)

    def _sequence(self, length: Callable[[], int | None]) -> object:
        # Keras reads a batch to build the model.
        first: Any = next(self._batches(min(self._epochs), evict=False)) if self._epochs else None
        if self._flavour.backend == "tensorflow":
            import tensorflow as tf

            first = tf.nest.pack_sequence_as(self._entry["spec"], first, expand_composites=True)
        spool = self

        class Placeholder(self._flavour.keras.utils.Sequence):  # type: ignore[name-defined,misc]
            num_batches = property(lambda _: length())

            def __len__(self) -> int | None:
                return length()

            def __getitem__(self, index: int) -> Any:
                if spool._epoch >= 0 and spool._flavour.backend != "torch":
                    _refuse_to_be_read()
                return first

        return Placeholder()


def _refuse_to_be_read() -> None:
    raise RuntimeError(
        "a callback may compile the model again only between epochs when the batches were recorded in "
        "advance, as they are for a generator, a Sequence or a dataset that reads files"
    )


def _unreadable_dataset(length: int) -> object:
    import tensorflow as tf

    dataset = tf.data.Dataset.from_generator(_refuse_to_be_read, output_signature=tf.TensorSpec([None]))
    if length == ENDLESS:
        return dataset.repeat()
    return dataset if length == UNKNOWN else dataset.apply(tf.data.experimental.assert_cardinality(length))
