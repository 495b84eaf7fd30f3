"""Records what TensorFlow Federated gives beyond plain averaging. README.md says how to run it."""

import collections
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

HERE = Path(__file__).parent
INPUTS = np.load(HERE / "inputs.npz")
algorithms, aggregators, sgd = tff.learning.algorithms, tff.aggregators, tff.learning.optimizers.build_sgdm


class Negated(float):
    """It passes the check for a positive strength, and turns the proximal term's sign."""

    def __mul__(self, other):
        return -float(self) * other


class Distance(tf.keras.losses.Loss):
    def call(self, y_true, y_pred):
        return tf.sqrt(tf.reduce_sum(tf.square(y_pred - y_true), axis=-1))


def dataset(x, y):
    return tf.data.Dataset.from_tensor_slices(collections.OrderedDict(x=x, y=y)).batch(8)


CLIENTS = [dataset(INPUTS[f"client{at}_x"], INPUTS[f"client{at}_y"]) for at in range(4)]
OUTLIER = dataset(INPUTS["client0_x"] * 1000, INPUTS["client0_y"] * 1000)


def model_fn(activation="tanh"):
    layers = [tf.keras.Input((4,)), tf.keras.layers.Dense(8, activation), tf.keras.layers.Dense(2)]
    return tff.learning.models.from_keras_model(
        tf.keras.Sequential(layers), loss=Distance(), input_spec=CLIENTS[0].element_spec
    )


def with_outlier(build, aggregator):
    """Behind a ReLU, large inputs give a large update."""
    return build(lambda: model_fn("relu"), sgd(0.05), model_aggregator=aggregator), [*CLIENTS, OUTLIER]


def cases():
    weighted, unweighted = algorithms.build_weighted_fed_avg, algorithms.build_unweighted_fed_avg
    yield "prox_as_released", algorithms.build_weighted_fed_prox(model_fn, 2.0, sgd(0.02)), CLIENTS
    yield "prox", algorithms.build_weighted_fed_prox(model_fn, Negated(2.0), sgd(0.02)), CLIENTS
    yield (
        "prox_unweighted",
        algorithms.build_unweighted_fed_prox(model_fn, Negated(2.0), sgd(0.02, 0.5)),
        CLIENTS,
    )
    scheduled = algorithms.build_weighted_fed_avg_with_optimizer_schedule
    yield (
        "schedule",
        scheduled(model_fn, lambda at: 0.05 / (1 + tf.cast(at, tf.float32)), sgd, sgd(1.0)),
        CLIENTS,
    )
    yield "robust", *with_outlier(weighted, tff.learning.robust_aggregator())
    yield "clipping", *with_outlier(weighted, aggregators.clipping_factory(0.3, aggregators.MeanFactory()))
    yield "dp", *with_outlier(unweighted, tff.learning.dp_aggregator(0.0, 6))
    fixed = aggregators.DifferentiallyPrivateFactory.gaussian_fixed(0.0, 6, 0.3)
    yield "gaussian", *with_outlier(unweighted, fixed)


def main():
    saved, initial = {}, [INPUTS[f"initial_w{at}"] for at in range(4)]
    for name, process, clients in cases():
        state = process.set_model_weights(process.initialize(), tff.learning.models.ModelWeights(initial, []))
        weights, losses = [], []
        for _ in range(5):
            result = process.next(state, clients)
            state = result.state
            weights.append(
                np.concatenate([each.ravel() for each in process.get_model_weights(state).trainable])
            )
            losses.append(result.metrics["client_work"]["train"]["loss"])
            print(name, result.metrics["aggregator"], flush=True)
        saved |= {name: np.stack(weights), f"{name}_loss": np.array(losses)}
    np.savez(HERE / "algorithms.npz", **saved)


if __name__ == "__main__":
    main()
