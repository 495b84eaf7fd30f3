"""Callbacks keep their state and their files when a run is resumed."""

import random
import shutil
import threading
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
import remote_cases as cases
import tensorflow as tf
import tf_keras
from remote_cases import arrays, network, pair

import unmoor
from unmoor.remote import TrainingError, attach, pack
from unmoor.remote._journal import Journal
from unmoor.remote._run import run

both = pytest.mark.parametrize(
    "library", [keras, pytest.param(tf_keras, marks=pytest.mark.slow)], ids=["keras", "tf_keras"]
)


def resumed(library, make, folder, deaths):
    model, arguments = cases.seeded(library, make)
    arguments["callbacks"] = [*arguments.get("callbacks", []), cases.mortal(library)]
    pack(model, folder, **arguments)
    return cases.run_here(folder, deaths)


@both
def test_early_stopping_and_learning_rate(library, tmp_path):
    def make(library):
        callbacks = [
            library.callbacks.ReduceLROnPlateau(patience=2, factor=0.5),
            library.callbacks.EarlyStopping(patience=5, restore_best_weights=True, min_delta=1e-4),
        ]
        # Training only makes the model worse on flipped labels.
        return network(library, 0), pair(
            validation_data=(arrays()[0], 1 - arrays()[1]), epochs=20, callbacks=callbacks
        )

    want = cases.fit_locally(library, make)
    rates = want[1].history["learning_rate" if library is keras else "lr"]
    assert len(rates) < 20
    assert len(set(rates)) == 3
    cases.assert_same_run(resumed(library, make, tmp_path, [3, 4]), want)


@pytest.mark.slow
def test_death_between_the_last_epoch_and_the_result(tmp_path, monkeypatch):
    def make(library):
        stop = library.callbacks.EarlyStopping("loss", min_delta=9, patience=1)
        return network(library, optimiser=library.optimizers.Adam(use_ema=True)), pair(callbacks=[stop])

    def die_once(*given):
        monkeypatch.undo()
        raise cases.Death

    model, arguments = cases.seeded(keras, make)
    pack(model, tmp_path, **arguments)
    monkeypatch.setattr(Journal, "commit_result", die_once)
    with pytest.raises(cases.Death):
        run(tmp_path)
    assert attach(tmp_path).status() == "lost"
    got = cases.run_here(tmp_path)
    assert got[1].epoch == [0, 1]
    cases.assert_same_run(got, cases.fit_locally(keras, make))


@both
@pytest.mark.slow
def test_a_callback_that_shares_a_variable_with_the_loss(library, tmp_path):
    def make(library):
        weight = tf.Variable(1.0, trainable=False)

        class Anneal(library.callbacks.Callback):
            def on_train_begin(self, logs=None):
                self.seen, self.layer = [], self.model.layers[0]

            def on_epoch_end(self, epoch, logs=None):
                self.seen.append(random.random())
                assert self.layer is self.model.layers[0]
                logs["seen"] = sum(self.seen)
                logs["own"] = self.model.evaluate(*arrays(5, 3), verbose=0)

        model = network(library, 0)
        model.compile("sgd", lambda y, guess: weight * (y - guess) ** 2)
        halve = library.callbacks.LambdaCallback(on_epoch_end=lambda *_: weight.assign(weight * 0.5))
        schedule = library.callbacks.LearningRateScheduler(lambda epoch, rate: float(rate * 0.9))
        return model, pair(
            callbacks=[Anneal(), halve, schedule],
            validation_data=cases.sequence(library, workers=1) if library is keras else arrays(9, 1),
        )

    cases.assert_same_run(resumed(library, make, tmp_path, [2]), cases.fit_locally(library, make))


