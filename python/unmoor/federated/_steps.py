"""Runs a model's own `train_step` or `test_step` over a client's data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from .._libraries import is_keras_3, keras_of
from .._protocols import Dataset as TfDataset
from .._protocols import KerasModel, Variable
from ._data import Arrays, Data, Dataset, rows_of
from ._keras import Array, read, write
from ._layout import Batch, Spec, as_batch, leaves, map_leaves


@dataclass
class Tally:
    """Counts, and the variables of the model's metrics, which add up over batches and clients."""

    examples: int = 0
    batches: int = 0
    metrics: list[Array] = field(default_factory=list)

    def add(self, other: Tally) -> None:
        self.examples += other.examples
        self.batches += other.batches
        sums = self.metrics or [np.zeros(array.shape) for array in other.metrics]
        self.metrics = [total + array for total, array in zip(sums, other.metrics)]


def metric_variables(model: KerasModel) -> list[Variable]:
    return [variable for metric in model.metrics for variable in metric.variables]


class Steps(Protocol):
    def rehearse(self, layout: Batch) -> None:
        """Fails if the step cannot take such batches, and builds the metrics. May change the weights."""

    def run(self, epochs: Iterable[Data]) -> Tally: ...


def steps_for(model: KerasModel, training: bool) -> Steps:
    on_tensorflow = not is_keras_3(model) or keras_of(model).backend.backend() == "tensorflow"
    return (GraphSteps if on_tensorflow and not model.run_eagerly else BatchSteps)(model, training)


class GraphSteps:
    """A whole epoch in one TensorFlow call, traced once for all clients, since Python outweighs a step."""

    def __init__(self, model: KerasModel, training: bool) -> None:
        import tensorflow as tf

        def step(batch: Batch) -> None:
            (model.train_step if training else model.test_step)(batch)

        self._tf, self._model = tf, model
        self._metrics: list[Variable] = []
        self._blank_metrics: list[Array] = []
        # Without `partial`, TensorFlow counts the traces of all processes together, and warns of retracing.
        self._step = tf.function(
            partial(step), reduce_retracing=True, jit_compile=bool(model.jit_compile) or None
        )
        self._over_arrays, self._over_dataset = (
            tf.function(partial(loop), reduce_retracing=True, autograph=False)
            for loop in (self._array_loop, self._dataset_loop)
        )

    def rehearse(self, layout: Batch) -> None:
        specs = map_leaves(lambda spec: spec.composite or self._tf.TensorSpec(spec.shape, spec.dtype), layout)
        self._step.get_concrete_function(specs)
        self._model.reset_metrics()
        self._metrics = metric_variables(self._model)
        self._blank_metrics = read(self._metrics)

    def run(self, epochs: Iterable[Data]) -> Tally:
        write(self._metrics, self._blank_metrics)
        tally = Tally()
        for data in epochs:
            tally.add(self._run_epoch(data))
        tally.metrics = read(self._metrics)
        return tally

    def _run_epoch(self, data: Data) -> Tally:
        if isinstance(data, Dataset):
            examples, batches = self._over_dataset(data.dataset)
            return Tally(int(examples), int(batches))
        if isinstance(data, Arrays):
            self._over_arrays(data.rows(), data.batch_size)
            return Tally(data.size, -(-data.size // data.batch_size))
        tally = Tally()
        for batch in data:
            self._step(batch)
            tally.add(Tally(rows_of(batch), 1))
        return tally

    def _array_loop(self, whole: Batch, batch_size: int) -> None:
        def advance(start: Any) -> list[Any]:
            self._step(map_leaves(lambda leaf: leaf[start : start + batch_size], whole))
            return [start + batch_size]

        size = self._rows(whole)
        self._tf.while_loop(lambda start: start < size, advance, [np.int64(0)], parallel_iterations=1)

    def _dataset_loop(self, dataset: TfDataset) -> Any:
        """Not `dataset.reduce`, which optimises the step's graph again on every call."""

        def advance(examples: Any, batches: Any, upcoming: Any) -> list[Any]:
            batch = as_batch(upcoming.get_value())
            self._step(batch)
            return [examples + self._rows(batch), batches + 1, iterator.get_next_as_optional()]

        iterator = iter(dataset)
        start = [np.int64(0), np.int64(0), iterator.get_next_as_optional()]
        return self._tf.while_loop(lambda *now: now[2].has_value(), advance, start, parallel_iterations=1)[:2]

    def _rows(self, batch: Batch) -> Any:
        return self._tf.shape(leaves(batch)[0], self._tf.int64)[0]


class BatchSteps:
    """Keras's `train_on_batch`, for other backends and for models that must run eagerly."""

    def __init__(self, model: KerasModel, training: bool) -> None:
        self._model = model
        self._step = model.train_on_batch if training else model.test_on_batch

    def rehearse(self, layout: Batch) -> None:
        self._step(*map_leaves(Spec.zeros, layout))

    def run(self, epochs: Iterable[Data]) -> Tally:
        tally = Tally()
        for data in epochs:
            for batch in data:
                # Each call starts its metrics from zero.
                self._step(*batch)
                tally.add(Tally(rows_of(batch), 1, read(metric_variables(self._model))))
        return tally
