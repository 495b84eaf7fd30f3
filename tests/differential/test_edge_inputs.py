"""Random models on the inputs that a rewrite is likeliest to get wrong, against TensorFlow.

Those are large offsets, sequences of no step or one, batches of no example or one, and integers.
UNMOOR_SEEDS=FIRST:END chooses other seeds.
"""

import os

import numpy as np
import pytest
import random_keras
import tensorflow as tf
from keras_models import LIBRARIES, Draw, predictions, save
from op_nodes import OPSETS
from support import assert_same, convert
from tf_models import spec

SEEDS = range(*map(int, os.environ.get("UNMOOR_SEEDS", "0:3").split(":")))
each_seed = pytest.mark.parametrize("seed", SEEDS)


def compare(r, function, specs, feeds, folder):
    """TensorFlow runs the function eagerly, since its own optimiser would reorder the arithmetic."""
    graph = tf.function(function, autograph=False).get_concrete_function(*specs).graph
    source = folder / "model.pb"
    source.write_bytes(graph.as_graph_def().SerializeToString())
    inputs = ",".join(tensor.name for tensor in graph.inputs)
    outputs = ",".join(tensor.name for tensor in graph.outputs)
    options = ["--inputs", inputs, "--outputs", outputs, "--opset", r.choice(OPSETS)]
    converted = convert(source, folder / "model.onnx", *options)
    for arrays in feeds:
        wanted = function(*map(tf.constant, arrays))
        for got, want in zip(converted(*arrays), wanted, strict=True):
            assert_same(got, want.numpy(), atol=1e-4)


def standardised(r, offset, spread):
    """A function of images near `offset`. Only ops that round nothing come before the subtraction."""
    swap = np.eye(3, dtype="float32")[r.sample(range(3), 3)]
    exact = r.one_of(
        lambda x: x,
        lambda x: x @ swap,
        lambda x: tf.reshape(x, [-1, 3]) @ swap,
        lambda x: tf.nn.conv2d(x, swap[None, None], 1, "SAME"),
        lambda x: tf.nn.max_pool2d(x, 1, 1, "SAME"),
    )
    mean = r.one_of(np.float32(offset), np.float32(offset + spread * r.floats(3)))
    scale = r.one_of(np.float32(1 / spread), (1 + np.abs(r.floats(3))) / np.float32(spread))
    scaled = r.one_of(lambda x: x * scale, lambda x: x / (1 / scale))
    bias, kernel = r.floats(3), r.floats(3, 3)
    last = r.one_of(
        lambda x: x + bias,
        lambda x: tf.clip_by_value(x, 0, 1),
        lambda x: tf.nn.relu6(x + 3) / 6,
        lambda x: x * tf.nn.relu6(x + 3) / 6,
        lambda x: tf.nn.gelu(x),
        lambda x: x @ kernel + bias,
    )
    return lambda x: last(scaled(exact(x) - mean))


@each_seed
def test_large_offsets(seed, tmp_path):
    r = Draw(f"offsets {seed}")
    offset = r.one_of(1.7e9, -3e7, 1e5)
    spread = abs(offset) * r.one_of(1e-6, 1e-5, 1e-4)
    functions = [standardised(r, offset, spread) for _ in range(16)]

    # Each function has an input of its own, since a value that is shared is never folded.
    def model(*images):
        return [function(image) for function, image in zip(functions, images, strict=True)]

    specs = [spec(f"x{at}", None, 2, 2, 3) for at in range(len(functions))]
    feeds = [[np.float32(offset + spread * r.floats(batch, 2, 2, 3)) for _ in specs] for batch in (0, 1, 4)]
    compare(r, model, specs, feeds, tmp_path)


def random_step(r, cell):
    """The next two states of a cell, of which only an LSTM changes the second."""
    kernels = [(r.floats(3, 2), r.floats(2, 2), r.floats(2)) for _ in range(4)]

    def gate(at, x, h):
        kernel, recurrent, bias = kernels[at]
        return x @ kernel + h @ recurrent + bias

    def step(x, h, c):
        if cell == "simple":
            return tf.tanh(gate(0, x, h)), c
        first, second = tf.sigmoid(gate(0, x, h)), tf.sigmoid(gate(1, x, h))
        if cell == "gru":
            return first * h + (1 - first) * tf.tanh(gate(2, x, second * h)), c
        c = first * c + second * tf.tanh(gate(2, x, h))
        return tf.sigmoid(gate(3, x, h)) * tf.tanh(c), c

    return step


