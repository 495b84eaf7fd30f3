"""A tf.data.Dataset as a graph, and whether that graph means the same on another machine."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator
from typing import Any, cast

from .. import _pickling
from .._protocols import Dataset
from ._bundle import Bundle
from ._writer import Writer

_OUTSIDE = re.compile("PyFunc|GeneratorDataset|File|Record|TextLine|CSV|Sql|LMDB|Snapshot|Load|Save|Service")
# Ops with state, where the graph holds all of that state.
_INSIDE = re.compile(
    "Dataset|Random|Truncated|Multinomial|SampleDistorted|Dummy|Assert|Print|Table|Var|Resource|Rng|Stateful"
    "|^(While|If|Case)$"
)
# Each iterator of these takes its seeds when it is made, whether or not it is read.
_FORGETFUL = re.compile(
    r"(TensorSlice|Tensor|Range|Shuffle|Batch|PaddedBatch|Map|ParallelMap|Prefetch|Options|Zip)Dataset(V\d)?"
)
# Where an op takes its resource, and the op that asks for a new one.
_RESOURCES = {
    "ShuffleDatasetV3": (4, "DummySeedGenerator"),
    "RandomDatasetV2": (2, "DummySeedGenerator"),
    "CacheDatasetV2": (2, "DummyMemoryCache"),
}
_SEEDS = {"ShuffleDataset": 2, "ShuffleDatasetV3": 2, "RandomDataset": 0, "RandomDatasetV2": 0}


class Graph:
    def __init__(self, dataset: Dataset) -> None:
        import tensorflow as tf

        self._original = dataset
        ignore = tf.data.experimental.ExternalStatePolicy.IGNORE
        try:
            graph = dataset._as_serialized_graph(strip_device_assignment=True, external_state_policy=ignore)
            self._graph = tf.compat.v1.GraphDef.FromString(graph.numpy())
        except tf.errors.OpError:
            # As with more than 2 GB of constants, which give no nodes.
            self._graph = tf.compat.v1.GraphDef()
        self._detach()

    def _nodes(self) -> Iterator[Any]:
        yield from self._graph.node
        for function in self._graph.library.function:
            yield from function.node_def

    def _detach(self) -> None:
        """Cuts the ties to this process, and fixes the seeds that are left open.

        The graph names this process's shuffle counters and caches. Here, using them would change the caller's
        dataset; elsewhere, they may be the names of another's. With fixed seeds, all workers see one order.
        """
        import tensorflow as tf

        nodes = {node.name: node for node in self._graph.node}
        for node in self._graph.node:
            if node.op in _RESOURCES:
                index, op = _RESOURCES[node.op]
                nodes[node.input[index]].op = op
                nodes[node.input[index]].ClearField("attr")
            if node.op in _SEEDS:
                seeds = [nodes[name].attr["value"].tensor for name in node.input[_SEEDS[node.op] :][:2]]
                if not any(map(tf.make_ndarray, seeds)):
                    seeds[0].CopyFrom(tf.make_tensor_proto(1 + secrets.randbits(62), tf.int64))

    def is_portable(self) -> bool:
        import tensorflow as tf
        from tensorflow.python.framework import op_def_registry

        functions = {function.signature.name for function in self._graph.library.function}
        ops = {node.op for node in self._nodes()} - functions - {"_Retval"}
        for op in ops:
            if not hasattr(tf.raw_ops, op) or _OUTSIDE.search(op):
                return False
            if op_def_registry.get(op).is_stateful and not _INSIDE.search(op):
                return False
        return bool(ops) and not self._caches_on_disk()

    def _caches_on_disk(self) -> bool:
        scopes = [self._graph.node, *(function.node_def for function in self._graph.library.function)]
        for nodes in scopes:
            names = {node.input[1].split(":")[0] for node in nodes if node.op.startswith("CacheDataset")}
            empty = {n.name for n in nodes if n.op == "Const" and not any(n.attr["value"].tensor.string_val)}
            if names - empty:
                return True
        return False

    def _is_forgetful(self) -> bool:
        """Whether each pass gives the same batches no matter how much of the earlier passes was read."""
        ops = {node.op for node in self._nodes()}
        if any("Var" in op or "Mutable" in op for op in ops) or self._original.cardinality() < 0:
            return False
        return all(_FORGETFUL.fullmatch(op) for op in ops if "Dataset" in op)

    def copy(self) -> Dataset:
        """Returns a dataset that can be read without advancing the original's shuffle order."""
        if not self._graph.node:
            return self._original
        return _restore(self._graph.SerializeToString(), self._original.element_spec)

    def write(self, writer: Writer, name: str) -> dict[str, Any]:
        writer.put(f"call/{name}.pb", self._graph.SerializeToString())
        spec = _pickling.dump_data(self._original.element_spec, 4)
        return {"kind": "dataset", "file": f"call/{name}.pb", "spec": spec, "forgetful": self._is_forgetful()}


def load(bundle: Bundle, entry: dict[str, Any]) -> Dataset:
    return _restore(bundle.read(entry["file"]).tobytes(), _pickling.loads(entry["spec"]))


def _restore(graph: bytes, spec: object) -> Dataset:
    import tensorflow as tf

    with tf.device("CPU"):
        return cast(
            Dataset, tf.data.experimental.from_variant(tf.raw_ops.DatasetFromGraph(graph_def=graph), spec)
        )
