"""What a case expects of the ONNX graph, beyond its results. It is plain data, so that it is recorded."""

from collections import Counter
from dataclasses import dataclass, field

OPSETS = (13, 17, 21)


@dataclass
class Nodes:
    # How many nodes of each of these ops there are.
    counts: dict
    # Whether nodes of other ops are an error.
    only: bool = False
    # For an op, an attribute that each of its nodes has.
    attributes: dict = field(default_factory=dict)
    # Nothing is expected of earlier opsets.
    since: int = OPSETS[0]

    def check(self, converted):
        if converted.proto.opset_import[0].version < self.since:
            return
        ops = {*self.counts, *converted.ops} if self.only else self.counts
        assert {op: converted.ops[op] for op in ops} == self.counts, converted.ops
        for node in converted.proto.graph.node:
            if node.op_type in self.attributes:
                assert self.attributes[node.op_type] in [attribute.name for attribute in node.attribute]


def lacks(*ops):
    return Nodes(dict.fromkeys(ops, 0))


def exactly(ops, since=OPSETS[0]):
    return Nodes(dict(Counter(ops.split())), only=True, since=since)
