"""The driver's checkpoint: one `.npz` file of arrays and JSON, with no pickle, replaced in one step."""

from __future__ import annotations

import json
import uuid
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._findings import error
from .._fitting.files import replacing
from ._keras import Array
from ._state import ModelWeights, State

FILE_NAME = "federation.npz"
_FORMAT, _VERSION = "unmoor-federation", 1


@dataclass(frozen=True)
class Progress:
    """All that a run needs to go on."""

    state: State
    server_optimizer: str
    history: list[dict[str, Any]] = field(default_factory=list)
    # What `best` is the best by: a metric's name, and "min" or "max".
    goal: tuple[str, str] | None = None
    best: State | None = None
    best_value: float | None = None


def save(progress: Progress, folder: Path) -> None:
    state, best = progress.state, progress.best
    groups = {**state.global_model_weights._asdict(), "optimizer": state.optimizer}
    if best is not None and best.round != state.round:
        groups |= {f"best_{name}": arrays for name, arrays in best.global_model_weights._asdict().items()}
    header = {
        "format": _FORMAT,
        "version": _VERSION,
        "round": state.round,
        "server_optimizer": progress.server_optimizer,
        "history": progress.history,
        "goal": progress.goal,
        "best_round": None if best is None else best.round,
        "best_value": progress.best_value,
        "counts": {name: len(arrays) for name, arrays in groups.items()},
    }
    members: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    members |= {f"{name}_{at}": array for name, arrays in groups.items() for at, array in enumerate(arrays)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(folder / FILE_NAME, members)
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
        raise error("damaged-file", path, f"it is not a whole checkpoint ({cause})", advice) from cause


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

    state = State(
        header["round"], ModelWeights(group("trainable"), group("non_trainable")), group("optimizer")
    )
    best = state if header["best_round"] == state.round else None
    if best is None and header["best_round"] is not None:
        best = State(
            header["best_round"], ModelWeights(group("best_trainable"), group("best_non_trainable")), []
        )
    goal = header["goal"] and (header["goal"][0], header["goal"][1])
    return Progress(state, header["server_optimizer"], header["history"], goal, best, header["best_value"])
