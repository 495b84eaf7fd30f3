"""What cannot be converted is refused, by name."""

import json

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, both_formats, both_libraries, functional, rewrite_zip, save, small_model
from support import assert_same, convert, refusal, unmoor

X = Draw("bad input").floats(2, 4)


def assert_refused(model, *words, args=()):
    message = " ".join(refusal(model, model.with_name("model.onnx"), *args).split())
    assert [word for word in words if word not in message] == [], message


@both_libraries
@both_formats
def test_all_custom_code_is_listed_and_the_part_before_it_converts(k, suffix, tmp_path):
    class Attention(k.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=(3,))

        def call(self, x):
            return x * self.scale

    first = k.layers.Dense(3, name="first")
    nested = k.Sequential([k.layers.Dense(3), Attention(name="mine")], name="block")
    lambdas = [k.layers.Lambda(lambda x: x * X[0, 0], name=name) for name in ("twice", "again")]
    path = save(
        k.Sequential([k.Input((4,)), first, lambdas[0], nested, lambdas[1]]), tmp_path / f"model{suffix}"
    )
    assert_refused(
        path, "custom-code", "twice (Lambda)", "again (Lambda)", "block/mine (Attention)", "SavedModel"
    )
    assert_same(convert(path, tmp_path / "model.onnx", "--outputs", "first")(X)[0], first(X))


@both_libraries
def test_a_subclassed_model_and_a_custom_activation(k, tmp_path):
    class Mine(k.Model):
        def call(self, x):
            return x

    def squash(x):
        return x / 2

    model = Mine()
    model(X)
    assert_refused(save(model, tmp_path / "class.keras"), "custom-code", "Mine")
    model = functional(k, k.layers.Dense(2, activation=squash), X)
    assert_refused(save(model, tmp_path / "function.keras"), "custom-code", "squash")


def test_an_unknown_function_and_a_quantised_layer(tmp_path):
    model = functional(tf_keras, tf.math.special.dawsn, X)
    assert_refused(save(model, tmp_path / "model.h5"), "unsupported-layer", "math.special.dawsn")
    model = small_model(keras)
    model.quantize("float8")
    assert_refused(save(model, tmp_path / "model.keras"), "unsupported-layer", "first (Dense)", "float8")


def with_config(path, change):
    def changed(text):
        config = json.loads(text)["config"]
        change(config)
        return json.dumps(json.loads(text) | {"config": config})

    return rewrite_zip(path, "config.json", changed)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sparsity": 0.5}, ["unsupported-layer", "sparsity=0.5"]),
        ({"units": "many"}, ["unsupported-layer", "units"]),
        ({"units": 5}, ["weights-do-not-fit", "[4, 3]", "[4, 5]"]),
        ({"use_bias": False}, ["weights-do-not-fit", "layers/dense/vars/1"]),
    ],
)
def test_options_that_are_unknown_or_do_not_fit(options, words, tmp_path):
    path = save(small_model(keras), tmp_path / "model.keras")
    assert_refused(
        with_config(path, lambda config: config["layers"][1]["config"].update(options)),
        "first (Dense)",
        *words,
    )


@pytest.mark.parametrize(
    ("source", "words"), [("last", "takes its own output as an input"), ("nobody", "no layer")]
)
def test_wrong_wiring(source, words, tmp_path):
    def rewire(config):
        config["layers"][1]["inbound_nodes"][0]["args"][0]["config"]["keras_history"][0] = source

    model = functional(keras, lambda x: keras.layers.ReLU(name="last")(keras.layers.ReLU()(x)), X)
    assert_refused(with_config(save(model, tmp_path / "model.keras"), rewire), words)


@pytest.mark.parametrize(("k", "name"), [(keras, "m.weights.h5"), (tf_keras, "m.h5")])
def test_the_weights_of_another_model(k, name, tmp_path):
    architecture, weights = tmp_path / "model.json", tmp_path / name
    architecture.write_text(small_model(k).to_json())
    deeper = k.Sequential([k.Input((4,)), *(k.layers.Dense(units) for units in (3, 2, 2))])
    for other in (small_model(k, units=5), deeper):
        other.save_weights(weights)
        assert_refused(architecture, "weights-do-not-fit", args=("--weights", weights))
    assert_refused(architecture, "missing-weights", args=("--weights", architecture))


@both_formats
def test_files_that_are_cut_short(suffix, tmp_path):
    path = save(small_model(keras), tmp_path / f"model{suffix}")
    whole = path.read_bytes()
    for length in (20, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        assert_refused(path, "damaged-file", path.name)


def test_damaged_members(tmp_path):
    model, path = small_model(keras), tmp_path / "model.keras"
    kernel = model.get_weights()[0].tobytes()
    path.write_bytes(save(model, path).read_bytes().replace(kernel, bytes(len(kernel))))
    assert_refused(path, "damaged-file", "model.weights.h5", "CRC-32")
    for member in ("config.json", "model.weights.h5"):
        assert_refused(
            rewrite_zip(save(model, path), member, lambda content: content[:-40]), "damaged-file", member
        )
    assert_refused(rewrite_zip(save(model, path), "model.weights.h5", lambda _: None), "missing-weights")


def test_changed_bytes_never_bring_it_down(tmp_path):
    d, path = Draw("changed bytes"), save(small_model(tf_keras), tmp_path / "model.h5")
    whole = path.read_bytes()
    used = [at for at, byte in enumerate(whole) if byte]
    for _ in range(150):
        changed = bytearray(whole)
        for at in d.sample(used, 3):
            changed[at + d.randrange(-1, 1)] = d.one_of(0, 255, d.randrange(256))
        path.write_bytes(changed)
        result = unmoor("convert", path, "-o", tmp_path / "model.onnx")
        assert result.returncode in (0, 1)
        assert "internal-error" not in result.stderr


@pytest.mark.parametrize("how", ["link", "storage", "loop"])
def test_hdf5_that_points_elsewhere(how, tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["bias"] = np.ones(3, "float32")
    with h5py.File(save(small_model(tf_keras), tmp_path / "model.h5"), "r+") as file:
        group = file["model_weights/first/first"]
        del group["bias:0"]
        if how == "storage":
            group.create_dataset("bias:0", (3,), "float32", external=[(str(tmp_path / "other.h5"), 0, 12)])
        else:
            group["bias:0"] = (
                h5py.ExternalLink("other.h5", "bias") if how == "link" else file["model_weights"]
            )
    assert_refused(tmp_path / "model.h5", "loop" if how == "loop" else "bias:0")


def test_hdf5_that_is_no_model(tmp_path):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["images"] = X
    assert_refused(tmp_path / "data.h5", "not-a-model", "HDF5")


def test_an_architecture_that_is_cut_short_or_nests_too_deep(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(small_model(keras).to_json()[:-20])
    assert_refused(path, "damaged-file", "JSON")
    path.write_text('{"class_name": "Sequential", "config": [' * 5000 + "]}" * 5000)
    assert_refused(path, "damaged-file", "recursion limit")
