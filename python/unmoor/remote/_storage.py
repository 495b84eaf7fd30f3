"""A folder or a bucket, as named files that appear whole or not at all."""

from __future__ import annotations

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Union

from .._extras import require
from .._findings import Error, error
from .._fitting.files import replacing
from ._settings import BadSettings, store_options

Chunk = Union[bytes, memoryview]
Location = Union[str, "os.PathLike[str]"]

CHUNK_SIZE = 4 << 20
_PART_SIZE = 16 << 20
_PARTS_AT_ONCE = 4
# By default obstore gives a request 30 seconds. This lets all parts under way arrive at 0.1 Mbit/s.
_REQUEST_TIMEOUT = "2h"
# It notices a silent server sooner, but counts the time of sending too. So only short requests have it.
_SILENCE_TIMEOUT = "60s"
_SHORT_REQUEST = 64 << 10
STORAGE_FAILED = "storage-failed"


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


def check_location(location: object) -> None:
    if not isinstance(location, (str, os.PathLike)):
        raise TypeError(
            f"the second argument is remote_dir, a folder or a bucket, not {type(location).__name__}. "
            "Pass the data by name, as in fit(model, 'jobs/first', x=x, y=y)"
        )


def open_store(location: Location) -> Store:
    text = os.fspath(location)
    if not text:
        raise ValueError("remote_dir is empty")
    return Bucket(text) if is_url(text) else Folder(Path(text).expanduser())


def chunks_of(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(CHUNK_SIZE), b"")


class Store(ABC):
    """Names are relative and use slashes."""

    location: str
    #: How many bytes `put` may have taken from its content and not yet stored.
    read_ahead = 0

    @abstractmethod
    def put(self, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> None:
        """A `durable` file also survives the loss of this machine's power."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bool:
        """Writes a small file unless it exists. Of several calls at once, one succeeds."""

    @abstractmethod
    def chunks(self, name: str) -> Iterator[Chunk]:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def names(self, top: str) -> list[str]:
        """The file `top`, or the files below it."""

    @abstractmethod
    def delete(self, name: str) -> None: ...

    def get(self, name: str) -> bytes | None:
        try:
            return b"".join(self.chunks(name))
        except FileNotFoundError:
            return None

    def clear(self, top: str) -> None:
        for name in self.names(top):
            self.delete(name)

    def place(self, name: str) -> str:
        return f"{self.location}/{name}"


class Folder(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.location = str(self.root)

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as failure:
            advice = "Check that remote_dir is a folder that you may write to, on a disk with room."
            raise error(
                STORAGE_FAILED, self.place(name), failure.strerror or str(failure), advice
            ) from failure

    def put(self, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> None:
        path = self.root / name
        staged = path.with_name(f".{uuid.uuid4().hex}.part")
        with self._reporting(name):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, staged, durable) as file:
                file.writelines([content] if isinstance(content, bytes) else content)

    def create(self, name: str, content: bytes) -> bool:
        with self._reporting(name):
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                with (self.root / name).open("xb") as file:
                    file.write(content)
            except FileExistsError:
                return False
        return True

    def chunks(self, name: str) -> Iterator[Chunk]:
        with self._reporting(name):
            yield from chunks_of(self.root / name)

    def names(self, top: str) -> list[str]:
        path = self.root / top
        found = [path, *path.rglob("*")]
        return [file.relative_to(self.root).as_posix() for file in found if file.is_file()]

    def delete(self, name: str) -> None:
        with self._reporting(name):
            (self.root / name).unlink(missing_ok=True)

    def clear(self, top: str) -> None:
        super().clear(top)
        for folder, _, _ in os.walk(self.root / top, topdown=False):
            with suppress(OSError):
                Path(folder).rmdir()


class Bucket(Store):
    read_ahead = _PART_SIZE * (_PARTS_AT_ONCE + 1)

    def __init__(self, url: str) -> None:
        scheme, rest = url.split("://", 1)
        if scheme not in ("s3", "gs", "az"):
            raise ValueError(f"remote_dir must be a folder, s3://, gs:// or az://, not {scheme}://")
        if "@" in rest.split("/")[0] or "?" in rest:
            raise ValueError("remote_dir must not hold credentials: put them in the environment")
        obstore = require("obstore", "ray", f"storage at {scheme}://")
        self.location = url.rstrip("/")
        try:
            options = store_options(scheme, rest.split("/")[0])
        except BadSettings as fault:
            advice = "Correct the storage settings in this machine's environment or profile."
            raise error(STORAGE_FAILED, self.location, str(fault), advice) from None
        patient = {"timeout": _REQUEST_TIMEOUT, **options.pop("client_options")}
        watchful = {"read_timeout": _SILENCE_TIMEOUT, **patient}
        # obstore would take the rest of the name for a fragment, and drop it.
        escaped = self.location.replace("#", "%23")
        with self._reporting(""):
            self._store = obstore.store.from_url(escaped, client_options=watchful, **options)
            self._uploads = obstore.store.from_url(escaped, client_options=patient, **options)

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except BaseError as failure:
            raise self._failed(name, failure) from None

    def _failed(self, name: str, failure: Exception) -> Error:
        advice = (
            "Check that the bucket exists, and the credentials and endpoint in this machine's environment."
        )
        cause = _gist(failure)
        if "HTTP error" in cause:
            advice = (
                "The server's answer was missing or incomplete. Check the network, and the endpoint in "
                "this machine's settings."
            )
        return error(STORAGE_FAILED, self.place(name), cause, advice)

    def put(self, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> None:
        parts = content if isinstance(content, bytes) else map(bytes, content)
        is_short = isinstance(content, bytes) and len(content) <= _SHORT_REQUEST
        store = self._store if is_short else self._uploads
        try:
            with self._reporting(name):
                store.put(name, parts, chunk_size=_PART_SIZE, max_concurrency=_PARTS_AT_ONCE)
        except FileNotFoundError as failure:
            raise self._failed(name, failure) from None

    def create(self, name: str, content: bytes) -> bool:
        from obstore.exceptions import BaseError

        try:
            self._store.put(name, content, mode="create")
        except (BaseError, FileNotFoundError):
            # The file is there, or the server has no conditional writes. Any other fault comes again.
            if (found := self.get(name)) is not None:
                return found == content
            self.put(name, content)
        return True

    def chunks(self, name: str) -> Iterator[Chunk]:
        with self._reporting(name):
            whole = self._store.get(name)
            size = whole.meta["size"]
            if size <= _PART_SIZE:
                yield memoryview(whole.bytes())
                return
            del whole
            for start in range(0, size, _PART_SIZE):
                yield memoryview(self._store.get_range(name, start=start, end=min(start + _PART_SIZE, size)))

    def names(self, top: str) -> list[str]:
        with self._reporting(top):
            found = [entry["path"] for page in self._store.list(top) for entry in page]
            with suppress(FileNotFoundError):
                found = found or [self._store.head(top)["path"]]
        return found

    def delete(self, name: str) -> None:
        with self._reporting(name), suppress(FileNotFoundError):
            self._store.delete(name)


def _gist(failure: Exception) -> str:
    """Of an answer in XML, only the code and the message: other fields repeat the request's token."""
    text = " ".join(str(failure).partition("\n\nDebug source:")[0].split())
    request, *answer = re.split(r"<\?xml|<Error>", text, maxsplit=1)
    return request + ": ".join(re.findall(r"<(?:Code|Message)>([^<]*)<", "".join(answer))).rstrip(".")
