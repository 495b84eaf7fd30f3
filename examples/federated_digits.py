"""Trains on scikit-learn's digits, split unevenly over 10 clients, and converts the best model to ONNX.

With `--faulty-client`, it shows instead what clipping does for a client whose updates are far too large.
"""

import sys
from typing import Any

import keras
import numpy as np
from sklearn.datasets import load_digits

import unmoor
from unmoor.federated import Aggregator, Driver, Process, build_weighted_fed_avg, robust_aggregator

CLIENTS = 10
Pair = tuple[Any, Any]


def load() -> tuple[list[Pair], list[Pair], Pair]:
    """Each client's training and validation data, and a test set that no client has."""
    digits, random = load_digits(), np.random.default_rng(0)
    order = random.permutation(len(digits.target))
    x, y = (digits.data[order] / 16).astype("float32"), digits.target[order]
    test, x, y = (x[:300], y[:300]), x[300:], y[300:]

    # Clients differ in size, and each sees mostly a few of the digits.
    shares = random.dirichlet(np.linspace(0.1, 1.0, CLIENTS), size=10)
    owners = np.array([random.choice(CLIENTS, p=shares[digit]) for digit in y])
    held_out = np.arange(len(y)) % 6 == 0

    def split(rows: Any) -> list[Pair]:
        return [(x[rows & (owners == client)], y[rows & (owners == client)]) for client in range(CLIENTS)]

    return split(~held_out), split(held_out), test


def model_fn() -> Any:
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def build_process(aggregator: Aggregator | None = None) -> Process:
    keras.utils.set_random_seed(0)
    return build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=lambda: keras.optimizers.SGD(0.1),
        server_optimizer_fn=lambda: keras.optimizers.SGD(1.0, momentum=0.7),
        local_epochs=2,
        batch_size=16,
        shuffle=True,
        model_aggregator=aggregator,
    )


def main() -> None:
    training, validation, test = load()
    print("Examples per client:", [len(y) for _, y in training])
    driver = Driver(build_process()).run(training, 20, validation, monitor="accuracy")
    best = driver.get_best_model()
    print(f"Round {driver.best_round} was best, with test accuracy {best.evaluate(*test, verbose=0)[1]:.1%}")
    unmoor.convert(best, "digits.onnx")


class FaultyClient:
    """Stands between the clients and an aggregator, and makes one client's updates 1,000 times too large."""

    def __init__(self, inner: Aggregator) -> None:
        self.inner = inner

    def initialize(self) -> Any:
        return self.inner.initialize()

    def aggregate(self, state: Any, updates: Any, weights: Any) -> Any:
        sent = (
            ([1000 * array for array in update] if client == CLIENTS // 2 else update, weight)
            for client, (update, weight) in enumerate(updates)
        )
        return self.inner.aggregate(state, sent, weights)


def accuracy_with_a_faulty_client(clipping: bool) -> float:
    training, _, test = load()
    process = build_process(FaultyClient(robust_aggregator(zeroing=False, clipping=clipping)))
    driver = Driver(process).run(training, 20, monitor=None, verbose=False)
    return float(process.evaluate(driver.state, [test])["accuracy"])


if __name__ == "__main__":
    if "--faulty-client" in sys.argv:
        print(f"Test accuracy with the plain mean: {accuracy_with_a_faulty_client(clipping=False):.1%}")
        print(f"Test accuracy with clipping: {accuracy_with_a_faulty_client(clipping=True):.1%}")
    else:
        main()
