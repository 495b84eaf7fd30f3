"""Times packing and a remote epoch, and measures the memory of spooling. Prints Markdown tables.

python bench/remote.py [--gigabytes 2] [--only packing|spooling|epoch]

It needs Linux, `unmoor[ray]` from a release build, and twice that much room in the temporary folder.
"""

import argparse
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
from measuring import header, peak_memory, restart_peak, row, timed

import unmoor.remote

WIDTH = 1024


def network(hidden: int) -> Any:
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(hidden, "relu"), keras.layers.Dropout(0.1), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((WIDTH,)), *layers])
    model.compile("adam", "mse")
    return model


def data(rows: int, seed: int = 0) -> tuple[Any, Any]:
    x = np.random.default_rng(seed).random((rows, WIDTH), np.float32)
    return x, x[:, :1].copy()


def table(title: str, columns: list[str], *rows: list[str]) -> None:
    print(f"### {title}", header(*columns), *(row(*cells) for cells in rows), "", sep="\n", flush=True)


def packing(folder: Path, size: int) -> None:
    model, (x, y) = network(8), data(size // (4 * WIDTH))

    def save(target: Path) -> None:
        np.save(target / "x.npy", x)
        np.save(target / "y.npy", y)

    ways: list[Callable[[Path], None]] = [save, partial(unmoor.remote.pack, model, x=x, y=y)]
    seconds: list[list[float]] = [[], []]
    for _ in range(5):
        for way, taken in zip(ways, seconds, strict=True):
            (folder / "packed").mkdir()
            taken.append(timed(partial(way, folder / "packed"))[1])
            shutil.rmtree(folder / "packed")
    plain, ours = map(statistics.median, seconds)
    table(
        "Packing (median of 5)",
        ["Arrays", "`numpy.save`", "`pack`", "Ratio"],
        [f"{size / 1e9:g} GB", f"{plain:.2f} s", f"{ours:.2f} s", f"{ours / plain:.2f}"],
    )


def spooling(folder: Path, size: int) -> None:
    model, rows = network(8), []
    for batch_size in (64, 2048):
        steps = size // (4 * WIDTH * batch_size)

        def batches(steps: int = steps, batch_size: int = batch_size) -> Iterator[tuple[Any, Any]]:
            yield from (data(batch_size, seed) for seed in range(steps))

        spool = partial(unmoor.remote.pack, model, folder / "spooled", x=batches(), steps_per_epoch=steps)
        before = restart_peak()
        _, seconds = timed(spool)
        extra = peak_memory() - before
        stored = sum(path.stat().st_size for path in folder.glob("spooled/call/*.shard"))
        shutil.rmtree(folder / "spooled")
        batch = f"{4 * WIDTH * batch_size / 1e6:.2f} MB"
        rows.append([f"{stored / 1e9:.2f} GB", batch, f"{extra / 1e6:.0f} MB", f"{seconds:.1f} s"])
    table("Spooling a generator", ["Stored", "Batch", "Extra memory at the peak", "Time"], *rows)


def clock() -> Any:
    """Logs the time from the end of one epoch to the end of the next, which takes in the commit."""
    ends = [time.perf_counter()]

    def log(epoch: int, logs: dict[str, float]) -> None:
        ends.append(time.perf_counter())
        logs["seconds"] = ends[-1] - ends[-2]

    return keras.callbacks.LambdaCallback(on_epoch_end=log)


def epoch(folder: Path, size: int) -> None:
    x, y = data(50_000)
    call = {"x": x, "y": y, "batch_size": 128, "epochs": 8, "verbose": 0}
    local = network(512).fit(**call, callbacks=[clock()])
    _, remote = unmoor.remote.fit(network(512), folder / "job", **call, callbacks=[clock()]).result()
    # The first epoch traces the model.
    here, there = (statistics.median(history.history["seconds"][1:]) for history in (local, remote))
    cells = [
        f"{network(512).count_params():,}",
        f"{here:.2f} s",
        f"{there:.2f} s",
        f"{there / here - 1:+.1%}",
    ]
    table(
        "An epoch (median of 7)",
        ["Parameters", "Local", "On a local Ray, with its commit", "Difference"],
        cells,
    )


def main() -> None:
    parts = {part.__name__: part for part in (spooling, packing, epoch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in [arguments.only] if arguments.only else parts:
            parts[name](Path(folder), int(arguments.gigabytes * 1e9))


if __name__ == "__main__":
    main()
