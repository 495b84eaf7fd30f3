"""Writes graphs, Keras architectures and archives that no library would, and converts them under a cap."""

import json
import subprocess
import zipfile

from support import BINARY

# One gigabyte of address space. The limit on CPU time only ends a hang: each case takes a small part of it.
CAP = ["sh", "-c", 'ulimit -v 1048576 && ulimit -t 90 && exec "$@"', "sh"]


def capped(*args):
    """Runs the command, which must end in a result or in findings."""
    command = [*CAP, BINARY, *map(str, args)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode in (0, 1) and "internal-error" not in result.stderr + result.stdout, result
    return result


def converts(model, *args):
    """The path of the result."""
    output = model.with_name("out.onnx")
    result = capped("convert", model, "-o", output, *args)
    assert result.returncode == 0, result.stderr
    return output


def refused(model, *args):
    """The messages, on one line."""
    output = model.with_name("out.onnx")
    result = capped("convert", model, "-o", output, *args)
    assert result.returncode == 1 and not output.exists()
    return " ".join(result.stderr.split())


def node(name, op, *inputs, **attributes):
    """The fields of a node in protobuf's text form, as are the values of its attributes."""
    edges = "".join(f" input: '{source}'" for source in inputs)
    values = "".join(f" attr {{ key: '{key}' value {{ {value} }} }}" for key, value in attributes.items())
    return f"name: '{name}' op: '{op}'{edges}{values}"


def dims(shape):
    return " ".join(f"dim {{ size: {size} }}" for size in shape)


def placeholder(name, *shape, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {dims(shape)} }}")


def const(name, values, shape=(), dtype="FLOAT"):
    """Too few values go on by repeating the last."""
    key = {"FLOAT": "float", "INT32": "int", "INT64": "int64", "STRING": "string"}[dtype]
    tensor = f"dtype: DT_{dtype} tensor_shape {{ {dims(shape)} }} {key}_val: {values!r}"
    return node(name, "Const", value=f"tensor {{ {tensor} }}")


def ints(name, *values):
    return const(name, list(values), [len(values)], "INT64")


def function(name, arguments, nodes, *results, effects=()):
    inputs = "".join(f" input_arg {{ name: '{argument}' }}" for argument in arguments)
    outputs = "".join(f" output_arg {{ name: 'r{at}' }}" for at in range(len(results)))
    body = "".join(f" node_def {{ {text} }}" for text in nodes)
    returned = "".join(f" ret {{ key: 'r{at}' value: '{result}' }}" for at, result in enumerate(results))
    returned += "".join(f" control_ret {{ key: '{effect}' value: '{effect}' }}" for effect in effects)
    return f"function {{ signature {{ name: '{name}'{inputs}{outputs} }}{body}{returned} }}\n"


def graph(folder, nodes, functions=()):
    path, body = folder / "model.pbtxt", "".join(f"node {{ {text} }}\n" for text in nodes)
    path.write_text(f"{body}versions {{ producer: 1000 }} library {{ {''.join(functions)} }}")
    return path


def layer(kind, name, *calls, **config):
    """A Keras 2 layer. Each call is a list of the tensors that it takes, as (layer, call)."""
    inbound = [[[source, at, 0, {}] for source, at in call] for call in calls]
    return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": inbound}


def functional(name, layers, output, *calls, shape=(None, 2)):
    """A model whose input layer is `x`."""
    layers = [layer("InputLayer", "x", batch_input_shape=shape, dtype="float32"), *layers]
    return layer(
        "Functional", name, *calls, layers=layers, input_layers=[["x", 0, 0]], output_layers=[[*output, 0]]
    )


def architecture(folder, model):
    (path := folder / "model.json").write_text(json.dumps(model))
    return path


def zipped(path, members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path
