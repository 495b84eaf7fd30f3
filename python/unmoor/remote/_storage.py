"""A folder or a bucket, as named files that appear whole or not at all."""

from __future__ import annotations

import os
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Union

from .._extras import require
from .._findings import Error, error
from .._fitting.files import replacing

Chunk = Union[bytes, memoryview]
Location = Union[str, "os.PathLike[str]"]

CHUNK_SIZE = 4 << 20
# The most that one request carries, since obstore gives each 30 seconds.
_PART_SIZE = 16 << 20
STORAGE_FAILED = "storage-failed"


def is_url(location: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", location) is not None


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

    @abstractmethod
    def put(self, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> None:
        """A `durable` file also survives the loss of this machine's power."""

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
    def __init__(self, url: str) -> None:
        scheme, rest = url.split("://", 1)
        if scheme not in ("s3", "gs", "az"):
            raise ValueError(f"remote_dir must be a folder, s3://, gs:// or az://, not {scheme}://")
        if "@" in rest.split("/")[0] or "?" in rest:
            raise ValueError("remote_dir must not hold credentials: put them in the environment")
        obstore = require("obstore", "ray", f"storage at {scheme}://")
        self.location = url.rstrip("/")
        with self._reporting(""):
            self._store = obstore.store.from_url(self.location, **(_s3_options() if scheme == "s3" else {}))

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
        return error(STORAGE_FAILED, self.place(name), _gist(failure), advice)

    def put(self, name: str, content: bytes | Iterable[Chunk], durable: bool = False) -> None:
        parts = content if isinstance(content, bytes) else map(bytes, content)
        try:
            with self._reporting(name):
                self._store.put(name, parts, chunk_size=_PART_SIZE, max_concurrency=4)
        except FileNotFoundError as failure:
            raise self._failed(name, failure) from None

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


def _s3_options() -> dict[str, Any]:
    """What AWS's own clients do, and obstore does only when told."""
    options: dict[str, Any] = {}
    endpoint = os.environ.get("AWS_ENDPOINT_URL") or os.environ.get("AWS_ENDPOINT") or ""
    if endpoint.startswith("http://"):
        options["client_options"] = {"allow_http": True}
    keys = Path(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")).expanduser()
    if "AWS_ACCESS_KEY_ID" not in os.environ and ("AWS_PROFILE" in os.environ or keys.exists()):
        require("boto3", None, "reading an AWS profile")
        from obstore.auth.boto3 import Boto3CredentialProvider

        options["credential_provider"] = Boto3CredentialProvider()
    return options
