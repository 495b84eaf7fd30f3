"""Converts folders of cases, and compares what other runtimes give for each file with what onnxruntime gives.

A case is a folder with a model, its case.json and its io.npz, as make_zoo.py writes them.
It exits with 1 if a whole network gives other numbers, and no warning named that runtime.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from measuring import header, row

from unmoor._verify.runtimes import RUNTIMES

Arrays = dict[str, Any]
TITLES = {"openvino": "OpenVINO", "opencv": "OpenCV", "onnxruntime-web": "onnxruntime-web"}
VERDICTS = ("matches", "does not run", "differs, with a warning", "differs")
LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN"}
SECONDS = 120


def serve(name: str, connection: Connection) -> None:
    # The runtimes print their errors as well as raising them.
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.dup2(null, 2)
    runtime = RUNTIMES[name]()
    connection.send(None)
    while True:
        job = connection.recv()
        try:
            connection.send(runtime.run(*job))
        except Exception as error:
            connection.send(" ".join(str(error).split()))


class Worker:
    """A runtime in a process of its own, since some files crash it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.start()

    def start(self) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(self.name, theirs), daemon=True)
        self.process.start()
        theirs.close()
        self.connection.recv()

    def run(self, *job: object) -> Any:
        """The outputs, or why there are none."""
        self.connection.send(job)
        try:
            if self.connection.poll(SECONDS):
                return self.connection.recv()
        except EOFError:
            pass
        self.process.kill()
        self.start()
        return "it crashes or hangs"


def inputs_of(folder: Path, case: Arrays, session: Any) -> Arrays:
    arrays = np.load(folder / "io.npz")
    own = {value.name: value.type[len("tensor(") : -1] for value in session.get_inputs()}
    choices = [case["inputs"], case.get("other_names", case)["inputs"], list(own)]
    names = next(choice for choice in choices if set(own) <= set(choice))
    inputs = {}
    for name, kind in own.items():
        array = arrays[f"in_{names.index(name)}"]
        array = array[0, ...] if "runs" in case else array
        if kind == "string":
            inputs[name] = np.asarray(np.char.decode(array) if array.dtype.kind == "S" else array, object)
        else:
            inputs[name] = array.astype("float32" if kind == "float" else kind)
    return inputs


def difference(got: Any, want: Any, case: Arrays) -> str | None:
    # OpenCV has no tensors without axes.
    if got.shape != want.shape and not got.size == want.size <= 1:
        return f"the shape {got.shape} in place of {want.shape}"
    if want.dtype.kind in "OSU" or not want.size:
        return None if np.array_equal(got.ravel(), want.ravel()) else "other texts"
    got, numbers = got.astype(float).reshape(want.shape), want.astype(float)
    rtol, atol = (1e-2, 1e-3) if want.dtype == np.float16 else (1e-3, case.get("atol", 1e-4))
    atol = max([atol, *(limit["max"] for limit in case.get("tolerance", []) if limit)])
    # Each of the two runtimes may be that far from the source.
    if np.allclose(got, numbers, 2 * rtol, 2 * atol, equal_nan=True):
        return None
    return f"off by {np.abs(got - numbers).max():.3g} of {np.abs(numbers).max():.3g}"


def convert(unmoor: Path | None, folder: Path, case: Arrays, output: Path, *more: str) -> str | None:
    """The warnings, if it converts. Without unmoor, tf2onnx does it."""
    command = [str(unmoor), "convert", case["model"], "-o", str(output), *case["args"], *more]
    if unmoor is None:
        tf2onnx = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17"]
        command = [*tf2onnx, "--saved-model", case["model"], "--output", str(output)]
    converted = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return converted.stderr if converted.returncode == 0 else None


def judge(
    worker: Worker, job: tuple[Path, Arrays, list[str]], wanted: Any, case: Arrays, warnings: str
) -> Any:
    results = worker.run(*job)
    if isinstance(results, str):
        return "does not run", results
    for got, want in zip(results, wanted, strict=True):
        if fault := difference(got, want, case):
            is_warned = re.search(rf"warning\[not-portable\][^\n]*{TITLES[worker.name]}", warnings)
            return "differs, with a warning" if is_warned else "differs", fault
    return "matches", ""


def kind_of(case: Arrays, ops: Counter[str]) -> str:
    if case["format"] in ("h5", "keras", "pickle", "tfjs_layers"):
        return "Keras models"
    return "other networks" if sum(ops[op] for op in LAYERS) > 1 else "graphs of single ops"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unmoor", type=Path)
    parser.add_argument("sets", type=Path, nargs="+", help="folders that hold cases")
    parser.add_argument("--only", default="*", help="only cases whose folder's name fits this glob")
    parser.add_argument("--runtime", choices=RUNTIMES, action="append")
    parser.add_argument("--targeted", action="store_true", help="convert with --target for each runtime")
    parser.add_argument("--format", help="only cases of this format")
    parser.add_argument("--tf2onnx", action="store_true", help="convert SavedModels with tf2onnx instead")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(4)
    tool = None if arguments.tf2onnx else arguments.unmoor.resolve()
    only_format = "saved_model" if arguments.tf2onnx else arguments.format
    workers = [Worker(name) for name in arguments.runtime or RUNTIMES]
    counts: Counter[tuple[str, str, str]] = Counter()
    for path in sorted(path for folder in arguments.sets for path in folder.glob("*/case*.json")):
        folder, case = path.parent, json.loads(path.read_text())
        if case["expect"] != "match" or not fnmatch.fnmatch(folder.name, arguments.only):
            continue
        if only_format and case["format"] != only_format:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, "model.onnx")
            warnings = convert(tool, folder, case, output)
            if warnings is None or "[random-output]" in warnings:
                continue
            session = onnxruntime.InferenceSession(output)
            inputs, names = inputs_of(folder, case, session), [value.name for value in session.get_outputs()]
            wanted = session.run(names, inputs)
            ops = Counter(node.op_type for node in onnx.load(output).graph.node)
            for worker in workers:
                if arguments.targeted:
                    warnings = convert(tool, folder, case, output, "--target", worker.name)
                verdict, cause = "does not run", "it is refused"
                if warnings is not None:
                    verdict, cause = judge(worker, (output, inputs, names), wanted, case, warnings)
                counts[worker.name, kind_of(case, ops), verdict] += 1
                if verdict != "matches":
                    line = [
                        worker.name,
                        verdict,
                        kind_of(case, ops),
                        folder.name,
                        cause[-300:],
                        " ".join(ops),
                    ]
                    print(*line, sep="\t", file=sys.stderr, flush=True)

    print(header("Runtime", "Cases", *map(str.capitalize, VERDICTS), flush_right=True))
    for runtime, kind in sorted({key[:2] for key in counts}):
        print(row(TITLES[runtime], kind, *(counts[runtime, kind, verdict] for verdict in VERDICTS)))
    sys.exit(any(verdict == "differs" and kind != "graphs of single ops" for _, kind, verdict in counts))


if __name__ == "__main__":
    main()
