"""Converts three int8 TensorFlow Lite models with unmoor and tf2onnx, and runs the results beside LiteRT."""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import interpreter as litert
from measuring import header, measure, row, timed

RUNS = 41


def mobilenet_v2(k: Any) -> Any:
    return k.applications.MobileNetV2(weights=None, classifier_activation=None)


def ssd(k: Any) -> Any:
    backbone = k.applications.MobileNetV2((300, 300, 3), weights=None, include_top=False)
    maps = [backbone.get_layer("block_13_expand_relu").output, backbone.output]
    for channels in (512, 256, 256, 128):
        narrow = k.layers.Conv2D(channels // 2, 1, activation="relu6")(maps[-1])
        maps.append(k.layers.Conv2D(channels, 3, 2, "same", activation="relu6")(narrow))

    def head(width: int) -> Any:
        parts = [k.layers.Reshape((-1, width))(k.layers.Conv2D(6 * width, 1)(each)) for each in maps]
        return k.layers.Concatenate(1)(parts)

    return k.Model(backbone.input, [head(4), head(91)])


def yolo(k: Any) -> Any:
    def conv(x: Any, channels: int, size: int = 3, step: int = 1) -> Any:
        x = k.layers.Conv2D(channels, size, step, "same", use_bias=False)(x)
        return k.layers.Activation("silu")(k.layers.BatchNormalization()(x))

    def block(x: Any, channels: int) -> Any:
        kept, changed = k.ops.split(conv(x, channels, 1), 2, -1)
        residual = changed + conv(conv(changed, channels // 2), channels // 2)
        return conv(k.layers.Concatenate()([kept, changed, residual]), channels, 1)

    image = k.Input((320, 320, 3))
    maps = [conv(image, 16, step=2)]
    for channels in (32, 64, 128, 256):
        maps.append(block(conv(maps[-1], channels, step=2), channels))
    merged = [maps[-1]]
    for finer in (maps[-2], maps[-3]):
        joined = k.layers.Concatenate()([k.layers.UpSampling2D()(merged[-1]), finer])
        merged.append(block(joined, finer.shape[-1]))
    heads = [k.layers.Reshape((-1, 84))(k.layers.Conv2D(84, 1)(conv(each, 80))) for each in merged]
    return k.Model(image, k.layers.Concatenate(1)(heads))


def write(build: Callable[[Any], Any], path: Path) -> None:
    import keras
    import tensorflow as tf
    from make_zoo import randomise

    keras.utils.set_random_seed(0)
    rng, model = np.random.default_rng(0), build(keras)

    def sample(rng: Any, count: int) -> dict[str, Any]:
        return {"image": rng.uniform(-1, 1, (count, *model.input_shape[1:])).astype(np.float32)}

    randomise(keras, model, sample, rng)
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False, input_signature=[tf.TensorSpec((1, *model.input_shape[1:]))])
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample(rng, 1)["image"]] for _ in range(2))
        path.write_bytes(converter.convert())


def in_onnxruntime(path: Path, image: Any) -> tuple[Callable[[], Any], str]:
    """A call of the file on one thread, and how many of its convolutions run in integers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    session = onnxruntime.InferenceSession(path, options)
    ops = Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)
    convolutions = sum(count for op, count in ops.items() if op.endswith("Conv"))
    call = partial(session.run, None, {session.get_inputs()[0].name: image})
    return call, f"{ops['QLinearConv']} of {convolutions}"


def latencies(calls: list[Callable[[], Any]]) -> list[str]:
    rounds = [[timed(call)[1] for call in calls] for _ in range(RUNS)]
    return [f"{1000 * statistics.median(times):.1f} ms" for times in zip(*rounds, strict=True)]


def compare(unmoor: Path, model: Path, scratch: Path) -> tuple[str, str]:
    """A row for the conversion, and one for its result."""
    ours, theirs = scratch / "ours/model.onnx", scratch / "theirs/model.onnx"
    our_cost = measure([unmoor, "convert", model, "-o", ours], 9, ours)
    tf2onnx = [sys.executable, "-m", "tf2onnx.convert", "--opset", "17"]
    their_cost = measure([*tf2onnx, "--tflite", model, "--output", theirs], 1, theirs)
    memory = f"{our_cost.megabytes:.0f}, {their_cost.megabytes:.0f}"
    size = f"{ours.stat().st_size / model.stat().st_size:.2f}"
    conversion = row(model.stem, f"{our_cost.seconds:.3g} s", their_cost.beside(our_cost), memory, size)

    interpreter = litert.Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    [tensor] = interpreter.get_input_details()
    image = np.random.default_rng(1).uniform(-1, 1, tensor["shape"]).astype(np.float32)
    interpreter.set_tensor(tensor["index"], image)
    calls, counts = zip(*(in_onnxruntime(path, image) for path in (ours, theirs)), strict=True)
    return conversion, row(model.stem, ", ".join(counts), *latencies([*calls, interpreter.invoke]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unmoor", type=Path)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    arguments = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for build in (mobilenet_v2, ssd, yolo):
        model = arguments.folder / f"{build.__name__}.tflite"
        if not model.exists():
            write(build, model)
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(arguments.unmoor, model, Path(scratch)))
    conversions, results = zip(*rows, strict=True)
    print(header("int8", "unmoor", "tf2onnx", "Peak MB: unmoor, tf2onnx", "Size over the source"))
    print(*conversions, sep="\n")
    print(header("Result", "Integer convolutions: unmoor, tf2onnx", "Latency: unmoor", "tf2onnx", "LiteRT"))
    print(*results, sep="\n")


if __name__ == "__main__":
    main()
