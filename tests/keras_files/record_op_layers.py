"""Records what one Keras computes for the models that it makes of functions."""

import sys
import warnings
from pathlib import Path

import tensorflow as tf
from keras_models import LIBRARIES, Draw, functional, predictions
from op_layer_cases import CASES
from save_recording import save_recording

FILES = {"keras2": "model.h5", "keras3": "model.keras"}

warnings.simplefilter("ignore")
tf.get_logger().setLevel("ERROR")
root, seed, library = sys.argv[1:]
for name, (build, inputs) in CASES[library].items():
    d = Draw(f"{name} {seed}")
    arrays = [draw(d) for draw in inputs]
    model = functional(LIBRARIES[library], build, *arrays)
    path = Path(root, name, FILES[library])
    path.parent.mkdir()
    model.save(path)
    save_recording(path, name, [tf, LIBRARIES[library]], arrays, predictions(model, *arrays))
