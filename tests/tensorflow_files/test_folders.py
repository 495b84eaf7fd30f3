"""Models in folders as people leave them."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert, inspect, refusal
from tf_models import EXAMPLE, graph_file, v1


@pytest.fixture
def run(tmp_path):
    """A folder with the checkpoints of steps 9 and 10, each of which multiplies by its step."""
    with tf.Graph().as_default(), v1.Session() as session:
        weight = tf.Variable(0.0)
        tf.multiply(v1.placeholder(tf.float32, [], "x"), weight, "y")
        saver = v1.train.Saver()
        for step in (9, 10):
            session.run(weight.assign(step))
            saver.save(session, str(tmp_path / "run/m"), step)
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("state", "fault"),
    [
        (b'model_checkpoint_path: "/home/me/m-11"', "names 'm-11', which is not there"),
        (b'model_checkpoint_path: "m-', "is damaged"),
        (b"\0" * 40, "is damaged"),
        (b"", "is damaged"),
    ],
)
def test_a_checkpoint_file_that_cannot_be_followed_draws_a_warning(run, state, fault, tmp_path):
    output = tmp_path / "m.onnx"
    assert convert(run, output).messages == ""
    (run / "checkpoint").write_bytes(state)
    warning = f"[chosen-checkpoint]: the file 'checkpoint' {fault}, so the weights were taken from 'm-10'"
    for place in (run, run / "checkpoint"):
        converted = convert(place, output)
        assert warning in converted.messages
        assert converted(np.float32(1)) == [10]
    assert convert(run / "m-9", output).messages == ""

    for file in run.glob("m-9.*"):
        file.unlink()
    (run / "m-10.meta").rename(run / "graph.meta")
    assert warning in convert(run / "graph.meta", output).messages


def test_a_keras_3_model_that_tensorflow_saved_finds_its_weights(tmp_path):
    layers = [keras.layers.Dense(3, bias_initializer="random_normal") for _ in range(2)]
    model = keras.Sequential([keras.Input([3]), *layers, keras.layers.BatchNormalization()])
    tf.saved_model.save(model, tmp_path / "model")
    x = np.float32([[1, -2, 3]])
    assert_same(convert(tmp_path / "model", tmp_path / "m.onnx")(x)[0], model(x).numpy())


def test_a_frozen_graph_may_be_named_like_a_saved_model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    with graph_file(folder / "saved_model.pb"):
        tf.negative(v1.placeholder(tf.float32, [], "x"), "y")
    assert inspect(folder)["format"] == "graphdef"
    assert convert(folder, tmp_path / "m.onnx")(np.float32(2)) == [-2]


def test_variables_may_lie_beside_the_graph(tmp_path):
    wanted = convert(EXAMPLE, tmp_path / "m.onnx").proto
    folder = shutil.copytree(EXAMPLE / "variables", tmp_path / "flat")
    shutil.copy(EXAMPLE / "saved_model.pb", folder)
    for place in (folder, *folder.iterdir()):
        assert convert(place, tmp_path / "m.onnx").proto == wanted, place


def test_a_numbered_folder_hides_no_model(tmp_path):
    top = tmp_path / "top"
    (top / "2024").mkdir(parents=True)
    (top / "2024/notes.txt").write_text("no model")
    for version in ("9", "10"):
        shutil.copytree(EXAMPLE, top / version)
    assert inspect(top)["file"] == str(top / "10/saved_model.pb")
    shutil.copytree(EXAMPLE, top / "final")
    message = refusal(top, tmp_path / "m.onnx")
    assert "[several-models]: this folder or archive holds 2 models" in message
    assert "10/saved_model.pb" in message
    for version in ("9", "10"):
        shutil.rmtree(top / version)
    assert inspect(top)["file"] == str(top / "final/saved_model.pb")
