"""A client's work. One model serves all clients in turn, and keeps nothing from one to the next."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from textwrap import shorten
from types import ModuleType
from typing import Any

import numpy as np

from .._findings import Error, error
from .._fitting.optimisers import recount
from .._libraries import keras_of, layers_of
from .._live.keras_model import input_tensors
from .._protocols import KerasModel, Optimiser
from ._arguments import real_number
from ._checks import check_batch, lacks_batch_axis
from ._data import Arrays, Data, Dataset, open_data, reusable
from ._keras import Array, overrides, read, variables_in, write
from ._layout import Batch, Misfit, paths
from ._model import ModelSource, missing_loss, report_loss_without_penalties
from ._optimizers import built_state, is_optimizer, make_optimizer, replace_optimizer, set_learning_rate
from ._proximal import add_proximal_term
from ._state import ModelVariables, ModelWeights, State
from ._steps import Tally, metric_variables, steps_for


@dataclass(frozen=True)
class Settings:
    """The options of `build_weighted_fed_avg`."""

    local_epochs: int
    batch_size: int
    shuffle: bool
    clients_per_round: int | None
    uniform: bool
    average_batch_norm: bool
    seed: int
    proximal_strength: float
    client_learning_rate_fn: Callable[[int], float] | None


@dataclass
class Report:
    """What a client sends to the server.

    After training, `update` holds the server's trainable weights minus the client's, followed by the client's
    batch-norm statistics.
    """

    update: list[Array]
    tally: Tally


class Learner:
    def __init__(self, source: ModelSource, optimizer_fn: object, settings: Settings) -> None:
        self._source, self._optimizer_fn, self._settings = source, optimizer_fn, settings
        self.model = model = self.new_model()
        self._input_spec, self._spec_is_of_examples = source.input_spec(model)
        replace_optimizer(model, self._new_optimizer(keras_of(model)))
        _check_one_optimizer(model)
        report_loss_without_penalties(model)

        self.variables = ModelVariables.of(model)
        self.initial_weights = ModelWeights.from_model(model)
        averaged = _batch_norm_statistics(model) if settings.average_batch_norm else set()
        # Positions among the non-trainable weights.
        self.statistics = [
            at for at, weight in enumerate(self.variables.non_trainable) if id(weight) in averaged
        ]

        self._optimizer_state = built_state(model.optimizer, model.trainable_weights)
        self._unused_optimizer = read(self._optimizer_state)
        strength = settings.proximal_strength
        self._anchors = add_proximal_term(model, strength) if strength else []
        self._set_learning_rate(0)
        self._seeds = [each for each in variables_in(model.variables) if "seed_generator_state" in each.name]
        self._stateful = [layer for layer in layers_of(model)[1:] if hasattr(layer, "reset_states")]
        is_double = any(weight.dtype == np.float64 for weight in self.initial_weights.trainable)
        self._float_type = "float64" if is_double else "float32"
        self._steps = {training: steps_for(model, training) for training in (True, False)}
        self._rehearsed: set[object] = set()

    def new_model(self) -> KerasModel:
        return self._source.make(self._new_optimizer)

    def _new_optimizer(self, keras: ModuleType) -> Optimiser:
        return make_optimizer(self._optimizer_fn, keras, "client_optimizer_fn")

    def open(self, client: object, given: Any, training: bool) -> Data:
        """A client's data, once it is known to fit the model."""
        settings = self._settings
        with blaming(client):
            given = reusable(given) if training and settings.local_epochs > 1 else given
            input_count = len(input_tensors(self.model)) or 1
            data = open_data(given, settings.batch_size, self._float_type, input_count, self._check)
            if (
                isinstance(data, Dataset)
                and self._spec_is_of_examples
                and lacks_batch_axis(data.layout, self.model)
            ):
                data = Dataset(given.batch(settings.batch_size))
            if data.layout is not None:
                self.rehearse(data.layout, training)
        return data

    def rehearse(self, layout: Batch, training: bool) -> None:
        """Checks a layout, and has the metrics built for it."""
        key = (training, *paths(layout))
        if key in self._rehearsed:
            return
        if (
            len(layout) > 1
            and not self.model.loss
            and not overrides(self.model, "train_step", "compute_loss")
        ):
            raise missing_loss()
        self._check(layout)
        try:
            self._steps[training].rehearse(layout)
        except Exception as cause:
            raise _rejected(cause) from cause
        self._rehearsed.add(key)

    def work(self, client: object, number: int, data: Data, state: State, training: bool) -> Report:
        """Trains or evaluates from the server's weights. `number` seeds this client's random draws."""
        if data.layout is None:
            return Report([], Tally())
        weights = state.global_model_weights
        random = np.random.default_rng([self._settings.seed, state.round, number])
        self._start_from(weights, random)
        if not training:
            with blaming(client):
                return Report([], self._steps[False].run([data]))

        write(self._optimizer_state, self._unused_optimizer)
        recount(self.model.optimizer)
        write(self._anchors, weights.trainable)
        self._set_learning_rate(state.round)
        with blaming(client):
            tally = self._steps[True].run(self._epochs(data, random))
        if getattr(self.model.optimizer, "use_ema", False):
            self.model.optimizer.finalize_variable_values(self.model.trainable_weights)
        with np.errstate(all="ignore"):
            fallen = [start - end for start, end in zip(weights.trainable, read(self.variables.trainable))]
        statistics = read(self.variables.non_trainable[at] for at in self.statistics)
        return Report([*map(np.asarray, fallen), *statistics], tally)

    def metrics_of(self, tally: Tally) -> dict[str, Any]:
        """The metrics over all the examples in a tally, as if one model had seen them."""
        counts = {"num_examples": tally.examples, "num_batches": tally.batches}
        if not tally.examples:
            names = ["loss", *(self._metric_results() if self._rehearsed else ())]
            return dict.fromkeys(names, float("nan")) | counts
        variables = metric_variables(self.model)
        with np.errstate(all="ignore"):
            sums = [
                np.asarray(total).astype(like.dtype) for total, like in zip(tally.metrics, read(variables))
            ]
        write(variables, sums)
        return self._metric_results() | counts

    def _metric_results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for metric in self.model.metrics:
            # A step of the user's own may leave Keras's tracker of the loss unused.
            if not (metric.name == "loss" and hasattr(metric, "count") and read([metric.count])[0] == 0):
                result = metric.result()
                results |= result if isinstance(result, dict) else {metric.name: result}
        return {name: np.asarray(value).tolist() for name, value in results.items()}

    def _set_learning_rate(self, finished_rounds: int) -> None:
        if (schedule := self._settings.client_learning_rate_fn) is not None:
            # It may be a tensor, as from one of Keras's schedules.
            rate = np.asarray(schedule(finished_rounds)).tolist()
            name = f"client_learning_rate_fn({finished_rounds})"
            set_learning_rate(self.model.optimizer, real_number(name, rate, may_be_zero=True))

    def _check(self, layout: Batch) -> None:
        check_batch(layout, self.model, self._input_spec)

    def _start_from(self, weights: ModelWeights, random: np.random.Generator) -> None:
        for variables, values in zip(self.variables, weights):
            write(variables, values)
        write(self._seeds, [np.array([random.integers(2**31), 0], seed.dtype) for seed in self._seeds])
        for layer in self._stateful:
            if getattr(layer, "stateful", False):
                layer.reset_states()

    def _epochs(self, data: Data, random: np.random.Generator) -> Iterator[Data]:
        for _ in range(self._settings.local_epochs):
            if self._settings.shuffle and isinstance(data, Arrays):
                yield replace(data, whole=data.rows(random.permutation(data.size)))
            else:
                yield data