@both
def test_files_come_back_whole(library, tmp_path, monkeypatch):
    class Best(library.callbacks.ModelCheckpoint):
        pass

    class Diary(library.callbacks.Callback):
        def __init__(self, path, elsewhere):
            self.path, self.elsewhere = path, elsewhere

        def on_train_begin(self, logs=None):
            self.file = Path(self.path).open("w")  # noqa: SIM115
            self.file.write("begin\n")

        def on_epoch_end(self, epoch, logs=None):
            self.file.write(f"{epoch}\n")
            self.elsewhere.write_text(str(epoch))

    def make(library):
        callbacks = [
            Best("checkpoints/{epoch}.keras"),
            library.callbacks.ModelCheckpoint(f"{job}/last.weights.h5", save_weights_only=True),
            library.callbacks.CSVLogger(str(home / "notes/log.csv")),
            Diary("notes/diary.txt", tmp_path / "last.txt"),
        ]
        return network(library, 0), pair(callbacks=callbacks, verbose=1)

    home, job = tmp_path / "home", tmp_path / "job"
    (home / "notes").mkdir(parents=True)
    monkeypatch.chdir(home)
    model, history = resumed(library, make, job, [2])
    assert [path.name for path in home.rglob("*")] == ["notes"]
    assert sorted(path.name for path in (job / "files/checkpoints").iterdir()) == [
        f"{n}.keras" for n in range(1, 5)
    ]
    np.testing.assert_equal(
        library.models.load_model(job / "files/checkpoints/4.keras").get_weights(), model.get_weights()
    )
    assert (job / "last.weights.h5").exists()
    assert (job / "files/notes/diary.txt").read_text() == "begin\n0\n1\n2\n3\n"
    table = np.genfromtxt(job / "files/notes/log.csv", delimiter=",", names=True)
    assert table["loss"].tolist() == history.history["loss"]
    assert job.joinpath("files", *tmp_path.parts[1:], "last.txt").read_text() == "3"


def test_lines_that_a_lost_commit_had_sent_are_not_doubled(tmp_path, monkeypatch):
    commit = Journal.commit_epoch

    def die_in_third(journal, progress, state):
        if len(progress["epochs"]) == 3:
            monkeypatch.undo()
            raise cases.Death
        commit(journal, progress, state)

    pack(
        network(keras),
        tmp_path,
        **pair(epochs=4, verbose=0, callbacks=[keras.callbacks.CSVLogger("log.csv")]),
    )
    monkeypatch.setattr(Journal, "commit_epoch", die_in_third)
    with pytest.raises(cases.Death):
        run(tmp_path)
    assert [epoch for epoch, _ in attach(tmp_path).progress()] == [0, 1]
    run(tmp_path)
    assert np.genfromtxt(tmp_path / "files/log.csv", delimiter=",", names=True)["epoch"].tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_callbacks_of_an_earlier_fit_can_be_used_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, callbacks = (
        network(keras),
        [keras.callbacks.CSVLogger("log.csv"), keras.callbacks.EarlyStopping("loss")],
    )
    model.fit(**pair(verbose=0, callbacks=callbacks))
    pack(model, "job", **pair(verbose=0, callbacks=callbacks))
    assert cases.run_here("job")[1].epoch == [0]


def test_state_that_cannot_be_saved_is_reported(tmp_path):
    class Counter(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.numbers = (number for number in range(9))

    with pytest.warns(unmoor.ModelWarning, match=r"state-not-restored\] Counter.numbers"):
        resumed(keras, lambda library: (network(library), pair(callbacks=[Counter()])), tmp_path, [1])


def test_an_exception_comes_back_with_its_traceback(tmp_path):
    def divide(epoch, logs):
        Path("clue.txt").write_text(str(epoch))
        return 1 / (epoch - 1)

    pack(
        network(keras),
        tmp_path,
        **pair(epochs=3, callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=divide)]),
    )
    run(tmp_path, supervised=True)
    job = attach(tmp_path)
    assert job.status() == "failed"
    with pytest.raises(TrainingError, match=r"ZeroDivisionError(.|\n)*in divide\n +return 1 / \(epoch - 1\)"):
        job.result()
    assert (tmp_path / "files/clue.txt").read_text() == "1"
    assert "Epoch 2/3" in (tmp_path / "output.txt").read_text()


