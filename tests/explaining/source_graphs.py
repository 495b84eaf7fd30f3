"""Reads the nodes and edges of a model with its own library's readers, and checks a page against them.

Each check asserts that every drawn node is one of the source, with the same op, and that it reads what
that one reads. Since the outputs are drawn, it follows that nothing which they need is missing.
"""

import json
import zipfile
from collections import defaultdict
from functools import cache
from itertools import chain

import h5py
from ai_edge_litert import schema_py_generated as schema
from google.protobuf import json_format, text_format
from pages import reads, tensor_name
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

STORED = {"Const", "Variable", "VariableV2", "VarHandleOp"}
PASSING = {"Identity", "ReadVariableOp", "Enter"}
LOOP_VARIABLE = "loop variable"


def computed(data):
    """The drawn nodes, but for those that are fed and those that stand for a function's arguments."""
    for node in data["nodes"]:
        is_fed = any("input" in output for output in node["outputs"]) and "inputs" not in node
        if not (node.get("is_stored") or is_fed or node["op"] in (LOOP_VARIABLE, "argument")):
            yield node


def read_graph_def(path, kind):
    if kind == "tfjs_graph":
        topology = json.loads(path.read_text())["modelTopology"]
        # Early releases wrote strings as lists of numbers, and only functions matter here.
        for node in topology["node"]:
            node["attr"] = {key: own for key, own in node.get("attr", {}).items() if "func" in own}
        return json_format.ParseDict(topology, GraphDef(), ignore_unknown_fields=True)
    message = {"saved_model": SavedModel, "checkpoint": MetaGraphDef, "graphdef": GraphDef}[kind]()
    if path.suffix == ".pbtxt":
        text_format.Parse(path.read_text(), message)
    else:
        message.ParseFromString(path.read_bytes())
    if kind == "saved_model":
        message = max(message.meta_graphs, key=lambda own: "serve" in own.meta_info_def.tags)
    return message if kind == "graphdef" else message.graph_def


class Graphs:
    """A graph and its functions. The graph itself goes by the empty name."""

    def __init__(self, graph):
        self.functions = {function.signature.name: function for function in graph.library.function}
        self.nodes = {"": {node.name: node for node in graph.node}}
        self.nodes |= {
            name: {node.name: node for node in own.node_def} for name, own in self.functions.items()
        }
        self.by_last_name = defaultdict(list)
        self.callers = defaultdict(list)
        for scope, nodes in self.nodes.items():
            for node in nodes.values():
                self.by_last_name[node.name.split("/")[-1]].append((scope, node))
                for function in self.called_by(node):
                    self.callers[function].append((scope, node))
        self.meanings = cache(self.meanings)

    def called_by(self, node):
        named = [own.name for value in node.attr.values() for own in (value.func, *value.list.func)]
        return [name for name in (node.op, *named) if name in self.functions]

    def meanings(self, scope, tensor):
        """What may be drawn for an input: (name, op, output), or None for what is stored."""
        name, *rest = tensor.split(":")
        index = int(rest[-1]) if rest else 0
        node = self.nodes[scope].get(name)
        if node is None:
            return self.arguments(scope, name)
        if node.op in STORED:
            return {None}
        if node.op.endswith("PartitionedCall") or node.op in self.functions:
            function = self.functions[self.called_by(node)[0]]
            return self.meanings(
                function.signature.name, function.ret[function.signature.output_arg[index].name]
            )
        # Within a function, an output's number counts from the start of its group.
        own = {(name, node.op, index if len(rest) < 2 or rest[0] == "output" else None)}
        if node.op not in PASSING:
            return own
        behind = self.meanings(scope, node.input[0])
        is_result = scope and f"{name}:{':'.join(rest)}" in self.functions[scope].ret.values()
        return behind if is_result or behind == {None} else own | (behind & {None})

    def arguments(self, scope, name):
        position = [own.name for own in self.functions[scope].signature.input_arg].index(name)
        found = set() if self.callers[scope] else {None, ("", "argument", None)}
        for outer, caller in self.callers[scope]:
            has_condition = caller.op.endswith(("If", "Case"))
            found |= self.meanings(outer, caller.input[position + has_condition])
            if caller.op.endswith("While"):
                found.add(("", LOOP_VARIABLE, None))
        return found


def is_called(name, own):
    """A function's nodes may have their caller's scope before their names."""
    return not own or name == own or name.endswith(f"/{own}")


def is_meant(data, link, meanings):
    source = data["nodes"][link[0]]
    if source.get("is_stored") or source["op"] in STORED:
        return None in meanings
    name = tensor_name(data, link)
    return any(
        is_called(source["name"], own)
        and source["op"] == op
        and (index is None or name.endswith(f":{index}"))
        for own, op, index in meanings - {None}
    )


