"""Prints the arguments of TensorFlow's stateless ops, as its registry declares them.

After a new release of TensorFlow, replace TABLE with this script's output.
"""

import inspect
import re
import sys
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import c_api_util

TABLE = Path(__file__).resolve().parents[2] / "crates/unmoor-ops/src/python/ops.txt"
HEADING = "# Op(inputs; attributes), printed by tests/ops/op_signatures.py. See signature.rs."
# TensorFlow calls these stateful, but they keep nothing that a model could read back.
STATEFUL_IN_NAME_ONLY = re.compile(
    r"Random|Multinomial|TruncatedNormal|Print|Assert$|CheckNumerics|DeepCopy|GuaranteeConst|CudnnRNN"
)
NOT_FOR_INFERENCE = re.compile(r"TPU|Quantized|Summary|Collective|BoostedTrees|Sdca|XlaSparse|Debug")


def is_stateless(op):
    arguments = [*op.input_arg, *op.output_arg]
    handles = {tf.resource} if "TensorList" in op.name else {tf.resource, tf.variant}
    # The registry also has the ops with which TensorFlow tests itself.
    is_public = hasattr(tf.raw_ops, op.name) or op.name.startswith("Xla")
    return is_public and not (
        NOT_FOR_INFERENCE.search(op.name)
        or (op.is_stateful and not STATEFUL_IN_NAME_ONLY.search(op.name))
        or any(arg.is_ref or (arg.type and tf.as_dtype(arg.type) in handles) for arg in arguments)
        or any("func" in attribute.type or "tensor" in attribute.type for attribute in op.attr)
    )


def literal(value):
    match value.WhichOneof("value"):
        case "s":
            return repr(value.s.decode())
        case "f":
            return repr(float(f"{value.f:.7g}"))
        case "i" | "b" as field:
            return repr(getattr(value, field))
        case "type":
            return repr(tf.as_dtype(value.type).name)
        case "list":
            return f"[{','.join(map(str, value.list.i))}]" if not value.list.f else "None"
    return "None"


def input_type(arg, attributes):
    if arg.type_list_attr:
        return f"*{arg.type_list_attr}"
    dtype = arg.type_attr or tf.as_dtype(arg.type).name
    default = attributes[arg.type_attr].default_value.type if arg.type_attr else None
    if default and default != tf.int32.as_datatype_enum:
        dtype += f"/{tf.as_dtype(default).name}"
    return f"{arg.number_attr}*{dtype}" if arg.number_attr else dtype


def attribute_type(attribute):
    kind = re.sub(r"list\((\w+)\)", r"\1s", attribute.type)
    return f"{kind}={literal(attribute.default_value)}" if attribute.HasField("default_value") else kind


def line(op):
    attributes = {attribute.name: attribute for attribute in op.attr}
    implied = {key for arg in op.input_arg for key in (arg.type_attr, arg.number_attr, arg.type_list_attr)}
    explicit = [attribute for attribute in op.attr if attribute.name not in implied]
    explicit.sort(key=lambda attribute: attribute.HasField("default_value"))
    declared = [(arg.name, input_type(arg, attributes)) for arg in op.input_arg]
    declared += [(attribute.name, attribute_type(attribute)) for attribute in explicit]
    entries = [f"{name}: {kind}" for name, kind in declared]
    if hasattr(tf.raw_ops, op.name):
        keywords = inspect.signature(getattr(tf.raw_ops, op.name)).parameters
        for at, (keyword, (name, _)) in enumerate(zip(keywords, declared, strict=False)):
            if keyword != name:
                entries[at] = f"{keyword}|{entries[at]}"
    count = len(op.input_arg)
    return f"{op.name}({', '.join(entries[:count])}; {', '.join(entries[count:])})".replace("; )", ")")


def table():
    registry = c_api_util.ApiDefMap()
    ops = [registry.get_op_def(name) for name in sorted(registry.op_names())]
    return "\n".join([HEADING, *(line(op) for op in ops if is_stateless(op))]) + "\n"


if __name__ == "__main__":
    sys.stdout.write(table())
