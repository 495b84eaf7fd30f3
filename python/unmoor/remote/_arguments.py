"""Checks a fit call on the caller's machine."""

from __future__ import annotations

import copy
import difflib
import inspect
from collections.abc import Iterator
from numbers import Integral
from typing import Any

from .. import _pickling
from .._findings import Error, error
from .._protocols import Callback, KerasModel
from ._flavour import Flavour

DATA = ("x", "y", "sample_weight", "validation_data")
# The arguments that may yield batches, and those that say how many make a pass.
STEPS = {"x": "steps_per_epoch", "validation_data": "validation_steps"}

_CLOUD_FIT = {
    "region": "pass address=, the Ray cluster in that region",
    "project_id": "pass address=, the Ray cluster in that project; storage takes its credentials from the "
    "environment",
    "image_uri": "pass pip=[...], or start the Ray cluster from that image, or run "
    "`python -m unmoor.remote remote_dir` in it",
    "distribution_strategy": "pass workers=N to train data-parallel",
    "job_spec": "pass workers=, num_cpus=, num_gpus= and resources=",
    "job_id": "remote_dir names the job, so use unmoor.remote.attach(remote_dir)",
}
_RAY_OPTIONS = ("address", "workers", "num_cpus", "num_gpus", "resources", "pip", "env", "retries")
_LEAST = {
    "epochs": 0,
    "initial_epoch": 0,
    "batch_size": 1,
    "validation_batch_size": 1,
    "steps_per_epoch": 1,
    "validation_steps": 1,
}
# What Keras's own callbacks keep from an earlier fit, and make anew in the next.
_LEFTOVERS: dict[str, dict[str, Any]] = {
    "CSVLogger": {"csv_file": None, "writer": None},
    "TensorBoard": {"_writers": {}, "_prev_summary_state": []},
}


def leaves(nest: object) -> Iterator[Any]:
    if isinstance(nest, (dict, list, tuple)):
        for item in nest.values() if isinstance(nest, dict) else nest:
            yield from leaves(item)
    elif nest is not None:
        yield nest


def check_count(name: str, value: object, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")


def check(flavour: Flavour, model: KerasModel, arguments: dict[str, Any]) -> None:
    known = _parameters(model)
    for name, value in arguments.items():
        if name not in known:
            raise TypeError(_unknown(name, known))
        if name in _LEAST and value is not None:
            check_count(name, value, _LEAST[name])
    if arguments.get("x") is None:
        raise TypeError("fit needs x, the training data")
    if not (model.compiled if flavour.is_keras_3 else model._is_compiled):
        raise ValueError("the model is not compiled: call model.compile(...) first")


def _parameters(model: KerasModel) -> list[str]:
    """The arguments of the model's `fit`, and of those that it hands its `**kwargs` to."""
    names: list[str] = []
    for base in type(model).__mro__:
        if "fit" in vars(base):
            found = list(inspect.signature(vars(base)["fit"]).parameters.values())[1:]
            names += [one.name for one in found if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
            if not any(one.kind == one.VAR_KEYWORD for one in found):
                break
    return names


def _unknown(name: str, known: list[str]) -> str:
    if name in _CLOUD_FIT:
        return f"{name} is an argument of cloud_fit. Instead, {_CLOUD_FIT[name]}"
    if name in _RAY_OPTIONS:
        return f"{name} is an option for Ray, so it is an argument of unmoor.remote.fit, not of pack"
    close = difflib.get_close_matches(name, [*known, *_RAY_OPTIONS, "overwrite"], n=1)
    return f"fit has no argument {name!r}" + (f". Did you mean {close[0]!r}?" if close else "")


def endless(name: str, cause: str = "the data never ends") -> Error:
    advice = f"Pass {STEPS[name]}, or state a dataset's length with tf.data.experimental.assert_cardinality."
    return error("endless-data", name, f"{cause}, and {STEPS[name]} is not given", advice)


def callback_list(flavour: Flavour, given: Any) -> list[Callback]:
    """The callbacks as a new, flat list."""
    kinds = flavour.keras.callbacks
    callbacks = list(leaves(given.callbacks if isinstance(given, kinds.CallbackList) else given))
    for index, callback in enumerate(callbacks):
        if isinstance(callback, type) or not hasattr(callback, "set_model"):
            raise TypeError(f"callbacks[{index}] is not a Keras callback: {callback!r}")
        for kind, fresh in _LEFTOVERS.items():
            if isinstance(callback, getattr(kinds, kind)):
                callbacks[index] = copy.copy(callback)
                vars(callbacks[index]).update(fresh)
    return callbacks


def pickled(model: KerasModel, callbacks: list[Callback], arguments: dict[str, Any]) -> bytes:
    """One pickle, so that a callback still shares its layers and variables with the model."""
    try:
        return _pickling.dumps({"model": model, "callbacks": callbacks, "arguments": arguments})
    except Exception as failure:
        named = [(f"callbacks[{index}] ({type(one).__name__})", one) for index, one in enumerate(callbacks)]
        for place, value in [("model", model), *named, *arguments.items()]:
            if not _pickles(value):
                raise _unpicklable(place, value, failure) from failure
        raise


def _pickles(value: object) -> bool:
    try:
        _pickling.dumps(value)
    except Exception:
        return False
    return True


def _unpicklable(place: str, value: object, failure: Exception) -> Error:
    advice = "Remove the object that cannot be pickled, or replace it with one that can."
    if place.startswith("callbacks"):
        advice = "Open files, locks and connections in on_train_begin, and not before."
        culprits = [name for name, held in vars(value).items() if not _pickles(held)]
        place += f", attribute {', '.join(culprits)}" if culprits else ""
    return error("unpicklable", place, f"it cannot be sent to another machine: {failure}", advice)
