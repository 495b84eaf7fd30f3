"""Records what the layers of well-known libraries compute, with those libraries."""

import os
import sys
import warnings
from importlib import import_module
from pathlib import Path
from unittest import mock

import tensorflow as tf
from keras_models import LIBRARIES, Draw, predictions
from library_packages import installed
from save_recording import save_recording

root, first_seed, generation = sys.argv[1:]
sys.path.insert(0, str(installed(generation)))
k = LIBRARIES[generation]
if generation == "keras2":
    # These libraries were written when Keras 2 had the name `keras`.
    for name in [name for name in sys.modules if name.startswith("tf_keras")]:
        sys.modules[name.removeprefix("tf_")] = sys.modules[name]
# Only tokenisers, downloads and pretrained models need these.
for name in ("kagglehub", "kagglehub.exceptions", "keras_applications", "keras_applications.imagenet_utils"):
    sys.modules[name] = mock.MagicMock()


def record(name, case, seed, file):
    folder = Path(root, f"{name}-{seed}")
    folder.mkdir()
    # A layer names its SavedModel by a path from here.
    os.chdir(folder)
    d = Draw(f"{name} {generation} {seed}")
    d.file = file
    model, *arrays = case.draw(d)
    outputs = predictions(model, *arrays)
    model.save(file)
    save_recording(folder / file, name, [tf, k], arrays, outputs, library=case.library)


warnings.simplefilter("ignore")
tf.get_logger().setLevel("ERROR")
for name, case in import_module(f"library_cases_{generation}").CASES.items():
    for seed, file in enumerate(case.files, int(first_seed)):
        record(name, case, seed, file)
