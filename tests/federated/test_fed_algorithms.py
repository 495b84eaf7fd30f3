"""FedProx, schedules and the built-in aggregators, against TensorFlow Federated's recorded results."""

import shutil
import subprocess
import sys

import keras as keras_3
import numpy as np
import pytest
import tf_keras
from federation import CLIENTS, GOLDEN, INITIAL, assert_weights, build, compiled, distance_loss, network
from support import ROOT, with_package
from tiers import with_mark

import unmoor
import unmoor.federated.compat as tff
from unmoor import federated
from unmoor.federated import Driver, _learner

RECORDED = np.load(GOLDEN / "algorithms.npz")
WITH_OUTLIER = [*CLIENTS, (CLIENTS[0][0] * 1000, CLIENTS[0][1] * 1000)]
algorithms, aggregators, sgd = tff.learning.algorithms, tff.aggregators, tff.learning.optimizers.build_sgdm


def model_fn(keras, activation="tanh"):
    def make():
        model = keras.Sequential(
            [keras.Input((4,)), keras.layers.Dense(8, activation), keras.layers.Dense(2)]
        )
        model.set_weights(INITIAL)
        return compiled(model, distance_loss(keras))

    return make


def aggregated(keras, aggregator):
    return algorithms.build_weighted_fed_avg(
        model_fn(keras, "relu"), sgd(0.05), model_aggregator=aggregator, batch_size=8
    )


PROCESSES = {
    "prox": lambda keras: federated.build_weighted_fed_prox(model_fn(keras), 2.0, sgd(0.02), batch_size=8),
    "prox_unweighted": lambda keras: federated.build_unweighted_fed_prox(
        model_fn(keras), 2.0, sgd(0.02, 0.5), batch_size=8
    ),
    "schedule": lambda keras: algorithms.build_weighted_fed_avg_with_optimizer_schedule(
        model_fn(keras), lambda at: 0.5 / (1 + at), lambda rate: sgd(rate / 10), batch_size=8
    ),
    "robust": lambda keras: aggregated(keras, tff.learning.robust_aggregator()),
    "clipping": lambda keras: aggregated(keras, federated.clipping_aggregator(0.3)),
    "dp": lambda keras: aggregated(keras, tff.learning.dp_aggregator(0.0, 6)),
    "gaussian": lambda keras: aggregated(
        keras, aggregators.DifferentiallyPrivateFactory.gaussian_fixed(0.0, 6, 0.3)
    ),
}


def flat(state):
    return np.concatenate([array.ravel() for array in state.global_model_weights.trainable])


def assert_as_recorded(process, name, folder):
    """Each round is run by a new driver, from the checkpoint."""
    clients = WITH_OUTLIER if process._aggregator else CLIENTS
    for number, want in enumerate(RECORDED[name], 1):
        driver = Driver(process, folder).run(clients, number, monitor=None, verbose=False)
        np.testing.assert_allclose(flat(driver.state), want, rtol=0, atol=1e-5)
    losses = [entry["train"]["loss"] for entry in driver.history]
    np.testing.assert_allclose(losses, RECORDED[f"{name}_loss"], rtol=1e-5)
    return driver


@pytest.mark.parametrize("name", PROCESSES)
def test_five_resumed_rounds_match(name, tmp_path):
    assert_as_recorded(PROCESSES[name](keras_3), name, tmp_path)


@pytest.mark.parametrize("name", with_mark(pytest.mark.exhaustive, PROCESSES, but=["prox"]))
def test_they_match_on_tf_keras(name, tmp_path):
    assert_as_recorded(PROCESSES[name](tf_keras), name, tmp_path)


def test_tensorflow_federated_s_own_fed_prox_differs_only_in_its_sign(tmp_path, monkeypatch):
    add = _learner.add_proximal_term
    monkeypatch.setattr(_learner, "add_proximal_term", lambda model, strength: add(model, -strength))
    process = algorithms.build_weighted_fed_prox(model_fn(keras_3), 2.0, sgd(0.02), batch_size=8)
    assert_as_recorded(process, "prox_as_released", tmp_path)

    plain = np.concatenate([np.load(GOLDEN / "server_sgd_1.0.npz")[f"w{at}"][0].ravel() for at in range(4)])
    firsts = RECORDED["prox"][0], plain, RECORDED["prox_as_released"][0]
    ours, without, theirs = (np.linalg.norm(each - flat(process.initialize())) for each in firsts)
    assert ours < without < theirs


@pytest.mark.exhaustive
@pytest.mark.parametrize("keras", [keras_3, tf_keras])
def test_the_term_and_the_rate_reach_an_optimiser_that_scales_the_loss(keras, tmp_path):
    def scaling():
        return keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(1.0))

    options = {"batch_size": 8, "client_learning_rate_fn": lambda at: 0.02}
    assert_as_recorded(
        federated.build_weighted_fed_prox(model_fn(keras), 2.0, scaling, **options), "prox", tmp_path
    )


