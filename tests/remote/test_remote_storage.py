"""Bundles in a bucket."""

import os
from functools import partial

import keras
import pytest
import remote_cases as cases
import remote_servers as servers

import unmoor
from unmoor.remote import _spool, attach, pack
from unmoor.remote._storage import open_store

pytestmark = pytest.mark.xdist_group("remote-storage")


@pytest.fixture(scope="module", params=["moto", pytest.param("seaweedfs", marks=pytest.mark.shared)])
def s3(request, tmp_path_factory):
    with getattr(servers, request.param)(tmp_path_factory.mktemp("s3")) as client:
        yield client


def objects(s3, prefix):
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="jobs", Prefix=prefix).get("Contents", [])]
    return {key.removeprefix(prefix): s3.get_object(Bucket="jobs", Key=key)["Body"].read() for key in keys}


@pytest.mark.parametrize("kind", ["arrays", "sequence"])
def test_a_run_resumes_from_a_bucket(kind, s3, monkeypatch):
    monkeypatch.setattr(_spool, "SHARD_SIZE", 1000)
    make, url = partial(cases.KINDS[kind], dropout=0.3), f"s3://jobs/{kind} é/"
    model, arguments = cases.seeded(keras, make)
    pack(
        model,
        url,
        callbacks=[keras.callbacks.CSVLogger(f"{url}logs/a.csv"), cases.mortal(keras)],
        **arguments,
    )
    cases.assert_same_run(cases.run_here(url, [2]), cases.fit_locally(keras, make))
    stored = objects(s3, f"{kind} é/")
    assert len(stored["logs/a.csv"].splitlines()) == 5
    assert not any(servers.SECRET.encode() in content for content in stored.values())


def test_overwriting_spares_the_neighbours(s3):
    model = cases.network(keras)
    for url in ("s3://jobs/one", "s3://jobs/one-more"):
        pack(model, url, x=cases.batches(), steps_per_epoch=2)
    neighbour = objects(s3, "one-more/")
    with pytest.raises(unmoor.Error, match="bundle-exists"):
        pack(model, "s3://jobs/one", **cases.pair())
    pack(model, "s3://jobs/one", overwrite=True, **cases.pair())
    assert not any(name.endswith(".shard") for name in objects(s3, "one/"))
    assert objects(s3, "one-more/") == neighbour


def test_a_large_file_goes_in_parts(s3):
    store, parts = open_store("s3://jobs/large"), [os.urandom(7 << 20) for _ in range(3)]
    store.put("file", iter(parts))
    assert store.get("file") == b"".join(parts)


def test_an_aws_profile_is_read(s3, tmp_path, monkeypatch):
    (tmp_path / "keys").write_text(
        f"[mine]\naws_access_key_id=dummy\naws_secret_access_key={servers.SECRET}\n"
    )
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
    monkeypatch.setenv("AWS_PROFILE", "mine")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    store = open_store("s3://jobs")
    # Checked before any request, which would otherwise look for credentials elsewhere.
    assert store._store.credential_provider()["access_key_id"] == "dummy"
    assert store.get("ready") == b"yes"


def test_what_is_not_there(s3):
    with pytest.raises(unmoor.Error, match="no-bundle"):
        attach("s3://jobs/nothing")


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/job", "s3://key:hush@jobs/a", "az://jobs/a?sig=hush"])
def test_a_bad_address_is_refused_without_being_shown(url):
    with pytest.raises(ValueError, match="remote_dir must") as caught:
        open_store(url)
    assert "hush" not in str(caught.value)
