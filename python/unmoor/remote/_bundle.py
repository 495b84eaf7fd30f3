"""The bundle's layout, its manifest and its checksums."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from .._core import crc32c
from .._findings import Error, error
from ._storage import Chunk, Folder, Store

FORMAT = "unmoor-bundle"
VERSION = 1

MANIFEST = "manifest.json"
# Written first and removed last, so that a half-written bundle is known to be ours.
PACKING = "unmoor-packing"
CALL = "call/model.pkl"
SETUP = "call/setup.pkl"
MODEL = "result/model.pkl"
HISTORY = "result/history.pkl"
FILES = "files"
OUTPUT = "output.txt"
# All that a bundle may hold. The manifest is first, so that it is the first to be removed.
TOPS = (MANIFEST, "call", "run", "result", FILES, OUTPUT)


class Seal(TypedDict):
    size: int
    crc32c: int


def sealing(chunks: Iterable[Chunk], seal: Seal) -> Iterator[Chunk]:
    """Passes the chunks on, and adds them to `seal`."""
    for chunk in chunks:
        octets = np.frombuffer(chunk, np.uint8)
        seal["size"] += len(octets)
        seal["crc32c"] = crc32c(octets, seal["crc32c"])
        yield chunk


def seal_of(chunks: Iterable[Chunk]) -> Seal:
    seal = Seal(size=0, crc32c=0)
    for _ in sealing(chunks, seal):
        pass
    return seal


def put_sealed(store: Store, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> Seal:
    if isinstance(content, bytes):
        store.put(name, content, durable)
        return seal_of([content])
    seal = Seal(size=0, crc32c=0)
    store.put(name, sealing(content, seal), durable)
    return seal


def damaged(store: Store, name: str, cause: str) -> Error:
    advice = "Copy the bundle again, or pack it again."
    if name.startswith(("run/", "result/")):
        advice = "Copy the bundle again, or remove its `run` folder to train from the start."
    return error("damaged-file", store.place(name), cause, advice)


def checked_chunks(store: Store, name: str, seal: Seal) -> Iterator[Chunk]:
    """Yields a file's chunks. The checksum is checked at the end, so use none of them before then."""
    found = Seal(size=0, crc32c=0)
    try:
        for chunk in sealing(store.chunks(name), found):
            if found["size"] > seal["size"]:
                break
            yield chunk
    except FileNotFoundError:
        raise damaged(store, name, "the file is missing") from None
    if found != seal:
        raise damaged(store, name, "the file does not have the size and checksum that it was written with")


def read_sealed(store: Store, name: str, seal: Seal) -> NDArray[np.uint8]:
    content, at = np.empty(seal["size"], np.uint8), 0
    for chunk in checked_chunks(store, name, seal):
        content[at : at + len(chunk)] = np.frombuffer(chunk, np.uint8)
        at += len(chunk)
    return content


def read_json(store: Store, name: str) -> dict[str, Any] | None:
    content = store.get(name)
    if content is None:
        return None
    try:
        fields = json.loads(content)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise damaged(store, name, "the file is not a JSON object")
    return fields


def has_manifest(store: Store) -> bool:
    """Whether a bundle was written whole, even if it is damaged now."""
    return FORMAT.encode() in (store.get(MANIFEST) or b"")


def still_holds(store: Store, files: dict[str, Seal]) -> bool:
    """Whether the bundle with these files is there. Each call has a random seed, so no two are alike."""
    return (read_json(store, MANIFEST) or {}).get("files") == files


class Bundle:
    """A bundle whose manifest is sound. Each file is checked as it is read."""

    def __init__(self, store: Store) -> None:
        self.store = store
        manifest = read_json(store, MANIFEST)
        if manifest is None and store.get(PACKING) is not None:
            advice = "Wait if it is still being packed, or pack it again with overwrite=True."
            raise error("damaged-file", store.location, "the bundle is half written", advice)
        if manifest is None or manifest.get("format") != FORMAT:
            advice = "Give the remote_dir that unmoor.remote.fit or unmoor.remote.pack was given."
            raise error(
                "no-bundle",
                store.location,
                f"there is no packed job here: {MANIFEST} is missing or was not written by unmoor",
                advice,
            )
        version = manifest.get("version")
        if isinstance(version, int) and version > VERSION:
            cause = f"the bundle has version {version}, and this unmoor reads up to {VERSION}"
            raise error("newer-format", store.location, cause, "Upgrade unmoor.")
        if version != VERSION or not _is_whole(manifest):
            raise damaged(store, MANIFEST, "required fields of the manifest are missing or invalid")
        self.manifest = manifest
        self.files: dict[str, Seal] = manifest["files"]

    def _seal(self, name: str) -> Seal:
        if name not in self.files:
            raise damaged(self.store, MANIFEST, f"the manifest does not list {name}")
        return self.files[name]

    def read(self, name: str) -> NDArray[np.uint8]:
        return read_sealed(self.store, name, self._seal(name))

    def check(self, name: str) -> None:
        for _ in checked_chunks(self.store, name, self._seal(name)):
            pass

    def fetch(self, name: str, scratch: Folder) -> Path:
        """A checked file on this machine: the bundle's own, or else a copy in `scratch`."""
        if isinstance(self.store, Folder):
            self.check(name)
            return self.store.root / name
        scratch.put(name, checked_chunks(self.store, name, self._seal(name)))
        return scratch.root / name


def _is_whole(manifest: dict[str, Any]) -> bool:
    if not all(isinstance(manifest.get(field), dict) for field in ("files", "libraries", "environment")):
        return False
    return manifest.get("keras") in ("keras", "tf_keras") and all(
        isinstance(seal, dict) and all(isinstance(seal.get(field), int) for field in ("size", "crc32c"))
        for seal in manifest["files"].values()
    )
