"""Weights as people keep them: beside an architecture, in a checkpoint, or in an odd layout."""

import io
import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, assert_converts, both_libraries, functional, rewrite_zip, save, small_model
from support import ROOT, assert_same, convert, refusal

import unmoor

X = Draw("rows").floats(3, 4)


def halves(model, folder, name="net"):
    folder.mkdir(exist_ok=True)
    architecture, weights = folder / f"{name}.json", folder / f"{name}.weights.h5"
    architecture.write_text(model.to_json())
    model.save_weights(weights)
    return architecture, weights


@both_libraries
def test_either_half_or_their_folder_gives_the_model(k, tmp_path):
    model, folder = small_model(k), tmp_path / "run"
    architecture, weights = halves(model, folder)
    (folder / "history.json").write_text('{"loss": [1]}')
    for path in (architecture, weights, folder):
        converted = convert(path, tmp_path / "model.onnx")
        assert_same(converted(X)[0], np.asarray(model(X)))
        assert "paired-files" in converted.messages


def test_of_several_fitting_halves_only_one_with_the_same_name_is_taken(tmp_path):
    model, folder = small_model(tf_keras), tmp_path / "run"
    architecture, weights = halves(model, folder)
    halves(small_model(tf_keras, units=5), folder, "wider")
    assert_same(convert(weights, tmp_path / "model.onnx")(X)[0], model(X).numpy())
    assert "2 models" in refusal(folder, tmp_path / "other.onnx")
    halves(small_model(tf_keras), folder, "again")
    assert_same(convert(architecture, tmp_path / "model.onnx")(X)[0], model(X).numpy())
    weights = weights.rename(folder / "best.h5")
    assert "again.json, net.json" in refusal(weights, tmp_path / "other.onnx")
    assert "missing-weights" in refusal(architecture, tmp_path / "other.onnx")


def test_an_architecture_in_yaml(tmp_path):
    """The sample is what Keras 2's `to_yaml` makes of `small_model`."""
    model = small_model(tf_keras)
    model.save_weights(tmp_path / "net.h5")
    text = (ROOT / "tests" / "data" / "small_model.yaml").read_text()
    (tmp_path / "net.yml").write_text(text, newline="\r\n")
    assert_converts(model, tmp_path / "net.h5", X)
    assert_converts(model, tmp_path / "net.yml", X)


def test_malformed_json_names_its_line(tmp_path):
    lines = small_model(tf_keras).to_json(indent=2).splitlines()
    lines[6] += " oops"
    (tmp_path / "net.json").write_text("\n".join(lines))
    messages = " ".join(refusal(tmp_path / "net.json", tmp_path / "model.onnx").split())
    assert "damaged-file" in messages
    assert "line 7" in messages


def varied_model(use_bias=True):
    layers = tf_keras.layers

    def build(x):
        x = layers.BatchNormalization()(layers.DepthwiseConv1D(2)(layers.Normalization()(x)))
        x = layers.Bidirectional(layers.LSTM(2, return_sequences=True, use_bias=use_bias))(x)
        x = layers.TimeDistributed(layers.Dense(3))(layers.MultiHeadAttention(2, 2)(x, x))
        x = layers.RNN([layers.GRUCell(2), layers.SimpleRNNCell(3)])(x)
        return tf_keras.Sequential([layers.Dense(3), layers.ReLU(), layers.Dense(3)])(x)

    steps = Draw("steps").floats(2, 5, 3)
    return Draw("varied").randomise(functional(tf_keras, build, steps)), steps


def test_weights_in_a_tensorflow_checkpoint(tmp_path):
    model, steps = varied_model()
    architecture, folder = tmp_path / "net.json", tmp_path / "saved"
    architecture.write_text(model.to_json())
    model.save_weights(str(folder / "cp.ckpt"))
    tracked = tf.train.Checkpoint(step=tf.Variable(1), net=model).save(str(tmp_path / "tracked" / "ckpt"))
    for weights in (folder / "cp.ckpt", folder / "cp.ckpt.index", folder, tracked):
        assert_converts(model, architecture, steps, args=("--weights", weights))
    loaded = unmoor.load_model(architecture, weights=folder / "cp.ckpt")
    assert_same(np.asarray(loaded(steps)), model(steps).numpy())

    for other in (varied_model(use_bias=False)[0], small_model(tf_keras)):
        (tmp_path / "other.json").write_text(other.to_json())
        messages = refusal(tmp_path / "other.json", tmp_path / "other.onnx", "--weights", folder)
        assert "weights-do-not-fit" in messages
    (data,) = folder.glob("*.data-*")
    data.write_bytes(b"\x01\x02\x03\x04" + data.read_bytes()[4:])
    assert "damaged-file" in refusal(architecture, tmp_path / "other.onnx", "--weights", folder)


def test_a_checkpoint_does_not_fill_a_layer_of_the_users(tmp_path):
    class Own(tf_keras.layers.Dense):
        pass

    model = functional(tf_keras, Own(2), X)
    (tmp_path / "net.json").write_text(model.to_json())
    model.save_weights(str(tmp_path / "ckpt"))
    assert "custom-code" in refusal(
        tmp_path / "net.json", tmp_path / "new.keras", "--weights", tmp_path / "ckpt"
    )


def test_keras_2_12_numbers_each_layer_with_weights_twice(tmp_path):
    layers = tf_keras.layers
    stack = [layers.Dense(4), layers.ReLU(), layers.Dense(4), layers.ReLU(), layers.Dense(4)]
    model = Draw("twice").randomise(tf_keras.Sequential([tf_keras.Input((4,)), *stack]))
    path = save(model, tmp_path / "model.keras")

    def renumber(content):
        buffer = io.BytesIO(content)
        with h5py.File(buffer, "a") as file:
            file.move("layers/dense_2", "layers/dense_4")
            file.move("layers/dense_1", "layers/dense_2")
            file.move("layers", "_layer_checkpoint_dependencies")
        return buffer.getvalue()

    rewrite_zip(path, "model.weights.h5", renumber)
    rewrite_zip(path, "metadata.json", lambda _: json.dumps({"keras_version": "2.12.0"}))
    assert_converts(model, path, X)
    assert_same(np.asarray(unmoor.load_model(path)(X)), model(X).numpy())


def test_lora_in_hdf5(tmp_path):
    layers, tokens = keras.layers, Draw("tokens").tokens(3, 5)

    def build(ids):
        x = layers.Conv1D(4, 2, lora_rank=2, lora_alpha=3)(layers.Embedding(6, 4, lora_rank=2)(ids))
        x = layers.EinsumDense("abc,cd->abd", (None, 4), bias_axes="d", lora_rank=1)(x)
        return keras.Sequential([layers.Dense(4, lora_rank=4), layers.Dense(4)])(x)

    model = Draw("lora").randomise(functional(keras, build, tokens))
    assert_converts(model, tmp_path / "model.h5", tokens)
    assert_same(np.asarray(unmoor.load_model(tmp_path / "model.h5")(tokens)), np.asarray(model(tokens)))


@pytest.mark.parametrize("output", ["model.onnx", "new.keras"])
def test_a_wrong_shape_is_not_blamed_on_the_weights(output, tmp_path):
    path = save(small_model(tf_keras), tmp_path / "model.h5")
    messages = refusal(path, tmp_path / output, "--inputs", "x[1,5]")
    assert "invalid-option" in messages
    assert "weights-do-not-fit" not in messages
