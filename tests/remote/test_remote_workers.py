"""Two workers end with the weights and history of one, on the same global batches."""

import json
import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest
import remote_cases as cases
import remote_servers as servers
import tensorflow as tf
import tf_keras
from remote_cases import KINDS, network, pair

import unmoor
from unmoor.remote import attach, fit, pack

pytestmark = pytest.mark.xdist_group("remote-workers")

# A process can join a team only once, so all bundles share one pair. Each dies once and is resumed.
WORKER = """
import sys, remote_cases as cases
from unmoor.remote._run import Team, run

team = Team.from_environment()
Team.from_environment = lambda: team
for folder in sys.argv[1:]:
    cases.DEATHS[:] = [2]
    try:
        run(folder)
    except cases.Death:
        run(folder)
"""


def clipped(library):
    """The last batch has one row, which cannot be split."""
    layers = [
        library.Input((4,), dtype="int32"),
        library.layers.Embedding(5, 3),
        library.layers.Flatten(),
        library.layers.Dense(1, "sigmoid", kernel_regularizer="l2"),
    ]
    model = library.Sequential(layers)
    model.compile(
        library.optimizers.Adam(0.05, global_clipnorm=0.1), "mse", metrics=[library.metrics.AUC(name="auc")]
    )
    return model, pair(x=np.random.randint(0, 5, (cases.ROWS, 4)), batch_size=9)


def stopping(library):
    callbacks = [
        library.callbacks.EarlyStopping("loss", min_delta=9, patience=3),
        library.callbacks.TerminateOnNaN(),
    ]
    return network(library, 0), pair(epochs=9, callbacks=callbacks)


MAKERS = {kind: partial(KINDS[kind], dropout=0.0) for kind in ("arrays", "dicts", "dataset", "sequence")}
MAKERS |= {"clipped": clipped, "stopping": stopping, "rivals": cases.rivals}


def unseeded():
    """Its history has the sum of all labels in an epoch, and that of the first batch."""

    class Labels(keras.metrics.Sum):
        def update_state(self, y_true, y_pred, sample_weight=None):
            return super().update_state(y_true)

    class First(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.first = self.first if batch else logs["labels"]

        def on_epoch_end(self, epoch, logs=None):
            logs["first"] = self.first

    tf.random.set_seed(None)
    layers = [
        keras.Input((4,)),
        keras.layers.BatchNormalization(),
        keras.layers.Dropout(0.3),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential(layers)
    model.compile("sgd", "mae", metrics=[Labels("labels")])
    return model, pair(y=np.arange(37.0), epochs=4, batch_size=8, verbose=0, callbacks=[First()])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("workers")
    for library in (keras, tf_keras):
        for name, make in MAKERS.items():
            model, arguments = cases.seeded(library, make)
            arguments["callbacks"] = [*arguments.get("callbacks", []), cases.mortal(library)]
            pack(model, root / f"{library.__name__}-{name}", **arguments)

    model, arguments = unseeded()
    pack(model, root / "unseeded", **arguments)

    cluster = {"worker": [f"127.0.0.1:{port}" for port in servers.free_ports(2)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = [sys.executable, "-c", WORKER, *sorted(root.iterdir())]
        workers.append(subprocess.Popen(command, env=servers.with_cases(TF_CONFIG=config)))
    try:
        servers.wait_for(
            lambda: any(one.poll() for one in workers) or all(one.poll() == 0 for one in workers), 900
        )
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    return root


@pytest.mark.exhaustive
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
@pytest.mark.parametrize("name", MAKERS)
def test_two_match_one(library, name, trained):
    got = attach(trained / f"{library.__name__}-{name}").result(timeout=0)
    cases.assert_same_run(got, cases.fit_locally(library, MAKERS[name]), tolerance=1e-5)


@pytest.mark.exhaustive
def test_unseeded_workers_share_out_each_row_once_in_a_new_order(trained):
    history = attach(trained / "unseeded").result(timeout=0)[1].history
    assert history["labels"] == [sum(range(37))] * 4
    assert len(set(history["first"])) > 1


def test_a_summed_loss_is_refused(tmp_path):
    model = network(keras)
    model.compile("sgd", keras.losses.MeanSquaredError(reduction="sum"))
    with pytest.raises(unmoor.Error, match=r"unsupported-workers.*reduction='sum'"):
        fit(model, tmp_path, workers=2, **pair())
