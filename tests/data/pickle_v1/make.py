"""Writes NAME.pkl in version 1 of the format, with the Keras that tests/pickling/carrying.py finds.

NAME.npz has its outputs before and after one more step.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import unmoor

sys.path.insert(0, str(Path(__file__).parents[2] / "pickling"))
from carrying import X, Y, array, keras, layers, small, trained

unmoor.install()
keras.utils.set_random_seed(0)
model = trained(small(layers.BatchNormalization(), layers.Dropout(0.0)), metrics=["mae"])
model.classes = ["cat", "dog"]
path = Path(__file__).with_name(sys.argv[1])
path.with_suffix(".pkl").write_bytes(pickle.dumps(model, 4))
before = array(model(X))
model.train_on_batch(X, Y)
np.savez(path.with_suffix(".npz"), before=before, after=array(model(X)))
