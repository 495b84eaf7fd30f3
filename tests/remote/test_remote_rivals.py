"""Several calls that want one remote_dir, and what a call says while it works."""

import pickle

import keras
import numpy as np
import pytest
import remote_cases as cases
from remote_cases import halfway, network, pair
from remote_servers import wait_for

import unmoor
from unmoor.remote import _claim, _progress, attach, fit, pack
from unmoor.remote._storage import open_store
from unmoor.remote._writer import Writer


def test_of_two_calls_at_once_one_gets_the_folder(tmp_path):
    cases.assert_one_call_wins(keras, tmp_path / "job")


def test_overwrite_spares_a_call_that_is_still_packing(tmp_path, monkeypatch):
    monkeypatch.setattr(_claim, "_RENEW_SECONDS", 0.05)
    with (
        halfway(keras, tmp_path, monkeypatch) as first,
        pytest.raises(unmoor.Error, match="another call is packing"),
    ):
        pack(network(keras), tmp_path, overwrite=True, **pair())
    assert first.exception() is None
    assert attach(tmp_path).status() == "packed"


def test_a_silent_call_is_replaced_and_then_harms_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(_claim.Claim, "_renew", lambda claim: None)
    monkeypatch.setattr(_claim, "_ABANDONED_SECONDS", 0)
    with halfway(keras, tmp_path, monkeypatch) as first:
        pack(network(keras), tmp_path, overwrite=True, **pair(epochs=2, verbose=0))
    assert first.exception().code == "bundle-exists"
    assert not list(tmp_path.rglob("*.shard")) and not (tmp_path / "unmoor-packing").exists()
    assert cases.run_here(tmp_path)[1].epoch == [0, 1]


def test_a_job_never_stands_for_the_one_that_replaced_it(tmp_path):
    model = network(keras)
    pack(model, tmp_path, **pair(verbose=0))
    first = attach(tmp_path)
    sent = pickle.dumps(first)
    pack(model, tmp_path, overwrite=True, **pair(verbose=0))
    first.cancel()
    assert (first.status(), attach(tmp_path).status()) == ("cancelled", "packed")
    cases.run_here(tmp_path)
    for read in (first.result, pickle.loads(sent).result, lambda: list(first.progress())):
        with pytest.raises(unmoor.Error, match="job-replaced"):
            read()


def test_a_long_step_keeps_reporting(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(_progress, "_REPEAT_SECONDS", 0.01)
    with halfway(keras, tmp_path / "told", monkeypatch):
        wait_for(lambda: f"Writing to {tmp_path / 'told'}: " in capsys.readouterr().err)
    capsys.readouterr()
    pack(network(keras), tmp_path / "quiet", **pair(verbose=0))
    assert not capsys.readouterr().err


def test_progress_counts_only_what_has_arrived(tmp_path):
    store, seen = open_store(tmp_path), []
    store.read_ahead = 150

    def chunks():
        for _ in range(3):
            yield bytes(100)
            seen.append(writer.written())

    with _claim.Claim(store, take_over=False) as claim:
        writer = Writer(store, claim)
        writer.put("call/first", bytes(7))
        writer.put("call/second", chunks())
    assert [*seen, writer.written()] == [7, 57, 157, 307]


def test_data_in_the_place_of_the_folder():
    with pytest.raises(TypeError, match="second argument is remote_dir, a folder"):
        fit(network(keras), np.ones((2, 4)), np.ones(2))
