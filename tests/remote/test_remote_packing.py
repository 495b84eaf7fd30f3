"""What pack refuses, what it leaves alone, and which bundles are never run."""

import itertools
import json
import os
import random
import shutil
import subprocess
import sys
import uuid

import keras
import numpy as np
import pytest
import remote_cases as cases
import tensorflow as tf
from remote_cases import arrays, batches, network, pair, reshuffling, sequence
from support import ROOT, with_package

import unmoor
from unmoor.remote import _arrays, _rehearsal, _spool, attach, fit, pack
from unmoor.remote._bundle import Bundle
from unmoor.remote._claim import Claim
from unmoor.remote._run import run
from unmoor.remote._storage import open_store
from unmoor.remote._writer import Writer


@pytest.fixture
def model():
    return network(keras)


def refusal(call, *given, **named):
    with pytest.raises(unmoor.Error) as caught:
        call(*given, **named)
    return caught.value


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("call", [pack, fit])
@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("epoch", "Did you mean 'epochs'"),
        ("region", "address="),
        ("project_id", "address="),
        ("image_uri", "pip="),
        ("distribution_strategy", "workers=N"),
        ("job_spec", "num_gpus="),
        ("job_id", "attach"),
    ],
)
def test_a_foreign_argument_says_what_to_use(call, name, advice, model, tmp_path):
    with pytest.raises(TypeError, match=f"{name}.*{advice}"):
        call(model, tmp_path / "job", **pair(), **{name: 1})
    assert not (tmp_path / "job").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs x"),
        ({"x": "rows.csv"}, "x holds a str"),
        (pair(y=np.zeros(3)), "differ in length"),
        (pair(epochs=1.5), "epochs must be an integer"),
        (pair(batch_size=0), "batch_size must be at least 1"),
        (pair(x=batches(3)), "y must not be given"),
        ({"x": batches(3), "validation_split": 0.5}, "validation_split needs"),
        (pair(callbacks=[keras.callbacks.EarlyStopping]), r"callbacks\[0\] is not a Keras callback"),
        (pair(workers=0), "workers must be at least 1"),
        (pair(num_cpus=-1), "num_cpus must be a number"),
        (pair(pip="no-such-file.txt"), "pip must be a list"),
        (pair(address="http://127.0.0.1:1"), "address must be"),
    ],
)
def test_a_wrong_call_fails_at_once(arguments, message, model, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, tmp_path / "job", **arguments)
    assert not (tmp_path / "job").exists()


def test_the_model_must_be_compiled_keras(tmp_path):
    with pytest.raises(TypeError, match="Keras model"):
        pack("model.keras", tmp_path, **pair())
    with pytest.raises(ValueError, match="not compiled"):
        pack(keras.Sequential([keras.layers.Dense(1)]), tmp_path, **pair())


def test_an_unpicklable_callback_is_named(model, tmp_path):
    class Chatty(keras.callbacks.Callback):
        def __init__(self):
            self.connection = (line for line in "ab")

    failure = refusal(pack, model, tmp_path / "job", **pair(callbacks=[keras.callbacks.History(), Chatty()]))
    assert (failure.code, failure.findings[0].place) == (
        "unpicklable",
        "callbacks[1] (Chatty), attribute connection",
    )
    assert not (tmp_path / "job").exists()


def forever():
    while True:
        yield arrays(2)


class Infinite(keras.utils.PyDataset):
    num_batches = None


SPEC = (tf.TensorSpec([None, 4]), tf.TensorSpec([None, 1]))
ENDLESS = {
    "repeat": lambda: reshuffling().repeat(),
    "filtered": lambda: reshuffling().repeat().filter(lambda x, y: True).prefetch(1),
    "generator": forever,
    "dataset-from-generator": lambda: tf.data.Dataset.from_generator(forever, output_signature=SPEC).prefetch(
        1
    ),
    "py-dataset": Infinite,
}


@pytest.mark.parametrize("name", ENDLESS)
def test_an_endless_source_is_refused_unread(name, model, tmp_path):
    failure = refusal(pack, model, tmp_path / "job", x=ENDLESS[name]())
    assert failure.code == "endless-data"
    assert "never ends, and steps_per_epoch" in str(failure)
    assert "validation_steps" in str(
        refusal(pack, model, tmp_path / "job", **pair(validation_data=ENDLESS[name]()))
    )
    assert not (tmp_path / "job").exists()


def test_a_source_that_only_might_end_is_refused_at_a_limit(model, tmp_path, monkeypatch):
    monkeypatch.setattr(_rehearsal, "MOST_BATCHES", 50)
    monkeypatch.setattr(_spool, "SHARD_SIZE", 100)
    source = (arrays(2, seed) for seed in itertools.count())
    assert refusal(pack, model, tmp_path / "job", x=source).code == "endless-data"
    assert not (tmp_path / "job").exists()