def _batch_norm_statistics(model: KerasModel) -> set[int]:
    layers = (layer for layer in layers_of(model) if hasattr(layer, "moving_mean") and layer.trainable)
    return {id(weight) for layer in layers for weight in layer.non_trainable_weights}


def _check_one_optimizer(model: KerasModel) -> None:
    for name, value in vars(model).items():
        if is_optimizer(value) and value is not model.optimizer:
            cause = (
                f"the model has an optimiser of its own in `{name}`, whose state would pass between clients"
            )
            raise error("invalid-model-fn", "model_fn", cause, "Have train_step use self.optimizer.")


@contextmanager
def blaming(client: object) -> Iterator[None]:
    """Turns a complaint about data into a refusal that names the client."""
    try:
        yield
    except Misfit as misfit:
        raise _refusal(client, misfit) from misfit.__cause__
    except Exception as cause:
        # Some faults show only in values, such as a class number that the model does not have.
        if isinstance(cause, ValueError) or type(cause).__name__ in (
            "InvalidArgumentError",
            "UnimplementedError",
        ):
            raise _refusal(client, _rejected(cause)) from cause
        raise


def _refusal(client: object, misfit: Misfit) -> Error:
    return error("data-does-not-fit", f"client {client!r}", *misfit.args)


def _rejected(cause: Exception) -> Misfit:
    """Finds the one line that matters in the pages that Keras and TensorFlow write."""
    text = re.sub(r"\x1b\[\d+m", "", str(cause))
    lines = [line.strip() for line in re.split(r"(?m)^\s*\w+Error: ", text)[-1].splitlines()]
    lines = [line for line in lines if line and not line.startswith(("[[", "Exception encountered"))]
    # An op's complaint comes after its traceback; Keras's comes before its arguments.
    gist = lines[-1 if hasattr(cause, "error_code") else 0] if lines else type(cause).__name__
    return Misfit(
        f"the model cannot take its data ({shorten(gist, 200).rstrip('.')})",
        "Check the shapes, types and range of x and y against the model, its loss and its metrics.",
    )
