"""Pickles and copies ResNet50 and MobileNetV2, with Adam's state, with and without unmoor; prints Markdown.

Each model is measured in a process of its own. Memory is read from /proc, so this needs Linux.
"""

import argparse
import copy
import ctypes
import gc
import json
import os
import pickle
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from measuring import header, peak_memory, restart_peak, row, timed

import unmoor

LIBRARIES = {"keras": "Keras 3", "tf_keras": "tf-keras"}
MODELS = ["ResNet50", "MobileNetV2"]
RUNS = 5
TURNS = 9


def make(library: str, name: str) -> Any:
    keras = import_module(library)
    model = getattr(keras.applications, name)(weights=None)
    model.compile(keras.optimizers.Adam(), "categorical_crossentropy")
    model.optimizer.build(model.trainable_variables)
    random = np.random.default_rng(0)
    for variable in state(model):
        if len(variable.shape):
            variable.assign(random.random(tuple(variable.shape), np.float32))
    return model


def state(model: Any) -> list[Any]:
    return [*model.weights, *model.optimizer.variables]


def seconds(work: Callable[[], object], runs: int) -> float:
    """The median."""
    times = []
    for _ in range(runs):
        gc.collect()
        times.append(timed(work)[1])
    return statistics.median(times)


def in_turns(work: Callable[[], object]) -> list[float]:
    """The median seconds with unmoor and without. Taking turns evens out a machine's slow spells."""
    switches = (unmoor.install, unmoor.uninstall)
    times = []
    for switch in switches * TURNS:
        switch()
        times.append(seconds(work, 1))
    return [statistics.median(times[side::2]) for side in (0, 1)]


def extra_memory(work: Callable[[], object]) -> int:
    """How far the resident set rises, with the result, in bytes."""
    gc.collect()
    # Freed memory that the allocator has kept would hide the rise.
    ctypes.CDLL(None).malloc_trim(0)
    before = restart_peak()
    work()
    return peak_memory() - before


def measure(model: Any, loading_runs: int) -> dict[str, float]:
    size = sum(np.asarray(variable).nbytes for variable in state(model))
    data = pickle.dumps(model, 5)
    figures: dict[str, float] = {"size": size}
    for protocol in (4, 5):
        figures[f"memory {protocol}"] = extra_memory(partial(pickle.dumps, model, protocol)) / size
        with Path(os.devnull).open("wb") as sink:
            figures[f"file {protocol}"] = extra_memory(partial(pickle.dump, model, sink, protocol)) / size
    buffers: list[pickle.PickleBuffer] = []
    figures["memory out"] = (
        extra_memory(lambda: pickle.dumps(model, 5, buffer_callback=buffers.append)) / size
    )
    if loading_runs:
        figures["loads"] = seconds(lambda: pickle.loads(data), loading_runs)
        figures["deepcopy"] = seconds(lambda: copy.deepcopy(model), loading_runs)
    return figures


def compare(library: str, name: str, is_full: bool) -> dict[str, dict[str, float]]:
    model = make(library, name)
    unmoor.install()
    for got, want in zip(state(pickle.loads(pickle.dumps(model))), state(model), strict=True):
        np.testing.assert_array_equal(got, want)
    ours = measure(model, RUNS)
    unmoor.uninstall()
    is_slow = library == "tf_keras"
    loading_runs = 0 if is_slow and name == "ResNet50" and not is_full else 1 if is_slow else 3
    theirs = measure(model, loading_runs)
    for protocol in (4, 5):
        ours[f"dumps {protocol}"], theirs[f"dumps {protocol}"] = in_turns(
            partial(pickle.dumps, model, protocol)
        )
    return {"ours": ours, "theirs": theirs}


def table(title: str, columns: dict[str, str], results: dict[str, Any], cell: Callable[..., str]) -> None:
    print(header(title, *columns.values()))
    for label, result in results.items():
        cells = (cell(result["ours"][key], result["theirs"].get(key)) for key in columns)
        print(row(f"{label}, {result['ours']['size'] / 1e6:.0f} MB", *cells))


def time_cell(ours: float, theirs: float | None) -> str:
    return f"{ours:.2f} s / " + (f"{theirs:.2f} s ({theirs / ours:.1f}x)" if theirs else "needs --full")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--full", action="store_true", help="also wait for tf-keras to load ResNet50: 4 minutes"
    )
    parser.add_argument(
        "--one", nargs=2, metavar=("LIBRARY", "MODEL"), help="print one model's figures as JSON"
    )
    args = parser.parse_args()
    if args.one:
        print(json.dumps(compare(args.one[0], args.one[1], args.full)))
        return
    quiet = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
    results = {}
    for library, label in LIBRARIES.items():
        for name in MODELS:
            command = [sys.executable, __file__, "--one", library, name, *(["--full"] * args.full)]
            results[f"{name}, {label}"] = json.loads(subprocess.check_output(command, env=quiet))
    times = {
        "dumps 5": "`dumps`, protocol 5",
        "dumps 4": "protocol 4",
        "loads": "`loads`",
        "deepcopy": "`deepcopy`",
    }
    table("Time: unmoor / Keras", times, results, time_cell)
    memory = {
        "file 5": "`dump`, protocol 5",
        "file 4": "protocol 4",
        "memory out": "`dumps`, out of band",
        "memory 5": "`dumps` with its result, protocol 5",
        "memory 4": "protocol 4",
    }
    title = "Extra memory over the state: unmoor / Keras"
    table(title, memory, results, lambda ours, theirs: f"{ours:.2f} / {theirs:.2f}")


if __name__ == "__main__":
    main()
