"""Each recorded Keras model gives its recorded outputs in Keras 3."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT, SHARED
from upgraded import assert_close, outputs_of, recording, through_file

import unmoor


class Transformer(keras.layers.Layer):
    """The custom layer of one public SavedModel."""

    def __init__(self, a, b, **options):
        super().__init__(**options)
        self.matrix = self.add_weight(shape=(a, b))

    def call(self, x):
        y = keras.ops.matmul(x + 1, self.matrix)
        return y + (y - 1)


# Their classes are code that the files do not hold.
SUBCLASSED = {"java-using-python": "MyModel", "tfnet-leak-test-model": "Tiny"}


def is_keras(folder, case):
    if case["format"] != "saved_model":
        return case["format"] in {"h5", "keras", "pickle"}
    return any(b"_tf_keras_" in file.read_bytes() for file in (folder / case["model"]).glob("*.pb"))


def recorded_cases():
    for path in sorted(SHARED.glob("cases/*/*/case*.json")):
        case = json.loads(path.read_text())
        if case["expect"] == "match" and is_keras(path.parent, case):
            yield pytest.param(path.parent, case, id=path.parent.name)


def assert_recorded(model, folder, case):
    arrays = np.load(folder / "io.npz")
    inputs = [arrays[f"in_{at}"] for at in range(len(model.inputs))]
    want = [arrays[f"out_{at}"] for at in range(len(model.outputs))]
    if case.get("format") == "saved_model" and len(inputs) > 1:
        inputs = [inputs[case["inputs"].index(tensor.name)] for tensor in model.inputs]
    inputs = [
        tf.cast(x, like.dtype) if x.dtype.kind in "fiu" else x
        for x, like in zip(inputs, model.inputs, strict=True)
    ]
    # Without oneDNN, TensorFlow convolves channels-first images on a CPU only through XLA.
    if "channels_first" in model.to_json():
        model = tf.function(model, jit_compile=True)
    assert_close(outputs_of(model, *inputs), want, rtol=1e-3, atol=case.get("atol", 1e-4))


@pytest.mark.shared_cases
@pytest.mark.parametrize(("folder", "case"), recorded_cases())
def test_shared_case(folder, case, tmp_path):
    path, given = folder / case["model"], {"Transformer": Transformer}
    if folder.name in SUBCLASSED:
        with pytest.raises(unmoor.Error, match=f"custom-code.*{SUBCLASSED[folder.name]}"):
            unmoor.load_model(path)
        return
    model, codes = recording(unmoor.load_model, path, given)
    assert_recorded(model, folder, case)
    assert_recorded(through_file(path, tmp_path, given, needs_unmoor=None), folder, case)
    if case["format"] == "pickle":
        # The shared pickles of Keras 3 are from a later release than the tests install.
        is_newer = unmoor.inspect(path).producer.startswith("Keras 3.16")
        assert codes == ({"newer-keras"} if is_newer else set())


@pytest.mark.parametrize("folder", sorted((ROOT / "tests/data/keras").iterdir()), ids=lambda path: path.name)
def test_committed_file(folder, tmp_path):
    (path,) = folder.glob("model.*")
    assert_recorded(unmoor.load_model(path), folder, {})
    assert_recorded(through_file(path, tmp_path), folder, {})


def test_a_written_file_that_names_our_subclasses_still_loads():
    folder = ROOT / "tests/data/keras_3_subclasses"
    model = unmoor.load_model(folder / "model.keras")
    assert any(type(layer).__module__.startswith("unmoor") for layer in model.layers)
    assert_recorded(model, folder, {})
