"""Runs many rounds, keeps the best model, and resumes."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from .._findings import error
from .._libraries import keras_of
from . import _checkpoint
from ._arguments import whole_number
from ._checkpoint import Progress
from ._data import by_client, reusable
from ._process import Process
from ._state import RoundResult, State

# Words in a metric's name that show whether lower or higher is better. If several match, the last one counts,
# because Keras puts the name of the output first.
_DIRECTIONS = {
    "min": r"\w*(loss|error|entropy)|r?m[as][lp]?e",
    "max": r"\w*acc(uracy)?|auc|precision|recall|f1|fbeta|m?iou|r2",
}

OnRound = Callable[[State, dict[str, Any]], object]


class Driver:
    """Runs a `Process` for many rounds, keeps the best model, and can resume from a checkpoint.

    Args:
        process: The process to run, such as the result of `build_weighted_fed_avg`.
        checkpoint: A folder in which the driver saves its progress after each round. If the folder already
            has a checkpoint, the driver resumes from it.
        state: The `State` to start from if there is no checkpoint. The default is `process.initialize()`.

    Raises:
        Error: The checkpoint cannot be read, or the checkpoint or state does not fit the process.
    """

    def __init__(
        self,
        process: Process,
        checkpoint: str | os.PathLike[str] | None = None,
        *,
        state: State | None = None,
    ) -> None:
        self._process = process
        self._folder = None if checkpoint is None else Path(checkpoint).expanduser().absolute()
        self._fingerprint = self._folder and _checkpoint.fingerprint(self._folder)
        if self._folder and (path := self._folder / _checkpoint.FILE_NAME).exists():
            self._progress = _checkpoint.load(path)
            process._check(self.state, path)
            if self._progress.server_optimizer != process._server.name:
                cause = (
                    "the checkpoint was made with another server optimiser: "
                    f"{self._progress.server_optimizer or 'the default'}"
                )
                raise error(
                    "weights-do-not-fit",
                    path,
                    cause,
                    "Build the process with the same one, or use another checkpoint folder.",
                )
            if self._progress.aggregator != process._aggregator_name:
                cause = (
                    "the checkpoint was made with another model_aggregator: "
                    f"{self._progress.aggregator or 'the default'}"
                )
                raise error(
                    "weights-do-not-fit",
                    path,
                    cause,
                    "Build the process with the same one, or use another checkpoint folder.",
                )
        else:
            first = process.initialize() if state is None else state
            self._progress = Progress(first, process._server.name, process._aggregator_name)
            process._check(self.state)

    @property
    def state(self) -> State:
        """The state after the last finished round."""
        return self._progress.state

    @property
    def history(self) -> list[dict[str, Any]]:
        """A list with a dict for each finished round.

        Each dict has the number of the `round`, the `train` and `validation` metrics, and in `dropped` the
        reason for each client that was left out. With a `model_aggregator`, its measurements are in
        `aggregator`.
        """
        return list(self._progress.history)

    @property
    def best_round(self) -> int | None:
        """The number of the round that gave the best model, or None if no model has been chosen."""
        return None if self._progress.best is None else self._progress.best.round

    # Models go to the user untyped, because our protocol lists only what this package uses of them.
    def get_last_model(self) -> Any:
        """Returns a Keras model with the latest weights, or raises `Error` if no round has trained it."""
        return self._trained_model(self.state)

    def get_best_model(self) -> Any:
        """Returns a Keras model with the weights that did best on the metric `monitor`.

        If `run` had `monitor=None`, this is the last model. It raises `Error` if no round has trained the
        model, or no evaluation gave a finite result.
        """
        best = self._progress.best
        if best is None and self._progress.goal is None:
            return self.get_last_model()
        if best is None:
            cause = "no trained model has been evaluated with a finite result"
            raise error(
                "untrained-weights",
                "driver",
                cause,
                "Check the validation metrics in driver.history, or use get_last_model().",
            )
        return self._trained_model(replace(self.state, global_model_weights=best.global_model_weights))

    def run(
        self,
        client_datasets: object,
        rounds: int,
        validation_datasets: object = None,
        *,
        monitor: str | None = "loss",
        mode: Literal["min", "max"] | None = None,
        verbose: bool = True,
        on_round: OnRound | None = None,
    ) -> Driver:
        """Trains until `rounds` rounds are finished, and evaluates the model after each.

        Args:
            client_datasets: The training data of each client, as for `Process.next`.
            rounds: The total number of rounds, including those that were finished before this call.
            validation_datasets: The data to evaluate on, in the same form. The default is the training data.
            monitor: The name of the metric that picks the best model. With None, no best model is kept, and
                the model is evaluated only if you give `validation_datasets`.
            mode: Whether lower (`"min"`) or higher (`"max"`) is better. You can leave it out for a loss, an
                error, an accuracy or another common metric.
            verbose: Whether to show a progress bar.
            on_round: A function that is called after each round, once the checkpoint is written. It gets the
                new `State` and the round's entry in `history`.

        Returns:
            This driver.

        Raises:
            Error: A client's data does not fit the model, no metric is called `monitor`, or the checkpoint
                folder is in use or cannot be written.
            ValueError: `rounds` is not a positive integer, or `mode` is needed and was not given.
        """
        if on_round is not None and not callable(on_round):
            raise TypeError("on_round must be a function of a state and an entry of the history")
        training = {name: reusable(data) for name, data in by_client(client_datasets).items()}
        validation = training
        if validation_datasets is not None:
            validation = {name: reusable(data) for name, data in by_client(validation_datasets).items()}
        evaluates = monitor is not None or validation_datasets is not None
        # A client that is drawn late, or only evaluates, must not stop the run halfway.
        for name, data in training.items():
            self._process._learner.open(name, data, training=True)
        for name, data in validation.items() if evaluates else ():
            self._process._learner.open(name, data, training=False)
        self._drive(
            lambda state: self._process.next(state, training),
            lambda state: self._process.evaluate(state, validation) if evaluates else {},
            whole_number("rounds", rounds),
            goal_of(monitor, mode),
            _ProgressBar(self._process, rounds).show if verbose else lambda entry: None,
            on_round,
        )
        return self

    def _drive(
        self,
        train: Callable[[State], RoundResult],
        evaluate: Callable[[State], dict[str, Any]],
        rounds: int,
        goal: tuple[str, str] | None,
        show: Callable[[dict[str, Any]], None],
        on_round: OnRound | None,
    ) -> None:
        if self.state.round >= rounds:
            return
        if self._progress.best is not None and goal != self._progress.goal:
            cause = f"the best model so far was chosen by {self._progress.goal}, not {goal}"
            raise error(
                "invalid-option",
                "monitor",
                cause,
                "Keep the same monitor and mode, or start a new Driver with state=driver.state.",
            )
        with _checkpoint.exclusive(self._folder) if self._folder else nullcontext():
            # Also shows, before any work, that the folder can be written.
            self._keep(replace(self._progress, goal=goal))
            while self.state.round < rounds:
                result = train(self.state)
                self._record(result, evaluate(result.state))
                show(self._progress.history[-1])
                if on_round:
                    on_round(self.state, deepcopy(self._progress.history[-1]))

    def _record(self, result: RoundResult, validation: dict[str, Any]) -> None:
        entry = {
            "round": result.state.round,
            "train": result.metrics["client_work"]["train"],
            "validation": validation,
            "dropped": {str(client): cause for client, cause in result.dropped.items()},
        }
        if self._progress.aggregator:
            measured = result.metrics["aggregator"]
            entry["aggregator"] = {name: value for name, value in measured.items() if name != "dropped"}
        if result.metrics["finalizer"]["update_non_finite"]:
            entry["overflowed"] = True
        progress = replace(self._progress, state=result.state, history=[*self._progress.history, entry])
        if progress.goal and validation.get("num_examples") and _has_trained(progress):
            name, mode = progress.goal
            value, best = _monitored(validation, name), progress.best_value
            if math.isfinite(value) and (best is None or (value < best if mode == "min" else value > best)):
                progress = replace(progress, best=result.state, best_value=value)
        self._keep(progress)

    def _keep(self, progress: Progress) -> None:
        if self._folder:
            if _checkpoint.fingerprint(self._folder) not in (None, self._fingerprint):
                cause = "another driver has written here since this one read the checkpoint"
                raise error(
                    "checkpoint-in-use",
                    self._folder,
                    cause,
                    "Make a new Driver, which resumes from the newer checkpoint.",
                )
            try:
                _checkpoint.save(progress, self._folder)
            finally:
                # Ctrl-C may come after the new file is in place.
                self._fingerprint = _checkpoint.fingerprint(self._folder)
        self._progress = progress

    def _trained_model(self, state: State) -> Any:
        if not _has_trained(self._progress):
            advice = (
                "Call run() first, check the checkpoint's folder, or see in history why clients were dropped."
            )
            raise error(
                "untrained-weights", self._folder or "driver", "no round has trained the model", advice
            )
        return self._process.get_model(state)


def goal_of(monitor: str | None, mode: str | None) -> tuple[str, str] | None:
    if monitor is None:
        return None
    name = monitor.removeprefix("val_")
    words = re.split(r"[\W_]+", name.lower().replace("io_u", "iou"))[::-1]
    told = (end for word in words for end, telling in _DIRECTIONS.items() if re.fullmatch(telling, word))
    mode = mode or next(told, None)
    if mode not in _DIRECTIONS:
        raise ValueError(
            f"cannot tell whether a lower or a higher {name!r} is better: pass mode='min' or mode='max'"
        )
    return name, mode


def _has_trained(progress: Progress) -> bool:
    came_trained = progress.state.round > len(progress.history)
    return came_trained or any(
        entry["train"]["num_examples"] and "overflowed" not in entry for entry in progress.history
    )


def _monitored(metrics: dict[str, Any], name: str) -> float:
    numbers = _numbers(metrics)
    if name not in numbers:
        raise error(
            "unknown-name", "monitor", f"no metric is called {name!r}", f"Choose from {list(numbers)}."
        )
    return numbers[name]


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if isinstance(value, float)}


class _ProgressBar:
    """Keras's bar, showing the latest values instead of their means."""

    def __init__(self, process: Process, rounds: int) -> None:
        self._bar = keras_of(process._learner.model).utils.Progbar(rounds, unit_name="round")

    def show(self, entry: dict[str, Any]) -> None:
        values = _numbers(entry["train"]) | {f"val_{k}": v for k, v in _numbers(entry["validation"]).items()}
        self._bar.stateful_metrics |= set(values)
        self._bar.update(entry["round"], list(values.items()))
