"""Converts every model in a folder with no options, and compares each result with the model's own library.

The folder has one subfolder for each model. Its source.json, if there is one, names the `entry` to convert.
A model can hold code, so the libraries run without a network. That code can still write files.
The library's answers are kept in .answers beside each model.
"""

import argparse
import fnmatch
import json
import re
import select
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

Record = dict[str, Any]

SECONDS = 90
MOST_OUTPUTS = 12
FINDING = re.compile(r"^(error|warning)\[([a-z-]+)\]: (.*(?:\n  .*)*)", re.MULTILINE)
TRAINING_INPUT = re.compile(r"label|y_true|saver_filename|learning_rate|(^|/)(y_?|targets?):0$", re.I)
TRAINING_OUTPUT = re.compile(r"(loss|cost|accuracy|entropy)[^/]*$|ssim|^(save|gradients|adam)(_\d+)?/", re.I)


class Worker:
    """The process that runs models. It is kept between them, as importing TensorFlow is slow."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[str] | None = None

    def ask(self, job: Record) -> Record:
        if self.process is None:
            command = ["unshare", "-n", sys.executable, str(Path(__file__).with_name("own_library.py"))]
            self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            assert self.process.stdout
            if not self.process.stdout.readline():
                sys.exit("The worker did not start. `unshare -n` needs root, or `unshare -r` around it.")
        assert self.process.stdin and self.process.stdout
        print(json.dumps(job), file=self.process.stdin, flush=True)
        ready, _, _ = select.select([self.process.stdout], [], [], SECONDS)
        line = self.process.stdout.readline() if ready else ""
        if not line:
            self.stop()
            return {"error": "the process died" if ready else f"no answer in {SECONDS} s", "died": True}
        return dict(json.loads(line))

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None


def entry_of(folder: Path) -> Path:
    source = folder / "source.json"
    if not source.exists():
        return folder
    return folder / str(json.loads(source.read_text()).get("entry", "."))


def run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=SECONDS)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, -1, "", f"no answer in {SECONDS} s")


def why_junk(model: Record) -> str | None:
    """Tells from names and shapes that the result is not a prediction. This is a guess."""
    inputs, outputs = model["inputs"], model["outputs"]
    # These formats name their own inputs and outputs.
    if model["format"] not in ("checkpoint", "graphdef", "saved_model") or model["signatures"]:
        return None
    if not inputs:
        return "it has no input"
    if len(outputs) > MOST_OUTPUTS:
        return f"it gives {len(outputs)} outputs"
    for tensor in inputs:
        if TRAINING_INPUT.search(tensor["name"]):
            return f"it asks for {tensor['name']}"
    for tensor in outputs:
        if TRAINING_OUTPUT.search(tensor["name"]):
            return f"it gives {tensor['name']}"
    return None


def library_answer(job: Record, digest: str, cache: Path, worker: Worker) -> Record:
    """Has the library write its outputs, unless it has already answered for these inputs and outputs."""
    note = cache / f"{digest}.json"
    if not note.exists():
        cache.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps(worker.ask(job | {"step": "library"})))
    return dict(json.loads(note.read_text()))


def judge(model: Record, onnx: Path, cache: Path, worker: Worker) -> tuple[str, str]:
    """Gives the verdict on a model that converted, and its cause."""
    if junk := why_junk(model):
        return "junk", junk
    job = {key: model[key] for key in ("format", "file", "producer")}
    paired = [finding for finding in model["findings"] if finding["code"] == "paired-files"]
    job |= {"paired": paired[0]["cause"] if paired else "", "onnx": str(onnx), "cache": str(cache)}
    ran = worker.ask(job | {"step": "onnx"})
    if "digest" not in ran:
        return "invalid", ran["error"]
    if ran.get("random"):
        return "random", "two runs on the same inputs differ"
    job |= ran
    answer = library_answer(job, ran["digest"], cache, worker)
    if "error" in ran and "error" in answer:
        return "unverified", f"neither runs: {ran['error']} / {answer['error']}"
    if "error" in ran:
        return "invalid", ran["error"]
    if "error" in answer:
        return "unverified", answer["error"]
    difference = worker.ask(job | {"step": "compare"})
    if "error" in difference:
        return "wrong", difference["error"]
    return "match", difference["note"]


def score(folder: Path, unmoor: str, worker: Worker) -> Record:
    entry = entry_of(folder)
    with tempfile.TemporaryDirectory() as scratch:
        onnx = Path(scratch) / "x.onnx"
        converted = run(unmoor, "convert", entry, "-o", onnx)
        findings = FINDING.findall(converted.stderr)
        errors = [(code, text) for severity, code, text in findings if severity == "error"]
        record: Record = {"model": folder.name, "findings": findings}
        if converted.returncode == 1 and errors and all(code != "internal-error" for code, _ in errors):
            return record | {"verdict": "refused", "code": errors[0][0], "cause": errors[0][1].split("\n")[0]}
        if converted.returncode != 0:
            return record | {"verdict": "crashed", "cause": converted.stderr[-500:]}
        inspected = run(unmoor, "inspect", entry, "--json")
        if inspected.returncode != 0:
            return record | {"verdict": "crashed", "cause": f"inspect: {inspected.stderr[-500:]}"}
        model = json.loads(inspected.stdout)
        record |= {key: model[key] for key in ("format", "producer", "inputs", "outputs", "lambdas")}
        verdict, cause = judge(model, onnx, folder / ".answers", worker)
    return record | {"verdict": verdict, "cause": cause}


def print_tally(title: str, values: list[str]) -> None:
    print(f"\n{title} ({len(values)})")
    for value, count in Counter(values).most_common():
        print(f"{count:5} {value}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--unmoor", default="unmoor", help="the binary to score")
    parser.add_argument("--only", default="", help="score only subfolders whose name holds this glob")
    arguments = parser.parse_args()
    root = arguments.folder.resolve()
    scores = root / "scores.jsonl"

    # With --only, the other models keep their scores.
    records: dict[str, Record] = {}
    if arguments.only and scores.exists():
        records = {record["model"]: record for record in map(json.loads, scores.read_text().splitlines())}

    worker = Worker()
    try:
        for folder in sorted(root.iterdir()):
            if folder.is_dir() and fnmatch.fnmatch(folder.name, f"*{arguments.only}*"):
                record = records[folder.name] = score(folder, arguments.unmoor, worker)
                print(f"{record['verdict']:10} {folder.name} {record['cause'][:200]}", flush=True)
    finally:
        worker.stop()
        scores.write_text("".join(json.dumps(record) + "\n" for record in records.values()))

    print_tally("Verdicts", [record["verdict"] for record in records.values()])
    print_tally("Refusals", [record["code"] for record in records.values() if "code" in record])


if __name__ == "__main__":
    main()
