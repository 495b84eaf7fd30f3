"""The arithmetic of a round, against TensorFlow Federated's records and Keras's own `fit`."""

import collections
import subprocess
import sys

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from federation import (
    CLIENTS,
    GOLDEN,
    INITIAL,
    assert_weights,
    averaged_fits,
    batches,
    build,
    compiled,
    datasets,
    distance_loss,
    network,
    weights_of,
)
from support import with_package

import unmoor
from unmoor.federated import build_weighted_fed_avg, from_keras_model

both = pytest.mark.parametrize(
    "keras", [keras_3, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras3", "tf_keras"]
)
SERVERS = {"sgd_1.0": (1.0, 0.0), "sgd_0.02": (0.02, 0.0), "momentum_0.9": (1.0, 0.9)}


def first_round(process, clients=CLIENTS):
    return process.next(process.initialize(), clients)


@pytest.mark.parametrize("keras", [keras_3, tf_keras], ids=["keras3", "tf_keras"])
@pytest.mark.parametrize("server", [*SERVERS, None])
def test_five_rounds_match_tensorflow_federated(keras, server):
    golden = np.load(GOLDEN / f"server_{server or 'sgd_1.0'}.npz")
    optimizer = server and keras.optimizers.SGD(*SERVERS[server])
    process = build(keras, lambda: from_keras_model(network(keras), loss=distance_loss(keras)), optimizer)
    state = process.initialize()
    for at in range(5):
        state, metrics = process.next(state, datasets())
        assert_weights(state, [golden[f"w{index}"][at] for index in range(4)], atol=1e-5)
        expected = {name: golden[name][at] for name in ("loss", "num_examples", "num_batches")}
        assert metrics["client_work"]["train"] == pytest.approx(expected, abs=1e-5)


@both
def test_every_form_of_data_gives_the_same_round(keras):
    class Sequence(keras.utils.Sequence):
        def __init__(self, client):
            super().__init__()
            self.client = client

        def __len__(self):
            return len(batches(self.client))

        def __getitem__(self, at):
            return tuple(array[8 * at : 8 * at + 8] for array in self.client)

    process = build(keras)
    named = collections.namedtuple("Batch", "y x")
    forms = [
        CLIENTS,
        [[x.astype("float64"), y.tolist()] for x, y in CLIENTS],
        [{"x": tf.constant(x), "y": y} for x, y in CLIENTS],
        [(x, y, np.ones(len(x))) for x, y in CLIENTS],
        dict(zip("abcd", map(batches, CLIENTS), strict=True)),
        list(map(Sequence, CLIENTS)),
        [tuple(batches(client)) for client in CLIENTS],
        (iter(batches(client)) for client in CLIENTS),
        [dataset.map(lambda x, y: collections.OrderedDict(x=x, y=y)) for dataset in datasets()],
        [dataset.map(lambda x, y: named(y, x)) for dataset in datasets()],
    ]
    expected = first_round(process, datasets())
    for form in forms:
        result = first_round(process, form)
        assert_weights(result.state, expected.state)
        assert result.metrics["client_work"]["train"] == pytest.approx(
            expected.metrics["client_work"]["train"]
        )


@both
@pytest.mark.parametrize("eager", [False, True])
def test_local_epochs_with_an_optimiser_that_each_client_starts_anew(keras, eager):
    def model_fn():
        return compiled(network(keras), optimizer=keras.optimizers.Adam(0.01), run_eagerly=eager)

    clients, used = CLIENTS[:2], model_fn()
    used.train_on_batch(*CLIENTS[0])
    process = build_weighted_fed_avg(model_fn, used.optimizer, local_epochs=2)
    result = first_round(process, [iter(batches(client)) for client in clients])
    assert_weights(result.state, averaged_fits(model_fn, clients, epochs=2))
    assert (result.metrics["num_examples"], result.metrics["num_batches"]) == (54, 8)
    assert int(used.optimizer.iterations.numpy()) == 1


@pytest.mark.parametrize(("optimizer", "dtype"), [("nadam", "float32"), ("sgd", "mixed_float16")])
def test_what_keras_2_does_not_list_of_an_optimiser_stays_with_one_client(optimizer, dtype):
    """Nadam's running product, and a loss scale that the first steps halve."""

    def model_fn():
        dense = keras.layers.Dense(2, kernel_initializer="ones", dtype=dtype)
        model = keras.Sequential([keras.Input((4,)), dense])
        given = keras.optimizers.SGD()
        return compiled(model, optimizer=keras.mixed_precision.LossScaleOptimizer(given) if mixed else given)

    keras, mixed = tf_keras, dtype != "float32"
    process = build_weighted_fed_avg(model_fn, optimizer, None if mixed else optimizer, batch_size=8)
    first = first_round(process).state
    assert not np.allclose(weights_of(first)[0], 1)
    assert_weights(first_round(process).state, first, atol=0)


def test_a_sequence_is_told_when_each_pass_begins():
    class Late(keras_3.utils.PyDataset):
        client = CLIENTS[1][0], CLIENTS[1][1] * 0

        def on_epoch_begin(self):
            self.client = CLIENTS[1]

        def __len__(self):
            return len(batches(self.client))

        def __getitem__(self, at):
            return batches(self.client)[at]

    process = build(keras_3)
    assert_weights(first_round(process, [Late()]).state, first_round(process, CLIENTS[1:2]).state)


def test_a_legacy_optimiser_of_tf_keras_works_on_both_sides():
    legacy = tf_keras.optimizers.legacy
    process = build_weighted_fed_avg(
        lambda: compiled(network(tf_keras)), legacy.Adam(0.01), legacy.SGD(1.0, 0.9), batch_size=8
    )
    expected = averaged_fits(lambda: compiled(network(tf_keras), optimizer=legacy.Adam(0.01)), CLIENTS[:2])
    assert_weights(first_round(process, CLIENTS[:2]).state, expected)


@both
def test_server_adam_keeps_its_state_in_the_state(keras):
    plain, adam = build(keras), build(keras, server=lambda: keras.optimizers.Adam(0.1))
    model, optimizer, state = network(keras), keras.optimizers.Adam(0.1), adam.initialize()
    for _ in range(3):
        mean = plain.next(plain.set_model_weights(plain.initialize(), model), CLIENTS).state
        gradients = [tf.constant(a - b) for a, b in zip(model.get_weights(), weights_of(mean), strict=True)]
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        adam.next(state, CLIENTS[:1])
        state = adam.next(state, CLIENTS).state
    assert_weights(state, model.get_weights(), atol=1e-4)


def test_uniform_weighting():
    process = build(keras_3, client_weighting="uniform")
    alone = [weights_of(first_round(process, [client]).state) for client in CLIENTS]
    assert_weights(first_round(process).state, [np.mean(arrays, 0) for arrays in zip(*alone, strict=True)])


def test_sampling_draws_other_clients_each_round_and_follows_the_seed():
    x, y = CLIENTS[3]
    clients = [(x[: 2**at], y[: 2**at]) for at in range(6)]

    def drawn(seed):
        process = build(keras_3, clients_per_round=2, seed=seed)
        state, sets = process.initialize(), []
        for _ in range(12):
            state, metrics = process.next(state, clients)
            sets.append(metrics["num_examples"])
        return sets

    sets = drawn(0)
    assert {bits.bit_count() for bits in sets} == {2}
    assert np.bitwise_or.reduce(sets) == 2**6 - 1
    assert drawn(0) == sets != drawn(1)


def test_dropout_and_shuffling_depend_on_the_round_alone():
    def model_fn():
        return compiled(
            keras_3.Sequential([keras_3.Input((4,)), keras_3.layers.Dropout(0.5), network(keras_3)])
        )

    for options in ({"model_fn": model_fn}, {"shuffle": True}):
        process, other = build(keras_3, **options), build(keras_3, **options)
        first = first_round(process).state
        assert_weights(first_round(other).state, first, atol=0)
        later = process.next(process.set_model_weights(first, network(keras_3)), CLIENTS).state
        assert not np.allclose(weights_of(later)[0], weights_of(first)[0])
        assert_weights(first_round(process).state, first, atol=0)


@both
def test_batch_norm_statistics_are_averaged_unless_switched_off(keras):
    def model_fn():
        frozen = keras.layers.Dense(4, kernel_initializer="identity", trainable=False)
        layers = [keras.Input((4,)), frozen, keras.layers.BatchNormalization(momentum=0.5), network(keras)]
        return compiled(keras.Sequential(layers), optimizer=keras.optimizers.SGD(0.02))

    process = build(keras, model_fn, keras.optimizers.SGD(0.5))
    expected = averaged_fits(model_fn, CLIENTS[1:3])
    averaged = first_round(process, CLIENTS[1:3]).state.global_model_weights
    assert_weights(averaged.non_trainable, [np.eye(4), np.zeros(4), *expected[4:6]])

    process = build(keras, model_fn, keras.optimizers.SGD(0.5), average_batch_norm=False)
    kept = first_round(process, CLIENTS[1:3]).state.global_model_weights
    assert_weights(kept.non_trainable, [np.eye(4), np.zeros(4), np.zeros(4), np.ones(4)], atol=0)
    assert_weights(kept.trainable, averaged.trainable, atol=0)


@both
def test_regularisers_train_but_stay_out_of_the_reported_loss(keras):
    def model_fn():
        dense = keras.layers.Dense(
            2, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5)
        )
        return compiled(keras.Sequential([keras.Input((4,)), dense]), optimizer=keras.optimizers.SGD(0.02))

    x, y = CLIENTS[0]
    result = first_round(build(keras, model_fn), [(x, y)])
    assert_weights(result.state, averaged_fits(model_fn, [(x, y)]))
    assert result.metrics["loss"] == pytest.approx(np.mean((x.sum(1, keepdims=True) - y) ** 2), rel=1e-5)


