"""Models, data and callbacks for remote runs. It is also a local module that no worker has installed."""

import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Barrier, Event
from unittest import mock

import numpy as np

import unmoor.remote
from unmoor.remote import _spool
from unmoor.remote._run import run

ROWS = 37


def arrays(rows=ROWS, seed=0):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, 4)).astype("float32")
    return x, (x.sum(1, keepdims=True) > 0).astype("float32")


def network(keras, dropout=0.3, optimiser="adam", **options):
    layers = [keras.Input((4,)), keras.layers.Dense(6, "tanh")]
    layers += [keras.layers.Dropout(dropout)] if dropout else []
    model = keras.Sequential([*layers, keras.layers.Dense(1, "sigmoid")])
    model.compile(optimiser, "binary_crossentropy", metrics=["accuracy"], **options)
    return model


def two_inputs(keras, dropout=0.3):
    inputs = {name: keras.Input((2,), name=name) for name in "ab"}
    joined = keras.layers.Dropout(dropout)(keras.layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(joined))
    model.compile("rmsprop", "binary_crossentropy")
    return model


def rivals(keras):
    """A model that is never called itself, with its own train_step and optimisers, as a GAN has."""
    import tensorflow as tf

    class Rivals(keras.Model):
        def __init__(self):
            super().__init__()
            self.nets = [keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]) for _ in range(2)]
            self.optimisers = [keras.optimizers.Adam(0.1), keras.optimizers.SGD(0.1, momentum=0.9)]

        def train_step(self, data):
            x, y = data
            for net, rival, optimiser in zip(self.nets, self.nets[::-1], self.optimisers):  # noqa: B905
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((net(x) + rival(x) - y) ** 2)
                weights = net.trainable_weights
                optimiser.apply_gradients(zip(tape.gradient(loss, weights), weights))  # noqa: B905
            return {"error": loss}

        def get_weights(self):
            return [weight for net in self.nets for weight in net.get_weights()]

    model = Rivals()
    model.compile()
    return model, pair(batch_size=8)


def batches(count=None, rows=8):
    seed = 0
    while count is None or seed < count:
        seed += 1
        yield arrays(rows, seed)


def sequence(keras, **options):
    """It shuffles itself between epochs, and adds noise from NumPy's global generator."""

    class Batches(keras.utils.Sequence):
        def __init__(self):
            super().__init__(**options)
            self.x, self.y = arrays()
            self.order = np.arange(ROWS)

        def __len__(self):
            return 5

        def __getitem__(self, index):
            rows = self.order[index * 8 : index * 8 + 8]
            noise = 0 if options else np.random.normal(0, 0.1, (len(rows), 4)).astype("float32")
            return self.x[rows] + noise, self.y[rows]

        def on_epoch_end(self):
            np.random.shuffle(self.order)

    return Batches()


def reshuffling(rows=ROWS):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(arrays(rows)).shuffle(rows).batch(8)


def from_generator():
    import tensorflow as tf

    def rows():
        x, y = arrays()
        for row in random.sample(range(ROWS), ROWS):
            yield x[row], y[row]

    spec = (tf.TensorSpec([4]), tf.TensorSpec([1]))
    return tf.data.Dataset.from_generator(rows, output_signature=spec).shuffle(10).batch(8)


class Death(BaseException):
    """Ends a run in this process as a kill would: nothing handles it."""


# The epochs in which a run in this process is still to die.
DEATHS = []


def mortal(keras):
    def maybe_die(epoch, logs):
        if epoch in DEATHS:
            DEATHS.remove(epoch)
            raise Death

    return keras.callbacks.LambdaCallback(on_epoch_end=maybe_die)


def first_time(marker):
    """Whether no process has come by before."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def run_here(remote_dir, deaths=()):
    """Runs a bundle in this process, whose random state has nothing to do with the caller's."""
    DEATHS[:] = deaths
    for attempt in range(len(deaths) + 1):
        scramble(attempt)
        try:
            run(remote_dir)
        except Death:
            continue
        assert attempt == len(deaths)
    return unmoor.remote.attach(remote_dir).result(timeout=0)


