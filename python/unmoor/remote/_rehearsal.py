"""Records the batches that `fit` would read, for data that cannot be sent to another machine.

It runs Keras's own training loop on a dummy model whose steps only record their batches. Versions and
backends differ in when they start a pass, which batches they peek at, how they shuffle and when they call a
Sequence's hooks. Running the real loop reproduces all of that without having to know it.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from .._protocols import KerasModel
from . import _steps
from ._arguments import endless
from ._flavour import Flavour
from ._spool import Recorder

# A source that neither states its length nor is given steps must end within these, in each pass.
MOST_BATCHES = 50_000
MOST_BYTES = 4 << 30

_LOOP_ARGUMENTS = ("epochs", "initial_epoch", "validation_freq")
_SOURCE_ARGUMENTS = {
    "x": ("steps_per_epoch", "shuffle", "class_weight"),
    "validation_data": ("validation_steps",),
}


def own_copy(sequence: object) -> object:
    """Copies a Sequence, so that its hooks do not change the caller's. Open and mapped files are shared."""
    twin = object.__new__(type(sequence))
    memo: dict[int, Any] = {id(sequence): twin}
    for name, value in vars(sequence).items():
        vars(twin)[name] = value
        if not isinstance(value, np.memmap):
            with suppress(Exception):
                vars(twin)[name] = copy.deepcopy(value, memo)
    return twin


def rehearse(
    flavour: Flavour,
    model: KerasModel,
    arguments: dict[str, Any],
    sources: dict[str, tuple[object, Recorder]],
    unbounded: set[str],
) -> None:
    epoch, size_before = 0, dict.fromkeys(sources, 0)

    def begin_epoch(index: int, logs: object) -> None:
        nonlocal epoch
        epoch = index
        size_before.update({name: recorder.size for name, (_, recorder) in sources.items()})

    def recording(name: str) -> Callable[..., object]:
        def step(*given: Any) -> Any:
            batches, ended = _steps.take(flavour, stand_in, given[-1])
            for batch in batches if name in sources else ():
                recorder = sources[name][1]
                count = recorder.add(epoch, batch, given[-1])
                if name in unbounded and (
                    count > MOST_BATCHES or recorder.size - size_before[name] > MOST_BYTES
                ):
                    limits = f"{MOST_BATCHES:,} batches or {MOST_BYTES >> 30} GiB"
                    raise endless(name, f"one pass over the data has not ended within {limits}")
            if ended:
                raise StopIteration
            return _steps.idle_result(given, {})

        return step

    with flavour.keeping_random_state():
        stand_in = _stand_in(flavour, model, recording("x"), recording("validation_data"))
    wanted = [*_LOOP_ARGUMENTS, *(key for name in sources for key in _SOURCE_ARGUMENTS[name])]
    call = {"x": np.zeros((1, 1), np.float32), **({} if "x" in sources else {"shuffle": False})}
    call.update({key: arguments[key] for key in wanted if key in arguments})
    call.update({name: source for name, (source, _) in sources.items()})
    counter = flavour.keras.callbacks.LambdaCallback(on_epoch_begin=begin_epoch)
    with warnings.catch_warnings():
        # Keras says this of its own default.
        warnings.filterwarnings("ignore", "`shuffle=True` was passed")
        stand_in.fit(**call, verbose=0, callbacks=[counter])


def builds_from_data(flavour: Flavour, model: KerasModel) -> bool:
    """Whether `fit` will start a pass only to build the model, as it does on JAX and PyTorch."""
    if flavour.backend == "tensorflow":
        return False
    parts = [*model._flatten_layers(), model._compile_loss, model._compile_metrics]
    return not all(part.built for part in parts if part is not None)


def _stand_in(
    flavour: Flavour, model: KerasModel, train: Callable[..., object], test: Callable[..., object]
) -> KerasModel:
    peeks = [builds_from_data(flavour, model)]

    class StandIn(flavour.keras.Model):  # type: ignore[name-defined,misc]
        def make_train_function(self, force: bool = False) -> Callable[..., object]:
            self.train_function = train
            return train

        def make_test_function(self, force: bool = False) -> Callable[..., object]:
            self.test_function = test
            return test

        def get_metrics_result(self) -> dict[str, Any]:
            return {}

        def _symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
            if peeks and peeks.pop():
                batches = next(iter(iterator))[-1]
                next(iter(batches))

    stand_in = StandIn(name="stand_in")
    steps = _steps.per_call(flavour, model)
    stand_in.compile(optimizer=flavour.keras.optimizers.SGD(name="idle"), steps_per_execution=steps)
    stand_in.built = True
    return stand_in
