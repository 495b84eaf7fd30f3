"""A pickle that is returned also loads: quantised models, configs that mislead, and a newer Keras."""

import copy
import itertools
import pickle
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from carrying import WAYS, X, array, assert_same_model, assert_same_state, keras, layers, small, trained
from support import python_of, with_package

import unmoor
from unmoor._pickling import internals, trial


class Misdescribed(layers.Layer):
    """Its counter cannot be carried, and its config builds a layer with no weight."""

    def __init__(self, scales=False, **options):
        super().__init__(**options)
        self.numbers = (number for number in itertools.count())
        self.scale = self.add_weight(name="scale", shape=()) if scales else 1.0

    def call(self, x):
        return x * self.scale

    def get_config(self):
        return {"name": self.name}


@pytest.mark.parametrize("send", [pickle.dumps, copy.deepcopy])
def test_a_model_that_could_not_be_built_again_is_refused_at_once(send):
    model = small(Misdescribed(scales=True))
    with (
        pytest.warns(unmoor.ModelWarning),
        pytest.raises(unmoor.Error, match=r"cannot-carry.*numbers.*built again"),
    ):
        send(model)


@pytest.fixture
def model_on_a_newer_keras(monkeypatch):
    model = trained(small())
    monkeypatch.setattr(keras, "__version__", "3.999.0")
    monkeypatch.setattr(trial, "_verdicts", {})
    return model


@pytest.mark.filterwarnings("error::unmoor.ModelWarning")
def test_a_newer_keras_that_is_as_assumed_carries_objects(model_on_a_newer_keras):
    model, state = model_on_a_newer_keras, random.getstate()
    model.layers[0].note = "kept"
    got = pickle.loads(pickle.dumps(model))
    assert list(trial._verdicts.values()) == [""] and random.getstate() == state
    assert got.layers[0].note == "kept"
    assert_same_model(got, model)


@pytest.mark.slow
@pytest.mark.parametrize("carry", WAYS.values(), ids=WAYS)
def test_a_newer_keras_that_is_not_falls_back_to_the_description(carry, model_on_a_newer_keras, monkeypatch):
    # As if Keras had come to look up its nodes by a key that unmoor does not derive.
    monkeypatch.setattr(internals, "_relink_network", lambda model: None)
    with pytest.warns(unmoor.ModelWarning, match="rebuilt-model.*3.999.0 is newer"):
        got = carry(model_on_a_newer_keras)
    assert_same_state(got, model_on_a_newer_keras)
    np.testing.assert_array_equal(array(got(X)), array(model_on_a_newer_keras(X)))
    assert len(got.layers) == 2


def test_keras_gives_its_config_with_its_own_modules(monkeypatch):
    inputs, copied = keras.Input((4,)), []
    model = keras.Model(inputs, layers.Dense(2)(inputs))
    monkeypatch.setattr(copy, "deepcopy", lambda value: copied.append(value) or value)
    pickle.dumps(model)
    assert any(isinstance(value, dict) and "input_layers" in value for value in copied)


QUANTISED = """
import copy, pickle, sys, warnings
import numpy as np, tensorflow_model_optimization as tfmot, tf_keras as keras, unmoor
from carrying import assert_same_model

unmoor.install()
warnings.simplefilter("error", unmoor.ModelWarning)
layers, random = keras.layers, np.random.default_rng(0)
x, y = random.normal(size=(8, 6, 6, 1)).astype("float32"), random.normal(size=(8, 2)).astype("float32")
parts = [keras.Input((6, 6, 1)), layers.Conv2D(2, 3, activation="relu"), layers.Flatten(), layers.Dense(2)]
model = tfmot.quantization.keras.quantize_model(keras.Sequential(parts))
model.compile("adam", "mse")
model.fit(x, y, verbose=0)
assert_same_model(copy.deepcopy(model), model, x, y)
model.fit(x, y, verbose=0)
model.predict(x, verbose=0)
pickled = pickle.dumps(model)
assert_same_model(pickle.loads(pickled), model, x, y)
"""


@pytest.mark.environment("addons")
def test_a_model_from_quantize_model():
    addons = python_of("addons").parent.parent
    variables = with_package(UNMOOR_KERAS="tf_keras", TF_USE_LEGACY_KERAS="1")
    script = f"import sys; sys.path.append({str(addons)!r})\n{QUANTISED}"
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent,
        env=variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
