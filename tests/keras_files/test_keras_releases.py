"""What differs between the releases of Keras, and what a file leaves open about its release."""

import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, assert_converts, both_libraries, functional, rewrite_zip, save, small_model
from support import ROOT, Converted, assert_same, convert, refusal
from support import unmoor as command

import unmoor

SAMPLES = ROOT / "tests" / "data" / "keras_3_releases"
IMAGES = Draw("images").floats(2, 3, 4, 2)
ROWS = Draw("rows").floats(5, 4) * 3 + 1


def restate(path, version, change=lambda layer: None):
    """Makes an HDF5 file claim another release, and changes the JSON of each of its layers."""
    with h5py.File(path, "a") as file:
        config = json.loads(file.attrs["model_config"])
        for layer in config["config"]["layers"]:
            change(layer)
        file.attrs.update(keras_version=version, model_config=json.dumps(config))
    return path


def as_tensorflow(release):
    """Gives a layer's JSON the marks of that release."""

    def change(layer):
        if release in ("1.14", "2.0"):
            layer["config"].pop("ragged", None)
        for key, value in layer["config"].items():
            if key.endswith("_initializer") and release.startswith("1"):
                value["config"]["dtype"] = "float32"

    return change


def assert_all_routes_give(path, x, want):
    converted = convert(path, path.with_name("model.onnx"))
    assert_same(converted(x)[0], want)
    assert "uncertain-release" not in converted.messages
    assert_same(np.asarray(unmoor.load_model(path)(x, training=False)), want)


@pytest.mark.parametrize("release", ["3.3.3", "3.14.0", "3.16.0"])
def test_each_release_of_keras_3_keeps_its_results(release, tmp_path):
    """The samples come from record_keras_3_releases.py."""
    recorded = dict(np.load(SAMPLES / f"{release}.npz"))
    converted = convert(SAMPLES / f"{release}.keras", tmp_path / "model.onnx")
    results = converted(*(recorded.pop(name) for name in ("x", "ids", "tokens")))
    for (name, want), got in zip(recorded.items(), results, strict=True):
        assert got.shape == want.shape, name
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, err_msg=name)
    # The encoding layers of 3.3 declare shapes that they do not give.
    assert ("unexpected-shape" in converted.messages) == (release == "3.3.3")


@pytest.mark.parametrize(
    ("version", "release", "is_old"),
    [
        ("2.3.1", "2.0", True),
        ("2.2.4-tf", "1.14", True),
        ("2.2.4-tf", "1.15", False),
        ("2.2.4-tf", "2.0", False),
        ("2.3.0-tf", "2.2", False),
    ],
)
def test_bilinear_sampling_follows_the_release(version, release, is_old, tmp_path):
    layers = tf_keras.layers
    copy = layers.Dense(2, kernel_initializer="identity")
    model = functional(tf_keras, lambda x: layers.UpSampling2D(interpolation="bilinear")(copy(x)), IMAGES)
    path = restate(save(model, tmp_path / "model.h5"), version, as_tensorflow(release))
    want = tf.compat.v1.image.resize_bilinear(IMAGES, (6, 8), half_pixel_centers=not is_old)
    assert_all_routes_give(path, IMAGES, want.numpy())


def test_an_option_settles_a_release_that_does_not_show(tmp_path):
    model = functional(tf_keras, tf_keras.layers.UpSampling2D(interpolation="bilinear"), IMAGES)
    path = restate(save(model, tmp_path / "model.h5"), "2.2.4-tf", as_tensorflow("1.14"))
    assert "uncertain-release" in convert(path, tmp_path / "model.onnx").messages
    want = tf.compat.v1.image.resize_bilinear(IMAGES, (6, 8)).numpy()
    converted = convert(path, tmp_path / "model.onnx", "--keras-version", "2.2.4")
    assert "uncertain-release" not in converted.messages
    assert_same(converted(IMAGES)[0], want)
    assert_same(np.asarray(unmoor.load_model(path, keras_version="2.2.4")(IMAGES)), want)
    assert "invalid-option" in refusal(path, tmp_path / "other.onnx", "--keras-version", "old")


