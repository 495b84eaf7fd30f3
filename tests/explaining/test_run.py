import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from support import BINARY, assert_same, unmoor
from tf_models import DATA, EXAMPLE, save, spec

IMAGES = np.random.default_rng(0).standard_normal((2, 12, 12, 1))


@pytest.fixture(autouse=True)
def _this_python_comes_first(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("ORT_DYLIB_PATH", raising=False)


@pytest.fixture(scope="module")
def scores():
    loaded = tf.saved_model.load(EXAMPLE)
    return loaded.signatures["serving_default"](image=np.float32(IMAGES))["scores"].numpy()


def test_every_way_to_give_a_value(scores, tmp_path):
    np.save(tmp_path / "a=b.npy", np.asfortranarray(IMAGES))
    np.savez_compressed(tmp_path / "all.npz", image=IMAGES)
    (tmp_path / "all.json").write_text(json.dumps({"image": IMAGES.tolist()}, indent=1), newline="\r\n")
    for value in [
        "image=a=b.npy",
        "a=b.npy",
        "all.npz",
        "image=all.npz",
        "all.json",
        f"image={IMAGES.tolist()}",
    ]:
        result = unmoor("run", EXAMPLE, "--input", value, "--save", "out.npz", cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        assert_same(np.load(tmp_path / "out.npz")["scores"], scores)


def test_it_prints_values_of_any_type(tmp_path):
    def function(word, count):
        return {"same": word, "many": count > 1, "half": tf.cast(count, tf.float16) / 2}

    model = save(
        tmp_path / "model", function, spec("word", None, dtype=tf.string), spec("count", dtype=tf.int32)
    )
    lines = unmoor("run", model, "-i", 'word=["é\\u001b"]', "-i", "count=3").stdout.splitlines()
    assert lines == ["half: float16 []", "1.5", "many: bool []", "true", "same: string [1]", '["é\\u001b"]']
    assert "[invalid-value]" in unmoor("run", model, "-i", 'word=["a"]', "-i", "count=2.5").stderr


def test_expect_reports_each_error_and_fails_on_a_mismatch(scores, tmp_path):
    np.save(tmp_path / "x.npy", IMAGES)
    for wanted, code, text in [
        (scores, 0, "ok"),
        (scores + 0.01, 1, "1.00e-2"),
        (scores * np.nan, 1, "inf"),
        (scores[0], 1, "shape"),
    ]:
        np.savez(tmp_path / "y.npz", scores=wanted)
        result = unmoor("run", EXAMPLE, "-i", "x.npy", "--expect", "y.npz", cwd=tmp_path)
        assert result.returncode == code and text in result.stdout


def test_a_mismatch_fails_though_nothing_reads_the_report(scores, tmp_path):
    np.savez(tmp_path / "io.npz", in_0=IMAGES, out_0=scores + 1)
    reading, writing = os.pipe()
    os.close(reading)
    command = [BINARY, "run", EXAMPLE, "-i", "io.npz", "--expect", "io.npz"]
    result = subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert result.returncode == 1 and "[mismatch]" in result.stderr


def test_one_file_can_hold_inputs_and_outputs_by_position():
    result = unmoor("run", "model", "-i", "io.npz", "--expect", "io.npz", cwd=DATA / "tf1_saved_model_pbtxt")
    assert result.returncode == 0 and result.stdout.startswith("ok")


def test_random_inputs_repeat():
    first, second = (unmoor("run", EXAMPLE, "--random") for _ in range(2))
    assert first.stdout == second.stdout and sum(
        json.loads(first.stdout.splitlines()[1])[0]
    ) == pytest.approx(1)


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ([], "no value was given for image"),
        (["-i", "imgae=[1]"], "Did you mean 'image'"),
        (["-i", "image=[[1, 2]]"], "takes image: float32 [batch, 12, 12, 1]"),
        (["-i", "image=[[1], 2]"], "different lengths"),
        (["-i", "image=nowhere.npy"], "nowhere.npy"),
    ],
)
def test_a_bad_value_is_explained(args, text):
    result = unmoor("run", EXAMPLE, *args)
    assert result.returncode == 1 and text in result.stderr


def test_the_runtime_is_found_by_its_variable_or_missed_clearly(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "pip install onnxruntime" in unmoor("run", EXAMPLE, "--random").stderr
    monkeypatch.setenv("ORT_DYLIB_PATH", str(tmp_path / "missing.so"))
    assert "[no-runtime]" in unmoor("run", EXAMPLE, "--random").stderr
    monkeypatch.setenv(
        "ORT_DYLIB_PATH", str(next(Path(onnxruntime.__path__[0], "capi").glob("libonnxruntime.*")))
    )
    assert unmoor("run", EXAMPLE, "--random").returncode == 0


def test_an_unreadable_file_of_expected_outputs_gets_advice_on_that_option(tmp_path):
    (tmp_path / "notes.txt").write_text("no arrays")
    result = unmoor("run", EXAMPLE, "--random", "--expect", tmp_path / "notes.txt")
    assert result.returncode == 1 and "Give --expect a .npz" in result.stderr
