"""The files that each generation of Keras writes."""

import json
import shutil
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from keras_models import Draw, assert_converts, both_libraries, predictions, rewrite_zip, save, small_model
from support import ROOT, assert_same, convert, inspect, refusal

X = Draw("formats").floats(2, 4)


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/data/keras").iterdir()), ids=lambda path: path.name)
def test_files_of_older_versions(folder, tmp_path):
    recorded = np.load(folder / "io.npz")
    converted = convert(next(folder.glob("model.*")), tmp_path / "model.onnx")
    inputs = [recorded[f"in_{at}"] for at in range(len(converted.inputs))]
    for at, output in enumerate(converted(*inputs)):
        assert_same(output, recorded[f"out_{at}"])


def test_a_folder_and_its_config_and_a_renamed_copy_in_a_zip(tmp_path):
    model = small_model(keras)
    model.save(tmp_path / "folder", zipped=False)
    with zipfile.ZipFile(tmp_path / "download", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(save(model, tmp_path / "model.h5"), "best/model.bin")
    for name in ("folder", "folder/config.json", "download"):
        assert_converts(model, tmp_path / name, X)


def test_sharded_weights(tmp_path):
    model = Draw("shards").randomise(
        keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(16) for _ in range(4))])
    )
    model.save_weights(tmp_path / "model.weights.json", max_shard_size=1100 / 2**30)
    shards = sorted(tmp_path.glob("*.weights.h5"))
    assert len(shards) > 2
    (tmp_path / "model.json").write_text(model.to_json())
    args = ("--weights", tmp_path / "model.weights.json")
    assert_converts(model, tmp_path / "model.json", X, args=args)

    with zipfile.ZipFile(save(model, tmp_path / "whole.keras")) as whole:
        whole.extractall(tmp_path, ["config.json", "metadata.json"])
    assert_converts(model, tmp_path / "config.json", X)
    shards[1].unlink()
    assert "missing-weights" in refusal(tmp_path / "model.json", tmp_path / "other.onnx", *args)


@pytest.mark.parametrize(
    ("k", "name"), [(keras, "m.weights.h5"), (tf_keras, "m.weights.h5"), (tf_keras, "m.h5")]
)
def test_an_architecture_and_its_weights(k, name, tmp_path):
    model, architecture, weights = small_model(k), tmp_path / "model.json", tmp_path / "elsewhere" / name
    architecture.write_text(model.to_json(indent=2), newline="\r\n")
    weights.parent.mkdir()
    model.save_weights(weights)
    assert "--weights" in refusal(architecture, tmp_path / "model.onnx")
    assert "missing-graph" in refusal(weights, tmp_path / "model.onnx")
    assert_converts(model, architecture, X, args=("--weights", weights))


@both_libraries
def test_inspect_tells_the_format_and_the_writer(k, tmp_path):
    model = small_model(k)
    for name, expected in (("model.h5", "h5"), ("model.keras", "keras")):
        report = inspect(save(model, tmp_path / name))
        assert report["format"] == expected
        assert f"Keras {3 if k is keras else 2}." in json.dumps(report)


def test_compressed_and_big_endian_arrays(tmp_path):
    model = small_model(tf_keras)
    with h5py.File(save(model, tmp_path / "model.h5"), "r+") as file:
        group = file["model_weights/first/first"]
        for name, options in {"kernel:0": {"compression": "gzip"}, "bias:0": {"dtype": ">f4"}}.items():
            values = group.pop(name)[()]
            group.create_dataset(name, data=values, **options)
    assert_converts(model, tmp_path / "model.h5", X)


def test_keras_3_16_passes_no_mask_on_after_a_recurrent_layer(tmp_path):
    layers, d = keras.layers, Draw("3.16")
    stages = [
        layers.Embedding(6, 4, mask_zero=True),
        layers.LSTM(3, return_sequences=True),
        layers.GlobalAveragePooling1D(),
    ]
    model, tokens = (
        d.randomise(keras.Sequential([keras.Input((5,), dtype="int32"), *stages])),
        d.tokens(4, 5)[1:],
    )
    assert_converts(model, tmp_path / "model.keras", tokens)
    rewrite_zip(tmp_path / "model.keras", "metadata.json", lambda _: b'{"keras_version": "3.16.0"}')
    converted = convert(tmp_path / "model.keras", tmp_path / "model.onnx")
    assert_same(converted(tokens)[0], np.mean(stages[1](stages[0](tokens)), axis=1))


