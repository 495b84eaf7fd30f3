"""Keras's train and test functions, which take their batches in one of three ways.

TensorFlow's take an iterator, JAX's a state and an iterator, and PyTorch's a list.
"""

from __future__ import annotations

import itertools
from typing import Any

from .._protocols import KerasModel
from ._flavour import Flavour


def per_call(flavour: Flavour, model: KerasModel) -> int:
    return int(model.steps_per_execution if flavour.is_keras_3 else model._steps_per_execution.numpy())


def take(flavour: Flavour, model: KerasModel, batches: Any) -> tuple[list[Any], bool]:
    """The batches that one call would read, and whether it would then report the end of the data."""
    if isinstance(batches, list):
        return batches, False
    count = per_call(flavour, model)
    taken = list(itertools.islice(batches, count))
    return taken, not taken if flavour.is_keras_3 else len(taken) < count


def idle_result(arguments: tuple[Any, ...], logs: Any) -> Any:
    """What a call returns that has changed nothing."""
    return (logs, arguments[0]) if len(arguments) == 2 else logs


def logs_of(arguments: tuple[Any, ...], result: Any) -> Any:
    return result[0] if len(arguments) == 2 else result
