"""Writes the files of a call, and the manifest last."""

from __future__ import annotations

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from .._findings import Error
from ._bundle import FORMAT, MANIFEST, TOPS, VERSION, Seal, seal_of, sealing
from ._claim import Claim
from ._storage import Chunk, Store


class Writer:
    """Writes a bundle. It raises instead of writing once another call has taken over its `Claim`."""

    def __init__(self, store: Store, claim: Claim) -> None:
        self.store, self._claim = store, claim
        self._files: dict[str, Seal] = {}
        self._under_way = Seal(size=0, crc32c=0)

    def clear(self) -> None:
        self._begin_change()
        for top in TOPS:
            self.store.clear(top)
        self._claim.is_half_written = False

    def put(self, name: str, content: bytes | Iterable[Chunk]) -> None:
        self._begin_change()
        if isinstance(content, bytes):
            self.store.put(name, content)
            self._under_way = seal_of([content])
        else:
            self.store.put(name, sealing(content, self._under_way))
        self._files[name], self._under_way = self._under_way, Seal(size=0, crc32c=0)

    def written(self) -> int:
        """How many bytes have arrived for certain. Another thread may ask."""
        whole = sum(seal["size"] for seal in self._files.copy().values())
        return whole + max(0, self._under_way["size"] - self.store.read_ahead)

    def commit(self, fields: dict[str, Any]) -> dict[str, Seal]:
        """Returns the files, which tell this bundle from any other."""
        manifest = {"format": FORMAT, "version": VERSION, **fields, "files": self._files}
        self._begin_change()
        self.store.put(MANIFEST, json.dumps(manifest, indent=1).encode())
        self._claim.is_half_written = False
        return self._files

    def abandon(self) -> None:
        with suppress(Error):
            self.clear()

    def _begin_change(self) -> None:
        self._claim.check()
        self._claim.is_half_written = True
