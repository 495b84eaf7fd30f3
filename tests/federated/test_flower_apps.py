"""The ServerApp and ClientApp on a grid in this process, where sites can misbehave on cue."""

import io
import types

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from federation import CLIENTS, assert_weights, build, compiled, datasets, network
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.app import Error as FlowerError
from flwr.supercore.task_identity import TaskIdentity

import unmoor
from unmoor.federated import Driver, _exchange, flower, gaussian_aggregator, robust_aggregator


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """Flower's runtime would set the identity. The clock moves only by sleeping."""
    for name in ("run_id", "node_id", "task_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)
    naps = []
    clock = types.SimpleNamespace(sleep=lambda seconds: naps.append(100), monotonic=lambda: sum(naps))
    for module in (flower, _exchange):
        monkeypatch.setattr(module, "time", clock)


@pytest.fixture(scope="module")
def process():
    return build(keras_3, server=keras_3.optimizers.SGD(1.0, 0.9))


class Grid:
    """Site k is node k + 2. `faults` change the replies of some sites, or swallow them."""

    def __init__(self, process, data, faults=None):
        self.app = flower.client_app(
            lambda _: process, lambda context: data[context.node_config["partition-id"]]
        )
        self.count, self.faults, self.tasks, self.replies = len(data), faults or {}, {}, []

    def get_node_ids(self):
        return range(2, 2 + self.count)

    def push_messages(self, messages):
        self.tasks = {str(id(message)): message for message in messages}
        return list(self.tasks)

    def pull_messages(self, ids):
        (key,) = ids
        if (task := self.tasks.pop(key, None)) is None:
            return []
        node = task.metadata.dst_node_id
        self.replies.append(self.app(task, Context(1, node, {"partition-id": node - 2}, RecordDict(), {})))
        reply = self.faults.get(node - 2, lambda reply: reply)(self.replies[-1])
        return [Message(reply, reply_to=task) if isinstance(reply, FlowerError) else reply] if reply else []


def serve(process, grid, folder, **config):
    config = {"rounds": 2, "checkpoint": str(folder), "min-sites": 2, "timeout": 1000} | config
    flower.server_app(lambda _: process)(grid, Context(1, 1, {}, RecordDict(), config))
    return Driver(process, folder)


@pytest.mark.parametrize(
    "keras", [keras_3, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras3", "tf_keras"]
)
def test_a_server_without_data_ends_like_the_run_in_one_process(keras, tmp_path):
    def model_fn():
        inputs = {"features": keras.Input((4,), name="features")}
        normal = keras.layers.BatchNormalization()(inputs["features"])
        model = keras.Model(inputs, keras.activations.sigmoid(network(keras)(normal)))
        return compiled(model, "binary_crossentropy", metrics=["accuracy", keras.metrics.AUC(name="auc")])

    data = datasets([({"features": x}, (y > 0).astype("int64")) for x, y in CLIENTS])
    server, site = (
        build(keras, model_fn, keras.optimizers.Adam(0.01), clients_per_round=3) for _ in range(2)
    )
    grid = Grid(site, data)
    remote, local = serve(server, grid, tmp_path, monitor="auc"), Driver(site).run(data, 2, monitor="auc")
    assert_weights(remote.state, local.state, atol=0)
    assert remote.history == local.history
    assert {type(record) for reply in grid.replies for record in reply.content.values()} == {
        ArrayRecord,
        MetricRecord,
    }


@pytest.mark.parametrize(
    "aggregator", [robust_aggregator(), gaussian_aggregator(0.1, 3, 0.2, seed=1)], ids=["robust", "private"]
)
def test_a_resumed_run_with_an_aggregator_ends_like_the_one_in_one_process(aggregator, tmp_path):
    options = {"proximal_strength": 1.0, "client_learning_rate_fn": lambda finished: 0.1 / (1 + finished)}
    process = build(keras_3, model_aggregator=aggregator, **options)
    faults = {3: putting("update", "1", np.full(8, np.nan))}
    for rounds in (1, 3):
        with pytest.warns(unmoor.ModelWarning, match="NaN"):
            remote = serve(process, Grid(process, CLIENTS, faults), tmp_path, rounds=rounds, monitor="")
    local = Driver(process).run(CLIENTS[:3], 3, monitor=None)
    assert_weights(remote.state, local.state, atol=0)
    assert [entry["aggregator"] for entry in remote.history] == [
        entry["aggregator"] for entry in local.history
    ]


def putting(record, key, value):
    def fault(reply):
        reply.content[record][key] = Array(value) if isinstance(value, np.ndarray) else value
        return reply

    return fault


def pickled():
    np.save(buffer := io.BytesIO(), np.array([{}]), allow_pickle=True)
    return Array("float32", (1,), "numpy.ndarray", buffer.getvalue())


FAULTS = {
    "did not answer within 1000 seconds": lambda reply: None,
    "Flower's error 5": lambda reply: FlowerError(5),
    "allow_pickle": putting("update", "0", pickled()),
    "array 1 has shape [3]": putting("update", "1", np.zeros(3)),
    "array 1 holds NaN": putting("update", "1", np.full(8, np.nan)),
    "metric variable 0": putting("metrics", "0", np.zeros(3)),
    "not whole numbers": putting("numbers", "examples", -7),
    "a different message format": putting("numbers", "version", 2),
    "x has shape (None, 9)": putting("layout", "[0]", np.zeros((0, 9))),
    "one example would have": putting("layout", "[1]", np.zeros((0, 2**40))),
}


@pytest.mark.parametrize("words", FAULTS)
def test_a_site_that_is_late_dead_or_wrong_is_left_out(process, words, tmp_path):
    with pytest.warns(unmoor.ModelWarning, match="dropped-update"):
        remote = serve(
            process, Grid(process, CLIENTS[:3], {2: FAULTS[words]}), tmp_path, rounds=1, monitor=""
        )
    assert_weights(remote.state, process.next(process.initialize(), CLIENTS[:2]).state, atol=0)
    assert words in remote.history[0]["dropped"]["4"]


def test_the_text_of_a_site_s_exception_stays_there(process, tmp_path):
    def failing():
        raise OSError("patient 7")
        yield

    grid = Grid(process, [*CLIENTS[:2], failing(), tf.data.Dataset.from_tensors(CLIENTS[0][::-1])])
    with pytest.warns(unmoor.ModelWarning):
        remote = serve(process, grid, tmp_path, rounds=1, monitor="")
    assert remote.history[0]["dropped"] == {
        "4": "it raised an exception",
        "5": "its data does not fit the model",
    }
    assert "patient" not in repr(grid.replies)


def test_below_the_minimum_the_run_stops_and_loses_no_round(process, tmp_path):
    def dies_after_training(reply):
        return reply if len(grid.replies) <= 2 else None

    grid = Grid(process, CLIENTS[:2], {1: dies_after_training})
    with pytest.warns(unmoor.ModelWarning), pytest.raises(unmoor.Error, match=r"too-few-sites\] round 2"):
        serve(process, grid, tmp_path)
    with pytest.raises(unmoor.Error, match="1 sites are connected"):
        serve(process, Grid(process, CLIENTS[:1]), tmp_path)
    remote = serve(process, Grid(process, CLIENTS[:2]), tmp_path)
    assert_weights(remote.state, Driver(process).run(CLIENTS[:2], 2).state, atol=0)
    assert [bool(entry["validation"]) for entry in remote.history] == [False, True]

    with pytest.raises(unmoor.Error, match="it has no checkpoint"):
        serve(process, grid, tmp_path, checkpoint="")
