"""Loads a pickled model: from its objects if the Keras is the same, and otherwise from its config."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._findings import Error, warn
from .._libraries import names_keras_3, version_of
from .container import Container
from .decoder import Arrivals, Decoder, PortableDecoder
from .errors import LoadError, cannot_load
from .packing import backend_of
from .rebuilding import check_lambdas, library_for, rebuild

_PLACE = "the pickled model"


class Arrival:
    """One model or layer being loaded. If `awaits_outside` is true, call `finish` before using it."""

    def __init__(self, container: Container, arrivals: Arrivals) -> None:
        self._container, self._header, self._arrivals = container, container.header, arrivals
        self._decoder: Decoder | None = None
        self.awaits_outside = bool(self._header["outside"])
        self.root = self._make()

    def _make(self) -> object:
        header = self._header
        if "graph" not in header:
            return self._from_description()
        difference = self._difference()
        if difference and "undescribed" in header:
            cause = f"{difference}, and it cannot be rebuilt: {header['undescribed']}"
            raise cannot_load("other-version", cause, "Load it with the versions that pickled it.")
        if difference and "model" in header:
            return self._instead(difference)
        try:
            return self._from_graph()
        except LoadError as error:
            if "model" not in header:
                raise
            try:
                return self._instead(error.findings[0].cause)
            except Error:
                raise error from None

    def _difference(self) -> str | None:
        """Says which version or backend differs from the one that pickled the objects, if any does."""
        for name, version in self._header["versions"].items():
            found = version_of(name) if find_spec(name) else "none"
            if found != version:
                return f"it was pickled with {name} {version}, and this process has {found}"
            if name == self._header.get("library") and backend_of(name) != self._header["backend"]:
                return (
                    f"it was pickled on the {self._header['backend']} backend, and this process uses "
                    f"{backend_of(name)}"
                )
        return None

    def _from_graph(self) -> object:
        graph = self._container.json(self._header["graph"])
        graph["states"] = list(map(self._container.json, graph["states"]))
        decoder = Decoder(graph, self._arrivals, self._container.array, self._header["bytecode"])
        try:
            if not self.awaits_outside:
                return decoder.whole()
            root = decoder.start()
        except LoadError:
            decoder.abandon()
            raise
        self._decoder = decoder
        return root

    def _instead(self, reason: str) -> object:
        root = self._from_description()
        lost = "Attributes that were added to its layers are lost"
        if self._header["shares"]:
            lost += ", and it no longer shares layers or variables with the rest of the pickle"
        warn("rebuilt-model", _PLACE, reason, f"It was built again from its config. {lost}.")
        return root

    def _from_description(self) -> object:
        header = self._header
        library = library_for(header)
        custom, missing = self._portable("custom", ())
        try:
            if names_keras_3(library) and header["keras_version"].startswith("2."):
                root = import_module("unmoor._upgrade").load_bytes(self._container.to_bytes(), custom)
            else:
                description = self._container.json(header["model"])
                check_lambdas(description, header["bytecode"])
                root = rebuild(library, description, self._container.array, custom)
        except Exception as error:
            if missing:
                cause = "; ".join(f"it needs {name}, but {why}" for name, why in missing.items())
                advice = "Define or import the missing code before you load the pickle."
                raise cannot_load("custom-code", cause, advice) from error
            if isinstance(error, Error):
                raise
            cause = f"Keras {version_of(library)} cannot build it from its config: {str(error)[-300:]}"
            raise cannot_load("other-version", cause, "Load it with the versions that pickled it.") from error
        if not self.awaits_outside:
            self._add_attributes(root, ())
        return root

    def _portable(self, section: str, outside: Sequence[object]) -> tuple[dict[str, Any], dict[str, str]]:
        """The values that load, and why the others do not."""
        values, missing = {}, {}
        for name, graph in self._container.json(self._header[section]).items():
            if graph is None:
                missing[name] = (
                    "its value could not be pickled, or holds Keras objects that a rebuilt model cannot reuse"
                )
                continue
            try:
                decoder = PortableDecoder(graph, Arrivals(), self._container.array, self._header["bytecode"])
                values[name] = decoder.whole(outside)
            except LoadError as error:
                missing[name] = error.findings[0].cause
        return values, missing

    def _add_attributes(self, root: object, outside: Sequence[object]) -> None:
        values, missing = self._portable("attributes", outside)
        for name, value in values.items():
            setattr(root, name, value)
        for name, why in missing.items():
            if not hasattr(root, name):
                warn(
                    "rebuilt-model",
                    f"{_PLACE}'s attribute {name}",
                    why,
                    "The loaded model lacks this attribute, so set it again.",
                )

    def finish(self, outside: Sequence[object]) -> None:
        if self._decoder:
            self._decoder.fill(outside)
        else:
            self._add_attributes(self.root, outside)
