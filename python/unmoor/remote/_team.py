"""One worker, or several that each train on their rows of every batch."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .._findings import error, warn
from .._protocols import Callback, KerasModel
from ._arguments import leaves
from ._flavour import Flavour


def check_model(flavour: Flavour, model: KerasModel) -> None:
    """Refuses a model that several workers would train otherwise than one, or warns if that is usual."""
    if flavour.backend != "tensorflow":
        cause = f"several workers need Keras's tensorflow backend, and this is {flavour.backend}"
        raise error("unsupported-workers", "model", cause, "Use one worker, or KERAS_BACKEND=tensorflow.")
    for loss in leaves(model.loss):
        reduction = getattr(loss, "reduction", "auto")
        if reduction not in ("auto", "mean", "sum_over_batch_size"):
            cause = f"workers average their gradients, which is wrong for reduction={reduction!r}"
            raise error("unsupported-workers", loss.name, cause, "Use one worker, or the default reduction.")
    for layer in model._flatten_layers():
        if isinstance(layer, flavour.keras.layers.BatchNormalization) and layer.trainable:
            cause = (
                "each worker normalises over its own rows of a batch, so the result differs from training "
                "on one worker"
            )
            warn(
                "workers-differ",
                layer.name,
                cause,
                "Use a batch size that gives each worker many rows, or use one worker.",
            )
            break


class Team:
    """A worker on its own."""

    is_chief = True

    @staticmethod
    def from_environment() -> Team:
        """The team that TF_CONFIG describes. It must be made before TensorFlow has run anything."""
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        chiefs, workers = (len(config.get("cluster", {}).get(job, ())) for job in ("chief", "worker"))
        if chiefs + workers <= 1:
            return Team()
        from ._parallel import ParallelTeam

        task = config["task"]
        return ParallelTeam(task["index"] + (chiefs if task["type"] == "worker" else 0), chiefs + workers)

    @contextmanager
    def sharing(
        self, flavour: Flavour, model: KerasModel, arguments: dict[str, Any], setup: dict[str, Any]
    ) -> Iterator[None]:
        """Meanwhile, `model.fit(**arguments)` shares its work with the others."""
        yield

    def batch_hooks(self, callbacks: list[Callback]) -> dict[str, Any]:
        return {}

    def meet(self) -> None:
        """Waits for the others."""

    def agree_to_stop(self) -> None:
        """If a callback has stopped one worker, stops all."""

    def average_statistics(self) -> None:
        """Averages the weights that change without a gradient, such as those of batch normalisation."""

    def part_ways(self) -> None:
        """Gives each worker its own dropout masks again, after all have loaded the same state."""

    def is_broken_by(self, failure: BaseException) -> bool:
        """Whether `failure` means only that another worker has gone."""
        return False
