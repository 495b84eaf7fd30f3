"""Records one model with all Lambdas side by side, and copies it with the bytecode of each Python."""

import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import lambda_cases
import numpy as np
import tensorflow as tf
from keras_models import LIBRARIES, Draw, predictions, rewrite_zip
from releases import python_from_conda
from save_recording import save_recording

HERE = Path(__file__).resolve().parent
PYTHONS = {
    "keras2": ["2.7", *(f"3.{minor}" for minor in range(4, 15))],
    "keras3": [f"3.{minor}" for minor in range(9, 15)],
}


def build(keras, cases, arrays):
    inputs = {name: keras.Input(array.shape[1:], name=name) for name, array in arrays.items()}
    outputs = []
    for name, (function, fed, *arguments) in cases.items():
        tensors = [inputs[array] for array in fed.split()]
        layer = keras.layers.Lambda(function, arguments=dict(*arguments), name=f"case_{name}")
        outputs += tf.nest.flatten(layer(tensors if len(tensors) > 1 else tensors[0]))
    return keras.Model(list(inputs.values()), outputs)


def compiled_by(python, table):
    command = [python_from_conda(python), "-B", "-E", "compile_lambdas.py", table]
    return json.loads(subprocess.run(command, cwd=HERE, capture_output=True, check=True).stdout)


def with_codes(text, codes):
    architecture = json.loads(text)
    for layer in architecture["config"]["layers"]:
        if layer["class_name"] == "Lambda":
            function, code = layer["config"]["function"], codes[layer["name"].removeprefix("case_")]
            if isinstance(function, dict):
                function["config"]["code"] = code
            else:
                function[0] = code
    return json.dumps(architecture)


def replace_codes(path, codes):
    if path.suffix == ".keras":
        rewrite_zip(path, "config.json", lambda text: with_codes(text, codes))
        return
    with h5py.File(path, "a") as file:
        file.attrs["model_config"] = with_codes(file.attrs["model_config"], codes)


def main(root, seed, library):
    warnings.simplefilter("ignore")
    keras, table = LIBRARIES[library], {"keras2": "KERAS_2", "keras3": "KERAS_3"}[library]
    draw = Draw(f"lambdas {seed}")
    arrays = {name: np.asarray(draw.floats(*shape)) for name, shape in lambda_cases.SHAPES.items()}
    model = build(keras, getattr(lambda_cases, table), arrays)
    outputs = predictions(model, *arrays.values())
    original = Path(root, "model.h5" if library == "keras2" else "model.keras")
    model.save(original)
    for python in PYTHONS[library]:
        path = Path(root, python, original.name)
        path.parent.mkdir()
        shutil.copy(original, path)
        replace_codes(path, compiled_by(python, table))
        save_recording(path, f"{library}-python-{python}", [tf, keras], arrays.values(), outputs)
    original.unlink()


main(*sys.argv[1:])