def test_a_source_that_fails_leaves_nothing(model, tmp_path, monkeypatch):
    def failing():
        yield from batches(20)
        raise OSError("the disk has gone")

    monkeypatch.setattr(_spool, "SHARD_SIZE", 100)
    with pytest.raises(Exception, match="the disk has gone"):
        pack(model, tmp_path, x=failing(), steps_per_epoch=30)
    assert not list(tmp_path.iterdir())


def test_spooled_data_is_sharded_and_stored_once(model, tmp_path, monkeypatch):
    monkeypatch.setattr(_spool, "SHARD_SIZE", 1000)
    sizes = []
    for epochs in (1, 5):
        source = (batch for batch in itertools.cycle(list(batches(20))))
        pack(
            model,
            tmp_path,
            overwrite=True,
            x=source,
            steps_per_epoch=20,
            epochs=epochs,
            verbose=0,
            callbacks=[cases.mortal(keras)],
        )
        sizes.append([path.stat().st_size for path in sorted(tmp_path.glob("call/*.shard"))])
    assert sizes[0] == sizes[1]
    assert len(sizes[0]) > 3
    assert len(cases.run_here(tmp_path, [3])[1].epoch) == 5


def test_the_callers_objects_are_not_changed(model, tmp_path):
    def order(dataset):
        return np.concatenate([x for x, _ in dataset]).tolist()

    def dataset():
        keras.utils.set_random_seed(1)
        return reshuffling().map(lambda x, y: (tf.numpy_function(np.copy, [x], tf.float32), y))

    want, data, batches = order(dataset()), dataset(), sequence(keras)
    checkpoint = keras.callbacks.ModelCheckpoint(tmp_path / "best.keras")
    callbacks, before = [checkpoint], dict(vars(checkpoint))
    weights, states = model.get_weights(), (random.getstate(), np.random.get_state()[1].tolist())
    pack(model, tmp_path / "job", x=batches, validation_data=data, callbacks=callbacks, epochs=2)
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states
    assert callbacks == [checkpoint]
    assert vars(checkpoint) == before
    assert batches.order.tolist() == list(range(cases.ROWS))
    assert order(data) == want
    assert not model.optimizer.built
    np.testing.assert_equal(model.get_weights(), weights)


def test_arrays_keep_their_type_and_values(tmp_path):
    grid = np.arange(3_000_000, dtype="float32").reshape(1500, 2000)
    np.save(tmp_path / "grid.npy", grid)
    values = {
        "plain": grid,
        "transposed": grid.T,
        "strided": grid[::2, ::-3],
        "mapped": np.load(tmp_path / "grid.npy", mmap_mode="r"),
        "big-endian": grid[:9].astype(">i4"),
        "flags": grid[:9] > 7,
        "text": np.array(["é", "word"] * 2000),
        "objects": np.array(["é", None] * 2000),
        "bfloat16": grid[:9].astype(tf.bfloat16.as_numpy_dtype),
        "empty": grid[:0],
    }
    store = open_store(tmp_path / "job")
    with Claim(store, take_over=False) as claim:
        writer = Writer(store, claim)
        entry = _arrays.Arrays("x", values).write(writer)
        writer.commit({"keras": "keras", "libraries": {}, "environment": {}})
    loaded = _arrays.load(Bundle(store), entry["file"])
    for name, value in values.items():
        np.testing.assert_array_equal(loaded[name], value, name, strict=True)
    np.testing.assert_array_equal(np.load(tmp_path / "job/call/x-1.npy"), grid.T)


def test_a_bundle_is_overwritten_only_when_asked(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    pack(model, tmp_path, **pair(verbose=0))
    cases.run_here(tmp_path)
    before = contents(tmp_path)
    assert refusal(pack, model, tmp_path, **pair()).code == "bundle-exists"
    assert refusal(pack, model, tmp_path, overwrite=True, x=forever()).code == "endless-data"
    assert contents(tmp_path) == before
    pack(model, tmp_path, overwrite=True, **pair())
    assert attach(tmp_path).status() == "packed"
    assert not (tmp_path / "result").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["manifest.json", "run/notes.txt"])
