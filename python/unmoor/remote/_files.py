"""The files that callbacks write. They go to a folder on the worker, which remote_dir mirrors."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from .._protocols import Callback
from ._bundle import FILES, PACKING, TOPS, Seal, put_sealed, read_json, seal_of
from ._flavour import Flavour
from ._storage import Folder, Store, chunks_of, is_url

_WRITES_TO = {
    "ModelCheckpoint": "filepath",
    "CSVLogger": "filename",
    "TensorBoard": "log_dir",
    "BackupAndRestore": "backup_dir",
}
_RESERVED = {PACKING, *TOPS} - {FILES}
_WATCHED = "run/watched.json"

# A file's size and time.
_Stamp = tuple[int, int]


def _paths_held(callback: object) -> Iterator[tuple[str, str]]:
    for attribute, value in vars(callback).items():
        if isinstance(value, (str, Path)) and 0 < len(str(value)) < 1000 and str(value).isprintable():
            yield attribute, str(value)


def _name_in_bundle(path: str, store: Store) -> str | None:
    """Where in remote_dir a file for `path` goes. None for one in another bucket."""
    if is_url(path):
        prefix = store.location + "/"
        return path[len(prefix) :].rstrip("/") if path.startswith(prefix) else None
    if isinstance(store, Folder) and Path(path).resolve().is_relative_to(store.root):
        is_meant = Path(path).is_absolute() or not Path.cwd().resolve().is_relative_to(store.root)
        if is_meant:
            return Path(path).resolve().relative_to(store.root).as_posix()
    # A symbolic link below the working folder keeps the name that the user gave.
    full = Path(os.path.normpath(Path.cwd() / path))
    base = Path.cwd() if full.is_relative_to(Path.cwd()) else Path(full.anchor)
    return str(PurePosixPath(FILES, *full.relative_to(base).parts))


def plan(flavour: Flavour, callbacks: list[Callback], store: Store) -> dict[str, Any]:
    """On the caller's machine: the paths to change, and the folders that callbacks may count on."""
    moves, folders = [], []
    for index, callback in enumerate(callbacks):
        kinds = flavour.keras.callbacks
        written = [
            name for kind, name in _WRITES_TO.items() if isinstance(callback, getattr(kinds, kind, ()))
        ]
        for attribute, path in _paths_held(callback):
            name = _name_in_bundle(path, store) if attribute in written else None
            if name:
                if name.split("/")[0] in _RESERVED:
                    raise ValueError(
                        f"callbacks[{index}] writes to {path}, which unmoor uses for the job's own files: "
                        "choose another path"
                    )
                moves.append((index, attribute, name))
                folders.append(str(PurePosixPath(name).parent))
            elif not Path(path).anchor and ".." not in Path(path).parts:
                present = filter(os.path.isdir, (Path(path), Path(path).parent))
                folders += [f"{FILES}/{folder.as_posix()}" for folder in present]
    return {"moves": moves, "folders": folders}


