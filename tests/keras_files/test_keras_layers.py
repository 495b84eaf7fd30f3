"""Each layer and activation gives what Keras 3 and tf-keras give."""

import inspect
import json
import re

import keras
import pytest
from keras_layer_cases import CASES
from keras_models import LIBRARIES, Draw, assert_converts, both_libraries, functional
from recordings import recorded
from support import ROOT, assert_same, convert, refusal

HAVE_OWN_TESTS = {"Lambda", "TextVectorization"}
NOT_LAYERS = {"Layer", "Wrapper", "InputLayer"}
REFUSED = {
    "TernaryDense": "does not know this layer",
    "FlaxLayer": "Python code",
    "JaxLayer": "Python code",
    "TorchModuleWrapper": "Python code",
    "TFSMLayer": "points to a SavedModel",
    "Hashing": "hash function",
    "HashedCrossing": "hash function",
    "Equalization": "histograms",
    "ContrastLimitedAdaptiveHistogramEqualization": "histograms",
    "MaxNumBoundingBoxes": "labels",
}
RECORDINGS = {
    f"{name}-{library}-{draw}": recording
    for library in LIBRARIES
    for name, recordings in recorded(f"layers_{library}").items()
    for draw, recording in enumerate(recordings)
    # A SavedModel without traces holds no graph to convert.
    if recording.model.is_file()
}


@pytest.mark.parametrize("recording", RECORDINGS.values(), ids=RECORDINGS)
def test_layer(recording, tmp_path):
    converted = convert(recording.model, tmp_path / "model.onnx")
    for got, want in zip(converted(*recording.inputs), recording.outputs, strict=True):
        assert_same(got, want, atol=2e-5)


def test_every_class_is_compared_or_refused_and_documented():
    classes = [
        cls for _, cls in inspect.getmembers(keras.layers, inspect.isclass) if issubclass(cls, keras.Layer)
    ]
    covered = {getattr(keras.layers, name, None) for name in (*CASES, *REFUSED, *HAVE_OWN_TESTS, *NOT_LAYERS)}
    assert [cls.__name__ for cls in classes if cls not in covered] == []
    documented = set(re.findall(r"\w+", (ROOT / "docs/keras.md").read_text()))
    assert {re.sub(r"[123]D", "", name) for name in (*CASES, *REFUSED)} - documented == set()


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_class_is_given_its_reason(name, tmp_path):
    architecture = json.loads(
        keras.Sequential([keras.Input((2,)), keras.layers.Identity(name="odd")]).to_json()
    )
    architecture["config"]["layers"][1]["class_name"] = name
    (tmp_path / "model.json").write_text(json.dumps(architecture))
    message = " ".join(refusal(tmp_path / "model.json", tmp_path / "model.onnx").split())
    assert f"odd ({name})" in message
    assert REFUSED[name] in message


@both_libraries
def test_up_sampling_repeats_each_pixel_whatever_the_factor(k, tmp_path):
    # In float32, 41 times 1 / 41 is less than 1.
    x = Draw("factor").floats(1, 3, 2, 1)
    assert_converts(functional(k, k.layers.UpSampling2D(41), x), tmp_path / "model.keras", x)


@both_libraries
def test_activations(k, tmp_path):
    # `threshold` has no defaults, so no layer can name it.
    names = [name for name, _ in inspect.getmembers(k.activations, inspect.isfunction)]
    names = [name for name in names if name not in {"get", "serialize", "deserialize", "threshold"}]
    assert len(names) > 12
    x = Draw("activations").floats(5, 8) * 3

    def build(x):
        return [
            k.layers.Dense(8, activation=name)(x)
            for name in [*names, k.layers.LeakyReLU(0.1)]
            if name != "glu"
        ] + [k.layers.Activation(name)(x) for name in names]

    assert_converts(functional(k, build, x), tmp_path / "model.keras", x)
