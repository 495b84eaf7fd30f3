"""All that training has changed by the end of an epoch: variables, random state and callbacks."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .._findings import Error, error
from .._fitting.optimisers import is_variable, recount, unique, variables_of
from .._protocols import Callback, KerasModel, Optimiser, Variable
from ._flavour import Flavour

# What Keras gives each callback anew.
_GIVEN = ("model", "_model", "params")
_LIBRARIES = ("keras", "tf_keras", "tensorflow", "jax", "torch", "numpy", "pandas", "unmoor", "builtins")


def _is_a(value: object, *names: str) -> bool:
    return any(base.__name__ in names and "keras" in base.__module__ for base in type(value).__mro__)


def optimisers(model: KerasModel) -> list[Optimiser]:
    """The compiled one, and those that the model or its layers hold, as a GAN does."""
    held = [value for layer in model._flatten_layers() for _, value in sorted(vars(layer).items())]
    held += [item for value in held if isinstance(value, (list, tuple)) for item in value]
    held += [item for value in held if isinstance(value, dict) for item in value.values()]
    kinds = ("BaseOptimizer", "_BaseOptimizer", "OptimizerV2", "BaseLossScaleOptimizer")
    return unique(value for value in (model.optimizer, *held) if _is_a(value, *kinds))


def _reachable(roots: list[object]) -> Iterator[Any]:
    """The user's objects that `roots` hold, in an order that is the same in every process."""
    seen: dict[int, object] = {}
    waiting = roots[::-1]
    while waiting:
        value = waiting.pop()
        if id(value) not in seen and not isinstance(value, (str, bytes, int, float, ModuleType)):
            seen[id(value)] = value
            yield value
            waiting += list(_held_by(value))[::-1]


def _held_by(value: object) -> Iterator[object]:
    owner = value if isinstance(value, (type, FunctionType)) else type(value)
    is_users = str(owner.__module__).split(".")[0] not in _LIBRARIES
    if isinstance(value, (list, tuple, dict)):
        yield from value.values() if isinstance(value, dict) else value
    elif isinstance(value, MethodType):
        yield from (value.__func__, value.__self__)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, FunctionType) and is_users:
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        yield from (value.__globals__.get(name) for name in value.__code__.co_names)
    elif (is_users and not _is_a(value, "Layer")) or _is_a(value, "Callback", "Loss"):
        yield from (held for _, held in sorted(getattr(value, "__dict__", {}).items()))
        yield from value.__bases__ if isinstance(value, type) else [type(value)]


def _outline(known: list[object]) -> list[object]:
    return [tuple(value.shape) if is_variable(value) else type(value).__name__ for value in known]


def cannot_resume(cause: str) -> Error:
    return error("cannot-resume", "model", cause, "Remove the bundle's `run` folder to train from the start.")


class State:
    """Saves and restores the state of training. It is created when training begins.

    Layers, variables and callbacks that exist by then are saved as positions in a list. References to them
    therefore point to the live objects again after a restore.
    """

    def __init__(self, flavour: Flavour, model: KerasModel, callbacks: list[Callback]) -> None:
        self._flavour, self._model, self._callbacks = flavour, model, callbacks
        fixed = ("Layer", "Callback", "Metric", "BaseOptimizer", "_BaseOptimizer", "OptimizerV2")
        self._anchors = [
            value
            for value in _reachable([model, *callbacks, model.loss])
            if is_variable(value) or isinstance(value, (type, FunctionType)) or _is_a(value, *fixed)
        ]
        self.unsaved: set[str] = set()

    def _variables(self) -> list[Variable]:
        found = [variable for metric in self._model.metrics for variable in metric.variables]
        # Layer by layer, since Keras 2 will not list the weights of a model that was never called itself.
        for layer in (one for top in self._anchors if _is_a(top, "Layer") for one in top._flatten_layers()):
            with suppress(ValueError):
                found += layer.variables
        for optimiser in optimisers(self._model):
            found += variables_of(optimiser, with_settings=True)
        if not self._flavour.is_keras_3:
            found.append(self._model._train_counter)
            generators: list[Any] = [
                getattr(layer, "_random_generator", None) for layer in self._model._flatten_layers()
            ]
            found += [one._generator.state for one in generators if getattr(one, "_generator", None)]
        return unique([*found, *filter(is_variable, self._anchors)])

    def _dumps(self, value: object, places: dict[int, int]) -> bytes:
        class Pickler(pickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if id(value) not in places and isinstance(value, io.IOBase):
                    raise pickle.PicklingError("an open file")
                return places.get(id(value))

        content = io.BytesIO()
        Pickler(content, 5).dump(value)
        return content.getvalue()

    def _known(self, variables: list[Variable]) -> list[object]:
        return [*self._anchors, *self._model._flatten_layers(), *optimisers(self._model), *variables]

    def save(self, more: dict[str, Any]) -> bytes:
        variables = self._variables()
        known = self._known(variables)
        places = {id(value): place for place, value in enumerate(known)}
        attributes = [
            {name: value for name, value in vars(callback).items() if name not in _GIVEN}
            for callback in self._callbacks
        ]
        try:
            callbacks = self._dumps(attributes, places)
        except Exception:
            for callback, held in zip(self._callbacks, attributes):
                self._drop_unpicklable(callback, held, places)
            callbacks = self._dumps(attributes, places)
        state = {
            "variables": [self._flavour.numpy(variable) for variable in variables],
            "outline": _outline(known),
            "callbacks": callbacks,
            "unsaved": sorted(self.unsaved),
            "random_state": self._flavour.random_state(),
            "stop_training": bool(self._model.stop_training),
        }
        return pickle.dumps({**state, **more}, 5)

    def _drop_unpicklable(self, callback: object, held: dict[str, Any], places: dict[int, int]) -> None:
        for name, value in list(held.items()):
            try:
                self._dumps(value, places)
            except Exception:
                del held[name]
                # on_train_begin opens these again.
                if not isinstance(value, io.IOBase) and not _is_a(
                    callback, "CSVLogger", "TensorBoard", "ProgbarLogger"
                ):
                    self.unsaved.add(f"{type(callback).__name__}.{name}")

    def restore(self, state: dict[str, Any]) -> None:
        variables = self._variables()
        known = self._known(variables)
        if _outline(known) != state["outline"]:
            raise cannot_resume(
                "the saved training state does not fit the model, perhaps because a callback compiled the "
                "model again"
            )
        for variable, value in zip(variables, state["variables"]):
            variable.assign(value)
        for optimiser in optimisers(self._model) if self._model.run_eagerly else ():
            recount(optimiser)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return known[place]

        for callback, held in zip(self._callbacks, Unpickler(io.BytesIO(state["callbacks"])).load()):
            vars(callback).update(held)
        self._flavour.set_random_state(state["random_state"])
        self._model.stop_training = state["stop_training"]

    def open_files(self) -> list[io.IOBase]:
        held = [value for callback in self._callbacks for value in vars(callback).values()]
        return [
            value for value in held if isinstance(value, io.IOBase) and not value.closed and value.writable()
        ]
