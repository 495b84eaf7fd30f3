"""A seeded slice of what the fuzzers do: each format, damaged at random, gives a result or a finding."""

import gzip
import json
import os
import random
import re
import shutil
import tarfile
import zipfile

import pytest
from hostile_files import capped, converts
from support import ROOT

DATA = ROOT / "tests/data"
MUTATIONS = int(os.environ.get("UNMOOR_MUTATIONS", "25"))
EDGES = [0, 1, -1, 3, 65, 1 << 16, (1 << 31) - 1, 1 << 40, (1 << 63) - 1, -(1 << 63)]


def copied(source):
    return lambda path: shutil.copytree(source, path) if source.is_dir() else shutil.copy(source, path)


def unzipped(source):
    """The checksums of a zip would catch every change before the readers of its members see it."""
    return lambda path: zipfile.ZipFile(source).extractall(path)


def tarred(path):
    with tarfile.open(path, "w") as archive:
        archive.add(DATA / "tensorflow/tf1_saved_model_pbtxt/model", "model")


def frozen(path):
    converts(
        shutil.copytree(ROOT / "examples/tiny_cnn", path.with_name("cnn")), "--output_frozen_graph", path
    )


FORMATS = {
    "saved_model": copied(ROOT / "examples/tiny_cnn"),
    "text": copied(DATA / "tensorflow/tf1_saved_model_pbtxt/model"),
    "frozen_graph": frozen,
    "checkpoint": copied(DATA / "tensorflow/tf1_cond_is_training"),
    "v1_checkpoint": copied(DATA / "tensorflow/tf1_v1_checkpoint"),
    "sliced_checkpoint": copied(DATA / "tensorflow/tf1_partitioned"),
    "h5": copied(DATA / "keras/tf115_lstm_h5/model.h5"),
    "keras": unzipped(DATA / "keras/tf213_cnn_keras/model.keras"),
    "pickle": copied(DATA / "pickles/tf28_windows.pkl"),
    "own_pickle": copied(DATA / "pickle_v1/keras3.pkl"),
    "saved_model_to_keras": copied(DATA / "pickles/tf28_windows.pkl"),
    "h5_to_keras": copied(DATA / "keras/old_h5_op_layers/model.h5"),
    "agent": unzipped(ROOT / "examples/cartpole.zip"),
    "pickled_agent": lambda path: path.write_bytes(
        gzip.decompress((DATA / "agents/ln_lstm.pkl.gz").read_bytes())
    ),
    "gzip": copied(DATA / "agents/ln_lstm.pkl.gz"),
    "zip": copied(DATA / "keras/keras_backslash_paths/model.keras"),
    "tar": tarred,
    "tflite": copied(DATA / "lite/lstm-flex-lists/model.tflite"),
    "tflite_quantised": copied(DATA / "lite/cnn-int8-io-int8/model.tflite"),
    "tflite_detector": copied(DATA / "lite/detection-fast/model.tflite"),
    "tfjs_graph": copied(DATA / "lite/tfjs-graph-while-if"),
    "tfjs_layers": copied(DATA / "lite/tfjs-layers-javascript-rnn"),
}


def mutated(rng, original):
    data, at = bytearray(original), rng.randrange(len(original))
    numbers = list(re.finditer(rb"(?<=[ \[])-?\d+", original))
    match rng.choice(["number", "number", "bytes", "bytes", "cut", "splice"]):
        case "number" if len(numbers) > 10:
            number = rng.choice(numbers)
            data[number.start() : number.end()] = b"%d" % rng.choice(EDGES)
        case "cut":
            del data[at:]
        case "splice":
            start = rng.randrange(len(data))
            piece = data[start : start + rng.randint(1, 40)]
            data[at : at + len(piece)] = piece
        case _:
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 48, 57, 127, 128, 255])
    return data


@pytest.mark.parametrize("name", FORMATS)
def test_a_mutated_file_gives_a_result_or_a_finding(name, tmp_path):
    rng, model, output = random.Random(name), tmp_path / "model", tmp_path / "mutated.onnx"
    FORMATS[name](model)
    options = json.loads((model / "case.json").read_text())["args"] if (model / "case.json").exists() else []
    options += ["--to", "keras"] if name.endswith("_to_keras") else []
    converts(model, *options)
    files = sorted(file for file in (model, *model.rglob("*")) if file.is_file())
    files = [file for file in files if file.name not in ("case.json", "io.npz")]
    refusals = 0
    for _ in range(MUTATIONS):
        original = (file := rng.choice(files)).read_bytes()
        file.write_bytes(mutated(rng, original))
        output.unlink(missing_ok=True)
        result = capped("convert", model, "-o", output, *options)
        assert output.exists() == (result.returncode == 0)
        refusals += result.returncode
        file.write_bytes(original)
    assert refusals > 0
