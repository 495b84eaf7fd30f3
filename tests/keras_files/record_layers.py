"""Records what one Keras computes for a draw of each layer, in each of its formats."""

import sys
import warnings
from pathlib import Path

import tensorflow as tf
from keras_layer_cases import AUGMENTATIONS, CASES
from keras_models import LIBRARIES, Draw, functional, predictions
from save_recording import save_recording

FILES = {"keras3": ["model.h5", "model.keras"], "keras2": ["model.h5", "model.keras", "saved_model"]}
# Keras cannot write these to HDF5, or leaves their vocabulary out.
NOT_IN_HDF5 = {
    "StringLookup",
    "IntegerLookup",
    "Pipeline",
    "MelSpectrogram",
    *" ".join(AUGMENTATIONS).split(),
}
# tf-keras cannot build this one beside Keras 3.
BROKEN = ("SpectralNormalization", "keras2")


def record(name, library, seed, file, root):
    k = LIBRARIES[library]
    d = Draw(f"{name} {library} {seed}")
    build, *arrays = CASES[name](getattr(k.layers, name), k.layers, d)
    model = d.randomise(functional(k, build, *arrays))

    path = root / f"{name}-{seed}" / file
    path.parent.mkdir()
    # Without traces, only the description of the layers can give the model back.
    model.save(str(path), **({"save_traces": False} if file == "saved_model" else {}))
    save_recording(path, name, [tf, k], arrays, predictions(model, *arrays))


warnings.simplefilter("ignore")
tf.get_logger().setLevel("ERROR")
root, first_seed, library = sys.argv[1:]
for name in CASES:
    if hasattr(LIBRARIES[library].layers, name) and (name, library) != BROKEN:
        for seed, file in enumerate(FILES[library], int(first_seed)):
            if file == "model.h5" and name in NOT_IN_HDF5:
                file = "model.keras"
            record(name, library, seed, file, Path(root))
