"""Converts models of two sizes, ten times apart, and prints how the time grows as a Markdown table.

The files are written directly, since TensorFlow and Keras take minutes to build models of these sizes.
"""

import argparse
import json
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from measuring import header, measure, row

# A node, or a part of one, in protobuf's binary form and in its text form.
Message = tuple[bytes, str]


def field(number: int, name: str, *parts: Message) -> Message:
    body = b"".join(binary for binary, _ in parts)
    length = [len(body) & 127 | 128, len(body) >> 7] if len(body) > 127 else [len(body)]
    return bytes([number << 3 | 2, *length]) + body, f"{name} {{ {' '.join(text for _, text in parts)} }}"


def string(number: int, name: str, value: str) -> Message:
    return bytes([number << 3 | 2, len(value)]) + value.encode(), f'{name}: "{value}"'


def attribute(key: str, value: Message) -> Message:
    return field(5, "attr", string(1, "key", key), field(2, "value", value))


FLOAT: Message = b"\x30\x01", "type: DT_FLOAT"
SHAPE = field(7, "shape", field(2, "dim", (b"\x08\x04", "size: 4")))
T, DTYPE = attribute("T", FLOAT), attribute("dtype", FLOAT)


def node(name: str, op: str, *inputs: str, attributes: tuple[Message, ...] = (T,)) -> Message:
    edges = (string(3, "input", source) for source in inputs)
    return field(1, "node", string(1, "name", name), string(2, "op", op), *edges, *attributes)


def constant(name: str, number: float) -> Message:
    element = b"\x2d" + struct.pack("<f", number), f"float_val: {number}"
    tensor = field(8, "tensor", (b"\x08\x01", "dtype: DT_FLOAT"), element)
    return node(name, "Const", attributes=(DTYPE, attribute("value", tensor)))


def chain(count: int) -> Iterator[Message]:
    """Each node reads the one before it."""
    for at in range(count // 4):
        yield constant(f"c{at}", 1 + at / count)
        yield node(f"m{at}", "Mul", f"t{at - 1}" if at else "x", f"c{at}")
        yield node(f"a{at}", "AddV2", f"m{at}", "x")
        yield node(f"t{at}", "Tanh", f"a{at}")


def wide(count: int) -> Iterator[Message]:
    """Branches that all read the input, and a tree of sums over them."""
    branches = count // 4
    for at in range(branches):
        yield constant(f"c{at}", 1 + at / count)
        yield node(f"m{at}", "Mul", "x", f"c{at}")
        yield node(f"t{at}", "Tanh", f"m{at}")
    for at in range(branches - 1):
        yield node(f"t{branches + at}", "AddV2", f"t{2 * at}", f"t{2 * at + 1}")


def write_graph(nodes: Callable[[int], Iterator[Message]], as_text: bool, count: int, path: Path) -> None:
    graph = [node("x", "Placeholder", attributes=(DTYPE, attribute("shape", SHAPE))), *nodes(count)]
    path.write_bytes(b"".join(text.encode() + b"\n" if as_text else binary for binary, text in graph))


def architecture(count: int) -> str:
    """A functional model of Dense layers in a row, as Keras 3 describes it."""

    def layer(kind: str, at: int, **config: Any) -> dict[str, Any]:
        tensor = {"class_name": "__keras_tensor__", "config": {"keras_history": [f"l{at - 1}", 0, 0]}}
        calls = [{"args": [tensor], "kwargs": {}}] if at else []
        config |= {"name": f"l{at}", "trainable": True, "dtype": "float32"}
        return {"module": "keras.layers", "class_name": kind, "config": config, "inbound_nodes": calls}

    layers = [layer("InputLayer", 0, batch_shape=[None, 4])]
    layers += [layer("Dense", 1 + at, units=4, activation="tanh") for at in range(count)]
    config = {"layers": layers, "input_layers": ["l0", 0, 0], "output_layers": [f"l{count}", 0, 0]}
    return json.dumps({"module": "keras", "class_name": "Functional", "config": config})


def weights(count: int) -> Iterator[tuple[int, Any, Any]]:
    random = np.random.default_rng(0)
    return ((at, random.random((4, 4), np.float32), random.random(4, np.float32)) for at in range(count))


def write_keras(count: int, path: Path) -> None:
    with h5py.File(inner := path.with_suffix(".h5"), "w") as file:
        for at, kernel, bias in weights(count):
            group = file.create_group(f"layers/dense_{at}/vars" if at else "layers/dense/vars")
            group["0"], group["1"] = kernel, bias
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.15.1"}))
        archive.writestr("config.json", architecture(count))
        archive.write(inner, "model.weights.h5")


def write_h5(count: int, path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version="3.15.1", model_config=architecture(count))
        root, names = file.create_group("model_weights"), [f"l{1 + at}" for at in range(count)]
        for part, start in enumerate(range(0, count, 2000)):
            root.attrs[f"layer_names{part}"] = np.array(names[start : start + 2000], "S")
        for at, kernel, bias in weights(count):
            group = root.create_group(names[at])
            group["kernel"], group["bias"] = kernel, bias
            group.attrs["weight_names"] = np.array(["kernel", "bias"], "S")


MODELS: dict[str, tuple[Callable[[int, Path], None], int, str]] = {
    "Chain, binary": (partial(write_graph, chain, False), 20_000, "nodes"),
    "Chain, text": (partial(write_graph, chain, True), 20_000, "nodes"),
    "Wide graph, binary": (partial(write_graph, wide, False), 20_000, "nodes"),
    "Wide graph, text": (partial(write_graph, wide, True), 20_000, "nodes"),
    "Keras, `.keras`": (write_keras, 2_000, "layers"),
    "Keras, `.h5`": (write_h5, 2_000, "layers"),
}


def seconds(binary: Path, model: Path, on_cpu: bool) -> float:
    output = model.with_suffix(".onnx")
    output.unlink(missing_ok=True)
    cost = measure([binary.resolve(), "convert", model, "-o", output])
    if not cost.succeeded:
        raise SystemExit(f"{model} did not convert")
    return cost.cpu_seconds if on_cpu else cost.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of unmoor")
    parser.add_argument("--runs", type=int, default=7, help="the median of so many runs counts")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, which is steadier under load")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models for the next run")
    args = parser.parse_args()
    print(header("Model", "Size", "Time", "Ten times the size", "Ratio", flush_right=True))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := args.keep or Path(scratch)).mkdir(exist_ok=True)
        for position, (name, (write, size, unit)) in enumerate(MODELS.items()):
            paths = {count: folder / f"{position}-{count}.model" for count in (size, 10 * size)}
            for count, path in paths.items():
                if not path.exists():
                    write(count, path)
            runs = [
                [seconds(args.binary, path, args.cpu) for path in paths.values()] for _ in range(args.runs)
            ]
            small, large = np.median(runs, axis=0)
            print(row(name, f"{size:,} {unit}", f"{small:.3f} s", f"{large:.3f} s", f"{large / small:.1f}"))


if __name__ == "__main__":
    main()
