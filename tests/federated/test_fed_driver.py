"""Many rounds, the best model, and checkpoints."""

import json
import os
import runpy
import shutil
import stat

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from federation import CLIENTS, GOLDEN, assert_weights, batches, build, compiled, distance_loss, network
from support import ROOT, Converted

import unmoor
from unmoor.federated import Driver
from unmoor.federated._driver import goal_of

SAMPLE = ROOT / "tests/data/federation_v1"
# Training moves away from these targets, so the first model is the best.
CONTRARY = [(x, -y) for x, y in CLIENTS]


def with_momentum(keras, **options):
    def model_fn():
        return compiled(network(keras), distance_loss(keras), metrics=["mae"])

    return build(keras, model_fn, keras.optimizers.SGD(1.0, 0.9), **options)


@pytest.fixture(scope="module")
def process():
    return with_momentum(keras_3)


def golden(number):
    return [np.load(GOLDEN / "server_momentum_0.9.npz")[f"w{at}"][number - 1] for at in range(4)]


def code_of(action):
    with pytest.raises(unmoor.Error) as caught:
        action()
    return caught.value.code


@pytest.mark.parametrize(
    "keras", [keras_3, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras3", "tf_keras"]
)
def test_a_resumed_run_ends_like_an_unbroken_one(keras, tmp_path, capsys):
    folder = tmp_path / "fédé ration/run"
    whole = Driver(with_momentum(keras, clients_per_round=3, shuffle=True)).run(CLIENTS, 5, CONTRARY)
    assert "5/5" in (shown := capsys.readouterr().out) and "val_loss" in shown
    for rounds in (2, 5, 5):
        resumed = Driver(with_momentum(keras, clients_per_round=3, shuffle=True), folder)
        resumed.run(CLIENTS, rounds, CONTRARY, verbose=False)
    assert not capsys.readouterr().out
    assert resumed.history == whole.history and resumed.best_round == whole.best_round < 5
    assert_weights(resumed.get_last_model().get_weights(), whole.state, atol=0)
    assert_weights(resumed.get_best_model().get_weights(), whole.get_best_model().get_weights(), atol=0)
    assert [path.name for path in folder.iterdir()] == ["federation.npz"]


def test_the_best_model_follows_the_monitor(process):
    def best(validation, **options):
        driver = Driver(process).run([iter(batches(client)) for client in CLIENTS], 3, validation, **options)
        assert_weights(driver.get_last_model().get_weights(), golden(3), atol=1e-5)
        assert_weights(driver.get_best_model().get_weights(), golden(driver.best_round or 3), atol=1e-5)
        return driver.best_round

    assert (best(None), best(CONTRARY), best(CONTRARY, monitor="val_mae", mode="max")) == (3, 1, 3)
    assert best(None, monitor=None) is None
    assert code_of(lambda: best(None, monitor="accuracy")) == "unknown-name"
    with pytest.raises(ValueError, match="mode="):
        best(None, monitor="dice")


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("min", "loss layer2_mae conf1_mse recall_loss accent_mean_squared_error binary_crossentropy"),
        ("max", "acc error_head_accuracy top_k_categorical_accuracy auc_1 mean_io_u r2_score f1_score"),
        (None, "jaccard_distance previous_cost decoder2_hinge"),
    ],
)
def test_the_last_telling_word_of_a_name_says_which_end_is_good(mode, names):
    for name in names.split():
        if mode:
            assert goal_of(name, None) == (name, mode)
        else:
            with pytest.raises(ValueError, match="mode="):
                goal_of(name, None)


def test_a_round_whose_server_step_overflowed_has_trained_nothing():
    driver = Driver(build(keras_3, server=keras_3.optimizers.SGD(1e38)))
    with pytest.warns(unmoor.ModelWarning):
        driver.run([(CLIENTS[0][0], CLIENTS[0][1] * 1e6)], 1)
    assert code_of(driver.get_best_model) == code_of(driver.get_last_model) == "untrained-weights"


@pytest.mark.parametrize("form", ["generator", "dataset", "filtered"])
def test_data_that_never_ends_is_refused_unread(process, form):
    def forever():
        pytest.fail("it was read")
        while True:
            yield CLIENTS[0]

    whole = tf.data.Dataset.from_tensors(CLIENTS[0])
    data = {
        "generator": forever(),
        "dataset": tf.data.Dataset.from_generator(forever, output_signature=whole.element_spec),
        "filtered": whole.repeat().filter(lambda x, y: True),
    }[form]
    with pytest.raises(unmoor.Error, match=r"data-does-not-fit\] client 1: .* never ends"):
        Driver(process).run([CLIENTS[0], data], 1)


