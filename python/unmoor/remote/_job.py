"""The caller's handle on a job. It reads remote_dir only, so it needs no Ray."""

from __future__ import annotations

import json
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .. import _pickling
from .._findings import Error, Finding, error, warn_of
from . import _code
from ._bundle import HISTORY, MODEL, Bundle, Seal, read_sealed, still_holds
from ._failures import failure_of
from ._flavour import Flavour
from ._journal import HOW_TO_RESUME, Journal, Status, cancelled
from ._storage import Folder, Location, open_store


def attach(remote_dir: Location) -> Job:
    """Returns the `Job` for the bundle in `remote_dir`, from any process or machine.

    It needs no Ray, and works whether `fit` or `pack` wrote the bundle.

    Args:
        remote_dir: The folder or bucket that `fit` or `pack` was given.

    Raises:
        Error: There is no bundle there, the bundle is damaged, or the storage cannot be reached.
    """
    return Job(remote_dir)


def job_of(remote_dir: Location, files: dict[str, Seal]) -> Job:
    """The job of the bundle with these files, even if another has taken its place."""
    job = Job(remote_dir)
    job._files = files
    return job


class Job:
    """A handle on a training job that runs elsewhere. `fit` and `attach` return one.

    A `Job` belongs to the bundle that was in `remote_dir` when it was made. If a later call overwrites that
    bundle, `status` returns `"cancelled"`, and `progress` and `result` raise `Error`.
    """

    def __init__(self, remote_dir: Location) -> None:
        self._store = open_store(remote_dir)
        self._bundle = Bundle(self._store)
        self._files = self._bundle.files
        self._journal = Journal(self._store)

    def __repr__(self) -> str:
        return f"unmoor.remote.attach({self.remote_dir!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return attach, (self.remote_dir,), {"_files": self._files}

    @property
    def remote_dir(self) -> str:
        """The folder or bucket that holds the job's bundle."""
        return self._store.location

    def status(self) -> Status:
        """Returns the job's current status, as a string.

        It is `"packed"` if nothing has started the job, `"pending"` while the job waits for a worker, and
        then `"running"`. A job ends as `"finished"`, `"failed"` or `"cancelled"`. It is `"lost"` if its
        process stopped without a result, or has shown no sign of life for two minutes.
        """
        status = self._journal.status()
        return status if still_holds(self._store, self._files) else "cancelled"

    def cancel(self) -> None:
        """Stops the job and waits until it has stopped. Finished epochs are kept, so it can resume."""
        if still_holds(self._store, self._files):
            self._journal.cancel()

    def progress(self, timeout: float | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yields `(epoch, logs)` for each finished epoch, and waits for more until the job ends.

        It always starts with the first epoch. `epoch` counts from 0, and `logs` is Keras's dict of metrics.
        If the job has not ended after `timeout` seconds, it raises `TimeoutError`.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        seen = 0
        while True:
            with self._reading():
                status = self._journal.status()
                epochs = self._journal.progress()["epochs"]
            for epoch in epochs[seen:]:
                seen += 1
                yield epoch["epoch"], json.loads(epoch["logs"])
            if status not in ("packed", "pending", "running"):
                return
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"the job in {self.remote_dir} is still {status} after {timeout} s")
            time.sleep(0.1 if isinstance(self._store, Folder) else 1.0)

    def result(self, timeout: float | None = None) -> tuple[Any, Any]:
        """Waits for the job to end, and returns the trained model and its Keras `History` as a pair.

        Loading the model runs code from the bundle, so use this only on bundles that you trust. While it
        waits, it prints a line for each epoch, unless `fit` had `verbose=0`. It raises `TrainingError` if
        training raised an exception, and `Error` if the job failed otherwise, was cancelled or was lost.
        After `timeout` seconds it raises `TimeoutError`, and the job keeps running.
        """
        arguments = self._bundle.manifest.get("arguments", {})
        prints = arguments.get("verbose") not in ("0", "False") and self.status() != "finished"
        for epoch, logs in self.progress(timeout):
            if prints:
                values = [f"{name}: {value:.4g}" for name, value in logs.items() if isinstance(value, float)]
                line = " - ".join([f"Epoch {epoch + 1}/{arguments.get('epochs', 1)}", *values])
                print("".join(filter(str.isprintable, line)), flush=True)
        with self._reading():
            progress = self._journal.progress()
            warn_of(Finding(**fields) for fields in progress["warnings"])
            if "result" not in progress:
                raise self._failure()
            seals = progress["result"]
            content = {name: read_sealed(self._store, name, seal) for name, seal in seals.items()}
            _code.make_importable(self._bundle)
        model = _pickling.loads(content[MODEL].tobytes())
        history = Flavour.of(model).keras.callbacks.History()
        history.set_model(model)
        vars(history).update(pickle.loads(content[HISTORY].data))
        model.history = history
        return model, history

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Raises if the bundle was replaced while the block read it.

        Replacing a bundle removes its manifest first. So if the same manifest is still there after the block,
        everything that the block read belongs to this job.
        """
        try:
            yield
        except Error:
            self._check_not_replaced()
            raise
        self._check_not_replaced()

    def _check_not_replaced(self) -> None:
        if not still_holds(self._store, self._files):
            cause = "this job's bundle has been replaced or removed, with its results"
            raise error(
                "job-replaced",
                self.remote_dir,
                cause,
                "Call unmoor.remote.attach(remote_dir) to get the job that is there now.",
            )

    def _failure(self) -> Error:
        failure = self._journal.failure()
        if self.status() == "cancelled":
            return cancelled(self._store)
        if failure:
            return failure_of(Finding(**failure["finding"]), failure["traceback"])
        return error(
            "job-lost",
            self.remote_dir,
            "the process that ran the job has stopped without a result",
            HOW_TO_RESUME,
        )
