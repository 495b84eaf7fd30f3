"""Trains on scikit-learn's digits, split unevenly over 10 clients, and converts the best model to ONNX."""

from typing import Any

import keras
import numpy as np
from sklearn.datasets import load_digits

import unmoor
from unmoor.federated import Driver, build_weighted_fed_avg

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


def main() -> None:
    keras.utils.set_random_seed(0)
    training, validation, test = load()
    print("Examples per client:", [len(y) for _, y in training])
    process = build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=lambda: keras.optimizers.SGD(0.1),
        server_optimizer_fn=lambda: keras.optimizers.SGD(1.0, momentum=0.7),
        local_epochs=2,
        batch_size=16,
        shuffle=True,
    )
    driver = Driver(process).run(training, 20, validation, monitor="accuracy")
    best = driver.get_best_model()
    print(f"Round {driver.best_round} was best, with test accuracy {best.evaluate(*test, verbose=0)[1]:.1%}")
    unmoor.convert(best, "digits.onnx")


if __name__ == "__main__":
    main()