@both
def test_evaluation_equals_keras_on_the_pooled_data(keras):
    def model_fn():
        def worst(y_true, y_pred):
            return tf.reduce_max(tf.abs(y_true - y_pred), axis=-1)

        model = keras.Sequential([keras.Input((4,)), network(keras), keras.layers.Activation("sigmoid")])
        f1 = keras.metrics.F1Score(name="f1", threshold=0.5)
        metrics = ["accuracy", worst, keras.metrics.AUC(name="auc"), lambda: f1]
        return from_keras_model(model, "binary_crossentropy", metrics=metrics)

    clients = [(x, (y > 0).astype("float32")) for x, y in CLIENTS]
    process = build(keras, model_fn)
    state = first_round(process, clients).state
    got = process.evaluate(state, clients)
    pooled = map(np.concatenate, zip(*clients, strict=True))
    want = process.get_model(state).evaluate(*pooled, batch_size=124, verbose=0, return_dict=True)
    assert set(got) == {"loss", "accuracy", "worst", "auc", "f1", "num_examples", "num_batches"}
    for name, value in want.items():
        np.testing.assert_allclose(got[name], value, rtol=1e-5)


@both
def test_several_inputs_and_outputs(keras):
    def model_fn():
        inputs = [keras.Input((2,), name="left"), keras.Input((2,), name="right")]
        hidden = network(keras)(keras.layers.Concatenate()(inputs))
        outputs = [keras.layers.Dense(1, kernel_initializer="ones", name=name)(hidden) for name in "ab"]
        model = keras.Model(inputs, outputs)
        return compiled(model, ["mse", "mae"], loss_weights=[1, 3], optimizer=keras.optimizers.SGD(0.02))

    listed = [([x[:, :2], x[:, 2:]], [y[:, :1], y[:, 1:]]) for x, y in CLIENTS[:2]]
    named = [({"right": right, "left": left}, tuple(y)) for (left, right), y in listed]
    process, expected = build(keras, model_fn), averaged_fits(model_fn, listed)
    for clients in (listed, named, datasets(named)):
        assert_weights(first_round(process, clients).state, expected)


