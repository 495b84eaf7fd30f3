"""The Windows build, under Wine. .ci/envs/windows makes it."""

import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import keras
import numpy as np
import pytest
from support import ROOT, Converted, assert_same, convert, python_of

import unmoor

pytestmark = [pytest.mark.environment("windows"), pytest.mark.xdist_group("wine")]
HOME = python_of("windows").parent.parent


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def wine(folder, program, *args):
    variables = {key: value for key, value in os.environ.items() if not key.startswith(("PYTHON", "TF_USE"))}
    variables |= {
        "LC_ALL": "C.UTF-8",
        "WINEPREFIX": str(HOME / "prefix"),
        "WINEDEBUG": "-all",
        # TensorFlow needs a function that only conda's C runtime has.
        "WINEDLLOVERRIDES": "mscoree=;mshtml=;winedbg.exe=d;ucrtbase=n,b",
        "WINEPATH": ";".join(on_drive(HOME / part) for part in ("python", "python/Library/bin")),
        "PYTHONPATH": on_drive(HOME / "site"),
    }
    command = ["/usr/lib/wine/wine64", HOME / program, *args]
    return subprocess.run(
        command, cwd=folder, env=variables, input="", capture_output=True, text=True, timeout=900
    )


@pytest.mark.parametrize(
    "case",
    [
        "examples/tiny_cnn",
        "examples/cartpole.zip",
        "tests/data/tensorflow/tf1_v1_checkpoint",
        "a.keras",
        "a.h5",
    ],
)
def test_the_command_writes_what_it_writes_on_linux(case, tmp_path):
    source = tmp_path / "mon modèle" / Path(case).name
    source.parent.mkdir()
    if case.startswith("a."):
        keras.Sequential([keras.Input((8, 8, 32)), keras.layers.Conv2D(32, 3)]).save(source)
    else:
        (shutil.copytree if (ROOT / case).is_dir() else shutil.copy)(ROOT / case, source)
    (tmp_path / "é.onnx").write_text("an older file")
    result = wine(tmp_path, "unmoor.exe", "convert", on_drive(source), "-o", "é.onnx")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "é.onnx").read_bytes() == convert(source, tmp_path / "linux.onnx").path.read_bytes()


def test_the_command_replaces_a_saved_model_and_refuses_what_is_no_model(tmp_path):
    for _ in range(2):
        result = wine(
            tmp_path,
            "unmoor.exe",
            "convert",
            on_drive(ROOT / "examples/cartpole.zip"),
            "-o",
            "out",
            "--to=saved-model",
        )
        assert result.returncode == 0, result.stderr
    assert unmoor.inspect(tmp_path / "out").converts
    result = wine(tmp_path, "unmoor.exe", "convert", on_drive(ROOT / "LICENSE"), "-o", "m.onnx")
    assert (result.returncode, "not-a-model" in result.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_pickling_fails_without_install_and_works_with_it(tmp_path):
    ran = wine(tmp_path, "python/python.exe", on_drive(Path(__file__).with_name("pickle_on_windows.py")))
    assert ran.returncode == 0, ran.stderr
    result = json.loads((tmp_path / "result.json").read_text())
    assert (result["platform"], result["tensorflow"]) == ("win32", "2.8.4")
    assert all("ram://" in outcome for outcome in result["without"].values()), result
    assert result["with"] == {"cloudpickle": "same", "dill": "same", "deepcopy": "same"}

    recorded = np.load(tmp_path / "io.npz")
    try:
        model = pickle.loads((tmp_path / "model.pkl").read_bytes())
    finally:
        unmoor.uninstall()
    assert isinstance(model, keras.Model)
    assert int(model.optimizer.iterations) == 2
    for run in [
        model,
        Converted(tmp_path / "live.onnx"),
        convert(tmp_path / "model.pkl", tmp_path / "m.onnx"),
    ]:
        assert_same(np.reshape(run(recorded["x"]), (8, 8)), recorded["y"])
