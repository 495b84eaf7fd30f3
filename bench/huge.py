"""Converts a 5 GB model, one of whose tensors is over 2 GB and must be transposed, and runs the result."""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from measuring import header, measure, row

# Each of the two kernels has 2.5 GB. That of the convolution changes its layout.
CHANNELS = 25_000


def write_model(folder: Path) -> None:
    import tensorflow as tf

    rng, module = np.random.default_rng(0), tf.Module()

    def weights(*shape: int) -> tf.Variable:
        values = rng.random(shape, np.float32)
        values -= 0.5
        return tf.Variable(values)

    module.kernel, module.dense = weights(1, 1, CHANNELS, CHANNELS + 1), weights(CHANNELS + 1, CHANNELS)

    def call(x: tf.Tensor) -> dict[str, tf.Tensor]:
        features = tf.tanh(tf.nn.conv2d(x, module.kernel, 1, "VALID") / 64)
        return {"y": tf.reshape(features, [1, -1]) @ module.dense / 32}

    x = rng.standard_normal((1, 1, 1, CHANNELS), np.float32)
    tf.saved_model.save(module, str(folder / "model"), tf.function(call, [tf.TensorSpec(x.shape)]))
    np.savez(folder / "io.npz", x=x, y=call(x)["y"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("unmoor", type=Path, help="a release build")
    unmoor = parser.parse_args().unmoor.resolve()
    with tempfile.TemporaryDirectory(dir=unmoor.parent) as scratch:
        folder = Path(scratch)
        # In a process of its own, so that its memory is free again for the page cache.
        writer = multiprocessing.Process(target=write_model, args=[folder])
        writer.start()
        writer.join()
        (weights,), output = (folder / "model/variables").glob("*.data-*"), folder / "out/model.onnx"
        copied = measure(["cp", weights, output], 1, output)
        own = measure([unmoor, "convert", folder / "model", "-o", output], 1, output)
        options, recorded = onnxruntime.SessionOptions(), np.load(folder / "io.npz")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        (got,) = onnxruntime.InferenceSession(output, options).run(None, {"x": recorded["x"]})
        np.testing.assert_allclose(got, recorded["y"], rtol=1e-3, atol=1e-4)
        print(header("Weights", "unmoor", "cp", "Peak MB", "Largest error in onnxruntime"))
        size, error = weights.stat().st_size / 1e9, np.abs(got - recorded["y"]).max()
        print(
            row(
                f"{size:.1f} GB",
                f"{own.seconds:.3g} s",
                copied.beside(own),
                f"{own.megabytes:.0f}",
                f"{error:.1e}",
            )
        )


if __name__ == "__main__":
    main()