def test_an_untrained_model_is_never_handed_out(process):
    driver = Driver(process)
    assert code_of(driver.get_best_model) == "untrained-weights"
    with pytest.warns(unmoor.ModelWarning):
        driver.run([(x, y * np.nan) for x, y in CLIENTS], 1, CLIENTS)
    assert code_of(driver.get_best_model) == code_of(driver.get_last_model) == "untrained-weights"
    assert list(driver.history[0]["dropped"]) == ["0", "1", "2", "3"]


def test_a_failed_write_leaves_the_last_checkpoint(process, tmp_path, monkeypatch):
    driver = Driver(process, tmp_path).run(CLIENTS, 1)
    (tmp_path / "federation.npz.0123.partial").write_text("left by a kill")
    syncs = iter([True, True, False])

    def fsync(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and not next(syncs):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert code_of(lambda: driver.run(CLIENTS, 5)) == "cannot-write"
    assert [path.name for path in tmp_path.iterdir()] == ["federation.npz"]
    assert_weights(Driver(process, tmp_path).state, golden(2), atol=1e-5)
    assert code_of(lambda: Driver(process, tmp_path / "federation.npz").run(CLIENTS, 1)) == "cannot-write"


def test_version_1_resumes(process, tmp_path):
    driver = Driver(process, shutil.copytree(SAMPLE, tmp_path / "run"))
    assert (driver.state.round, driver.best_round, len(driver.history)) == (2, 1, 2)
    assert code_of(lambda: driver.run(CLIENTS, 5, monitor="mae")) == "invalid-option"
    driver.run(CLIENTS, 5, CONTRARY)
    assert_weights(driver.state, golden(5), atol=1e-5)
    assert_weights(driver.get_best_model().get_weights(), golden(1), atol=1e-5)


def test_a_checkpoint_that_cannot_be_used_is_refused(process, tmp_path):
    path, whole = tmp_path / "federation.npz", (SAMPLE / "federation.npz").read_bytes()
    members = dict(np.load(SAMPLE / "federation.npz"))
    at = whole.index(members["trainable_0"].tobytes())
    for damaged in (b"", b"text", whole[:-30], whole[:at] + bytes(4) + whole[at + 4 :]):
        path.write_bytes(damaged)
        assert code_of(lambda: Driver(process, tmp_path)) == "damaged-file"

    later = json.dumps(json.loads(members["header"].tobytes()) | {"version": 3}).encode()
    for code, changed in [
        ("newer-format", {"header": np.frombuffer(later, "uint8")}),
        ("damaged-file", {"trainable_0": np.array([print])}),
        ("weights-do-not-fit", {"trainable_0": np.zeros(3)}),
    ]:
        np.savez(path, **members | changed)
        assert code_of(lambda: Driver(process, tmp_path)) == code
    assert code_of(lambda: Driver(build(keras_3), SAMPLE)) == "weights-do-not-fit"


def test_a_second_driver_is_refused_while_one_runs_and_after_it_has_moved_on(process, tmp_path):
    second, seen = Driver(process, tmp_path), []

    def meanwhile(state, entry):
        reader = Driver(process, tmp_path)
        assert reader.state.round == state.round == entry["round"]
        seen.append(code_of(lambda: reader.run(CLIENTS, 5)))

    Driver(process, tmp_path).run(CLIENTS, 2, on_round=meanwhile)
    assert seen == ["checkpoint-in-use"] * 2
    assert code_of(lambda: second.run(CONTRARY, 5)) == "checkpoint-in-use"
    # A killed driver leaves this file, without its lock.
    (tmp_path / "federation.lock").touch()
    assert_weights(Driver(process, tmp_path).run(CLIENTS, 3).state, golden(3), atol=1e-5)


def test_an_exception_after_a_round_loses_nothing(process, tmp_path):
    driver = Driver(process, tmp_path)
    with pytest.raises(ZeroDivisionError):
        driver.run(CLIENTS, 3, on_round=lambda state, entry: 1 / 0)
    assert Driver(process, tmp_path).state.round == 1
    assert_weights(driver.run(CLIENTS, 2).state, golden(2), atol=1e-5)


@pytest.mark.slow
def test_clipping_saves_the_digits_example_from_a_faulty_client():
    accuracy = runpy.run_path(str(ROOT / "examples/federated_digits.py"))["accuracy_with_a_faulty_client"]
    assert accuracy(clipping=False) < 0.5
    assert accuracy(clipping=True) > 0.85


def test_the_digits_example_passes_90_percent_and_converts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = runpy.run_path(str(ROOT / "examples/federated_digits.py"))
    example["main"]()
    clients, _, (x, y) = example["load"]()
    sizes = [len(labels) for _, labels in clients]
    assert len(sizes) == 10 and max(sizes) > 3 * min(sizes)
    (logits,) = Converted(tmp_path / "digits.onnx")(x)
    assert np.mean(logits.argmax(1) == y) > 0.9
