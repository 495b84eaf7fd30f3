"""CudnnRNN runs only on a GPU. Its inputs are made as Keras makes them, and Keras is the oracle."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_same, convert
from tf_keras.src.layers.rnn.gru_lstm_utils import canonical_to_params
from tf_models import graph_file, v1

UNITS = 4
OPS = ("CudnnRNN", "CudnnRNNV3")


def cudnn_parts(layer, mode):
    kernel, recurrent, bias = layer.get_weights()
    bias = np.stack([0 * bias, bias]) if mode == "lstm" else bias
    order = [0, 1, 2, 3] if mode == "lstm" else [1, 0, 2]

    def gates(*arrays):
        return [np.split(array, len(order), -1)[gate] for array in arrays for gate in order]

    return gates(kernel, recurrent), gates(*bias)


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("mode", ["lstm", "gru"])
@pytest.mark.parametrize("name", OPS)
def test_two_bidirectional_layers_match_keras(mode, name, opset, tmp_path):
    has_lengths = name == "CudnnRNNV3"
    rng, cell = np.random.default_rng(0), getattr(tf_keras.layers, mode.upper())
    x, lengths = rng.standard_normal((3, 5, 2), np.float32), np.int32([5, 2, 3] if has_lengths else [5] * 3)
    wanted, last, parts = x, [], []
    for _ in range(2):
        layer = tf_keras.layers.Bidirectional(cell(UNITS, return_sequences=True, return_state=True))
        layer(wanted)
        layer.set_weights([0.5 * rng.standard_normal(w.shape) for w in layer.get_weights()])
        wanted, *states = layer(wanted, mask=tf.sequence_mask(lengths, 5))
        last += states[:: len(states) // 2]
        parts += [cudnn_parts(layer.forward_layer, mode), cudnn_parts(layer.backward_layer, mode)]

    with graph_file(tmp_path / "m.pb"):
        weights, biases = ([tf.constant(a) for part in parts for a in part[side]] for side in (0, 1))
        fed, zeros = v1.placeholder(tf.float32, [None, None, 2], "x"), tf.zeros([4, 3, UNITS])
        settings = {"input_h": zeros, "input_c": zeros, "rnn_mode": mode, "direction": "bidirectional"}
        settings |= {
            "input": fed,
            "params": canonical_to_params(weights, biases, [-1], transpose_weights=True),
        }
        if has_lengths:
            settings["sequence_lengths"] = lengths
        op = getattr(tf.raw_ops, name)(**settings)
    converted = convert(
        tmp_path / "m.pb", tmp_path / "m.onnx", "--outputs", f"{op[0].name},{op[1].name}", "--opset", opset
    )
    sequence, h = converted(x.swapaxes(0, 1))
    assert_same(sequence.swapaxes(0, 1), wanted.numpy())
    assert_same(h, np.stack(last))