@pytest.mark.parametrize(
    ("version", "release", "trains"),
    [("2.3.1", "2.0", True), ("2.2.4-tf", "1.15", True), ("2.2.4-tf", "2.1", False)],
)
def test_a_frozen_batch_norm_trained_before_tensorflow_2(version, release, trains, tmp_path):
    norm = tf_keras.layers.BatchNormalization(trainable=False)
    model = Draw("norm").randomise(functional(tf_keras, lambda x: norm(x, training=True), ROWS))
    path = restate(save(model, tmp_path / "model.h5"), version, as_tensorflow(release))
    norm.trainable = trains
    assert_all_routes_give(path, ROWS, norm(ROWS, training=True).numpy())


def test_keras_3_16_keeps_training_in_load_model(tmp_path):
    norm = keras.layers.BatchNormalization()
    model = functional(keras, lambda x: norm(x, training=True), ROWS)
    path = restate(save(model, tmp_path / "model.h5"), "3.16.0")
    assert_all_routes_give(path, ROWS, np.asarray(norm(ROWS, training=True)))
    with pytest.warns(unmoor.ModelWarning, match="may give other results in Keras"):
        unmoor.load_model(SAMPLES / "3.16.0.keras")


def test_a_newer_keras_draws_a_warning(tmp_path):
    path = save(small_model(keras), tmp_path / "model.h5")
    assert "newer-keras" not in convert(restate(path, "3.16.2"), tmp_path / "model.onnx").messages
    assert "newer-keras" in convert(restate(path, "3.17.0"), tmp_path / "model.onnx").messages
    assert "newer-keras" in command("convert", path, "-o", tmp_path / "new.keras").stderr


def swish(x):
    return x * keras.ops.sigmoid(2 * x)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_an_activation_that_the_file_says_is_the_users(suffix, tmp_path):
    model = functional(keras, keras.layers.Dense(2, swish), ROWS)
    path = save(model, tmp_path / f"model{suffix}")
    assert "custom-code" in refusal(path, tmp_path / "model.onnx")
    with pytest.raises(unmoor.Error, match="swish"):
        unmoor.load_model(path)
    assert_same(np.asarray(unmoor.load_model(path, {"swish": swish})(ROWS)), np.asarray(model(ROWS)))


@pytest.mark.parametrize(
    ("name", "version"),
    [("swish", "2.3.1"), ("leaky_relu", "2.2.4-tf"), ("gelu", "2.3.0-tf"), ("mish", "2.9.0")],
)
def test_an_activation_that_the_release_lacks(name, version, tmp_path):
    path = save(functional(tf_keras, tf_keras.layers.Activation("relu"), ROWS), tmp_path / "model.h5")

    def rename(layer):
        if "activation" in layer["config"]:
            layer["config"]["activation"] = name

    assert "custom-code" in refusal(restate(path, version, rename), tmp_path / "model.onnx")
    with pytest.raises(unmoor.Error, match=name):
        unmoor.load_model(path)
    assert "uncertain-release" not in convert(restate(path, "2.13.1"), tmp_path / "model.onnx").messages


def test_an_activation_that_the_release_may_lack(tmp_path):
    path = save(functional(tf_keras, tf_keras.layers.Activation("gelu"), ROWS), tmp_path / "model.h5")
    assert "uncertain-release" in convert(restate(path, "2.4.0"), tmp_path / "model.onnx").messages


def test_a_class_that_the_release_lacks(tmp_path):
    class MixUp(tf_keras.layers.Layer):
        def call(self, x):
            return x * 2

    path = save(functional(tf_keras, MixUp(), ROWS), tmp_path / "model.h5")
    assert "custom-code" in refusal(path, tmp_path / "model.onnx")