class Mirror:
    def __init__(self, store: Store, root: Path) -> None:
        self._store, self._local = store, Folder(root)
        self._sent: dict[str, tuple[_Stamp, Seal]] = {}
        self._outside = _Outside([])
        self.working_folder = self._local.root / FILES
        self.working_folder.mkdir(parents=True)

    def redirect(self, callbacks: list[Callback], planned: dict[str, Any]) -> None:
        for folder in planned["folders"]:
            # A template such as "{epoch}/model.keras" is no folder yet.
            if "{" not in folder:
                (self._local.root / folder).mkdir(parents=True, exist_ok=True)
        for index, attribute, name in planned["moves"]:
            # Relative, so that it is still right when a saved callback resumes in another folder.
            _move(callbacks[index], attribute, os.path.relpath(self._local.root / name, self.working_folder))

    def watch(self, callbacks: list[Callback]) -> None:
        """Also mirrors the files and new folders at the absolute paths that callbacks still hold."""
        held = {Path(path) for one in callbacks for _, path in _paths_held(one) if Path(path).is_absolute()}
        if isinstance(self._store, Folder):
            held = {path for path in held if not path.resolve().is_relative_to(self._store.root)}
        # A folder that an earlier worker on this machine has filled is still a new one.
        earlier = (read_json(self._store, _WATCHED) or {}).get("paths", [])
        tops = sorted(path for path in held if str(path) in earlier or not _has_files(path))
        if tops:
            self._store.put(_WATCHED, json.dumps({"paths": list(map(str, tops))}).encode())
        self._outside = _Outside(tops)

    def push(self) -> dict[str, Seal]:
        """Sends what has changed, and returns all that there is."""
        present = {name: self._local.root / name for name in self._local.names("")} | self._outside.changed()
        for name, path in present.items():
            stamp = _stamp(path)
            if stamp and (name not in self._sent or self._sent[name][0] != stamp):
                content = path.read_bytes() if stamp[0] < 1 << 20 else chunks_of(path)
                self._sent[name] = (stamp, put_sealed(self._store, name, content))
        for name in self._sent.keys() - present.keys():
            self._store.delete(name)
            del self._sent[name]
        return {name: seal for name, (_, seal) in self._sent.items()}

    def pull(self, committed: dict[str, Seal]) -> None:
        """Brings the files back as they were at a commit. They are written in place, as some may be open."""
        for name, seal in committed.items():
            path = self._local.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with path.open("wb") as file:
                    file.writelines(self._store.chunks(name))
            except FileNotFoundError:
                # The lost epoch had removed it.
                path.unlink()
                continue
            # The lost epoch may have sent more lines of a log.
            if path.stat().st_size > seal["size"] and seal_of(_head(path, seal["size"])) == seal:
                os.truncate(path, seal["size"])
            elif path.stat().st_size == seal["size"]:
                self._sent[name] = ((seal["size"], path.stat().st_mtime_ns), seal)
            self._outside.restore(name, path)


class _Outside:
    """Absolute paths that callbacks hold. They may be reading those, so only what changes there is copied."""

    def __init__(self, tops: list[Path]) -> None:
        self._tops = tops
        self._before = self._stamps()

    def _stamps(self) -> dict[Path, _Stamp | None]:
        paths = [path for top in self._tops for path in (top.rglob("*") if top.is_dir() else [top])]
        return {path: _stamp(path) for path in paths if path.is_file()}

    def changed(self) -> dict[str, Path]:
        paths = [path for path, stamp in self._stamps().items() if stamp != self._before.get(path)]
        return {_name_of(path): path for path in paths}

    def restore(self, name: str, committed: Path) -> None:
        """Puts a file back that this machine lacks, or that `on_train_begin` has started anew."""
        for top in self._tops:
            if PurePosixPath(name).is_relative_to(_name_of(top)):
                path = top / PurePosixPath(name).relative_to(_name_of(top))
                if not path.exists() or _stamp(path) != self._before.get(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(committed, path)
                    self._before[path] = _stamp(path)


def _name_of(absolute: Path) -> str:
    return str(PurePosixPath(FILES, *absolute.parts[1:]))


def _move(callback: object, attribute: str, new: str) -> None:
    """The paths that the callback has made from this one move with it."""
    old = str(getattr(callback, attribute)).rstrip("/" + os.sep)
    for name, path in list(_paths_held(callback)):
        if name == attribute or path.startswith((old + "/", old + os.sep)):
            setattr(callback, name, type(getattr(callback, name))(new + path[len(old) :]))


def _head(path: Path, size: int) -> Iterator[bytes]:
    for chunk in chunks_of(path):
        yield chunk[: max(size, 0)]
        size -= len(chunk)


def _stamp(path: Path) -> _Stamp | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _has_files(path: Path) -> bool:
    try:
        return any(path.iterdir())
    except OSError as failure:
        return not isinstance(failure, (FileNotFoundError, NotADirectoryError))
