"""Writes SavedModels with the unmoor command, and runs them in TensorFlow 2 and in TensorFlow 1.15."""

import re
import subprocess
from pathlib import Path

import numpy as np
import tensorflow as tf
from support import as_feed, python_of, unmoor
from tensorflow.python.saved_model.loader_impl import parse_saved_model


class Saved:
    """A SavedModel in `job / "model"`, with the names of its inputs and outputs in the source's order."""

    def __init__(self, source, job, *args, cwd=None):
        self.job, self.path = job, job / "model"
        result = unmoor("convert", source, "-o", self.path, "--to", "saved-model", *args, cwd=cwd)
        assert result.returncode == 0, result.stderr
        self.messages = result.stderr
        self.inputs, self.outputs = (
            re.findall(rf"^  {side} +(.*?): \w", result.stdout, re.MULTILINE) for side in ("input", "output")
        )

    def feed(self, arrays):
        """Arrays by name, in the types that the signature takes."""
        signature = self.meta_graph().signature_def["serving_default"]
        types = {key: tf.as_dtype(info.dtype) for key, info in signature.inputs.items()}
        return {key: as_type(array, types[key]) for key, array in arrays.items() if key in types}

    def meta_graph(self):
        return parse_saved_model(self.path).meta_graphs[0]

    def ops(self):
        graph = self.meta_graph().graph_def
        return [
            node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes
        ]

    def __call__(self, arrays):
        loaded = tf.saved_model.load(self.path)
        results = loaded.signatures["serving_default"](
            **{k: tf.constant(x) for k, x in self.feed(arrays).items()}
        )
        return {key: result.numpy() for key, result in results.items()}


def as_type(array, dtype):
    if dtype != tf.string:
        return array.astype(dtype.as_numpy_dtype)
    return np.array([text.encode() for text in as_feed(array).flat], "S").reshape(array.shape)


def run_in_tensorflow_1(jobs):
    """For each pair of a `Saved` and its arrays, the results by name or the text of the error."""
    for saved, arrays in jobs:
        np.savez(saved.job / "feed.npz", **saved.feed(arrays))
    command = [python_of("tf1"), Path(__file__).with_name("run_in_session.py")]
    folders = [saved.job for saved, _ in jobs]
    run = subprocess.run(
        command, input="\n".join(map(str, folders)), capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr
    return [
        (job / "error.txt").read_text()
        if (job / "error.txt").exists()
        else dict(np.load(job / "results.npz"))
        for job in folders
    ]