@both
def test_a_subclassed_model_with_its_own_step(keras):
    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4, kernel_initializer="ones")
            self.error = keras.metrics.Mean(name="error")

        def call(self, x):
            return self.dense(x)

        def train_step(self, batch):
            with tf.GradientTape() as tape:
                error = tf.reduce_mean((self(batch[0]) - batch[0]) ** 2)
            gradients = tape.gradient(error, self.trainable_weights)
            self.optimizer.apply_gradients(zip(gradients, self.trainable_weights, strict=True))
            self.error.update_state(error)
            return {"error": self.error.result()}

    def model_fn():
        model = Autoencoder()
        model(CLIENTS[0][0])
        return compiled(model, None, optimizer=keras.optimizers.SGD(0.02))

    result = first_round(build(keras, model_fn), [(x,) for x, _ in CLIENTS[:2]])
    assert_weights(weights_of(result.state)[:2], averaged_fits(model_fn, CLIENTS[:2])[:2])
    assert set(result.metrics["client_work"]["train"]) == {"error", "num_examples", "num_batches"}


@both
def test_text_and_sequences_of_any_length(keras):
    def model_fn():
        words = keras.layers.TextVectorization(vocabulary=["a", "b"])
        embedding = keras.layers.Embedding(4, 2, embeddings_initializer="ones")
        layers = [keras.Input((1,), dtype="string"), words, embedding, keras.layers.GlobalAveragePooling1D()]
        return compiled(keras.Sequential(layers), optimizer=keras.optimizers.SGD(0.02))

    client = np.array([["a b b"], ["b"]] * 4 + [["a"]]), np.zeros((9, 2), "float32")
    model = model_fn()
    model.fit(datasets([client])[0], verbose=0, shuffle=False)
    process = build(keras, model_fn)
    for form in (client, batches(client), datasets([client])[0]):
        assert_weights(first_round(process, [form]).state, model.get_weights()[-1:])


