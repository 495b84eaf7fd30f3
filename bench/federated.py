"""Times a simulated round beside TensorFlow Federated, and aggregation beside Flower; prints Markdown tables.

Each measurement is a new process. On first use, uv installs TensorFlow Federated under target/. Linux only.
"""

import argparse
import contextlib
import importlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from measuring import header, peak_memory, row, timed

TFF_ENVIRONMENT = Path(__file__).resolve().parent.parent / "target/tff-0.87"
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": "", "NO_GCE_CHECK": "true"}
QUIET |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

CLIENTS, BATCH, WIDTHS, ROUNDS = 10, 20, [64, 64, 10], 20
UPDATES, TENSORS, PARAMETERS = 100, 50, 25_000_000
MODEL_BYTES = PARAMETERS * 4


def simulate(module: str, examples: str) -> dict[str, float]:
    """The same script for both, but for the import."""
    tf, tff = importlib.import_module("tensorflow"), importlib.import_module(module)
    random = np.random.default_rng(0)
    features = random.normal(size=(CLIENTS, int(examples), WIDTHS[0])).astype("float32")
    labels = features[..., : WIDTHS[-1]].argmax(-1).astype("int32")
    clients = [
        tf.data.Dataset.from_tensor_slices(pair).batch(BATCH) for pair in zip(features, labels, strict=True)
    ]
    shapes = [WIDTHS[:2], WIDTHS[1:2], WIDTHS[1:], WIDTHS[2:]]
    weights = [random.normal(0, 0.1, shape).astype("float32") for shape in shapes]

    def model_fn() -> Any:
        layers = [tf.keras.layers.Dense(WIDTHS[1], "relu"), tf.keras.layers.Dense(WIDTHS[2])]
        return tff.learning.models.from_keras_model(
            tf.keras.Sequential([tf.keras.Input(WIDTHS[:1]), *layers]),
            loss=tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            input_spec=clients[0].element_spec,
            metrics=[tf.keras.metrics.SparseCategoricalAccuracy()],
        )

    start = time.perf_counter()
    process = tff.learning.algorithms.build_weighted_fed_avg(
        model_fn, tff.learning.optimizers.build_sgdm(0.1)
    )
    state = process.set_model_weights(process.initialize(), tff.learning.models.ModelWeights(weights, []))
    ends = []
    for _ in range(1 + ROUNDS):
        result = process.next(state, clients)
        state = result.state
        ends.append(time.perf_counter())
    loss = float(result.metrics["client_work"]["train"]["loss"])
    return {"first": ends[0] - start, "round": statistics.median(np.diff(ends)), "loss": loss}


def make_update(number: int) -> list[Any]:
    return [np.full(PARAMETERS // TENSORS, number + at, np.float32) for at in range(TENSORS)]


def aggregate_with_unmoor() -> dict[str, float]:
    from unmoor.federated import WeightedMean

    before = peak_memory()
    mean, adding = WeightedMean(make_update(0)), 0.0
    for number in range(UPDATES):
        adding += timed(partial(mean.add, make_update(number), number + 1))[1]
    result, finishing = timed(mean.finish)
    assert result is not None
    return {"seconds": adding + finishing, "bytes": peak_memory() - before, "mean": float(result[0][0])}


def aggregate_with_flower() -> dict[str, float]:
    """Flower's FedAvg takes all replies at once."""
    from flwr.app import ArrayRecord, MetricRecord, RecordDict
    from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

    before = peak_memory()
    replies = [
        RecordDict({"arrays": ArrayRecord(make_update(number)), "metrics": MetricRecord({"n": number + 1})})
        for number in range(UPDATES)
    ]
    result, seconds = timed(partial(aggregate_arrayrecords, replies, "n"))
    return {"seconds": seconds, "bytes": peak_memory() - before, "mean": float(result["0"].numpy()[0])}


JOBS: dict[str, Callable[..., dict[str, float]]] = {
    job.__name__: job for job in (simulate, aggregate_with_unmoor, aggregate_with_flower)
}


def measure(*job: object, python: str | Path = sys.executable) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("w") as output:
        result = Path(folder, "result.json")
        command = [python, __file__, "--job", result, *map(str, job)]
        child = subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | QUIET, start_new_session=True
        )
        try:
            child.wait()
        finally:
            # TensorFlow Federated leaves its worker running.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        if not result.exists():
            sys.exit(log.read_text())
        return dict(json.loads(result.read_text()))


def tff_python() -> Path:
    python, overrides = TFF_ENVIRONMENT / "bin/python", TFF_ENVIRONMENT / "overrides.txt"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", "3.11", str(TFF_ENVIRONMENT)], check=True)
    # The jaxlib that it pins is no longer published.
    overrides.write_text("jax==0.4.18\njaxlib==0.4.18\n")
    install = ["pip", "install", "--python", str(python), "--overrides", str(overrides)]
    subprocess.run([*uv, *install, "tensorflow-federated==0.87.0"], check=True)
    return python


def report_rounds() -> None:
    python = tff_python()
    print(f"A round of {CLIENTS} clients, MLP {WIDTHS}, batches of {BATCH}; median of {ROUNDS}")
    print(header("Examples per client", "Tool", "Build and first round", "Round", "Last loss"))
    for examples in (100, 600):
        ours = measure("simulate", "unmoor.federated.compat", examples)
        theirs = measure("simulate", "tensorflow_federated", examples, python=python)
        for name, cost in (("unmoor", ours), ("TensorFlow Federated 0.87", theirs)):
            each = f"{cost['round'] * 1000:.0f} ms ({cost['round'] / ours['round']:.1f}x)"
            print(row(examples, name, f"{cost['first']:.2f} s", each, f"{cost['loss']:.5f}"), flush=True)


def report_aggregation() -> None:
    print(
        f"\nThe mean of {UPDATES} updates of {PARAMETERS:,} float32 parameters; memory includes the updates"
    )
    print(header("Tool", "Per update", "Peak memory", "In models", "First mean"))
    ours = measure("aggregate_with_unmoor")
    for name, cost in (("unmoor", ours), ("Flower", measure("aggregate_with_flower"))):
        each = f"{cost['seconds'] / UPDATES * 1000:.0f} ms ({cost['seconds'] / ours['seconds']:.1f}x)"
        memory = f"{cost['bytes'] / 1e6:.0f} MB", f"{cost['bytes'] / MODEL_BYTES:.1f}"
        print(row(name, each, *memory, f"{cost['mean']:.5f}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["rounds", "aggregation"], help="Flower's aggregation needs 11 GB")
    parser.add_argument("--job", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        result, name, *rest = arguments.job
        Path(result).write_text(json.dumps(JOBS[name](*rest)))
        return
    if arguments.only != "aggregation":
        report_rounds()
    if arguments.only != "rounds":
        report_aggregation()


if __name__ == "__main__":
    main()