def has_inputs_of(data, node, graphs, scope, source):
    links = node.get("inputs", [])
    wanted = [graphs.meanings(scope, own) for own in source.input if not own.startswith("^")]
    if source.op == "Merge":
        # A side that is never taken is not drawn.
        return links and all(is_meant(data, link, set().union(*wanted)) for link in links)
    if graphs.called_by(source):
        # A loop or a branch also reads the results of its functions.
        functions = [graphs.functions[name] for name in graphs.called_by(source)]
        results = [graphs.meanings(own.signature.name, end) for own in functions for end in own.ret.values()]
        wanted += [set().union(*results)] * max(0, len(links) - len(wanted))
    return len(links) == len(wanted) and all(map(is_meant, [data] * len(links), links, wanted))


def check_tensorflow(data, path):
    graphs = Graphs(read_graph_def(path, data["report"]["format"]))
    for node in computed(data):
        namesakes = graphs.by_last_name[node["name"].split("/")[-1]]
        alike = [own for own in namesakes if is_called(node["name"], own[1].name) and own[1].op == node["op"]]
        assert any(has_inputs_of(data, node, graphs, *own) for own in alike), node


def check_lite(data, path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    builtins = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    known = defaultdict(list)
    for number, graph in enumerate(model.subgraphs):
        names = [(own.name or b"").decode() or f"tensor_{at}" for at, own in enumerate(graph.tensors)]
        # These stand for tensors of other graphs.
        foreign = set(graph.inputs) if number else set()
        for operator in graph.operators or []:
            code = model.operatorCodes[operator.opcodeIndex]
            op = builtins[max(code.builtinCode, code.deprecatedBuiltinCode)]
            op = code.customCode.decode() if op == "CUSTOM" else op
            if op == "STABLEHLO_COMPOSITE":
                foreign |= set(operator.outputs)
            inputs = [None if at in foreign else names[at] for at in operator.inputs if at >= 0]
            known[op, *(names[at] for at in operator.outputs)].append(inputs)
    for node in computed(data):
        outputs = [output.get("name", f"{node['name']}:0") for output in node["outputs"]]
        inputs = [tensor_name(data, link) for link in node.get("inputs", [])]
        # An op that gives nothing is drawn with the state that it writes.
        outputs = [] if node["op"] == "ASSIGN_VARIABLE" else outputs
        has_results = node["op"] in ("WHILE", "IF")
        assert any(
            (len(wanted) == len(inputs) or has_results)
            and all(own in (None, name) for own, name in zip(wanted, inputs, strict=False))
            for wanted in known[node["op"], *outputs]
        ), node


def read_config(path, kind):
    if kind == "h5":
        with h5py.File(path) as file:
            return json.loads(file.attrs["model_config"])
    if kind == "keras":
        return json.loads(zipfile.ZipFile(path).read("config.json"))
    config = json.loads(path.read_text())
    config = config.get("modelTopology", config)
    return config.get("model_config", config)


def layers_of(model):
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers")


def named_in(call, names):
    """The layers that an entry of `inbound_nodes` names, in any release's spelling."""
    if isinstance(call, dict):
        return [name for value in call.values() for name in named_in(value, names)]
    if not isinstance(call, list):
        return []
    if len(call) >= 3 and isinstance(call[0], str) and call[0] in names and isinstance(call[1], int):
        return [call[0], *named_in(call[3:], names)]
    return [name for value in call for name in named_in(value, names)]


def wiring(model, prefix, fed, found):
    """Adds each layer's class and what it may read to `found`, and gives what the model may give."""
    layers = {layer.get("name") or layer["config"]["name"]: layer for layer in layers_of(model)}
    gives = {}
    last = fed

    def given_by(name):
        # A shared layer may read one that the file lists after it.
        return gives.get(name, {prefix + name})

    for name, layer in layers.items():
        calls = [[given_by(own) for own in named_in(call, layers)] for call in layer.get("inbound_nodes", [])]
        if model["class_name"] == "Sequential":
            calls = [[last]]
        if layer["class_name"] == "InputLayer":
            gives[name] = fed if prefix else {name, None}
        elif layer["class_name"] in ("Model", "Functional", "Sequential"):
            gives[name] = wiring(layer, f"{prefix}{name}/", set().union(*chain(*calls)), found)
        else:
            found[prefix + name] = (layer["class_name"], calls)
        last = given_by(name)
    if model["class_name"] == "Sequential":
        return last
    return set().union(*map(given_by, named_in(model["config"]["output_layers"], layers)))


def check_keras(data, path):
    found = {}
    wiring(read_config(path, data["report"]["format"]), "", {None}, found)
    # A Sequential need not list its input layer.
    unlisted = {own["name"] for own in data["report"]["inputs"]}
    for node in computed(data):
        kind, calls = found[node["name"]]
        assert node["op"] == kind, node
        inputs = [{name, None} if name in unlisted else {name} for name in reads(data, node)]
        assert any(len(call) == len(inputs) and all(map(set.intersection, call, inputs)) for call in calls), (
            node
        )


CHECKS = {
    **dict.fromkeys(["saved_model", "checkpoint", "graphdef", "tfjs_graph"], check_tensorflow),
    **dict.fromkeys(["h5", "keras", "keras_json", "tfjs_layers"], check_keras),
    "tflite": check_lite,
}