@both
@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.slow
def test_a_model_that_model_fn_closes_over_stays_unchanged(keras, wrapped):
    class Double(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    def make():
        return compiled(keras.Sequential([keras.Input((4,)), network(keras), Double()]), distance_loss(keras))

    model = make()
    optimizer, loss = model.optimizer, model.loss
    spec = lambda: from_keras_model(keras.Sequential([keras.Input((4,)), model]), distance_loss(keras))  # noqa: E731
    process = build(keras, spec if wrapped else lambda: model)
    state = first_round(process).state
    trained, initial = process.get_model(state), process.get_model(process.initialize())

    assert_weights(trained.get_weights(), first_round(build(keras, make)).state)
    assert_weights(initial.get_weights(), INITIAL, atol=0)
    assert_weights(model.get_weights(), INITIAL, atol=0)
    assert model.optimizer is optimizer and model.loss is loss
    assert int(optimizer.iterations.numpy()) == 0


@both
def test_bad_clients_are_dropped_whole_and_reported(keras):
    process = build(keras, server=keras.optimizers.SGD(1.0, 0.9))
    x, y = CLIENTS[1]
    bad = {"nan": (x, y * np.nan), "empty": (x[:0], y[:0]), "spent": iter([])}
    with pytest.warns(unmoor.ModelWarning, match="dropped-update") as warned:
        result = first_round(process, bad | dict(enumerate(CLIENTS)))
    expected = first_round(process)
    assert_weights(result.state, expected.state, atol=0)
    assert result.metrics["client_work"] == expected.metrics["client_work"]
    assert list(result.dropped) == list(bad) and len(warned) == 3
    assert "NaN" in result.dropped["nan"] and "no examples" in result.dropped["empty"]

    # Momentum alone would move the model.
    with pytest.warns(unmoor.ModelWarning):
        idle = process.next(result.state, bad)
    assert_weights(idle.state, result.state, atol=0)
    assert_weights(idle.state.optimizer, result.state.optimizer, atol=0)
    assert np.isnan(idle.metrics["loss"]) and idle.metrics["aggregator"]["num_clients"] == 0


def test_a_server_step_that_overflows_is_not_taken():
    process = build(keras_3, server=keras_3.optimizers.SGD(1e38))
    with pytest.warns(unmoor.ModelWarning, match="the server in round 1"):
        result = first_round(process, [(CLIENTS[0][0], CLIENTS[0][1] * 1e6)])
    assert_weights(result.state, INITIAL, atol=0)
    assert result.metrics["finalizer"]["update_non_finite"] == 1


@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "mixed_float16"])
@pytest.mark.slow
def test_other_precisions(dtype):
    def model_fn():
        dense = keras_3.layers.Dense(2, kernel_initializer="ones", dtype=dtype)
        return compiled(
            keras_3.Sequential([keras_3.Input((4,)), dense]), optimizer=keras_3.optimizers.SGD(0.02)
        )

    process = build(keras_3, model_fn, keras_3.optimizers.SGD(1.0))
    got = process.get_model(first_round(process, CLIENTS[:1]).state).get_weights()
    model = model_fn()
    model.train_on_batch(*CLIENTS[0])
    assert got[0].dtype == model.get_weights()[0].dtype
    assert_weights(*([array.astype(float) for array in each] for each in (got, model.get_weights())))


ON_JAX = """
import sys, keras, numpy as np
from unmoor.federated import build_weighted_fed_avg, from_keras_model

inputs, golden = (np.load(f"{sys.argv[1]}/{name}.npz") for name in ("inputs", "server_momentum_0.9"))
def model_fn():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
    model.set_weights([inputs[f"initial_w{at}"] for at in range(4)])
    return from_keras_model(model, lambda y, guess: keras.ops.norm(guess - y, axis=-1))
SGD = keras.optimizers.SGD
process = build_weighted_fed_avg(model_fn, SGD(0.02), SGD(1.0, 0.9), batch_size=8)
state = process.initialize()
for at in range(2):
    state, metrics = process.next(state, [(inputs[f"client{k}_x"], inputs[f"client{k}_y"]) for k in range(4)])
    np.testing.assert_allclose(process.get_model(state).get_weights()[0], golden["w0"][at], atol=1e-5)
    np.testing.assert_allclose(metrics["loss"], golden["loss"][at], atol=1e-5)
"""


@pytest.mark.exhaustive
def test_keras_3_on_jax_matches_too():
    subprocess.run([sys.executable, "-c", ON_JAX, GOLDEN], env=with_package(KERAS_BACKEND="jax"), check=True)