def test_spectral_normalisation_passes_a_mask_on(tmp_path):
    layers, tokens = keras.layers, Draw("tokens").tokens(3, 5)

    def build(ids):
        steps = layers.SpectralNormalization(layers.Dense(2))(layers.Embedding(6, 3, mask_zero=True)(ids))
        return layers.SimpleRNN(2)(steps)

    with pytest.warns(UserWarning, match="does not support masking"):
        model = Draw("spectral").randomise(functional(keras, build, tokens))
        assert_converts(model, tmp_path / "model.keras", tokens)


@both_libraries
def test_averages_of_integers_and_bins_of_doubles(k, tmp_path):
    ints = np.array([[[1, 2], [2, 7]]], "int32")
    doubles = np.array([[0.1], [0.7 - 1e-10], [float(np.float32(0.7)) - 1e-12]])

    def build(ints, doubles):
        bins = [k.layers.Discretization([0.1, 0.7], output_mode=mode)(doubles) for mode in ("int", "one_hot")]
        return [k.layers.GlobalAveragePooling1D()(ints), *bins]

    ints = ints.repeat(3, 0)
    assert_converts(functional(k, build, ints, doubles), tmp_path / "model.keras", ints, doubles)


def upsampler():
    larger = keras.layers.Conv2DTranspose(2, 3, strides=2, output_padding=1)
    return keras.Sequential([keras.Input((3, 4, 2)), larger, keras.layers.Conv2D(1, 1)])


def test_a_sequential_gets_its_output_padding_back(tmp_path):
    model = upsampler()
    path = save(model, tmp_path / "model.keras")
    rewrite_zip(path, "config.json", lambda text: text.replace(b'"output_padding"', b'"seed"'))
    assert_converts(model, path, IMAGES)


def test_a_live_model_keeps_its_output_padding(tmp_path, monkeypatch):
    model = keras.Sequential([keras.Input((3, 4, 2)), upsampler().layers[0]])
    whole = keras.layers.Conv2DTranspose.get_config

    def without(self):
        return {key: value for key, value in whole(self).items() if key != "output_padding"}

    monkeypatch.setattr(keras.layers.Conv2DTranspose, "get_config", without)
    unmoor.convert(model, tmp_path / "model.onnx")
    assert_same(Converted(tmp_path / "model.onnx")(IMAGES)[0], np.asarray(model(IMAGES)))
    assert "get_config" not in vars(model.layers[0])


def test_a_result_of_another_shape_than_recorded(tmp_path):
    pool = keras.layers.MaxPooling2D(2, padding="same", name="pool")
    model = functional(keras, lambda x: keras.layers.ReLU()(pool(x)), IMAGES)
    path = save(model, tmp_path / "model.keras")
    resized = convert(path, tmp_path / "model.onnx", "--inputs", f"{model.layers[0].name}[1,8,8,2]")
    assert "unexpected-shape" not in resized.messages
    rewrite_zip(path, "config.json", lambda text: text.replace(b'"same"', b'"valid"'))
    messages = " ".join(convert(path, tmp_path / "model.onnx").messages.split())
    assert "unexpected-shape" in messages
    assert "[?, 1, 2, 2], but the file records [?, 2, 2, 2] at: pool" in messages


def block(k):
    class Block(k.layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.first, self.second = k.layers.Dense(4), k.layers.Dense(4)

        def call(self, x):
            return self.second(self.first(x) ** 2)

    return Block


def test_load_model_matches_a_custom_layers_weights_by_name(tmp_path):
    layer = block(tf_keras)()
    model = Draw("block").randomise(functional(tf_keras, layer, ROWS))
    layer.first.trainable = False
    loaded = unmoor.load_model(save(model, tmp_path / "model.h5"), {"Block": block(keras)})
    assert_same(np.asarray(loaded(ROWS)), model(ROWS).numpy())
