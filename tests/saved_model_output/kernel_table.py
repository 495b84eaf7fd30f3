"""Prints the table of the TensorFlow ops that unmoor writes, from what two TensorFlow versions register.

To add an op, put its name on a line of the table and replace the table with this script's output.
Run it with PYTHONPATH=tests. The TensorFlow 1.15 of .ci/envs/tf1 runs this file too.
"""

import json
import subprocess
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels

TABLE = Path(__file__).resolve().parents[2] / "crates/unmoor-tensorflow/src/export/kernels.txt"
HEADING = (
    "# op | type attribute of each input | outputs | types with a CPU kernel in TensorFlow 1.15 and 2.21"
)
# In the order in which the writer tries them, when it has to compute in a wider type.
TYPES = "bool int32 int64 uint8 int8 uint16 int16 uint32 uint64 float32 float64 float16 bfloat16 string"
# These kernels are registered for every type, and fail when they run.
FAILING = {"Tile": ("int8", "uint16", "uint32", "uint64")}


def describe(name):
    graph = tf.Graph()
    definition = (getattr(graph, "op_def_for_type", None) or graph._get_op_def)(name)
    attributes = {attribute.name: attribute for attribute in definition.attr}
    main = next((key for key in ("element_dtype", "dtype", "T", "Tparams", "Tidx") if key in attributes), "-")
    on_cpu = [k for k in kernels.get_registered_kernels_for_op(name).kernel if k.device_type == "CPU"]
    limits = [
        [c.allowed_values.list.type for c in k.constraint if c.name == main] for k in on_cpu if not k.label
    ]
    allowed = attributes[main].allowed_values.list.type if main in attributes else []

    def runs(dtype):
        number = tf.as_dtype(dtype).as_datatype_enum
        has_kernel = any(all(number in types for types in kernel) for kernel in limits)
        return has_kernel and (not allowed or number in allowed) and dtype not in FAILING.get(name, ())

    inputs = " ".join(arg.type_attr or "-" for arg in definition.input_arg)
    outputs = " ".join(f"{arg.name}:{arg.type_attr or arg.type}" for arg in definition.output_arg)
    return f"{name} | {inputs} | {outputs} | {main}", [dtype for dtype in TYPES.split() if runs(dtype)]


def describe_all():
    return [describe(name) for name in sorted(row.split()[0] for row in TABLE.read_text().splitlines()[1:])]


def table():
    from support import python_of

    command = [python_of("tf1"), __file__, "--describe"]
    old = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    rows = [HEADING]
    for at, (_, types) in enumerate(describe_all()):
        common = [dtype for dtype in types if dtype in old[at][1]]
        rows.append(" ".join([old[at][0], *(["any"] if common == TYPES.split() else common)]))
    return "\n".join(rows) + "\n"


if __name__ == "__main__":
    sys.stdout.write(json.dumps(describe_all()) if "--describe" in sys.argv else table())
