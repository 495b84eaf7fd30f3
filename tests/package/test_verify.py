import os
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from onnx import numpy_helper
from support import ROOT, refusal
from support import unmoor as command

import unmoor

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("ignore::unmoor.ModelWarning")
TINY_CNN = ROOT / "examples/tiny_cnn"


def two_branches(k):
    k.utils.set_random_seed(0)
    image, extra = k.Input((6, 6, 2), name="image"), k.Input((3,), name="extra")
    x = k.layers.Conv2D(4, 3, name="conv_a")(image)
    x = k.layers.ReLU()(k.layers.BatchNormalization()(x))
    x = k.layers.Conv2D(5, 2, activation="tanh", name="conv_b")(x)
    x = k.layers.Dense(6, name="dense_a")(k.layers.Flatten()(x))
    side = k.layers.Dense(6, name="side")(extra)
    return k.Model([image, extra], k.layers.Dense(2, name="head")(k.layers.Multiply()([x, side])))


def mismatch(*args, **options):
    with pytest.raises(unmoor.Error) as raised:
        unmoor.verify(*args, **options)
    assert raised.value.code == "mismatch", raised.value
    return raised.value.findings[0]


def spoil(file, size):
    """Changes the weights that have this many elements."""
    model = onnx.load(file)
    (tensor,) = (tensor for tensor in model.graph.initializer if np.prod(tensor.dims) == size)
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) + 0.25, tensor.name))
    onnx.save(model, file)


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
def test_the_layer_whose_weights_changed_is_named(k, tmp_path):
    model, file = two_branches(k), tmp_path / "model.onnx"
    unmoor.convert(model, file)
    assert unmoor.verify(model, file)["head"] < 1e-5
    for name in ["conv_a", "conv_b", "dense_a", "side", "head"]:
        layer = model.get_layer(name)
        weights = layer.get_weights()
        layer.set_weights([array + 0.25 for array in weights])
        assert mismatch(model, file).place == name
        layer.set_weights(weights)
    assert "call" not in vars(model.layers[-1])


def test_a_layer_inside_a_subclassed_model_is_named(tmp_path):
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = [keras.layers.LSTM(4, name="lstm"), keras.layers.Dense(3, name="last")]

        def call(self, x):
            return self.parts[1](self.parts[0](x) * 2) - 1

    model, file = Net(), tmp_path / "model.onnx"
    model(np.ones((1, 5, 2), np.float32))
    unmoor.convert(model, file)
    unmoor.verify(model, file)
    for layer in reversed(model.parts):
        layer.set_weights([array + 0.25 for array in layer.get_weights()])
        assert mismatch(model, file).place == layer.name


@pytest.mark.parametrize("form", ["saved_model", "model.keras", "old.h5"])
def test_files_are_run_in_their_own_library(form, tmp_path):
    model, source, file = (
        two_branches(tf_keras if form == "old.h5" else keras),
        tmp_path / form,
        tmp_path / "m.onnx",
    )
    model.export(source, verbose=False) if form == "saved_model" else model.save(source)
    options = {"inputs_as_nchw": ["image"], "rename_outputs": ["y"]}
    unmoor.convert(source, file, **options)
    assert list(unmoor.verify(source, file, **options)) == ["y"]
    spoil(file, 2 * 2 * 4 * 5)
    assert "conv_b" in mismatch(source, file, **options).place


def test_a_node_after_a_loop_and_a_branch_is_named(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 3), "x")
        looped = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.sin(y) + x), (0, x))[1]
        chosen = tf.cond(tf.reduce_sum(x) > 0, lambda: looped * 2, lambda: -looped)
        product = tf.matmul(chosen, v1.get_variable("w", (3, 7)), name="product")
        tf.tanh(product, name="y")
        session.run(v1.global_variables_initializer())
        unmoor.convert(session, tmp_path / "m.onnx")
        assert unmoor.verify(session, tmp_path / "m.onnx")["y:0"] < 1e-5
        prefix = v1.train.Saver().save(session, str(tmp_path / "ckpt/model"))
    spoil(tmp_path / "m.onnx", 21)
    assert mismatch(prefix, tmp_path / "m.onnx").place == "product (MatMul)"


def test_samples_are_what_is_run(tmp_path):
    spec, file = [tf.TensorSpec((None,))], tmp_path / "m.onnx"
    unmoor.convert(tf.function(lambda x: tf.minimum(x, 5.0) + x, input_signature=spec), file)
    unclipped = tf.function(lambda x: x + x, input_signature=spec)
    unmoor.verify(unclipped, file)
    for samples in [np.float32([1, 9]), [np.array([1, 9])], {"x": [1, 9]}, [1, 9]]:
        assert "differs in 1 of 2 values, by up to 4" in mismatch(unclipped, file, samples).cause
    with pytest.raises(unmoor.Error, match="no input 'z'"):
        unmoor.verify(unclipped, file, {"z": [1]})


@pytest.mark.parametrize(
    ("source", "file", "code"),
    [
        (TINY_CNN, "missing.onnx", "cannot-read"),
        (TINY_CNN, ROOT / "LICENSE", "run-failed"),
        (ROOT / "examples/cartpole.zip", "m.onnx", "cannot-verify"),
    ],
)
def test_what_cannot_be_compared_does_not_pass(source, file, code, tmp_path):
    unmoor.convert(source, tmp_path / "m.onnx")
    with pytest.raises(unmoor.Error) as raised:
        unmoor.verify(source, tmp_path / file)
    assert raised.value.code == code


def test_the_command_verifies_and_runs_no_module_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    folder = shutil.copytree(TINY_CNN, tmp_path / "mon modèle")
    (folder / "numpy.py").write_text("raise SystemExit(3)")
    result = command("convert", ".", "-o", "../m.onnx", "--verify", "--inputs-as-nchw", "image", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert "Verified scores" in result.stdout
    assert "cannot-verify" in refusal(ROOT / "examples/cartpole.zip", tmp_path / "agent.onnx", "--verify")


def test_the_command_says_what_verifying_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "pip install '.[verify]'" in refusal(TINY_CNN, tmp_path / "m.onnx", "--verify")
