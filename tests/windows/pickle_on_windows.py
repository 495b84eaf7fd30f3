"""Runs under Wine on TensorFlow 2.8. It records what became of each way of copying."""

import copy
import json
import sys
from pathlib import Path

import cloudpickle
import dill
import numpy as np
import tensorflow as tf

import unmoor

x, y = np.random.default_rng(0).standard_normal((2, 8, 16), np.float32)
model = tf.keras.Sequential([tf.keras.layers.Dense(8, input_shape=(16,))])
model.compile(optimizer="adam", loss="mse")
model.fit(x, y[:, :8], epochs=2, verbose=0)


def through_a_file(model):
    with Path("model.pkl").open("wb") as file:
        cloudpickle.dump(model, file)
    with Path("model.pkl").open("rb") as file:
        return cloudpickle.load(file)


def outcome(clone):
    try:
        copied = clone(model)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    is_same = np.array_equal(copied(x), model(x)) and int(copied.optimizer.iterations) == 2
    return "same" if is_same and copied is not model else "different"


def outcomes():
    ways = {
        "cloudpickle": through_a_file,
        "dill": lambda model: dill.loads(dill.dumps(model)),
        "deepcopy": copy.deepcopy,
    }
    return {name: outcome(clone) for name, clone in ways.items()}


result = {"platform": sys.platform, "tensorflow": tf.__version__, "without": outcomes()}
unmoor.install()
result["with"] = outcomes()
unmoor.convert(model, "live.onnx")
np.savez("io.npz", x=x, y=model(x))
Path("result.json").write_text(json.dumps(result))
