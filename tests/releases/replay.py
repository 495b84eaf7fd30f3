"""Takes the recordings of releases by each route, and tells which outputs differ. Usage: [PATTERN ...]

A pattern such as `keras-3.*/masks-*` picks among the recordings of the whole matrix.
"""

import hashlib
import json
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf
from recordings import Recording
from releases import RECORDINGS
from support import Converted, as_feed
from upgraded import outputs_of

import unmoor
from unmoor import _core
from unmoor._findings import warn_of

ROUTES = ("onnx", "saved-model", "load_model")
# These hold a graph, and no description of layers.
ONLY_GRAPH = {"session", "signature", "export"}
OPTIONS_OF_PROBES = {"dot_causal": "causal", "inverted": "invert"}
# By the digest of what was written. Most ways of saving one model convert to the same bytes.
ANSWERS = {}


def options_of(recording):
    return {"weights": recording.folder / recording.options[1]} if recording.options else {}


def once(parts, compute):
    digest = hashlib.sha256(b"".join(parts)).digest()
    if digest not in ANSWERS:
        ANSWERS[digest] = compute()
    return ANSWERS[digest]


def through_onnx(recording, folder):
    path = folder / "model.onnx"
    unmoor.convert(recording.model, path, **options_of(recording))
    return once([path.read_bytes()], lambda: fed(recording, Converted(path)))


def fed(recording, run):
    """Before 3.12, the attention of Keras 3 takes a mask only for a batch of one, and so does its graph."""
    if (recording.case, recording.notes["way"]) != ("attention", "signature"):
        return run(*recording.inputs)
    rows = [run(*(x[at : at + 1] for x in recording.inputs)) for at in range(len(recording.inputs[0]))]
    return [np.concatenate(parts) for parts in zip(*rows, strict=True)]


def in_tensorflow(recording, path, inputs, outputs):
    loaded = tf.saved_model.load(path)

    def run(*arrays):
        feed = {name: tf.constant(as_feed(x)) for name, x in zip(inputs, arrays, strict=True)}
        results = loaded.signatures["serving_default"](**feed)
        return [results[name].numpy() for name in outputs]

    return fed(recording, run)


def through_saved_model(recording, folder):
    path = folder / "model"
    converted = unmoor.convert(recording.model, path, to="saved-model", **options_of(recording))
    ends = ([end.name for end in side] for side in (converted.inputs, converted.outputs))
    files = [file.read_bytes() for file in sorted(path.rglob("*")) if file.is_file()]
    return once(files, lambda: in_tensorflow(recording, path, *ends))


def through_load_model(recording, _):
    def run():
        model = unmoor.load_model(recording.model, **options_of(recording))
        return outputs_of(model, *map(as_feed, recording.inputs))

    parts = _core.upgrade.read(recording.model, None, options_of(recording), {}, (3, 15), False)
    warn_of(unmoor.Finding(**fields) for fields in json.loads(parts["warnings"]))
    arrays = (path.encode() + data.tobytes() for path, _, _, data in parts["arrays"])
    return once([parts["config"].encode(), *arrays, *parts["members"].values()], run)


def difference(got, want):
    """What is wrong with an output, if anything. Keras 3 gives some in other types of the same kind."""
    if got.shape != want.shape:
        return f"shape {got.shape}, not {want.shape}"
    if not np.allclose(got, want, rtol=1e-4, atol=2e-5):
        return f"off by {np.abs(got.astype(float) - want).max():.2g}"
    return None


def faults_in(recording, outputs, wanted):
    named = zip(recording.notes["names"], outputs, wanted, strict=True)
    return {name: fault for name, got, want in named if (fault := difference(np.asarray(got), want))}


def is_not_saved(recording, probe):
    """Whether the file lacks an option that the probe was built with, so that Keras loads it wrongly too."""
    if probe not in OPTIONS_OF_PROBES:
        return False
    config = recording.model.read_bytes()
    return f'"{OPTIONS_OF_PROBES[probe]}": true'.encode() not in config


def replay(recording, route):
    """The outcome (match, warned, not-saved, refused or mismatch), and what was said or is wrong."""
    run = {"onnx": through_onnx, "saved-model": through_saved_model, "load_model": through_load_model}[route]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            outputs = run(recording, Path(folder))
        except unmoor.Error as refusal:
            return "refused", "; ".join(f"{found.place}: {found.cause}" for found in refusal.findings)
        except tf.errors.UnimplementedError:
            return "refused", "TensorFlow has no kernel for it on a CPU"
    faults = faults_in(recording, outputs, recording.outputs)
    if faults and recording.notes["way"] == "signature":
        # Some layers do something else in a graph, and it is the graph that was saved.
        sides = {"in": recording.inputs, "out": recording.outputs}
        ends = ([f"{side}_{at:03}" for at in range(len(arrays))] for side, arrays in sides.items())
        faults = faults_in(recording, outputs, in_tensorflow(recording, recording.model, *ends))
    if not faults:
        return "match", ""
    if all(is_not_saved(recording, name.partition("[")[0]) for name in faults):
        return "not-saved", json.dumps(faults)
    codes = {each.message.code for each in caught if isinstance(each.message, unmoor.ModelWarning)}
    return "warned" if codes & {"uncertain-release", "changed-layer"} else "mismatch", json.dumps(faults)


def routes_of(recording):
    return ROUTES[:2] if recording.notes["way"] in ONLY_GRAPH else ROUTES


def replay_all(folders):
    outcomes = Counter()
    for folder in folders:
        recording = Recording(folder)
        for route in routes_of(recording):
            try:
                outcome, detail = replay(recording, route)
            except Exception as failure:
                outcome, detail = "mismatch", f"{type(failure).__name__}: {' '.join(str(failure).split())}"
            outcomes[outcome] += 1
            if detail:
                print(f"{outcome}: {folder.parent.name}/{folder.name} by {route}: {detail[:600]}", flush=True)
    return outcomes


def main(patterns):
    by_release = {}
    for path in sorted(path for pattern in patterns for path in RECORDINGS.glob(f"{pattern}/case.json")):
        by_release.setdefault(path.parents[1], []).append(path.parent)
    with multiprocessing.get_context("spawn").Pool() as pool:
        outcomes = sum(pool.imap(replay_all, by_release.values()), Counter())
    print(f"{sum(map(len, by_release.values()))} files of {len(by_release)} releases: {dict(outcomes)}")
    return 1 if outcomes["mismatch"] or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or ["*/*"]))
