"""Small TensorFlow models on disk."""

import json
from contextlib import contextmanager

import numpy as np
import tensorflow as tf
from op_case import ops_of
from support import ROOT, assert_same
from tensorflow.python.saved_model.loader_impl import parse_saved_model

DATA = ROOT / "tests/data/tensorflow"
EXAMPLE = ROOT / "examples/tiny_cnn"
v1 = tf.compat.v1


def spec(name, *shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype, name)


def save(path, function, *specs, kept=None):
    """A SavedModel whose default signature is this function."""
    module = tf.Module()
    module.kept = kept
    tf.saved_model.save(module, path, tf.function(function, specs))
    return path


@contextmanager
def graph_file(path):
    """Writes the graph that is built inside."""
    with tf.Graph().as_default() as graph:
        yield graph
    path.write_bytes(graph.as_graph_def().SerializeToString())


def ops_in(path):
    """The ops of a GraphDef's file or of a SavedModel's folder."""
    if path.is_dir():
        return ops_of(parse_saved_model(path).meta_graphs[0].graph_def)
    return ops_of(v1.GraphDef.FromString(path.read_bytes()))


def recorded(name):
    """The model, the options and the check of a case that an old TensorFlow wrote."""
    case, arrays = json.loads((DATA / name / "case.json").read_text()), np.load(DATA / name / "io.npz")

    def check(converted):
        feed = {key: arrays[f"in_{i}"] for i, key in enumerate(case["inputs"])}
        results = dict(zip(converted.outputs, converted(**feed), strict=True))
        for i, key in enumerate(case["outputs"]):
            assert_same(results[key], arrays[f"out_{i}"])

    return DATA / name / case["model"], case["args"], check
