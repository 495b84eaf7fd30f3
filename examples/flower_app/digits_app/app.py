"""The model and the process, which the server and the sites share, and how a site reads its data."""

from typing import Any

import keras
import numpy as np
from flwr.app import Context

from unmoor.federated import Process, build_weighted_fed_avg, flower


def model_fn() -> Any:
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(64, "relu"), keras.layers.Dense(10)])
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def build_process(context: Context | None = None) -> Process:
    keras.utils.set_random_seed(0)
    return build_weighted_fed_avg(
        model_fn,
        client_optimizer_fn=lambda: keras.optimizers.SGD(0.1),
        server_optimizer_fn=lambda: keras.optimizers.SGD(1.0, momentum=0.5),
        local_epochs=2,
        shuffle=True,
    )


def training_data(context: Context) -> tuple[Any, Any]:
    with np.load(str(context.node_config["data"])) as data:
        return data["x"], data["y"]


def validation_data(context: Context) -> tuple[Any, Any]:
    with np.load(str(context.node_config["data"])) as data:
        return data["x_val"], data["y_val"]


server = flower.server_app(build_process)
client = flower.client_app(build_process, training_data, validation_data)
