"""Runs unmoor beside tf2onnx, OpenVINO's ovc and cp on the zoo, and prints Markdown tables.

Each tool starts as a new process and writes a new file, with its input in the page cache.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from measuring import Cost, header, measure, measure_in_turns, row, timed

TOOLS = Path(sys.executable).parent


def nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes(attribute.g)


def latencies(models: Sequence[Path], case: Path) -> list[float | None]:
    """The median milliseconds of each model on the recorded batch, taking turns. None if it does not load."""
    arrays, runners = np.load(case / "io.npz"), {}
    options = onnxruntime.SessionOptions()
    # An idle session's threads would otherwise spin, and slow the one being timed.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    names = ["x", "pos", "mask"]
    for model in models:
        try:
            session = onnxruntime.InferenceSession(model, options)
        except Exception:  # onnxruntime's errors share no base class
            continue
        runners[model] = session, {v.name: arrays[f"in_{names.index(v.name)}"] for v in session.get_inputs()}
    times: dict[Path, list[float]] = {model: [] for model in runners}
    deadline = time.perf_counter() + 4
    while time.perf_counter() < deadline or len(times[models[0]]) < 9:
        for model, (session, feed) in runners.items():
            _, seconds = timed(partial(session.run, None, feed))
            times[model].append(1000 * seconds)
    return [float(np.median(times[model])) if model in times else None for model in models]


def beside_a_copy(unmoor: Path, model: Path, output: Path) -> tuple[Cost, Cost]:
    """The costs of copying the weights once, and of converting. The converted file stays at `output`."""
    copy: list[str | Path] = ["cp", model.with_name("model.keras"), output]
    copied, own = measure_in_turns([copy, [unmoor, "convert", model, "-o", output]], 21, output)
    return copied, own


def over_copy(own: Cost, copied: Cost) -> str:
    return f"{own.seconds / copied.seconds:.2f}"


def saved_models(unmoor: Path, cases: Sequence[Path], scratch: Path) -> None:
    print(header("SavedModel", "unmoor", "Over cp", "tf2onnx", "ovc", "Peak MB: unmoor, tf2onnx, ovc"))
    results = [header("Result", "Nodes: unmoor, tf2onnx", "Latency: unmoor", "Latency: tf2onnx", "Ratio")]
    for case in cases:
        model = case / "saved_model"
        ours, theirs, xml = (scratch / folder / "m" for folder in "abc")
        copied, own = beside_a_copy(unmoor, model, ours)
        ovc = measure(
            [TOOLS / "ovc", model, "--output_model", xml.parent, "--compress_to_fp16=False"], 3, xml
        )
        tf2onnx = measure([*TF2ONNX, "--saved-model", model, "--output", theirs], 1, theirs)
        peaks = ", ".join(f"{cost.megabytes:.0f}" for cost in (own, tf2onnx, ovc))
        costs = (cost.beside(own) for cost in (tf2onnx, ovc))
        print(row(case.name, f"{own.seconds:.3g} s", over_copy(own, copied), *costs, peaks), flush=True)

        counts = ", ".join(str(len(list(nodes(onnx.load(path).graph)))) for path in (ours, theirs))
        mine, peer = latencies([ours, theirs], case)
        compared = (f"{peer:.3g} ms", f"{mine / peer:.2f}") if mine and peer else ("does not load", "")
        results.append(row(case.name, counts, f"{mine:.3g} ms", *compared))
    print(*results, sep="\n")


def keras_files(unmoor: Path, cases: Sequence[Path], scratch: Path) -> None:
    print(header(".keras", "unmoor", "Over cp", "tf2onnx", "Peak MB: unmoor, tf2onnx"))
    for case in cases:
        model, output = case / "model.keras", scratch / "a/m"
        copied, own = beside_a_copy(unmoor, model, output)
        peer = measure([*TF2ONNX, "--keras", model, "--output", output], 1, output)
        peaks = f"{own.megabytes:.0f}, {peer.megabytes:.0f}"
        times = f"{own.seconds:.3g} s", over_copy(own, copied), peer.beside(own)
        print(row(case.name, *times, peaks), flush=True)


def inspection(unmoor: Path, cases: Sequence[Path], _: Path) -> None:
    print(header("Inspecting", "unmoor inspect", "saved_model_cli show --all"))
    for case in cases:
        own = measure([unmoor, "inspect", case / "saved_model"], 9)
        peer = measure([TOOLS / "saved_model_cli", "show", "--all", "--dir", case / "saved_model"], 1)
        print(row(case.name, f"{own.seconds:.3g} s", peer.beside(own)), flush=True)


TF2ONNX = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17"]
TABLES = {"saved_model": saved_models, "keras": keras_files, "inspect": inspection}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unmoor", type=Path, help="a release build")
    parser.add_argument("zoo", type=Path, help="what make_zoo.py wrote")
    parser.add_argument("names", nargs="*", help="only these models")
    parser.add_argument("--table", choices=TABLES, action="append", help="only these tables")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    cases = [args.zoo / name for name in args.names] or sorted(args.zoo.iterdir())
    # Beside the zoo, so that every tool reads and writes on one disk.
    with tempfile.TemporaryDirectory(dir=args.zoo.parent) as scratch:
        for table in args.table or TABLES:
            TABLES[table](args.unmoor.resolve(), cases, Path(scratch))


if __name__ == "__main__":
    main()
