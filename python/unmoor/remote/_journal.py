"""How far a bundle's training is. Callers, workers and their supervisor talk only through these files."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any, Literal

from .._findings import Error, Finding, error
from ._bundle import Seal, put_sealed, read_json
from ._repeating import repeating
from ._storage import Store

Status = Literal["packed", "pending", "running", "finished", "failed", "cancelled", "lost"]

# Replacing this file is what commits an epoch, or the result.
_PROGRESS = "run/progress.json"
_STATES = "run/state"
_FAILURE = "run/failure.json"
_CANCELLED = "run/cancelled"
_OWNER = "run/owner"
_BEATS = {"running": "run/worker.json", "pending": "run/supervisor.json"}

BEAT_SECONDS = 2.0
# Long enough for a busy machine, and for clocks that differ a little.
LOST_SECONDS = 120.0
HOW_TO_RESUME = "Run `python -m unmoor.remote remote_dir` to resume the job after its last finished epoch."


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._token = uuid.uuid4().hex
        self.interruption: Error | None = None

    def progress(self) -> dict[str, Any]:
        """`epochs` holds each epoch's logs, `state` names the last one's state, and `result` comes last."""
        return read_json(self.store, _PROGRESS) or {"epochs": [], "warnings": []}

    def outcome(self) -> Status | None:
        if "result" in self.progress():
            return "finished"
        if self.store.get(_CANCELLED) is not None:
            return "cancelled"
        return "failed" if self.failure() else None

    def status(self) -> Status:
        # Read first: a runner that ends writes its outcome, and then removes its beat.
        ages = self._ages()
        outcome = self.outcome()
        if outcome:
            return outcome
        if ages.get("running", LOST_SECONDS) < LOST_SECONDS:
            return "running"
        if ages.get("pending", LOST_SECONDS) < LOST_SECONDS:
            return "pending"
        return "lost" if ages or self._was_interrupted() else "packed"

    def _was_interrupted(self) -> bool:
        return self.store.get(_OWNER) is not None and not self._ages() and not self.outcome()

    def _ages(self) -> dict[str, float]:
        beats = {role: read_json(self.store, name) for role, name in _BEATS.items()}
        return {role: time.time() - beat["time"] for role, beat in beats.items() if beat}

    def failure(self) -> dict[str, Any] | None:
        return read_json(self.store, _FAILURE)

    def fail(self, finding: Finding, traceback: str = "") -> None:
        """The first failure is kept, since the others follow from it."""
        if not self.failure():
            self.store.put(
                _FAILURE, json.dumps({"finding": asdict(finding), "traceback": traceback}).encode()
            )

    def reopen(self) -> None:
        self.store.delete(_FAILURE)
        self.store.delete(_CANCELLED)

    def cancel(self) -> None:
        if not self.outcome():
            self.store.put(_CANCELLED, b"")
        self._await_silence()

    def stop_runners(self) -> None:
        if self._ages():
            self.cancel()

    def _await_silence(self) -> None:
        deadline = time.monotonic() + LOST_SECONDS
        while any(age < 5 * BEAT_SECONDS for age in self._ages().values()) and time.monotonic() < deadline:
            time.sleep(0.2)

    def beat(self, role: str) -> None:
        self.store.put(_BEATS[role], json.dumps({"time": time.time()}).encode())

    def fall_silent(self, *roles: str) -> None:
        for role in roles:
            self.store.delete(_BEATS[role])

    @contextmanager
    def owning(self) -> Iterator[None]:
        """Makes this process the one that commits, until it ends or another takes over."""

        def watch() -> None:
            # An error is ignored here: if the storage stays unreachable, the next commit fails.
            with suppress(Error):
                self.interruption = self._interruption()
                if not self.interruption:
                    self.beat("running")

        self.beat("running")
        self.store.put(_OWNER, self._token.encode())
        try:
            with repeating(watch, BEAT_SECONDS):
                yield
        finally:
            with suppress(Error):
                if self.store.get(_OWNER) == self._token.encode():
                    self.fall_silent("running")

    def _interruption(self) -> Error | None:
        if self.store.get(_OWNER) != self._token.encode():
            cause = "another process has started to run this job, so this process stops"
            return error("job-taken-over", self.store.location, cause, "Run a bundle in one place at a time.")
        return cancelled(self.store) if self.store.get(_CANCELLED) is not None else None

    def check_owner(self) -> None:
        interruption = self._interruption()
        if interruption:
            raise interruption

    def commit_epoch(self, progress: dict[str, Any], state: bytes) -> None:
        name = f"{_STATES}/{len(progress['epochs']):06}-{self._token}.pkl"
        previous = progress.get("state")
        progress["state"] = {"name": name, "seal": put_sealed(self.store, name, state, durable=True)}
        self._commit(progress)
        if previous:
            self.store.delete(previous["name"])

    def commit_result(self, progress: dict[str, Any], files: dict[str, bytes]) -> None:
        result: dict[str, Seal] = {}
        for name, content in files.items():
            result[name] = put_sealed(self.store, name, content, durable=True)
        progress.pop("state", None)
        self._commit({**progress, "result": result})
        self.store.clear(_STATES)

    def _commit(self, progress: dict[str, Any]) -> None:
        self.store.put(_PROGRESS, json.dumps(progress).encode(), durable=True)


def cancelled(store: Store) -> Error:
    return error("job-cancelled", store.location, "the job was cancelled", HOW_TO_RESUME)
