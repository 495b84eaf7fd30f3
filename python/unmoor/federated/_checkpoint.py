"""The driver's checkpoint: one `.npz` file of arrays and JSON, with no pickle, replaced in one step."""

from __future__ import annotations

import json
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._findings import error
from .._fitting.files import replacing
from .._fitting.locks import try_lock
from ._keras import Array
from ._state import ModelWeights, State

FILE_NAME = "federation.npz"
_LOCK_NAME = "federation.lock"
_FORMAT, _VERSION = "unmoor-federation", 2


@dataclass(frozen=True)
class Progress:
    """All that a run needs to go on."""

    state: State
    server_optimizer: str
    aggregator: str
    history: list[dict[str, Any]] = field(default_factory=list)
    # What `best` is the best by: a metric's name, and "min" or "max".
    goal: tuple[str, str] | None = None
    best: State | None = None
    best_value: float | None = None


def save(progress: Progress, folder: Path) -> None:
    state, best = progress.state, progress.best
    groups = {
        **state.global_model_weights._asdict(),
        "optimizer": state.optimizer,
        "aggregator": state.aggregator,
    }
    if best is not None and best.round != state.round:
        groups |= {f"best_{name}": arrays for name, arrays in best.global_model_weights._asdict().items()}
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "round": state.round,
        "server_optimizer": progress.server_optimizer,
        "aggregator": progress.aggregator,
        "history": progress.history,
        "goal": progress.goal,
        "best_round": None if best is None else best.round,
        "best_value": progress.best_value,
        "counts": {name: len(arrays) for name, arrays in groups.items()},
    }
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    members |= {f"{name}_{at}": array for name, arrays in groups.items() for at, array in enumerate(arrays)}
    with _writing_to(folder):
        _replace(folder / FILE_NAME, members)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Keeps other drivers from running in the folder. They may still read it."""
    with ExitStack() as stack:
        with _writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            is_free = stack.enter_context(try_lock(folder / _LOCK_NAME))
        if not is_free:
            advice = "Wait for it to end, or give each run its own checkpoint folder."
            raise error("checkpoint-in-use", folder, "another driver is running in this folder", advice)
        yield


def fingerprint(folder: Path) -> list[int] | None:
    """The checksums of what the checkpoint holds, or None if there is no whole one."""
    try:
        with zipfile.ZipFile(folder / FILE_NAME) as archive:
            return [member.CRC for member in archive.infolist()]
    except (zipfile.BadZipFile, OSError, RuntimeError, ValueError):
        return None


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as cause:
        advice = "Give a folder that can be written and has room; the last checkpoint is intact."
        raise error("cannot-write", folder, cause.strerror or str(cause), advice) from cause


def _replace(path: Path, members: dict[str, Any]) -> None:
    for left_by_a_kill in path.parent.glob(f"{path.name}.*.partial"):
        left_by_a_kill.unlink(missing_ok=True)
    staged = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    with replacing(path, staged, durable=True) as file:
        np.savez(file, **members)


def load(path: Path) -> Progress:
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            return _read(archive, path)
    except (PermissionError, IsADirectoryError) as cause:
        raise error(
            "cannot-read", path, str(cause.strerror), "Check the path and its permissions."
        ) from cause
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError) as cause:
        advice = "Restore it from a copy, or delete it to start again."
        raise error(
            "damaged-file", path, f"the file is not a complete checkpoint ({cause})", advice
        ) from cause


def _read(archive: zipfile.ZipFile, path: Path) -> Progress:
    if damaged := archive.testzip():
        raise ValueError(f"{damaged} fails its checksum")

    def array(name: str) -> Array:
        with archive.open(f"{name}.npy") as member:
            return np.asarray(np.lib.format.read_array(member, allow_pickle=False))

    header = json.loads(array("header").tobytes())
    if header["format"] != _FORMAT:
        raise ValueError("another program wrote it")
    if header["version"] > _VERSION:
        cause = (
            f"it has version {header['version']} of the checkpoint format, and this unmoor reads {_VERSION}"
        )
        raise error("newer-format", path, cause, "Upgrade unmoor.")

    def group(name: str) -> list[Array]:
        return [array(f"{name}_{at}") for at in range(header["counts"][name])]

    # Version 1 had no aggregators.
    aggregator = header["aggregator"] if header["version"] > 1 else ""
    weights = ModelWeights(group("trainable"), group("non_trainable"))
    state = State(header["round"], weights, group("optimizer"), group("aggregator") if aggregator else [])
    best = state if header["best_round"] == state.round else None
    if best is None and header["best_round"] is not None:
        best = State(
            header["best_round"], ModelWeights(group("best_trainable"), group("best_non_trainable")), []
        )
    goal = header["goal"] and (header["goal"][0], header["goal"][1])
    return Progress(
        state, header["server_optimizer"], aggregator, header["history"], goal, best, header["best_value"]
    )
