"""`--code`, `code` and `custom_objects` convert a file with the user's own layers in one step."""

import ast
import json
import runpy
import sys
from pathlib import Path
from unittest import mock

import h5py
import keras
import numpy as np
import pytest
import support
import tensorflow as tf
import tf_keras
from keras_models import both_libraries, functional, predictions, save
from support import Converted, assert_same, convert, refusal

import unmoor
from unmoor._own_code.statements import needed_for, statements_of

SCRIPT = Path(__file__).with_name("own_code") / "train_vit.py"
X = np.linspace(-1, 2, 8, dtype="float32").reshape(2, 4)


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    """The file that the script saves, with images and their scores."""
    path = tmp_path_factory.mktemp("vit") / "vit.h5"
    with mock.patch.object(sys, "argv", ["train_vit.py", str(path)]):
        runpy.run_path(str(SCRIPT), run_name="__main__")
    with np.load(f"{path}.npz") as arrays:
        return path, arrays["images"], arrays["scores"]


@pytest.mark.xdist_group("vit")
def test_a_vit_converts_with_its_training_script_in_one_command(vit, tmp_path):
    path, images, scores = vit
    message = " ".join(refusal(path, tmp_path / "vit.onnx").split())
    assert "--code FILE.py, with the script, notebook or module that defines PatchEncoder" in message
    result = support.unmoor("convert", path, "-o", "vit.onnx", "--code", SCRIPT, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "input   image: float32 [batch, 8, 8, 3]" in result.stdout
    assert_same(Converted(tmp_path / "vit.onnx")(images)[0], scores)


@pytest.mark.xdist_group("vit")
def test_a_notebook_serves_too_and_the_result_can_be_verified(vit, tmp_path):
    path, images, _ = vit
    texts = ["%matplotlib inline\n!pip install keras", "def unfinished(", SCRIPT.read_text()]
    cells = [{"cell_type": "code", "source": text.splitlines(keepends=True)} for text in texts]
    notebook = tmp_path / "Mon carnet é.ipynb"
    notebook.write_text(json.dumps({"cells": [{"cell_type": "markdown", "source": "# A ViT"}, *cells]}))
    converted = unmoor.convert(path, tmp_path / "vit.onnx", code=notebook, outputs=["encoder"])
    assert [(end.name, end.shape) for end in converted.outputs] == [("encoder", ["batch", 4, 8])]
    errors = unmoor.verify(path, tmp_path / "vit.onnx", images, code=notebook, outputs=["encoder"])
    assert errors["encoder"] < 1e-5


def doubling(k):
    class Twice(k.layers.Layer):
        def build(self, shape):
            self.shift = self.add_weight(shape=shape[-1:], initializer="normal", name="shift")

        def call(self, x):
            return 2 * x + self.shift

    return Twice


@both_libraries
def test_custom_objects_of_either_keras_convert_and_verify(k, tmp_path):
    objects = {"Twice": doubling(k)}
    model = functional(k, lambda x: objects["Twice"]()(k.layers.Dense(3)(x)) + 1, X)
    path = save(model, tmp_path / "model.h5")
    with pytest.raises(unmoor.Error, match=r"code='FILE.py' or custom_objects="):
        unmoor.convert(path, tmp_path / "model.onnx")
    unmoor.convert(path, tmp_path / "model.onnx", custom_objects=objects)
    assert_same(Converted(tmp_path / "model.onnx")(X)[0], predictions(model, X)[0])
    assert max(unmoor.verify(path, tmp_path / "model.onnx", custom_objects=objects).values()) < 1e-5


def test_keras_2_is_not_let_run_what_the_file_holds(tmp_path):
    objects = {"Twice": doubling(tf_keras)}
    shifted = tf_keras.layers.Lambda(lambda x: x + 1, name="shifted")
    model = functional(tf_keras, lambda x: objects["Twice"]()(shifted(x)), X)
    path = save(model, tmp_path / "model.h5")
    with pytest.raises(unmoor.Error, match="would load this Lambda by running bytecode"):
        unmoor.convert(path, tmp_path / "model.onnx", custom_objects=objects)
    unmoor.convert(path, tmp_path / "model.onnx", custom_objects=objects | {"shifted": lambda x: x + 1})
    assert_same(Converted(tmp_path / "model.onnx")(X)[0], predictions(model, X)[0])

    path = save(functional(tf_keras, lambda x: objects["Twice"]()(tf.abs(x)), X), tmp_path / "other.h5")
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.abs"', '"io.read_file"')
    with pytest.raises(unmoor.Error, match=r"io\.read_file, which may have side effects"):
        unmoor.convert(path, tmp_path / "other.onnx", custom_objects=objects)


def test_the_model_is_not_replaced_by_its_conversion(tmp_path):
    objects = {"Twice": doubling(keras)}
    path = save(functional(keras, objects["Twice"](), X), tmp_path / "model.keras")
    before = path.read_bytes()
    with pytest.raises(unmoor.Error, match="cannot-write"):
        unmoor.convert(path, path, custom_objects=objects)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "no such file"),
        ("class Twice(:", "SyntaxError"),
        ("import absent_package\nclass Twice(absent_package.Layer): pass", r"own.py:1.*ModuleNotFoundError"),
        ("best = model.fit().best\nclass Twice:\n    size = best", r"own.py:1.*needs best.*--define"),
        ("size = 3", "'Twice' is Python code"),
    ],
)
def test_code_that_does_not_serve_is_refused_with_its_line(text, said, tmp_path):
    path = save(functional(keras, doubling(keras)(), X), tmp_path / "model.h5")
    if text is not None:
        (tmp_path / "own.py").write_text(text)
    with pytest.raises(unmoor.Error, match=said):
        unmoor.convert(path, tmp_path / "model.onnx", code=tmp_path / "own.py")


def test_only_the_statements_that_a_name_depends_on_are_run():
    lines = [
        "import os, needed",
        "import unneeded",
        "x = load_data()",
        "options = {}",
        "options['rate'] = 2",
        "needed.seed(1)",
        "for size in (1, 2): total = size",
        "def own(x, by=total): return needed.f(x) * options['rate'] * given",
        "given = train()",
        "model.fit(own(x))",
    ]
    needed = needed_for(statements_of(ast.parse("\n".join(lines))), {"own"}, {"given"})
    assert [statement.node.lineno for statement in needed] == [1, 4, 5, 7, 8]


@both_libraries
def test_a_model_can_start_after_any_layer(k, tmp_path):
    head = k.Sequential([k.Input((4,)), k.layers.Dense(3, name="wide"), k.layers.Dense(2)], name="head")
    model = functional(k, lambda x: head(doubling(k)(name="twice")(x)), X)
    path, output = save(model, tmp_path / "model.h5"), tmp_path / "model.onnx"
    assert "--inputs 'twice[" in refusal(path, output, "--inputs", "twice")
    converted = convert(path, output, "--inputs", "twice[-1,4]")
    assert converted.inputs == ["twice"]
    assert_same(converted(X)[0], predictions(head, X)[0])

    path = save(head, tmp_path / "head.h5")
    converted = convert(path, output, "--inputs", "wide")
    assert_same(converted(X[:, :3])[0], np.asarray(head.layers[-1](X[:, :3])))
    assert max(unmoor.verify(path, output, inputs=["wide"]).values()) < 1e-5
    assert "keeps its own inputs" in refusal(path, tmp_path / "head.keras", "--inputs", "wide")