def test_progress_cancel_and_resume(tmp_path):
    gate = tmp_path / "gate"

    def make(library):
        def hold(epoch, logs):
            while epoch == 2 and not gate.exists():
                threading.Event().wait(0.05)

        return network(library), pair(callbacks=[library.callbacks.LambdaCallback(on_epoch_begin=hold)])

    model, arguments = cases.seeded(keras, make)
    pack(model, tmp_path / "job", **arguments)
    job = attach(tmp_path / "job")
    worker = threading.Thread(target=partial(run, tmp_path / "job", supervised=True))
    worker.start()
    try:
        progress = job.progress(timeout=120)
        assert [next(progress)[0], next(progress)[0]] == [0, 1]
        assert job.status() == "running"
        with pytest.raises(TimeoutError):
            job.result(timeout=0.2)
        canceller = threading.Thread(target=job.cancel)
        canceller.start()
        assert list(progress) == []
    finally:
        gate.touch()
        worker.join()
    canceller.join()
    assert job.status() == "cancelled"
    with pytest.raises(unmoor.Error, match="job-cancelled"):
        job.result()
    cases.assert_same_run(cases.run_here(tmp_path / "job"), cases.fit_locally(keras, make))
    job.cancel()
    assert job.status() == "finished"


@pytest.mark.parametrize("machine", [pytest.param("same", marks=pytest.mark.slow), "new"])
def test_files_at_a_callbacks_own_absolute_paths_survive_a_lost_worker(machine, tmp_path):
    class Plots(keras.callbacks.Callback):
        def __init__(self):
            self.folder, self.log = disk / "plots", disk / "log.txt"

        def on_train_begin(self, logs=None):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.log.write_text("begin ")

        def on_epoch_end(self, epoch, logs=None):
            (self.folder / str(epoch)).write_text(str(epoch))
            with self.log.open("a") as file:
                file.write(f"{epoch} ")

    disk, job = tmp_path / "disk", tmp_path / "job"
    pack(network(keras), job, **pair(epochs=4, verbose=0, callbacks=[Plots(), cases.mortal(keras)]))
    for epoch in (0, 2):
        cases.DEATHS[:] = [epoch]
        with pytest.raises(cases.Death):
            run(job)
        if machine == "new":
            shutil.rmtree(disk)
    run(job)
    back = job.joinpath("files", *disk.parts[1:])
    assert {path.name: path.read_text() for path in (back / "plots").iterdir()} == {n: n for n in "0123"}
    assert (back / "log.txt").read_text() == "begin 0 1 2 3 "


@both
@pytest.mark.filterwarnings("ignore:.state-not-restored")
@pytest.mark.slow
def test_a_backup_at_an_absolute_path_stays_with_the_job(library, tmp_path):
    def make(library):
        backup = library.callbacks.BackupAndRestore(str(tmp_path / "backup"), delete_checkpoint=False)
        return network(library, 0), pair(callbacks=[backup])

    got = resumed(library, make, tmp_path / "job", [2])
    assert not (tmp_path / "backup").exists()
    assert list(tmp_path.joinpath("job/files", *tmp_path.parts[1:], "backup").iterdir())
    cases.assert_same_run(got, cases.fit_locally(library, make))


def test_a_run_that_never_reaches_the_saved_epoch_gives_no_result(tmp_path):
    class Impatient(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            self.model.stop_training = not cases.first_time(tmp_path / "began")

    with pytest.raises(unmoor.Error, match="cannot-resume"):
        resumed(keras, lambda _: (network(keras), pair(callbacks=[Impatient()])), tmp_path / "job", [3])
    assert attach(tmp_path / "job").status() == "failed"


@pytest.mark.parametrize("eager", [False, True])
@pytest.mark.slow
def test_an_optimiser_resumes_with_the_state_that_it_does_not_list(eager, tmp_path):
    def make(library):
        return network(library, 0, library.optimizers.Nadam(0.05), run_eagerly=eager), pair(batch_size=20)

    cases.assert_same_run(resumed(tf_keras, make, tmp_path, [2]), cases.fit_locally(tf_keras, make))
