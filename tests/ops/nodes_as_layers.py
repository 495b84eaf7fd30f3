"""Writes a recorded graph as a Keras model in which each node is a TensorFlowOpLayer."""

import json

import h5py
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from op_signatures import is_stateless
from tensorflow.python.framework import op_def_registry

CALLS = ("PartitionedCall", "StatefulPartitionedCall")


class NotForKeras(Exception):
    """The graph holds something that no op layer can."""


def plain(array):
    """A constant as Keras stores it: as nested lists, which hold neither its type nor its shape."""
    if array.dtype.kind == "c" or 0 in array.shape[:-1]:
        raise NotForKeras("JSON cannot hold one of its constants")
    return json.loads(json.dumps(array.tolist(), default=bytes.decode))


def output_index(node, argument, index):
    """Inside a function, an output is named by its argument and by its place in that."""
    if node.op in CALLS:
        return index
    for output in op_def_registry.get(node.op).output_arg:
        if output.name == argument:
            break
        if output.number_attr:
            index += node.attr[output.number_attr].i
        else:
            index += len(node.attr[output.type_list_attr].list.type) if output.type_list_attr else 1
    return index


class Scope:
    """The graph, or one call of a function. A tensor is an array, or the history of a Keras tensor."""

    def __init__(self, nodes, arguments, functions, layers):
        self.nodes = {node.name: node for node in nodes}
        self.outputs = {name: [tensor].__getitem__ for name, tensor in arguments.items()}
        self.functions = functions
        self.layers = layers

    def tensor(self, reference):
        name, *place = reference.split(":")
        if name not in self.outputs:
            self.outputs[name] = self.run(self.nodes[name])
        index = int(place[-1]) if place else 0
        if len(place) == 2:
            index = output_index(self.nodes[name], place[0], index)
        return self.outputs[name](index)

    def run(self, node):
        """A function from the index of an output to that tensor."""
        if node.op == "Const":
            return lambda _: tf.make_ndarray(node.attr["value"].tensor)
        definition = op_def_registry.get(node.op)
        if node.op not in CALLS and not (definition and is_stateless(definition)):
            raise NotForKeras("it has control flow, variables or tables")
        if node.op.startswith(("Parse", "Placeholder")):
            raise NotForKeras("it makes inputs of its own")
        inputs = [self.tensor(name) for name in node.input if not name.startswith("^")]
        if node.op not in CALLS:
            return self.add_layer(node, inputs)
        function = self.functions[node.attr["f"].func.name]
        names = [argument.name for argument in function.signature.input_arg]
        inner = Scope(function.node_def, dict(zip(names, inputs, strict=True)), self.functions, self.layers)
        return lambda index: inner.tensor(function.ret[function.signature.output_arg[index].name])

    def add_layer(self, node, inputs):
        name = f"{node.op}_{len(self.layers)}"
        node_def = MessageToDict(node) | {"name": name, "input": [f"in_{at}" for at in range(len(inputs))]}
        constants = {at: plain(x) for at, x in enumerate(inputs) if not isinstance(x, list)}
        self.layers.append(
            {
                "class_name": "TensorFlowOpLayer",
                "name": f"tf_op_layer_{name}",
                "config": {"name": name, "dtype": "float32", "node_def": node_def, "constants": constants},
                "inbound_nodes": [[[*x, {}] for x in inputs if isinstance(x, list)]],
            }
        )
        return lambda index: [f"tf_op_layer_{name}", 0, index]


def input_layer(node, first_size):
    shape = tf.TensorShape(node.attr["shape"].shape).as_list()
    if shape and first_size is not None:
        shape[0] = first_size
    config = {
        "name": node.name,
        "batch_input_shape": shape,
        "dtype": tf.as_dtype(node.attr["dtype"].type).name,
    }
    return {"class_name": "InputLayer", "name": node.name, "config": config, "inbound_nodes": []}


def architecture(recording):
    if recording.model.suffix != ".pb":
        raise NotForKeras("it has control flow, variables or tables")
    graph = tf.compat.v1.GraphDef.FromString(recording.model.read_bytes())
    _, inputs, _, outputs = recording.options
    inputs = [name.removesuffix(":0") for name in inputs.split(",") if name]
    nodes = {node.name: node for node in graph.node}

    # Keras takes every open first size for the size of one batch.
    first_sizes = [len(array) if array.ndim else None for array in recording.inputs]
    if len(set(first_sizes) - {None}) == 1:
        first_sizes = [None] * len(first_sizes)
    layers = [input_layer(nodes[name], size) for name, size in zip(inputs, first_sizes, strict=True)]

    histories = {name: [name, 0, 0] for name in inputs}
    functions = {function.signature.name: function for function in graph.library.function}
    scope = Scope(graph.node, histories, functions, layers)
    ends = [scope.tensor(name) for name in outputs.split(",")]
    if not inputs:
        raise NotForKeras("it has no inputs")
    config = {
        "name": "model",
        "layers": layers,
        "input_layers": list(histories.values()),
        "output_layers": ends,
    }
    return {"class_name": "Functional", "config": config}


def write_h5(model, path):
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version="2.4.0", backend="tensorflow", model_config=json.dumps(model))
        weights = file.create_group("model_weights")
        weights.attrs.update(keras_version="2.4.0", backend="tensorflow", layer_names=[])
    return path
