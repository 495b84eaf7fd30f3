"""The ways in and out: options, containers, backends and bad input."""

import json
import pickle
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import support
import tensorflow as tf
import tf_keras
from keras_models import Draw, functional, small_model
from upgraded import assert_close, assert_upgrades, outputs_of, save, through_file

import unmoor
from unmoor._upgrade import load_bytes

X = Draw("files").floats(5, 4)
DATA = support.ROOT / "tests/data"


@pytest.fixture(scope="module")
def model():
    return small_model(tf_keras)


def test_the_result_converts_to_onnx_and_saves_again(model, tmp_path):
    upgraded = through_file(save(model, tmp_path, "h5"), tmp_path)
    assert_close(support.convert(tmp_path / "new.keras", tmp_path / "new.onnx")(X), outputs_of(model, X))
    upgraded.save(tmp_path / "again.keras")
    assert_close(outputs_of(keras.saving.load_model(tmp_path / "again.keras"), X), outputs_of(model, X))


def test_a_pickle_from_windows_loads_from_memory():
    recorded = np.load(DATA / "pickles/tf28_windows.npz")
    upgraded = load_bytes((DATA / "pickles/tf28_windows.pkl").read_bytes())
    assert_close(outputs_of(upgraded, recorded["in_0"]), [recorded["out_0"]])


def test_one_of_several_pickled_models_is_selected(model, tmp_path):
    path = tmp_path / "módels two.pkl"
    path.write_bytes(pickle.dumps({"actor": model, "critic": small_model(keras, 5)}))
    with pytest.raises(unmoor.Error, match="several-models"):
        unmoor.load_model(path)
    assert_close(outputs_of(unmoor.load_model(path, select="actor"), X), outputs_of(model, X))


def test_an_architecture_takes_weights_and_a_shape(model, tmp_path):
    architecture, weights = tmp_path / "model.json", tmp_path / "weights.h5"
    architecture.write_text(model.to_json())
    with pytest.raises(unmoor.Error, match="missing-weights"):
        unmoor.load_model(architecture)
    model.save_weights(weights)
    assert_close(outputs_of(unmoor.load_model(architecture, weights=weights), X), outputs_of(model, X))
    fixed = through_file(architecture, tmp_path, args=("--weights", weights, "--inputs", "x[5,4]"))
    assert fixed.input_shape == (5, 4)


def test_a_file_of_keras_3_is_passed_on_unchanged(tmp_path):
    path = save(small_model(keras), tmp_path, "keras")
    assert support.unmoor("convert", path, "-o", tmp_path / "copy", "--to", "keras").returncode == 0
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "copy") as new:
        assert {name: new.read(name) for name in new.namelist()} == {
            name: old.read(name) for name in old.namelist()
        }


def rewrite_config(path, change, version=None):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        change(config)
        file.attrs["model_config"] = json.dumps(config)
        file.attrs["keras_version"] = version or file.attrs["keras_version"]


def test_keras_1(tmp_path):
    model = Draw("keras 1").randomise(
        tf_keras.Sequential(
            [tf_keras.layers.Dense(3, "tanh", kernel_regularizer="l2", input_shape=(4,), name="d")]
        )
    )
    dense = {
        "name": "d",
        "output_dim": 3,
        "input_dim": 4,
        "batch_input_shape": [None, 4],
        "input_dtype": "float32",
        "bias": True,
    }
    dense |= {"init": "glorot_uniform", "activation": "tanh", "b_regularizer": None, "b_constraint": None}
    dense |= {
        "W_regularizer": {"name": "L1L2Regularizer", "l1": 0.0, "l2": 0.01},
        "W_constraint": {"name": "MaxNorm", "m": 2, "axis": 0},
    }
    path = save(model, tmp_path, "h5")
    rewrite_config(
        path, lambda config: config.update(config=[{"class_name": "Dense", "config": dense}]), "1.2.2"
    )
    for upgraded in assert_upgrades(model, path, X):
        assert float(upgraded.losses[0]) == pytest.approx(float(model.losses[0]))
        assert upgraded.layers[0].kernel_constraint.max_value == 2


