"""Runs SavedModels through TensorFlow 1's loader. The standard input names a job on each line.

A job is a folder with `model` and `feed.npz`. It gains `results.npz`, or else `error.txt`.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf


def run(job):
    with tf.Session(graph=tf.Graph()) as session:
        loaded = tf.saved_model.loader.load(session, ["serve"], str(job / "model"))
        signature = loaded.signature_def["serving_default"]
        feed = {signature.inputs[key].name: array for key, array in np.load(job / "feed.npz").items()}
        results = session.run({key: info.name for key, info in signature.outputs.items()}, feed)
    arrays = {key: np.asarray(result) for key, result in results.items()}
    np.savez(job / "results.npz", **{k: x.astype("S") if x.dtype == object else x for k, x in arrays.items()})


if __name__ == "__main__":
    assert tf.__version__.startswith("1.15."), tf.__version__
    for job in map(Path, sys.stdin.read().splitlines()):
        try:
            run(job)
        except Exception as error:
            (job / "error.txt").write_text(repr(error))
