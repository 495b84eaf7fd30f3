"""What OpenVINO, OpenCV and onnxruntime-web have got wrong, in those runtimes."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from support import BINARY, ROOT, SHARED, python_of, unmoor, with_package
from tf_models import save, spec

import unmoor as package

pytestmark = pytest.mark.environment("runtimes")
INSTALLED = python_of("runtimes").parent.parent
EVERYWHERE = pytest.mark.parametrize("runtime", ["openvino", "opencv", "onnxruntime-web"])
RNG = np.random.default_rng(0)
PADDED = np.int32([[3, 1, 4, 0, 0, 0], [0, 5, 0, 9, 2, 0], [6, 5, 3, 5, 8, 9], [0, 0, 0, 0, 0, 0]])


@pytest.fixture(autouse=True)
def runtimes(monkeypatch):
    monkeypatch.syspath_prepend(INSTALLED / "site")
    monkeypatch.setenv("NODE_PATH", str(INSTALLED / "node_modules"))


def check(source, runtime, folder, samples=None, **options):
    """The file that is made with these options gives the source's numbers in that runtime."""
    package.convert(source, folder / "m.onnx", **options)
    assert max(package.verify(source, folder / "m.onnx", samples, target=runtime).values()) < 1e-4


def on_tokens(function, masks=True):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((6,), dtype="int32")
    table = layers.Embedding(10, 4, keras.initializers.RandomNormal(stddev=1), mask_zero=masks)
    return keras.Model(tokens, function(table(tokens)))


@EVERYWHERE
def test_masked_layers_give_their_outputs_and_last_states(runtime, tmp_path):
    def both(x):
        return [
            *layers.LSTM(3, return_sequences=True, return_state=True)(x),
            layers.Bidirectional(layers.GRU(3))(x),
        ]

    check(on_tokens(both), runtime, tmp_path, PADDED)


@EVERYWHERE
@pytest.mark.parametrize("options", [{}, {"batch": 4}], ids=["open", "fixed"])
def test_recurrent_layers_that_read_one_sequence(runtime, options, tmp_path):
    def three(x):
        return layers.Concatenate()([layers.GRU(3, return_sequences=True)(x) for _ in range(3)])

    check(on_tokens(three, masks=False), runtime, tmp_path, PADDED, **options)


@pytest.mark.parametrize("runtime", ["openvino", "opencv"])
def test_the_gates_of_old_keras_load_with_the_target(runtime, tmp_path):
    model = on_tokens(layers.LSTM(3, recurrent_activation="hard_sigmoid"))
    check(model, runtime, tmp_path, PADDED, target=runtime)


@EVERYWHERE
def test_attention_from_a_saved_model(runtime, tmp_path):
    model = on_tokens(lambda x: layers.MultiHeadAttention(2, 3)(x, x), masks=False)
    model.export(tmp_path / "model", verbose=False)
    check(tmp_path / "model", runtime, tmp_path, PADDED)


@EVERYWHERE
def test_the_blocks_of_mobilenet_v3(runtime, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV3Small((64, 64, 3), weights=None, include_top=False)
    for norm in model.layers:
        norm.momentum = 0.0
    images = RNG.uniform(0, 255, (2, 64, 64, 3)).astype(np.float32)
    model(images, training=True)
    cut = keras.Model(model.input, model.get_layer("expanded_conv_4_add").output)
    package.convert(cut, tmp_path / "m.onnx")
    package.verify(cut, tmp_path / "m.onnx", images, target=runtime, atol=1e-3)


@EVERYWHERE
def test_local_response_with_a_bias_that_is_no_whole_number(runtime, tmp_path):
    model = save(tmp_path / "model", lambda x: tf.nn.lrn(x, 2, 1.5, 0.7, 0.6), spec("x", 1, 3, 3, 8))
    check(model, runtime, tmp_path)


def test_a_known_fault_is_found_by_verify_and_cured_by_the_target(tmp_path):
    model = save(tmp_path / "model", lambda x: tf.math.real(tf.signal.rfft(x)), spec("x", None, 16))
    with pytest.warns(package.ModelWarning, match="OpenVINO"):
        package.convert(model, tmp_path / "m.onnx")
    with pytest.raises(package.Error, match="openvino"):
        package.verify(model, tmp_path / "m.onnx", target="openvino")
    check(model, "openvino", tmp_path, target="openvino")


def test_the_command_verifies_in_the_target(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    monkeypatch.setenv("NODE_PATH", str(tmp_path))
    arguments = ["convert", ROOT / "examples/tiny_cnn", "-o", tmp_path / "m.onnx", "--verify"]
    result = unmoor(*arguments, "--target", "onnxruntime-web")
    assert result.returncode == 1 and "npm install onnxruntime-web" in result.stderr


@pytest.mark.shared_cases
def test_no_network_of_a_slice_of_the_shared_cases_differs_in_silence():
    sets = [SHARED / "cases/legacy", SHARED / "cases/reports"]
    command = [sys.executable, ROOT / "bench/portability.py", BINARY, *sets]
    paths = f"{ROOT / 'python'}:{INSTALLED / 'site'}"
    result = subprocess.run(command, env=with_package(PYTHONPATH=paths), capture_output=True, text=True)
    assert result.returncode == 0 and "| OpenVINO | Keras models |" in result.stdout, result.stderr
