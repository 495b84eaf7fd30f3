"""A bundle that is run, killed and resumed ends as the same local fit does, for each kind of data."""

import json
import os
import subprocess
import sys
from functools import partial

import keras
import numpy as np
import pytest
import remote_cases as cases
import scipy.sparse
import tensorflow as tf
import tf_keras
from remote_cases import KINDS, arrays, batches, network, reshuffling, sequence
from support import ROOT, with_package
from tiers import with_mark

import unmoor.remote
from unmoor.remote._bundle import Bundle
from unmoor.remote._storage import open_store

pytestmark = pytest.mark.filterwarnings("ignore:`shuffle=True` was passed", "ignore:Your input ran out")
both = pytest.mark.parametrize(
    "library", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras", "tf_keras"]
)


def check(library, make, folder, deaths=(2,), before_running=lambda: None):
    """Returns how the bundle says that x travelled."""
    want = cases.fit_locally(library, make)
    model, arguments = cases.seeded(library, make)
    unmoor.remote.pack(model, folder, callbacks=[cases.mortal(library)], **arguments)
    before_running()
    cases.assert_same_run(cases.run_here(folder, deaths), want)
    return Bundle(open_store(folder)).manifest["data"]["x"]


def resumable_dropout(library):
    """Keras 2 hides the state of its default dropout."""
    return 0.3 if library is keras else 0.0


