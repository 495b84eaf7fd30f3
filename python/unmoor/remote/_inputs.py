"""Decides how each of fit's data arguments travels, and writes it."""

from __future__ import annotations

import inspect
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .._findings import error
from .._fitting.lengths import UNKNOWN, is_dataset, is_endless, stated_length
from .._protocols import KerasModel
from ._arguments import DATA, STEPS, endless, leaves
from ._arrays import Arrays, is_array
from ._datasets import Graph
from ._flavour import Flavour
from ._rehearsal import own_copy, rehearse
from ._spool import Recorder
from ._storage import Folder, chunks_of
from ._writer import Writer


class Inputs(ExitStack):
    """The data arguments of a fit call. The constructor and `stage` check them before anything is written."""

    def __init__(self, flavour: Flavour, model: KerasModel, arguments: dict[str, Any]) -> None:
        super().__init__()
        self._flavour, self._model, self._arguments = flavour, model, arguments
        self._arrays: dict[str, Arrays] = {}
        self._graphs: dict[str, Graph] = {}
        self._to_spool: dict[str, Any] = {}
        self._unbounded: set[str] = set()
        self._staged: tuple[Folder, dict[str, Any]] | None = None
        self.descriptions: dict[str, str] = {}
        for name in DATA:
            value = arguments.get(name)
            if value is not None and name in STEPS and self._is_source(value):
                self._add_source(name, value)
            elif value is not None:
                self._add_arrays(name, value)
        self._check_together()

    def _is_source(self, value: object) -> bool:
        # Keras 3 takes generators only, and Keras 2 any iterator.
        iterates = inspect.isgenerator(value) if self._flavour.is_keras_3 else hasattr(value, "__next__")
        return iterates or is_dataset(value) or isinstance(value, self._flavour.keras.utils.Sequence)

    def _add_source(self, name: str, source: object) -> None:
        has_steps = self._arguments.get(STEPS[name]) is not None
        if not has_steps and is_endless(source):
            raise endless(name)
        if is_dataset(source):
            graph = Graph(source)
            if graph.is_portable():
                self._graphs[name] = graph
                self.descriptions[name] = "dataset"
                return
            self._to_spool[name], kind = graph.copy(), "dataset"
        elif isinstance(source, self._flavour.keras.utils.Sequence):
            self._to_spool[name], kind = own_copy(source), type(source).__name__
        else:
            self._to_spool[name], kind = source, "generator"
        self.descriptions[name] = f"{kind}, spooled"
        if not has_steps and stated_length(source) == UNKNOWN:
            self._unbounded.add(name)

    def _add_arrays(self, name: str, value: object) -> None:
        found = list(leaves(value))
        for leaf in found:
            if not is_array(leaf) and (self._flavour.is_keras_3 or not isinstance(leaf, (int, float, str))):
                raise TypeError(
                    f"{name} holds a {type(leaf).__name__}. Give arrays, data frames, dicts or tuples "
                    "of those, a tf.data.Dataset, a PyDataset or Sequence, or a generator"
                )
        try:
            self._arrays[name] = Arrays(name, value)
        except Exception as failure:
            raise error("unpicklable", name, str(failure), "Convert it to NumPy arrays.") from failure
        shapes = [f"{type(leaf).__name__}{list(leaf.shape)}" for leaf in found[:8] if hasattr(leaf, "shape")]
        self.descriptions[name] = ", ".join(shapes + ["..."] * (len(found) > 8)) or "list"

    def _check_together(self) -> None:
        given = [name for name in ("y", "sample_weight") if name in self._arrays]
        if "x" in self._arrays:
            parts = leaves([self._arguments[name] for name in ("x", *given)])
            rows = {part.shape[0] for part in parts if len(getattr(part, "shape", ()))}
            if len(rows) > 1:
                raise ValueError(f"the arrays of x, y and sample_weight differ in length: {sorted(rows)}")
            return
        if self._arguments.get("validation_split") and self._arguments.get("validation_data") is None:
            raise ValueError("validation_split needs x to be arrays: pass validation_data instead")
        if given:
            raise ValueError(
                f"{given[0]} must not be given when x yields batches: make it a part of each batch"
            )

    def _spool(self, put: Callable[[str, bytes], None]) -> dict[str, Any]:
        sources = {
            name: (source, Recorder(self._flavour, name, stated_length(source), put))
            for name, source in self._to_spool.items()
        }
        if sources:
            rehearse(self._flavour, self._model, self._arguments, sources, self._unbounded)
        return {name: recorder.finish() for name, (_, recorder) in sources.items()}

    def stage(self) -> None:
        """Spools to this machine's disk first if a source may yet turn out to be endless."""
        if self._unbounded:
            folder = Folder(Path(self.enter_context(tempfile.TemporaryDirectory(prefix="unmoor-"))))
            self._staged = (folder, self._spool(folder.put))

    def structures(self) -> list[bytes]:
        """The pickles of the data in memory."""
        return [arrays.structure for arrays in self._arrays.values()]

    def write(self, writer: Writer) -> dict[str, Any]:
        if self._staged is None:
            entries = self._spool(writer.put)
        else:
            folder, entries = self._staged
            for name in folder.names("call"):
                writer.put(name, chunks_of(folder.root / name))
                folder.delete(name)
        entries.update({name: graph.write(writer, name) for name, graph in self._graphs.items()})
        entries.update({name: arrays.write(writer) for name, arrays in self._arrays.items()})
        for name in entries.keys() & STEPS:
            entries[name]["has_steps"] = self._arguments.get(STEPS[name]) is not None
        return entries
