import keras
import numpy as np
import tensorflow as tf
import tf_keras
from op_case import by_position, case
from op_nodes import Nodes

STAYS_A_LOOP = Nodes({"Loop": 1})


def is_native(op, count=1):
    return Nodes({op: count, "Loop": 0})


def run(r, layer, masked=False, states=0):
    """A layer with random weights, as a function of a sequence, a mask with gaps anywhere, and its states."""
    x, mask = r.floats(4, 6, 3), r.bools(4, 6)
    mask[0], mask[1] = True, False
    layer(x)
    layer.set_weights([0.5 * r.floats(*weight.shape) for weight in layer.get_weights()])

    def function(x, mask, *initial):
        x, initial = tf.ensure_shape(x, [None, None, 3]), [tf.ensure_shape(h, [None, 5]) for h in initial]
        return layer(x, mask=mask if masked else None, initial_state=initial or None)

    function.kept = [weight if isinstance(weight, tf.Variable) else weight.value for weight in layer.weights]
    return function, x, mask, *r.floats(states, 4, 5)


def options(r):
    return {name: r.flag() for name in ("return_sequences", "return_state", "go_backwards", "use_bias")}


def register(k, suffix):
    def layer_case(name, build, nodes, draws=3):
        case(
            build,
            name=f"{name}_{suffix}",
            style="saved",
            shapes=("open",),
            draws=draws,
            nodes=nodes,
            atol=1e-4,
        )

    def activations(r):
        gate = r.pick("sigmoid", "hard_sigmoid")
        return {
            "activation": r.pick("tanh", "relu", "softsign", "elu", "linear"),
            "recurrent_activation": gate,
        }

    def lstm(r):
        return run(r, k.layers.LSTM(5, **options(r), **activations(r)), r.flag(), r.pick(0, 2))

    def gru(r):
        return run(
            r, k.layers.GRU(5, reset_after=r.flag(), **options(r), **activations(r)), r.flag(), r.pick(0, 1)
        )

    def simple(r):
        return run(
            r, k.layers.SimpleRNN(5, activations(r)["activation"], **options(r)), r.flag(), r.pick(0, 1)
        )

    def plain(r):
        return run(r, k.layers.LSTM(5, return_sequences=r.flag(), return_state=True), masked=True)

    def masked_both_ways(r):
        return run(r, k.layers.Bidirectional(k.layers.GRU(5, return_sequences=r.flag())), masked=True)

    def both_ways(r):
        return run(r, k.layers.Bidirectional(k.layers.LSTM(5, return_sequences=True)))

    layer_case("lstm", lstm, is_native("LSTM"), 5)
    layer_case("gru", gru, is_native("GRU"), 5)
    layer_case("simple_rnn", simple, is_native("RNN"), 4)
    layer_case("plain_lstm", plain, is_native("LSTM"), 2)
    layer_case("masked_bidirectional", masked_both_ways, is_native("GRU", 2), 2)
    layer_case("bidirectional", both_ways, is_native("LSTM"), 1)
    layer_case(
        "unusual_cell", lambda r: run(r, k.layers.LSTM(5, "swish", **options(r)), r.flag()), STAYS_A_LOOP, 2
    )


register(keras, "keras3")
register(tf_keras, "keras2")


def block_lstm_weights(r):
    return [0.5 * r.floats(*shape) for shape in ((7, 16), (4,), (4,), (4,), (16,))]


def lstm_attributes(r):
    return {"cell_clip": r.pick(-1.0, 0.4), "use_peephole": r.flag()}


@case(draws=3)
def lstm_block_cell(r):
    op, weights = by_position("LSTMBlockCell", forget_bias=0.7, **lstm_attributes(r)), block_lstm_weights(r)
    return lambda *args: op(*args, *weights), r.floats(2, 3), *r.floats(2, 2, 4)


@case(draws=6)
def block_lstm(r):
    op, weights = by_position(r.pick("BlockLSTM", "BlockLSTMV2"), **lstm_attributes(r)), block_lstm_weights(r)

    def function(*args):
        outputs = op(*args, *weights)
        return outputs.h, outputs.cs

    return function, r.ints(1, 5, dtype=np.int64), r.floats(5, 2, 3), *r.floats(2, 2, 4)


@case
def gru_block_cell(r):
    weights = [r.floats(*shape) for shape in ((7, 8), (7, 4), (8,), (4,))]
    return lambda *args: by_position("GRUBlockCell")(*args, *weights), r.floats(2, 3), r.floats(2, 4)