def test_keras_2_2_upsamples_as_tensorflow_1(tmp_path):
    x = Draw("upsampling").floats(2, 3, 4, 2)
    path = save(
        functional(tf_keras, tf_keras.layers.UpSampling2D((2, 3), interpolation="bilinear"), x),
        tmp_path,
        "h5",
    )
    rewrite_config(path, lambda config: None, "2.2.4")
    want = tf.compat.v1.image.resize_bilinear(x, (6, 12))
    assert_close(outputs_of(through_file(path, tmp_path, needs_unmoor=True), x), [np.asarray(want)])


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"class_name": "Highway"}, "Keras 3 has no such layer"),
        ({"config": {"units": 3, "name": "first", "odd": 1}}, "option odd=1"),
    ],
)
def test_what_keras_3_cannot_express_is_named(change, told, model, tmp_path):
    path = save(model, tmp_path, "h5")
    rewrite_config(path, lambda config: config["config"]["layers"][1].update(change))
    message = " ".join(support.refusal(path, tmp_path / "new.keras").split())
    assert "unsupported-layer" in message
    assert "first (" in message
    assert told in message


@pytest.mark.parametrize(
    "option", [("--opset", "17"), ("--float16",), ("--outputs", "first"), ("--rename-inputs", "a")]
)
def test_options_for_onnx_are_refused(option, tmp_path):
    message = support.refusal(DATA / "keras/old_h5_groups/model.h5", tmp_path / "new.keras", *option)
    assert "unsupported-option" in message
    assert option[0] in message


def test_a_graph_is_no_keras_model(tmp_path):
    assert "TFSMLayer" in support.refusal(support.ROOT / "examples/tiny_cnn", tmp_path / "new.keras")


@pytest.mark.parametrize("name", ["keras_metadata.pb", "variables/variables.data-00000-of-00001"])
def test_a_damaged_saved_model_is_refused(name, model, tmp_path):
    path = save(model, tmp_path, "tf")
    content = (path / name).read_bytes()
    (path / name).write_bytes(b"\xff" * 4 + content[4:])
    assert "damaged-file" in support.refusal(path, tmp_path / "new.keras")
    with pytest.raises(unmoor.Error, match="damaged-file"):
        unmoor.load_model(path)


ON_JAX = """
import sys, keras, numpy as np, unmoor
arrays, model = np.load(sys.argv[2]), unmoor.load_model(sys.argv[1])
assert keras.backend.backend() == "jax"
model.train_on_batch(arrays["x"], arrays["y"])
np.testing.assert_allclose(model.predict(arrays["x"], verbose=0), arrays["after"], rtol=1e-3, atol=1e-4)
"""


@pytest.mark.slow
def test_training_goes_on_with_another_backend(tmp_path):
    d, layers = Draw("jax"), tf_keras.layers
    x, y = d.tokens(4, 5), d.floats(4, 2)

    def build(x):
        both = layers.Multiply()([layers.Embedding(6, 3, mask_zero=True)(x), layers.Embedding(6, 3)(x) * 2.0])
        return layers.Dense(2)(layers.LSTM(3, recurrent_activation="hard_sigmoid")(both))

    model = d.randomise(functional(tf_keras, build, x))
    model.compile(tf_keras.optimizers.SGD(0.3, momentum=0.9), "mse", run_eagerly=True)
    model.train_on_batch(x, -y)
    path = save(model, tmp_path, "h5")
    model.train_on_batch(x, y)
    np.savez(tmp_path / "io.npz", x=x, y=y, after=outputs_of(model, x)[0])
    command = [sys.executable, "-c", ON_JAX, path, tmp_path / "io.npz"]
    result = subprocess.run(
        command, env=support.with_package(KERAS_BACKEND="jax"), capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-1500:]