@pytest.mark.exhaustive
@pytest.mark.parametrize("keras", [keras_3, tf_keras])
def test_the_term_reaches_rows_of_an_embedding_that_a_batch_lacks(keras):
    def embedding():
        model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(2, 1)])
        model.set_weights([np.zeros((2, 1))])
        return compiled(model)

    process = federated.build_weighted_fed_prox(embedding, 1.0, sgd(0.25), batch_size=1)
    state = process.next(process.initialize(), [(np.int32([0, 1]), np.ones((2, 1)))]).state
    # The first row rises to 0.5, and the second step pulls it back by a quarter.
    assert_weights(state, [[[0.375], [0.5]]])


ON_JAX = """
import keras, numpy as np, sys
from unmoor.federated import build_weighted_fed_prox

inputs, recorded = (np.load(f"{sys.argv[1]}/{name}.npz") for name in ("inputs", "algorithms"))

def model_fn():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
    model.set_weights([inputs[f"initial_w{at}"] for at in range(4)])
    model.compile(loss=lambda y, p: keras.ops.sqrt(keras.ops.sum((p - y) ** 2, -1)))
    return model

process = build_weighted_fed_prox(model_fn, 2.0, "sgd", batch_size=8, client_learning_rate_fn=lambda at: 0.02)
state = process.initialize()
for want in recorded["prox"]:
    state = process.next(state, [(inputs[f"client{at}_x"], inputs[f"client{at}_y"]) for at in range(4)]).state
    got = np.concatenate([array.ravel() for array in state.model.trainable])
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)
"""


@pytest.mark.exhaustive
def test_fed_prox_matches_on_jax():
    subprocess.run([sys.executable, "-c", ON_JAX, GOLDEN], env=with_package(KERAS_BACKEND="jax"), check=True)


def test_version_2_resumes_with_its_own_aggregator_only(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/federation_v2", tmp_path / "run")
    driver = Driver(PROCESSES["robust"](keras_3), folder)
    assert driver.state.round == 2 and driver.history[0]["aggregator"]["zeroed_count"] == 1
    driver.run(WITH_OUTLIER, 5, monitor=None)
    np.testing.assert_allclose(flat(driver.state), RECORDED["robust"][-1], rtol=0, atol=1e-5)
    with pytest.raises(unmoor.Error, match=r"weights-do-not-fit.*aggregator"):
        Driver(build(keras_3), folder)


class Median:
    def initialize(self):
        return [np.array(0)]

    def aggregate(self, state, updates, weights):
        state[0] += 1
        columns = zip(*(update for update, _ in updates), strict=True)
        return [np.median(column, axis=0) for column in columns], state, {"calls": state[0]}


def test_an_aggregator_of_the_user_s_own():
    process, plain = build(keras_3, model_aggregator=Median()), build(keras_3)
    first = process.initialize()
    with pytest.warns(unmoor.ModelWarning, match="NaN"):
        result = process.next(first, [*CLIENTS[:3], (CLIENTS[3][0], CLIENTS[3][1] * np.nan)])
    alone = [flat(plain.next(plain.initialize(), [client]).state) for client in CLIENTS[:3]]
    np.testing.assert_allclose(flat(result.state), np.median(alone, axis=0), atol=1e-6)
    assert (result.metrics["aggregator"]["calls"], first.aggregator, result.state.aggregator) == (1, [0], [1])

    for answer in (None, (INITIAL[:1], [0], {}), (None, [], {}), (None, [0], {"a": object()})):
        process._aggregator.aggregate = lambda *_, answer=answer: answer
        with pytest.raises(unmoor.Error, match="invalid-aggregator"):
            process.next(first, CLIENTS[:1])


@pytest.mark.slow
def test_an_aggregator_leaves_batch_norm_statistics_unless_asked():
    def normalised():
        return compiled(
            keras_3.Sequential([keras_3.Input((4,)), keras_3.layers.BatchNormalization(), network(keras_3)])
        )

    def statistics(**options):
        process = build(keras_3, normalised, **options)
        return process.next(process.initialize(), CLIENTS[:2]).state.model.non_trainable

    clipping = federated.clipping_aggregator(0.01)
    assert_weights(statistics(model_aggregator=clipping), [np.zeros(4), np.ones(4)], atol=0)
    assert_weights(statistics(model_aggregator=clipping, average_batch_norm=True), statistics(), atol=0)
    with pytest.raises(unmoor.Error, match="without noise"):
        statistics(model_aggregator=federated.dp_aggregator(0.1, 10), average_batch_norm=True)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model_aggregator": federated.robust_aggregator}, "invalid-aggregator"),
        ({"model_aggregator": Median}, "invalid-aggregator"),
        ({"proximal_strength": -1}, "proximal_strength must be"),
        ({"client_learning_rate_fn": 0.1}, "must be a function"),
        ({"client_learning_rate_fn": lambda at: np.nan}, r"client_learning_rate_fn\(0\) must be"),
    ],
)
def test_a_mistake_shows_when_the_process_is_built(options, words):
    with pytest.raises((unmoor.Error, TypeError, ValueError), match=words):
        build(keras_3, **options)
