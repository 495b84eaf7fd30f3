"""The layers of well-known libraries give what those libraries gave."""

import json
import shutil

import h5py
import pytest
import tf_keras
from keras_models import Draw, assert_converts, functional, save
from recordings import recorded
from support import assert_same, convert, refusal
from tf_keras import backend as K

CASES = recorded("libraries_*")


def copy_of(name, folder):
    """The HDF5 file of a case, which the test may change."""
    (recording,) = [each for each in recorded("libraries_keras2")[name] if each.model.suffix == ".h5"]
    shutil.copytree(recording.folder, folder / "case")
    return folder / "case/model.h5"


def edit_layers(path, change):
    with h5py.File(path, "a") as file:
        architecture = json.loads(file.attrs["model_config"])
        for layer in architecture["config"]["layers"][1:]:
            change(layer["config"])
        file.attrs["model_config"] = json.dumps(architecture)


@pytest.mark.parametrize("name", CASES)
def test_each_output_matches_the_library(name, tmp_path):
    for recording in CASES[name]:
        converted = convert(recording.model, tmp_path / "model.onnx")
        for got, want in zip(converted(*recording.inputs), recording.outputs, strict=True):
            assert_same(got, want, atol=2e-5)
        assert recording.model.suffix == ".h5" or "assumed-layer" not in converted.messages


@pytest.mark.parametrize(
    ("name", "warns"), [("temporal_convolutions", True), ("addons_normalisations", False)]
)
def test_a_class_without_a_module_draws_a_warning(name, warns, tmp_path):
    messages = convert(copy_of(name, tmp_path), tmp_path / "model.onnx").messages
    assert ("[assumed-layer]" in messages) == warns


@pytest.mark.parametrize("change", [{"gate": True}, {"use_batch_norm": False, "use_layer_norm": False}])
def test_a_class_whose_options_or_weights_differ_is_the_authors(change, tmp_path):
    path = copy_of("temporal_convolutions", tmp_path)
    edit_layers(path, lambda options: options.update(change))
    assert "'tcn' is of the class TCN, and so needs Python code" in refusal(path, tmp_path / "model.onnx")


def test_a_module_is_found_by_the_end_of_its_path_and_only_inside_the_folder(tmp_path):
    path = copy_of("hub_modules", tmp_path)
    edit_layers(path, lambda options: options.update(handle=f"/content/drive/{options['handle']}"))
    convert(path, tmp_path / "model.onnx")
    (path.parent / "frozen").rename(tmp_path / "frozen")
    edit_layers(
        path, lambda options: options.update(handle=options["handle"].replace("/content/drive", ".."))
    )
    assert "'../frozen', which is not in the model's folder" in refusal(path, tmp_path / "other.onnx")


def test_another_module_than_the_model_was_built_on_is_refused(tmp_path):
    path = copy_of("hub_modules", tmp_path)
    shutil.rmtree(path.parent / "tuned")
    tf_keras.Sequential([tf_keras.Input((4,)), tf_keras.layers.Dense(4)]).save(path.parent / "tuned")
    assert "weights do not match the variables of the SavedModel" in refusal(path, tmp_path / "model.onnx")


class InstanceNormalization(tf_keras.layers.Layer):
    """What keras-contrib's computes. That library is on no package index."""

    def __init__(self, axis, **options):
        super().__init__(**options)
        self.axis = axis

    def get_config(self):
        return super().get_config() | {"axis": self.axis, "epsilon": 0.1, "center": True, "scale": True}

    def build(self, shape):
        self.shape = [size if axis == self.axis else 1 for axis, size in enumerate(shape)]
        self.gamma, self.beta = (self.add_weight(name, [max(self.shape)]) for name in ("gamma", "beta"))

    def call(self, x):
        axes = [axis for axis in (1, 2, 3) if axis != self.axis]
        normalised = (x - K.mean(x, axes, True)) / (K.std(x, axes, True) + 0.1)
        return normalised * K.reshape(self.gamma, self.shape) + K.reshape(self.beta, self.shape)


@pytest.mark.parametrize("axis", [None, 1, 3])
def test_the_instance_norm_of_keras_contrib_adds_epsilon_to_the_deviation(axis, tmp_path):
    d = Draw("contrib")
    x = d.floats(2, 3, 4, 5)
    model = d.randomise(functional(tf_keras, InstanceNormalization(axis), x))
    assert "keras-contrib" in assert_converts(model, save(model, tmp_path / "model.h5"), x).messages
