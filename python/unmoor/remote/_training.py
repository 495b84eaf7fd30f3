"""The fit call itself, with a commit after each epoch."""

from __future__ import annotations

import io
import json
import pickle
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from .. import _pickling
from .._findings import Finding
from .._protocols import KerasModel
from . import _arrays, _code, _datasets
from ._bundle import CALL, HISTORY, MODEL, SETUP, Bundle, read_sealed
from ._feed import Feed
from ._files import Mirror
from ._flavour import Flavour
from ._journal import Journal
from ._spool import Spool
from ._state import State, cannot_resume
from ._team import Team

_HOOKS = [
    f"on_{what}_{when}"
    for what in ("epoch", "batch", "train_batch", "test", "test_batch")
    for when in ("begin", "end")
]


class Training:
    """Loads a bundle, checking every file, and trains it from where the journal stands."""

    def __init__(self, bundle: Bundle, journal: Journal, team: Team, mirror: Mirror, scratch: Path) -> None:
        self._journal, self._team, self._mirror = journal, team, mirror
        self._flavour = Flavour(bundle.manifest["keras"])
        self._progress = journal.progress()
        self._saved: dict[str, Any] | None = None
        if "state" in self._progress:
            self._saved = pickle.loads(read_sealed(bundle.store, **self._progress["state"]).data)
        self._compare_libraries(bundle.manifest["libraries"])

        _code.make_importable(bundle)
        self._setup = _pickling.loads(bundle.read(SETUP).data)
        self._flavour.apply(self._setup["settings"])
        call = bundle.read(CALL).tobytes()
        self._spools: dict[str, Spool] = {}
        data = {
            name: self._load(bundle, name, entry, scratch) for name, entry in self._setup["inputs"].items()
        }
        loaded = _pickling.loads(call)
        self._model: KerasModel = loaded["model"]
        self._callbacks = loaded["callbacks"]
        self._arguments = {**loaded["arguments"], **data}
        if "x" in self._spools:
            # The rehearsal has applied these.
            self._arguments.update(shuffle=False, class_weight=None)
        mirror.redirect(self._callbacks, self._setup["files"])
        if team.is_chief:
            mirror.watch(self._callbacks)

        self._train, self._test = self._feed("train", "x"), self._feed("test", "validation_data")
        self._epoch = 0
        self._muted: list[dict[str, Any]] = []

    def _load(self, bundle: Bundle, name: str, entry: dict[str, Any], scratch: Path) -> Any:
        if entry["kind"] == "arrays":
            return _arrays.load(bundle, entry["file"])
        if entry["kind"] == "dataset":
            return _datasets.load(bundle, entry)
        spool = self._spools[name] = Spool(self._flavour, bundle, entry, scratch)
        if self._team.is_chief and not self._saved:
            spool.check()
        return spool.placeholder(name == "validation_data")

    def _feed(self, kind: str, name: str) -> Feed:
        entry = self._setup["inputs"].get(name, {"kind": "arrays"})
        if entry["kind"] == "arrays":
            # Keras 2 shuffles its arrays within one iterator for all epochs.
            forgetful = self._flavour.is_keras_3 or kind == "test"
        else:
            # The other backends make a dataset's iterator only when they read it.
            forgetful = entry.get("forgetful", False) and self._flavour.backend == "tensorflow"
        forgetful = forgetful and not entry.get("has_steps")
        return Feed(self._flavour, self._model, self._journal, kind, self._spools.get(name), forgetful)

    def _warn(self, code: str, place: str, cause: str, advice: str) -> None:
        finding = Finding(code, "warning", place, cause, advice)
        if asdict(finding) not in self._progress["warnings"]:
            self._progress["warnings"].append(asdict(finding))
            print(finding, file=sys.stderr)

    def _compare_libraries(self, packed: dict[str, str]) -> None:
        for name, version in self._flavour.libraries().items():
            if version.split(".")[:2] != packed.get(name, version).split(".")[:2]:
                cause = f"the bundle was packed with {packed[name]}, and the worker has {version}"
                self._warn("other-version", name, cause, "Install the same version for the same results.")

    def run(self, logs_to_file: bool) -> None:
        kinds = self._flavour.keras.callbacks
        verbose = self._arguments.get("verbose", "auto")
        if logs_to_file and verbose:
            verbose = self._arguments["verbose"] = 2
        # Keras would add these two after all others, where they could be neither muted nor saved.
        if not any(isinstance(one, kinds.History) for one in self._callbacks):
            self._callbacks.append(kinds.History())
        if verbose and not any(isinstance(one, kinds.ProgbarLogger) for one in self._callbacks):
            self._callbacks.append(kinds.ProgbarLogger(*([] if self._flavour.is_keras_3 else ["steps"])))
        first = kinds.LambdaCallback(
            on_train_begin=self._before_training,
            on_epoch_begin=self._before_epoch,
            on_epoch_end=lambda *_: self._team.average_statistics(),
            on_test_begin=self._before_test,
            on_test_end=self._after_test,
        )
        last = kinds.LambdaCallback(
            on_train_begin=self._begin_training,
            on_epoch_begin=self._begin_epoch,
            on_epoch_end=self._end_epoch,
            **self._team.batch_hooks(self._callbacks),
        )

        self._flavour.set_random_state(self._setup["random_state"])
        try:
            with self._team.sharing(self._flavour, self._model, self._arguments, self._setup):
                self._model.fit(**self._arguments, callbacks=[first, *self._callbacks, last])
        except Exception:
            for spool in self._spools.values():
                if spool.failure:
                    raise spool.failure from None
            raise
        if self._saved:
            raise cannot_resume(
                f"the resumed fit ended before epoch {self._saved['epoch'] + 1}, which the earlier run had "
                "finished"
            )
        self._train.remove()
        self._test.remove()
        if self._team.is_chief:
            self._commit_result()

    def _before_training(self, logs: object) -> None:
        if self._flavour.backend != "tensorflow" and not self._setup["builds_from_data"]:
            # The loaded model may have needed a batch to be built, where the caller's did not.
            self._flavour.set_random_state(self._setup["random_state"])

    def _begin_training(self, logs: object) -> None:
        self._state = State(self._flavour, self._model, self._callbacks)
        if self._saved:
            for callback in self._callbacks:
                self._muted.append({hook: vars(callback)[hook] for hook in _HOOKS if hook in vars(callback)})
                vars(callback).update(dict.fromkeys(_HOOKS, lambda *_, **__: None))

    def _before_epoch(self, epoch: int, logs: object) -> None:
        self._epoch = epoch

    def _begin_epoch(self, epoch: int, logs: object) -> None:
        self._train.install()
        self._test.install()
        self._train.begin(epoch, skipping=self._saved is not None)

    def _before_test(self, logs: object) -> None:
        self._team.average_statistics()
        self._test.begin(self._epoch, skipping=self._saved is not None)

    def _after_test(self, logs: object) -> None:
        self._test.active = False

    def _end_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        if self._saved is None:
            self._team.agree_to_stop()
            if self._team.is_chief:
                self._commit_epoch(epoch, logs)
        elif epoch == self._saved["epoch"]:
            self._resume(self._saved, logs)

    def _commit_epoch(self, epoch: int, logs: dict[str, Any]) -> None:
        self._journal.check_owner()
        self._flush()
        plain = {name: np.asarray(value).tolist() for name, value in logs.items()}
        shown = {name: value for name, value in plain.items() if isinstance(value, (int, float, str, list))}
        state = self._state.save({"epoch": epoch, "logs": shown, "files": self._mirror.push()})
        # As text within the text, because JSON proper has no NaN.
        self._progress["epochs"].append({"epoch": epoch, "logs": json.dumps(shown, default=str)})
        self._journal.commit_epoch(self._progress, state)

    def _flush(self) -> None:
        for file in (sys.stdout, sys.stderr, *self._state.open_files()):
            file.flush()

    def _resume(self, saved: dict[str, Any], logs: dict[str, Any]) -> None:
        for callback, own_hooks in zip(self._callbacks, self._muted):
            for hook in _HOOKS:
                del vars(callback)[hook]
            vars(callback).update(own_hooks)
        self._flush()
        self._mirror.pull(saved["files"])
        self._state.restore(saved)
        self._team.part_ways()
        for file in self._state.open_files():
            if file.seekable():
                file.seek(0, io.SEEK_END)
        for callback in self._callbacks:
            if isinstance(callback, self._flavour.keras.callbacks.CSVLogger):
                callback.append = True
                callback.on_train_begin()
        for name in saved["unsaved"]:
            cause = (
                "this attribute cannot be pickled, so on resuming it went back to its value after "
                "on_train_begin"
            )
            self._warn(
                "state-not-restored",
                name,
                cause,
                "Keep a callback's state in attributes that can be pickled.",
            )
        logs.update(saved["logs"])
        self._saved = None
        print(f"Resuming after epoch {saved['epoch'] + 1}.", flush=True)

    def keep_files(self) -> None:
        """After a failure. While earlier epochs are passed over, the bundle's files are ahead of these."""
        if self._saved is None:
            self._mirror.push()

    def _commit_result(self) -> None:
        self._journal.check_owner()
        self._flush()
        self._mirror.push()
        history = next(
            one for one in self._callbacks[::-1] if isinstance(one, self._flavour.keras.callbacks.History)
        )
        fields = {"history": history.history, "epoch": history.epoch, "params": history.params}
        self._model.history = None
        result = {MODEL: _pickling.dumps(self._model), HISTORY: pickle.dumps(fields, 4)}
        self._journal.commit_result(self._progress, result)