def test_somebody_elses_files_are_never_replaced(name, model, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    assert refusal(pack, model, tmp_path, overwrite=True, **pair()).code == "bundle-exists"
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_damaged_bundle_is_never_run(model, tmp_path):
    began = tmp_path / "began"
    witness = keras.callbacks.LambdaCallback(on_train_begin=lambda logs: began.touch())
    sound, copy = tmp_path / "sound", tmp_path / "copy"
    x, y = arrays(1000)
    pack(
        model, sound, x=x, y=y, validation_data=batches(), validation_steps=2, callbacks=[witness], verbose=0
    )
    names = [path.relative_to(sound) for path in contents(sound / "call")]
    assert {name.suffix for name in names} >= {".npy", ".pkl", ".shard"}
    harms = [
        lambda data: data[:-1],
        lambda data: data + b"0",
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        None,
    ]
    for name, harm in itertools.product(names, harms):
        shutil.copytree(sound, copy, dirs_exist_ok=True)
        if harm:
            (copy / name).write_bytes(harm((sound / name).read_bytes()))
        else:
            (copy / name).unlink()
        failure = refusal(run, copy)
        assert (failure.code, failure.findings[0].place) == ("damaged-file", f"{copy}/{name.as_posix()}")
    assert not began.exists()
    run(sound)
    assert began.exists()


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda text: text[:100], "damaged-file"),
        (lambda text: json.dumps(json.loads(text) | {"files": 3}), "damaged-file"),
        (lambda text: json.dumps(json.loads(text) | {"files": {}}), "damaged-file"),
        (lambda text: json.dumps(json.loads(text) | {"version": 2}), "newer-format"),
        (lambda text: "{}", "no-bundle"),
    ],
)
def test_a_bad_manifest(change, code, model, tmp_path):
    pack(model, tmp_path, **pair())
    manifest = tmp_path / "manifest.json"
    manifest.write_text(change(manifest.read_text()))
    assert refusal(run, tmp_path).code == code


def test_a_bundle_that_is_being_written_is_not_run(tmp_path, monkeypatch):
    with cases.halfway(keras, tmp_path, monkeypatch):
        assert "half written" in str(refusal(run, tmp_path))
    assert attach(tmp_path).status() == "packed"


def test_the_first_format_still_runs(tmp_path):
    shutil.copytree(ROOT / "tests/data/bundle_v1", tmp_path / "job")
    _, history = cases.run_here(tmp_path / "job")
    want = json.loads((ROOT / "tests/data/bundle_v1_history.json").read_text())
    assert history.history == {name: pytest.approx(values, rel=1e-4) for name, values in want.items()}


@pytest.mark.slow
def test_the_command_runs_local_modules_without_ray_or_obstore(tmp_path, monkeypatch):
    project = tmp_path / "project"
    (project / "my_parts").mkdir(parents=True)
    (project / "my_parts/__init__.py").touch()
    (project / "my_parts/numbers.py").write_text("FACTOR = 2.0")
    (project / "my_passwords.py").write_text("KEY = 'unrelated'")
    (project / "my_parts/losses.py").write_text(
        "def doubled(y, guess):\n    from .numbers import FACTOR\n    return FACTOR * (y - guess) ** 2"
    )
    monkeypatch.syspath_prepend(project)
    __import__("my_passwords")

    def make(library):
        model = network(library)
        model.compile("sgd", __import__("my_parts.losses").losses.doubled)
        return model, pair()

    model, arguments = cases.seeded(keras, make)
    pack(model, tmp_path / "job", **arguments)
    want = cases.fit_locally(keras, make)
    assert not list((tmp_path / "job").rglob("my_passwords.py"))
    shutil.rmtree(project)

    absent = tmp_path / "absent"
    absent.mkdir()
    for name in ("ray", "obstore"):
        (absent / f"{name}.py").write_text("raise ImportError('not installed')")
    command = [sys.executable, "-m", "unmoor.remote", tmp_path / "job"]
    done = subprocess.run(command, cwd=absent, env=with_package(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    cases.assert_same_run(attach(tmp_path / "job").result(), want)


def test_the_command_refuses_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "unmoor.remote", tmp_path]
    done = subprocess.run(command, env=with_package(), capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("[no-bundle]")


def test_code_that_holds_the_environment_puts_no_secret_in_the_bundle(model, tmp_path, monkeypatch):
    token = uuid.uuid4().hex
    monkeypatch.setenv("CHAT_TOKEN", token)
    environ, seen = os.environ, tmp_path / "seen"
    callback = keras.callbacks.LambdaCallback(on_train_end=lambda _: seen.write_text(environ["CHAT_TOKEN"]))
    model.settings = environ
    pack(model, tmp_path / "job", **pair(callbacks=[callback]))
    assert not [path for path, data in contents(tmp_path / "job").items() if token.encode() in data]
    monkeypatch.setenv("CHAT_TOKEN", "that of the worker")
    run(tmp_path / "job")
    assert seen.read_text() == "that of the worker"
