"""Runs a SavedModel, a frozen graph or a checkpoint in TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import numpy as np

from .. import _core
from .._extras import require
from .._findings import error
from .._live import ModelFile
from .._protocols import Operation, Session, Tensor
from .._results import Report
from .compare import Array, Step

_STATE = ("Variable", "VarHandleOp", "HashTable", "MutableHashTable")


def _parse(file: str, message: Any) -> Any:
    import tensorflow as tf
    from google.protobuf import message as binary
    from google.protobuf import text_format

    with tf.io.gfile.GFile(file, "rb") as opened:
        content = opened.read()
    try:
        message.ParseFromString(content)
    except binary.DecodeError:
        text_format.Parse(content.decode("utf-8-sig"), message)
    return message


def _main_file(report: Report, file: ModelFile, stack: ExitStack) -> tuple[str, str]:
    """The file that holds the graph, and its folder, as TensorFlow can open them.

    A model in an archive or a pickle goes to TensorFlow's file system in memory, so that no name in it
    reaches the disk.
    """
    import tensorflow as tf

    if file.label:
        return str(file.path), str(file.path)
    packed = _core.files.packed_files(file.path, file.keywords())
    if not packed:
        return report.file, str(Path(report.file).parent)
    folder = f"ram://unmoor-{uuid4()}"
    tf.io.gfile.makedirs(folder)
    stack.callback(tf.io.gfile.rmtree, folder)
    for name, content in packed:
        path = f"{folder}/{name}"
        tf.io.gfile.makedirs(path.rpartition("/")[0])
        with tf.io.gfile.GFile(path, "wb") as opened:
            opened.write(content)
    return f"{folder}/{packed[0][0]}", folder


class SessionReference:
    def __init__(self, report: Report, file: ModelFile, stack: ExitStack) -> None:
        self.tf = require("tensorflow", None, "running a TensorFlow model")
        self.session: Session = stack.enter_context(self.tf.compat.v1.Session(graph=self.tf.Graph()))
        try:
            keys = self._load(report, file, stack)
            self.inputs, self.outputs = (
                [self.session.graph.as_graph_element(known.get(end.name, end.name)) for end in ends]
                for known, ends in zip(keys, (report.inputs, report.outputs))
            )
        except Exception as failure:
            cause = f"TensorFlow cannot load it, or cannot reach its inputs and outputs: {failure}"
            advice = "Load the model yourself, and pass its tf.Session or tf.function to unmoor.verify."
            raise error("cannot-verify", report.file, cause, advice) from failure

    def _load(self, report: Report, file: ModelFile, stack: ExitStack) -> list[dict[str, str]]:
        """Gives the tensors that the keys of the signature stand for."""
        v1 = self.tf.compat.v1
        path, folder = _main_file(report, file, stack)
        if report.format == "graphdef":
            self.tf.import_graph_def(_parse(path, v1.GraphDef()), name="")
            return [{}, {}]
        if report.format == "checkpoint":
            saver = v1.train.import_meta_graph(_parse(path, v1.MetaGraphDef()), clear_devices=True)
            if saver:
                saver.restore(self.session, path.removesuffix(".meta"))
            return [{}, {}]
        declared = {tuple(signature["tags"]) for signature in report.json["signatures"]}
        tags = file.options.get("tags") or (list(*declared) if len(declared) == 1 else ["serve"])
        signatures = v1.saved_model.load(self.session, tags, folder, clear_devices=True).signature_def
        public = [key for key in signatures if not key.startswith("__")]
        key = file.options.get("signature") or (public[0] if len(public) == 1 else "serving_default")
        return [
            {name: tensor.name for name, tensor in ends.items()}
            for ends in (signatures[key].inputs, signatures[key].outputs)
        ]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self.session.run(self.outputs, dict(zip(self.inputs, inputs))))

    def _inlined(self, output: Tensor) -> Operation:
        """The op that gives an output, in a copy that has the calls inlined and the same inputs and state."""
        from tensorflow.python.grappler.tf_optimizer import OptimizeGraph

        v1, graph = self.tf.compat.v1, self.session.graph
        meta_graph = v1.MetaGraphDef(graph_def=graph.as_graph_def())
        meta_graph.collection_def["train_op"].node_list.value.extend(
            tensor.op.name for tensor in [output, *self.inputs]
        )
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.optimizers.append("function")
        config.graph_options.rewrite_options.min_graph_nodes = -1
        inlined = OptimizeGraph(config, meta_graph)
        names = {node.name for node in inlined.node}
        state = [op.outputs[0] for op in graph.get_operations() if op.type.startswith(_STATE) and op.outputs]
        shared = {tensor.name: tensor for tensor in [*state, *self.inputs] if tensor.op.name in names}
        (result,) = self.tf.import_graph_def(inlined, shared, [output.name], name="inlined")
        return cast(Operation, result.op)

    def steps(self, inputs: Sequence[Array], output: int) -> list[Step]:
        ops = _between({tensor.op for tensor in self.inputs}, self._inlined(self.outputs[output]))
        depths = _depths(ops)
        fetches = [
            [tensor for tensor in op.outputs if tensor.dtype.is_floating and depths[op] == 0] for op in ops
        ]
        values = self.session.run(fetches, dict(zip(self.inputs, inputs)))
        positions = {op: at for at, op in enumerate(ops)}
        return [
            Step(
                f"{op.name.removeprefix('inlined/').split('PartitionedCall/')[-1]} ({op.type})",
                list(map(np.asarray, values[at])),
                [positions[tensor.op] for tensor in op.inputs if positions.get(tensor.op, at) < at],
            )
            for at, op in enumerate(ops)
        ]


def _between(inputs: set[Operation], last: Operation) -> list[Operation]:
    """The ops that `last` needs and that follow from the inputs, each after those that it takes."""
    order: dict[Operation, None] = {}
    seen, stack = set(inputs), [(last, False)]
    while stack:
        op, is_ready = stack.pop()
        if is_ready and any(tensor.op in order or tensor.op in inputs for tensor in op.inputs):
            order[op] = None
        elif not is_ready and op not in seen:
            seen.add(op)
            stack += [(op, True), *((tensor.op, False) for tensor in reversed(list(op.inputs)))]
    return list(order)


def _depths(ops: Sequence[Operation]) -> dict[Operation, int]:
    """Zero for the ops outside loops and branches: only their results can be fetched."""
    depths: dict[Operation, int] = {}
    for op in ops:
        kind = op.type.removeprefix("Ref")
        entries = [tensor.op for tensor in op.inputs if tensor.op.type.endswith("Enter")]
        if kind == "Merge" and entries:
            depths[op] = depths.get(entries[0], 1)
        else:
            change = {"Enter": 1, "Switch": 1, "Exit": -2, "Merge": -1}.get(kind, 0)
            depths[op] = max(0, change + max(depths.get(tensor.op, 0) for tensor in op.inputs))
    return depths