@pytest.mark.parametrize("library", [keras, pytest.param(tf_keras, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("kind", with_mark(pytest.mark.slow, KINDS, but=["arrays", "dataset", "sequence"]))
def test_kind(library, kind, tmp_path):
    check(library, partial(KINDS[kind], dropout=resumable_dropout(library)), tmp_path / "a job é")


def test_keras_2_dropout_matches_without_a_fault(tmp_path):
    check(tf_keras, partial(KINDS["arrays"], dropout=0.3), tmp_path, deaths=())


@pytest.mark.slow
def test_keras_2_dropout_resumes_with_generators(tmp_path):
    tf_keras.backend.experimental.enable_tf_random_generator()
    try:
        disable = tf_keras.backend.experimental.disable_tf_random_generator
        check(tf_keras, partial(KINDS["dataset"], dropout=0.3), tmp_path, before_running=disable)
    finally:
        tf_keras.backend.experimental.disable_tf_random_generator()


def noisy(x, y):
    return x + tf.random.normal(tf.shape(x)), y


def looked_up():
    words = np.array(["a", "b", "c", "d"])[np.random.randint(0, 4, (cases.ROWS, 4))]
    table = keras.layers.StringLookup(vocabulary=["a", "b", "c"])
    rows = tf.data.Dataset.from_tensor_slices((words, arrays()[1])).shuffle(9).batch(8)
    return {"x": rows.map(lambda x, y: (tf.cast(table(x), tf.float32), y))}


def augmented():
    noise = keras.layers.GaussianNoise(0.5)
    return {"x": reshuffling().map(lambda x, y: (noise(x, training=True), y))}


def through_numpy(x, y):
    return tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32), [None, 4]), y


def same_batch():
    while True:
        yield arrays(8, 9)


# How x must travel, and fit's arguments.
UNUSUAL = {
    "repeated": ("dataset", lambda _: {"x": reshuffling().repeat(), "steps_per_epoch": 3}),
    "runs-out": ("dataset", lambda _: {"x": reshuffling().repeat(2), "steps_per_epoch": 3, "epochs": 5}),
    "filtered": ("dataset", lambda _: {"x": reshuffling().filter(lambda x, y: y[0, 0] < 2)}),
    "cached": ("dataset", lambda _: {"x": reshuffling().cache().shuffle(5)}),
    "random-map": ("dataset", lambda _: {"x": reshuffling().map(noisy)}),
    "table": ("dataset", lambda _: looked_up()),
    "random-layer": ("dataset", lambda _: augmented()),
    "numpy-function": ("dataset, spooled", lambda _: {"x": reshuffling().map(through_numpy)}),
    "finite-generator": ("generator, spooled", lambda _: {"x": batches(13), "steps_per_epoch": 3}),
    "later-epochs": ("Batches, spooled", lambda library: {"x": sequence(library), "initial_epoch": 1}),
    "steps-of-arrays": ("ndarray[37, 4]", lambda _: cases.pair(batch_size=4, steps_per_epoch=2)),
    "sparse": ("csr_matrix[37, 4]", lambda _: cases.pair(x=scipy.sparse.csr_matrix(arrays()[0]))),
    "tensors": ("EagerTensor[37, 4]", lambda _: cases.pair(x=tf.constant(arrays()[0]))),
    "spooled-validation": (
        "ndarray[37, 4]",
        lambda _: cases.pair(validation_data=same_batch(), validation_steps=2, validation_freq=2),
    ),
}


@pytest.mark.parametrize("library", [keras, pytest.param(tf_keras, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", with_mark(pytest.mark.exhaustive, UNUSUAL, but=["spooled-validation"]))
def test_unusual(library, name, tmp_path):
    travels, data = UNUSUAL[name]
    assert check(library, lambda one: (network(one, resumable_dropout(one)), data(one)), tmp_path) == travels


@both
@pytest.mark.slow
def test_several_steps_in_one_call(library, tmp_path):
    def make(library):
        return network(library, 0, steps_per_execution=2), {"x": sequence(library)}

    check(library, make, tmp_path)


@both
@pytest.mark.slow
def test_a_sequence_that_grows(library, tmp_path):
    class Growing(library.utils.Sequence):
        def __init__(self):
            super().__init__()
            self.length = 2

        def __len__(self):
            return self.length

        def __getitem__(self, index):
            return arrays(8, index)

        def on_epoch_end(self):
            self.length += 1

    check(library, lambda one: (network(one, 0), {"x": Growing(), "validation_data": Growing()}), tmp_path)


@both
@pytest.mark.slow
def test_a_train_step_with_two_optimisers(library, tmp_path):
    check(library, cases.rivals, tmp_path)


def test_a_finite_generator_needs_no_steps(tmp_path):
    check(keras, lambda _: (network(keras), {"x": batches(5), "epochs": 1}), tmp_path, deaths=())


@pytest.mark.slow
def test_a_dataset_of_local_files_outlives_them(tmp_path):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.hstack(arrays()), delimiter=",")

    def parse(lines):
        columns = tf.stack(tf.io.decode_csv(lines, [0.0] * 5), 1)
        return columns[:, :4], columns[:, 4:]

    def make(library):
        return network(library), {"x": tf.data.TextLineDataset(str(path)).shuffle(20).batch(8).map(parse)}

    assert check(keras, make, tmp_path / "job", before_running=path.unlink) == "dataset, spooled"


@both
@pytest.mark.slow
def test_a_model_of_the_users_that_is_not_built_yet(library, tmp_path):
    class Scale(library.layers.Layer):
        def build(self, shape):
            self.factor = self.add_weight(name="factor", shape=shape[1:], initializer="ones")

        def call(self, x):
            return x * self.factor

    class Net(library.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.scale, self.dense = Scale(), library.layers.Dense(1)

        def call(self, x):
            return self.dense(self.scale(x))

    def make(library):
        model = Net()
        model.compile("adam", lambda y, guess: (y - guess) ** 2)
        return model, cases.pair()

    check(library, make, tmp_path)


def test_training_goes_on_from_the_models_state(tmp_path):
    def make(library):
        model = network(library)
        model.fit(*arrays(), verbose=0)
        return model, cases.pair()

    check(keras, make, tmp_path)


def test_an_unseeded_dataset_is_shuffled_anew_in_each_epoch(tmp_path):
    tf.random.set_seed(None)
    model = network(keras, 0, keras.optimizers.SGD(0.0))
    unmoor.remote.pack(model, tmp_path, x=reshuffling().take(1), epochs=4, verbose=0)
    assert len(set(cases.run_here(tmp_path)[1].history["loss"])) == 4


@pytest.mark.exhaustive
def test_jax(tmp_path):
    script = """if True:
        import functools, sys, keras, remote_cases as cases, unmoor.remote
        assert keras.backend.backend() == "jax"
        for kind in ("arrays", "dataset", "sequence", "generator"):
            make = functools.partial(cases.KINDS[kind], dropout=0.3)
            model, arguments = cases.seeded(keras, make)
            unmoor.remote.pack(model, kind, callbacks=[cases.mortal(keras)], **arguments)
            cases.assert_same_run(cases.run_here(kind, [2]), cases.fit_locally(keras, make))
    """
    env = with_package(KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
    env["PYTHONPATH"] += os.pathsep + str(ROOT / "tests/remote")
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


PACK_NAMEDTUPLES = """if True:
    import collections, json, keras, numpy as np, tensorflow as tf, unmoor.remote
    from my_types import Inner

    Outer = collections.namedtuple("Outer", "inner scale")

    class Reader(keras.Model):
        def build(self, _):
            self.gain = self.add_weight(shape=(), initializer="ones")

        def call(self, x):
            assert isinstance(x, Outer)
            return x.inner.rows * x.scale * self.gain

    rows = np.linspace(0, 1, 8, dtype="float32")[:, None]
    x = Outer(Inner(rows), rows + 2)
    calls = {
        "arrays": {"x": x, "y": rows},
        "dataset": {"x": tf.data.Dataset.from_tensor_slices((x, rows)).batch(4)},
        "generator": {"x": ((x, rows) for _ in range(99)), "steps_per_epoch": 2},
    }
    losses = {}
    for name, call in calls.items():
        model = Reader()
        model.compile("sgd", "mse")
        model(x)
        unmoor.remote.pack(model, name, verbose=0, **call)
        losses[name] = model.fit(verbose=0, **call).history["loss"]
    print(json.dumps(losses))
"""
RUN_FOR_LOSSES = """if True:
    import sys, unmoor.remote, unmoor.remote._run
    unmoor.remote._run.run(sys.argv[1])
    print(unmoor.remote.attach(sys.argv[1]).result()[1].history["loss"])
"""


@pytest.mark.parametrize("backend", ["tensorflow", pytest.param("jax", marks=pytest.mark.exhaustive)])
@pytest.mark.slow
def test_data_in_namedtuples_of_the_script_and_of_a_local_module(backend, tmp_path):
    env = with_package(KERAS_BACKEND=backend, JAX_PLATFORMS="cpu")

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    module = tmp_path / "my_types.py"
    module.write_text("import collections\nInner = collections.namedtuple('Inner', 'rows')")
    losses = json.loads(python("-c", PACK_NAMEDTUPLES))
    module.unlink()
    for name, want in losses.items():
        assert json.loads(python("-c", RUN_FOR_LOSSES, name)) == pytest.approx(want)