def random_loop(r, cell):
    step, is_masked, is_backward = random_step(r, cell), r.flag(), r.flag()
    left_out = r.one_of(0, 0, 1, 2)

    def function(x, mask, h):
        x = tf.reverse(x, [0]) if is_backward else x

        def body(time, h, c):
            new = step(tf.gather(x, time), h, c)
            if is_masked:
                keeps = tf.gather(mask, time)
                new = tf.where(keeps, new[0], h), tf.where(keeps, new[1], c) if cell == "lstm" else c
            return time + 1, *new

        steps = tf.shape(x)[0] - left_out
        return tf.while_loop(lambda time, *_: time < steps, body, (0, h, -h))[1:]

    return function


@each_seed
def test_short_sequences(seed, tmp_path):
    r = Draw(f"sequences {seed}")
    loops = [random_loop(r, cell) for cell in ("simple", "gru", "lstm")]

    def model(x, mask, h):
        return [state for loop in loops for state in loop(x, mask, h)]

    specs = [spec("x", None, None, 3), spec("mask", None, None, 1, dtype=tf.bool), spec("h", None, 2)]
    sizes = [(steps, batch) for steps in (0, 1, 4) for batch in (1, 2)]
    feeds = [(r.floats(*size, 3), r.floats(*size, 1) > -0.5, r.floats(size[1], 2)) for size in sizes]
    compare(r, model, specs, feeds, tmp_path)
    assert b"Loop" not in (tmp_path / "model.onnx").read_bytes()


INTEGER_STEPS = [
    lambda x: x * 3 + 7,
    lambda x: (x - 100) // 7,
    lambda x: x % 5 - x,
    lambda x: tf.clip_by_value(x + 3, 0, 6) // 2,
    lambda x: tf.maximum(x, tf.reverse(x, [1])),
    lambda x: tf.transpose(tf.cumsum(tf.transpose(x), 0)),
    lambda x: x - tf.reduce_sum(x, 1, keepdims=True),
    lambda x: tf.where(x > 2, x, x * x),
    lambda x: tf.cast(tf.cast(x, tf.uint8), x.dtype),
]


@each_seed
def test_integers(seed, tmp_path):
    """The numbers span the whole range of their type, so the steps wrap around."""
    r = Draw(f"integers {seed}")
    dtype = np.dtype(("int32", "uint8", "int64", "int16", "int8")[seed % 5])
    chains = [r.choices(INTEGER_STEPS, k=3) for _ in range(8)]

    def model(x):
        results = [x] * len(chains)
        for steps in zip(*chains, strict=True):
            results = [step(result) for step, result in zip(steps, results, strict=True)]
        return [*results, tf.clip_by_value(tf.cast(x, tf.float32) / 255 - 0.5, 0, 1)]

    bounds = np.iinfo(dtype)
    feeds = [[r.numpy.integers(bounds.min, bounds.max, (batch, 4), dtype)] for batch in (0, 1, 5)]
    compare(r, model, [spec("x", None, 4, dtype=dtype)], feeds, tmp_path)


@each_seed
def test_a_keras_model_on_one_example_and_on_none(seed, tmp_path):
    r = Draw(f"batches {seed}")
    k = LIBRARIES[r.choice(list(LIBRARIES))]
    model, batch = random_keras.draw(k, r)
    while model.inputs[0].shape[0] is not None:
        model, batch = random_keras.draw(k, r)
    print(*(type(layer).__name__ for layer in model.layers))
    converted = convert(save(model, tmp_path / "model.keras"), tmp_path / "model.onnx")
    wanted = predictions(model, batch)
    # An empty batch ends the process in onnxruntime's LSTM and GRU.
    for size in (1,) if converted.ops["LSTM"] or converted.ops["GRU"] else (1, 0):
        for got, want in zip(converted(batch[:size]), wanted, strict=True):
            assert_same(got, want[:size], atol=2e-4)