def scramble(seed):
    import keras

    keras.utils.set_random_seed(1000 + seed)


def seeded(keras, make):
    """`make(keras)` gives a model and fit's arguments."""
    keras.utils.set_random_seed(7)
    model, arguments = make(keras)
    return model, {"epochs": 4, "verbose": 0, **arguments}


def fit_locally(keras, make):
    model, arguments = seeded(keras, make)
    return model, model.fit(**arguments)


def assert_same_run(got, want, tolerance=0):
    (model, history), (local_model, local_history) = got, want
    assert history.epoch == local_history.epoch
    assert history.history.keys() == local_history.history.keys()
    for name, values in local_history.history.items():
        np.testing.assert_allclose(history.history[name], values, tolerance, tolerance, err_msg=name)
    for weight, local_weight in zip(model.get_weights(), local_model.get_weights(), strict=True):
        np.testing.assert_allclose(weight, local_weight, tolerance, tolerance)
    assert np.array(model.optimizer.iterations) == np.array(local_model.optimizer.iterations)


def _frames(keras, dropout):
    import pandas as pd

    x, y = arrays()
    frame = pd.DataFrame(x.astype("float64"), columns=list("abcd")).assign(d=np.arange(ROWS) % 3)
    return network(keras, dropout), {"x": frame, "y": pd.Series(y[:, 0]), "validation_split": 0.2}


def _dicts(keras, dropout):
    x, y = arrays()
    named = {"a": x[:, :2], "b": x[:, 2:]}
    weights = np.linspace(0.5, 2, ROWS)
    validation = (named, y, weights)
    return two_inputs(keras, dropout), {
        "x": named,
        "y": y,
        "sample_weight": weights,
        "validation_data": validation,
    }


def _plain(data):
    return lambda keras, dropout: (network(keras, dropout), data(keras))


def pair(**more):
    return dict(zip("xy", arrays(), strict=True)) | more


# Each kind of input that the docs name, as `make(keras, dropout)`.
KINDS = {
    "arrays": _plain(
        lambda _: pair(batch_size=8, class_weight={0: 1.0, 1: 3.0}, validation_data=arrays(9, 1))
    ),
    "dicts": _dicts,
    "frames": _frames,
    "dataset": _plain(lambda _: {"x": reshuffling(), "validation_data": reshuffling(20)}),
    "dataset-from-generator": _plain(lambda _: {"x": from_generator()}),
    "sequence": _plain(lambda keras: {"x": sequence(keras), "class_weight": {0: 1.0, 1: 3.0}}),
    "generator": _plain(lambda _: {"x": batches(), "steps_per_epoch": 3}),
}


def assert_one_call_wins(keras, remote_dir):
    """Both calls have found the place free before either writes."""
    from unmoor.remote._inputs import Inputs

    both, stage = Barrier(2), Inputs.stage

    def stage_and_meet(inputs):
        stage(inputs)
        both.wait(120)

    with mock.patch.object(Inputs, "stage", stage_and_meet), ThreadPoolExecutor() as pool:
        calls = {
            epochs: pool.submit(
                unmoor.remote.pack, network(keras), remote_dir, **pair(epochs=epochs, verbose=0)
            )
            for epochs in (1, 2)
        }
    [winner] = [epochs for epochs, call in calls.items() if not call.exception()]
    assert calls[3 - winner].exception().code == "bundle-exists"
    assert len(run_here(remote_dir)[1].epoch) == winner


@contextmanager
def halfway(keras, remote_dir, monkeypatch):
    """Pauses a `pack` call that has written some of its data, and lets it finish after the block."""
    monkeypatch.setattr(_spool, "SHARD_SIZE", 100)
    midway, go_on = Event(), Event()

    def slow():
        yield from batches(10)
        midway.set()
        go_on.wait(120)
        yield from batches(10)

    with ThreadPoolExecutor() as pool:
        call = pool.submit(
            unmoor.remote.pack, network(keras), remote_dir, x=slow(), steps_per_epoch=20, verbose=2
        )
        try:
            assert midway.wait(120)
            yield call
        finally:
            go_on.set()
