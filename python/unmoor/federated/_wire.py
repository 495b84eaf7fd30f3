"""What travels between a Flower server and its sites: arrays and numbers, never a pickle."""

from __future__ import annotations

import io
import json
import math
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, MetricRecord, RecordDict

from ._keras import Array
from ._layout import Batch, Spec, as_batch, paths
from ._learner import Report
from ._state import ModelWeights, State
from ._steps import Tally

_VERSION = 1
_MOST_VALUES_IN_AN_EXAMPLE = 2**28


class Failure(IntEnum):
    """Why a site has no report. The text of an exception could quote its data, and stays in its log."""

    OTHER = 1
    DATA = 2
    MODEL = 3
    VERSION = 4


_CAUSES = {
    Failure.OTHER: "it raised an exception",
    Failure.DATA: "its data does not fit the model",
    Failure.MODEL: "its model differs from the server's",
    Failure.VERSION: "its version of unmoor uses a different message format than the server's",
}


class Unusable(Exception):
    """A reply holds no report. The argument says why."""


def pack_task(state: State) -> RecordDict:
    weights = {name: _pack(arrays) for name, arrays in state.global_model_weights._asdict().items()}
    return RecordDict({**weights, "numbers": MetricRecord({"version": _VERSION, "round": state.round})})


def is_readable(content: Any) -> bool:
    return bool(content["numbers"]["version"] == _VERSION)


def unpack_task(content: Any) -> State:
    weights = ModelWeights(_unpack(content["trainable"]), _unpack(content["non_trainable"]))
    return State(content["numbers"]["round"], weights, [])


def pack_failure(failure: Failure) -> RecordDict:
    return RecordDict({"numbers": MetricRecord({"version": _VERSION, "failure": int(failure)})})


def pack_report(report: Report, layout: Batch | None) -> RecordDict:
    """The layout goes as arrays of no rows. The server needs it to build the same metrics."""
    tally = report.tally
    numbers = MetricRecord({"version": _VERSION, "examples": tally.examples, "batches": tally.batches})
    empties = {json.dumps(path): FlowerArray(_empty(spec)) for path, spec in paths(layout)}
    records = {
        "update": _pack(report.update),
        "metrics": _pack(tally.metrics),
        "layout": ArrayRecord(empties),
    }
    return RecordDict({**records, "numbers": numbers})


def unpack_report(content: Any) -> tuple[Report, Batch | None]:
    try:
        numbers = content["numbers"]
        if "failure" in numbers or not is_readable(content):
            raise Unusable(_CAUSES[numbers.get("failure", Failure.VERSION)])
        counts = numbers["examples"], numbers["batches"]
        if not all(isinstance(count, int) and count >= 0 for count in counts):
            raise ValueError("its counts are not whole numbers")
        tally = Tally(
            *counts, [array.astype(float, casting="same_kind") for array in _unpack(content["metrics"])]
        )
        specs = [(json.loads(path), _spec(_array(empty))) for path, empty in content["layout"].items()]
        return Report(_unpack(content["update"]), tally), as_batch(_nested(specs)) if counts[0] else None
    except Unusable:
        raise
    except Exception as cause:
        raise Unusable(f"its reply is malformed ({type(cause).__name__}: {str(cause)[:200]})") from cause


def _pack(arrays: Sequence[Array]) -> ArrayRecord:
    return ArrayRecord({str(at): FlowerArray(np.asarray(array)) for at, array in enumerate(arrays)})


def _unpack(record: Any) -> list[Array]:
    return [_array(record[str(at)]) for at in range(len(record))]


def _array(packed: Any) -> Array:
    return np.asarray(np.lib.format.read_array(io.BytesIO(packed.data), allow_pickle=False))


def _empty(spec: Spec) -> Array:
    """A size of 0 stands for any size."""
    sizes = [size or 0 for size in (spec.shape or ())[1:]]
    return np.empty((0, *sizes) if spec.shape else (), "S1" if spec.dtype == "string" else spec.dtype)


def _spec(empty: Array) -> Spec:
    if math.prod(size or 1 for size in empty.shape) > _MOST_VALUES_IN_AN_EXAMPLE:
        raise ValueError(f"one example would have the shape {empty.shape[1:]}")
    return Spec(tuple(size or None for size in empty.shape) or None, Spec.of(empty).dtype)


def _nested(leaves: list[tuple[list[Any], Spec]]) -> Any:
    """The inverse of `paths`."""
    if not leaves[0][0]:
        return leaves[0][1]
    groups: dict[Any, list[tuple[list[Any], Spec]]] = {}
    for (key, *rest), leaf in leaves:
        groups.setdefault(key, []).append((rest, leaf))
    branches = {key: _nested(group) for key, group in groups.items()}
    return tuple(branches.values()) if all(isinstance(key, int) for key in branches) else branches