def write_old_file(path, version, layers, weights):
    """An HDF5 model in which a Sequential's config is a list."""
    config = [
        {"class_name": name, "config": options | {"name": f"layer{at}"}}
        for at, (name, options) in enumerate(layers)
    ]
    with h5py.File(path, "w") as file:
        file.attrs.update(
            keras_version=version, model_config=json.dumps({"class_name": "Sequential", "config": config})
        )
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array([f"layer{at}" for at in range(len(layers))], "S")
        for at, arrays in enumerate(weights):
            group, names = root.create_group(f"layer{at}"), [f"param_{index}" for index in range(len(arrays))]
            group.attrs["weight_names"] = np.array(names, "S")
            group.update(zip(names, arrays, strict=True))
    return path


def test_keras_1(tmp_path):
    layers, d, gates = (
        tf_keras.layers,
        Draw("keras 1"),
        {"recurrent_activation": "hard_sigmoid", "return_sequences": True},
    )
    model = d.randomise(
        tf_keras.Sequential(
            [
                layers.Conv2D(2, (2, 3), input_shape=(5, 5, 3)),
                layers.BatchNormalization(),
                layers.Reshape((4, 6)),
                layers.Conv1D(3, 2, padding="same"),
                layers.LSTM(3, **gates),
                layers.GRU(2, reset_after=False, **gates),
                layers.Dense(2),
            ]
        )
    )
    recurrent = {
        "activation": "tanh",
        "inner_activation": "hard_sigmoid",
        "return_sequences": True,
        "consume_less": "cpu",
    }
    old = [
        (
            "Convolution2D",
            {
                "nb_filter": 2,
                "nb_row": 2,
                "nb_col": 3,
                "dim_ordering": "tf",
                "subsample": [1, 1],
                "batch_input_shape": [None, 5, 5, 3],
                "input_dtype": "float32",
                "init": "glorot_uniform",
            },
        ),
        ("BatchNormalization", {"mode": 0, "axis": -1, "epsilon": 1e-3}),
        ("Reshape", {"target_shape": [4, 6]}),
        ("Convolution1D", {"nb_filter": 3, "filter_length": 2, "border_mode": "same", "subsample_length": 1}),
        ("LSTM", {"output_dim": 3, **recurrent}),
        ("GRU", {"output_dim": 2, **recurrent}),
        ("TimeDistributedDense", {"output_dim": 2, "input_dim": 2, "bias": True, "W_regularizer": None}),
    ]
    weights = [layer.get_weights() for layer in model.layers]
    weights[3][0] = weights[3][0][:, None]
    for at, order in ((4, (0, 2, 1, 3)), (5, (0, 1, 2))):
        weights[at] = [np.split(array, len(order), -1)[gate] for gate in order for array in weights[at]]
    assert_converts(model, write_old_file(tmp_path / "model.h5", "1.2.2", old, weights), d.floats(2, 5, 5, 3))


@pytest.mark.parametrize(("name", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers_give_what_keras_makes_of_their_weights(name, gates, tmp_path):
    d, options = Draw(name), {"units": 3, "batch_input_shape": [None, 4, 5]}
    weights = [d.floats(5, 3 * gates), d.floats(3, 3 * gates), d.floats(6 * gates)]
    path = write_old_file(tmp_path / "model.h5", "2.2.4", [(f"CuDNN{name}", options)], [weights])
    model = tf_keras.Sequential([getattr(tf_keras.layers, name)(**options)])
    model.load_weights(shutil.copy(path, tmp_path / "weights.h5"))
    x = d.floats(2, 4, 5)
    assert_same(convert(path, tmp_path / "model.onnx")(x)[0], predictions(model, x)[0])


def test_a_merge_that_holds_its_branches_is_refused(tmp_path):
    branch = {
        "class_name": "Sequential",
        "config": [{"class_name": "Activation", "config": {"batch_input_shape": [None, 2]}}],
    }
    path = write_old_file(
        tmp_path / "model.h5", "1.2.2", [("Merge", {"mode": "sum", "layers": [branch] * 2})], [[]]
    )
    assert "Keras 1" in refusal(path, tmp_path / "model.onnx")


def test_keras_3_3_passes_no_mask_on_after_a_merge(tmp_path):
    layers, d = keras.layers, Draw("3.3")
    ids, embed, tokens = (
        keras.Input((5,), dtype="int32"),
        layers.Embedding(6, 4, mask_zero=True),
        d.tokens(4, 5),
    )
    total = layers.Add()([embed(ids), embed(ids)])
    total._keras_mask = None  # Or this Keras would write the mask into the file.
    model = keras.Model(ids, layers.GlobalAveragePooling1D()(total))
    path = rewrite_zip(
        save(model, tmp_path / "model.keras"), "metadata.json", lambda _: b'{"keras_version": "3.3.3"}'
    )
    assert_same(convert(path, tmp_path / "model.onnx")(tokens)[0], 2 * np.mean(embed(tokens), axis=1))
