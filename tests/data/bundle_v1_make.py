"""Made bundle_v1 and its history. Run it again only to add a sample of a later version."""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import unmoor.remote


def call():
    keras.utils.set_random_seed(1)
    x = np.random.rand(300, 4).astype("float32")
    y = x.sum(1, keepdims=True)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dropout(0.1), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    validation = tf.data.Dataset.from_generator(
        lambda: [(x[:4], y[:4])], output_signature=(tf.TensorSpec([4, 4]), tf.TensorSpec([4, 1]))
    )
    callbacks = [keras.callbacks.EarlyStopping()]
    return model, {
        "x": x,
        "y": y,
        "validation_data": validation,
        "epochs": 2,
        "callbacks": callbacks,
        "verbose": 0,
    }


here = Path(__file__).parent
model, arguments = call()
unmoor.remote.pack(model, here / "bundle_v1", **arguments)
model, arguments = call()
(here / "bundle_v1_history.json").write_text(json.dumps(model.fit(**arguments).history) + "\n")
