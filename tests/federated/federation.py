"""The case that TensorFlow Federated's results were recorded for, and other small federations."""

import numpy as np
import tensorflow as tf
from support import ROOT

GOLDEN = ROOT / "tests/data/tff_golden"
INPUTS = dict(np.load(GOLDEN / "inputs.npz"))
INITIAL = [INPUTS[f"initial_w{at}"] for at in range(4)]
CLIENTS = [(INPUTS[f"client{at}_x"], INPUTS[f"client{at}_y"]) for at in range(4)]


def network(keras):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
    model.set_weights(INITIAL)
    return model


def distance_loss(keras):
    class Distance(keras.losses.Loss):
        def call(self, y_true, y_pred):
            return tf.sqrt(tf.reduce_sum(tf.square(y_pred - y_true), axis=-1))

    return Distance()


def compiled(model, loss="mse", **options):
    model.compile(loss=loss, **options)
    return model


def build(keras, model_fn=None, server=None, **options):
    from unmoor.federated import build_weighted_fed_avg

    model_fn = model_fn or (lambda: compiled(network(keras)))
    options = {"batch_size": 8} | options
    return build_weighted_fed_avg(model_fn, lambda: keras.optimizers.SGD(0.02), server, **options)


def datasets(clients=CLIENTS):
    return [tf.data.Dataset.from_tensor_slices(client).batch(8) for client in clients]


def batches(client):
    x, y = client
    return [(x[start : start + 8], y[start : start + 8]) for start in range(0, len(x), 8)]


def weights_of(state):
    return [*state.global_model_weights.trainable, *state.global_model_weights.non_trainable]


def assert_weights(got, want, atol=1e-6):
    got, want = (weights_of(each) if hasattr(each, "round") else each for each in (got, want))
    for array, expected in zip(got, want, strict=True):
        np.testing.assert_allclose(array, expected, rtol=0, atol=atol)


def averaged_fits(model_fn, clients, weights=None, **fit):
    """One round by Keras's own `fit`, and NumPy's mean."""
    ends = []
    for x, y in clients:
        model = model_fn()
        model.fit(x, y, **{"batch_size": 8, "shuffle": False, "verbose": 0} | fit)
        ends.append(model.get_weights())
    weights = weights or [len(tf.nest.flatten(x)[0]) for x, _ in clients]
    return [np.average(arrays, axis=0, weights=weights) for arrays in zip(*ends, strict=True)]
