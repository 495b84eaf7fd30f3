"""A case is a function of a seeded `Draw` that returns a TensorFlow function, followed by its arguments."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
import tensorflow as tf
from op_nodes import OPSETS, Nodes
from tensorflow.python.framework import op_def_registry
from tensorflow.python.saved_model.loader_impl import parse_saved_model

CASES = {}
ANY_RANK = {"shapes": ("fixed", "open", "any")}


class Draw(np.random.Generator):
    """Random shapes, attributes and arrays."""

    def pick(self, *choices):
        return choices[self.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def int(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.integers(low, high + 1))

    def shape(self, rank=None, low=1, high=5):
        return [self.int(low, high) for _ in range(self.int(1, 4) if rank is None else rank)]

    def floats(self, *shape, dtype=np.float32):
        return self.standard_normal(shape).astype(dtype)

    def between(self, low, high, *shape):
        return self.uniform(low, high, shape).astype(np.float32)

    def ints(self, low, high, *shape, dtype=np.int32):
        return self.integers(low, high + 1, shape).astype(dtype)

    def bools(self, *shape):
        return self.integers(0, 2, shape).astype(bool)

    def broadcasting(self):
        """Two shapes that broadcast."""
        shape = self.shape()
        other = [self.pick(size, 1) for size in shape[self.int(0, len(shape)) :]]
        return self.pick((shape, other), (other, shape))

    def words(self, *shape, choices=("", "a", "Bc", "déjà Vu", "x y  z", " a,b,,c\t")):
        return self.choice(np.array(choices, object), shape)


@dataclass
class Case:
    name: str
    build: object
    # "function": a GraphDef that calls it; "saved": a SavedModel; "v1": a checkpoint, with old control flow.
    style: str = "function"
    # Earlier opsets must be refused.
    opset: int = OPSETS[0]
    draws: int = 2
    # Which of "fixed", "open" (sizes unknown) and "any" (rank unknown) the inputs are declared as.
    shapes: tuple = ("fixed", "open")
    atol: float = 1e-5
    # What the ONNX graph must be made of.
    nodes: Nodes | None = None

    def draw(self, seed):
        function, *arrays = self.build(Draw(np.random.PCG64([crc32(self.name.encode()), seed])))
        return function, [np.asarray(array) for array in arrays]


def case(build=None, *, name=None, **settings):
    """Registers a case, as a decorator or as a call."""
    if build is None:
        return lambda build: case(build, name=name, **settings)
    key = name or build.__name__
    assert key not in CASES, key
    CASES[key] = Case(key, build, **settings)
    return build


def cases(settings=None, /, **builds):
    for name, build in builds.items():
        case(build, name=name, **(settings or {}))


def raw(op, *keys, **attributes):
    """An op by its name, as a function of these inputs."""
    return lambda *args: getattr(tf.raw_ops, op)(**dict(zip(keys, args, strict=True)), **attributes)


def by_position(op, **attributes):
    """The same for all its inputs, in order."""
    return raw(op, *(argument.name for argument in op_def_registry.get(op).input_arg), **attributes)


def spec(array, shapes, name):
    shape = {"fixed": array.shape, "open": [None] * array.ndim, "any": None}[shapes]
    return tf.TensorSpec(shape, tf.string if array.dtype.kind in "OU" else array.dtype, name)


def flat(function):
    def call(*args):
        return [tf.convert_to_tensor(y) for y in tf.nest.flatten(function(*args), expand_composites=True)]

    return call


@dataclass
class Written:
    """A model on disk, and what TensorFlow computes for it."""

    path: object
    options: list
    arrays: list
    results: list
    ops: set


def ops_of(graph):
    return {
        node.op for nodes in (graph.node, *(f.node_def for f in graph.library.function)) for node in nodes
    }


def ends(inputs, outputs):
    return ["--inputs", ",".join(t.name for t in inputs), "--outputs", ",".join(t.name for t in outputs)]


def write(case, seed, shapes, folder):
    """Writes one draw of a case as a model."""
    if case.style == "v1":
        return write_checkpoint(case, seed, shapes, folder)
    function, arrays = case.draw(seed)
    specs = getattr(function, "specs", [spec(array, shapes, f"x{i}") for i, array in enumerate(arrays)])
    inner = tf.function(flat(function), specs)
    if case.style == "saved":
        module = tf.Module()
        module.kept = getattr(function, "kept", None)
        outer = tf.function(lambda *args: {f"y{i:02}": y for i, y in enumerate(inner(*args))}, specs)
        tf.saved_model.save(module, folder / "model", outer)
        path, options = folder / "model", []
        graph = parse_saved_model(path).meta_graphs[0].graph_def
    else:
        # Inside a function, outputs are named by their argument, which the graph's own nodes never are.
        traced = tf.function(lambda *args: inner(*args), autograph=False).get_concrete_function(*specs)
        graph, path = traced.graph.as_graph_def(), folder / "model.pb"
        path.write_bytes(graph.SerializeToString())
        options = ends(traced.inputs, traced.outputs)
    return Written(path, options, arrays, [y.numpy() for y in inner(*arrays)], ops_of(graph))


def write_checkpoint(case, seed, shapes, folder):
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            function, arrays = case.draw(seed)
            specs = [spec(array, shapes, f"x{i}") for i, array in enumerate(arrays)]
            inputs = [v1.placeholder(s.dtype, s.shape, s.name) for s in specs]
            outputs = [tf.identity(y) for y in flat(function)(*inputs)]
            session.run([v1.global_variables_initializer(), v1.tables_initializer()])
            saver = v1.train.Saver(allow_empty=True)
            saver.save(session, str(folder / "model"), write_meta_graph=False)
            saver.export_meta_graph(str(folder / "model.meta"))
            results = session.run(outputs, dict(zip(inputs, arrays, strict=True)))
    finally:
        v1.enable_control_flow_v2()
    return Written(
        folder / "model.meta", ends(inputs, outputs), arrays, results, ops_of(graph.as_graph_def())
    )
