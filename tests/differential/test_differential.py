"""Random models several ops deep, with and without the optimisation passes, against TensorFlow.

UNMOOR_SEEDS=FIRST:END chooses other seeds. Each seed is one graph and one Keras model.
"""

import os

import pytest
import random_keras
from all_cases import CASES
from keras_models import LIBRARIES, Draw, predictions, save
from op_case import write
from op_nodes import OPSETS
from support import assert_same, convert

# With these, ONNX could not infer how many sizes a Resize takes.
ONCE_FAILED = [519, 645]
SEEDS = sorted({*ONCE_FAILED, *range(*map(int, os.environ.get("UNMOOR_SEEDS", "1000:1024").split(":")))})


def compare(source, options, arrays, results, folder, monkeypatch):
    for passes_are_off in (False, True):
        if passes_are_off:
            monkeypatch.setenv("UNMOOR_NO_PASSES", "1")
        converted = convert(source, folder / "model.onnx", *options)
        for got, want in zip(converted(*arrays), results, strict=True):
            assert_same(got, want, atol=2e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph(seed, tmp_path, monkeypatch):
    written = write(CASES["random_graphs"], seed, ("fixed", "open")[seed % 2], tmp_path)
    options = [*written.options, "--opset", OPSETS[seed % 3]]
    compare(written.path, options, written.arrays, written.results, tmp_path, monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_keras_model(seed, tmp_path, monkeypatch):
    r = Draw(f"model {seed}")
    library = r.choice(list(LIBRARIES))
    LIBRARIES[library].backend.clear_session(**({"free_memory": False} if library == "keras3" else {}))
    model, batch = random_keras.draw(LIBRARIES[library], r)
    print(library, *(f"{type(layer).__name__}{list(layer.output.shape)}" for layer in model.layers))
    source = tmp_path / r.one_of("model.keras", "model.h5", *["saved_model"] * (library == "keras3"))
    model.export(source, verbose=False) if source.name == "saved_model" else save(model, source)
    compare(source, ["--opset", r.choice(OPSETS)], [batch], predictions(model, batch), tmp_path, monkeypatch)


def test_the_passes_can_be_switched_off(tmp_path, monkeypatch):
    k = LIBRARIES["keras3"]
    model = k.Sequential(
        [k.Input((4, 4, 2)), k.layers.Conv2D(2, 1, activation="relu"), k.layers.Conv2D(2, 1)]
    )
    source = save(model, tmp_path / "model.keras")
    assert convert(source, tmp_path / "on.onnx").ops["Transpose"] == 2
    monkeypatch.setenv("UNMOOR_NO_PASSES", "1")
    assert convert(source, tmp_path / "off.onnx").ops["Transpose"] == 4
