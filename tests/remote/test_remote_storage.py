"""Bundles in a bucket."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import urlsplit

import keras
import pytest
import remote_cases as cases
import remote_servers as servers

import unmoor
from unmoor.remote import _spool, attach, pack
from unmoor.remote._storage import open_store

pytestmark = pytest.mark.xdist_group("remote-storage")


@pytest.fixture(
    scope="module", params=["moto", pytest.param("seaweedfs", marks=pytest.mark.environment("seaweedfs"))]
)
def s3(request, tmp_path_factory):
    with getattr(servers, request.param)(tmp_path_factory.mktemp("s3")) as client:
        yield client


def objects(s3, prefix):
    keys = [entry["Key"] for entry in s3.list_objects_v2(Bucket="jobs", Prefix=prefix).get("Contents", [])]
    return {key.removeprefix(prefix): s3.get_object(Bucket="jobs", Key=key)["Body"].read() for key in keys}


@pytest.mark.parametrize("kind", ["arrays", pytest.param("sequence", marks=pytest.mark.slow)])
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
    store._store = client = mock.Mock(wraps=store._store)
    assert store.get("file") == b"".join(parts)
    ranges = [(call.kwargs["start"], call.kwargs["end"]) for call in client.get_range.call_args_list]
    assert ranges == [(0, 16 << 20), (16 << 20, 21 << 20)]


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


def test_names_that_differ_after_a_hash_are_two_places(s3):
    for number in "12":
        open_store(f"s3://jobs/run#{number}").put("file", number.encode())
    assert objects(s3, "run") == {"#1/file": b"1", "#2/file": b"2"}
    assert open_store("s3://jobs/run#1").names("file") == ["file"]


@pytest.mark.slow
def test_of_two_calls_at_once_one_gets_the_bucket(s3):
    cases.assert_one_call_wins(keras, "s3://jobs/contested")


def crosses_a_slow_link(size, bits_per_second, folder, monkeypatch):
    content = os.urandom(size)
    with servers.moto(folder) as s3, monkeypatch.context() as patch:
        s3.put_object(Bucket="jobs", Key="slow/down", Body=content)
        with servers.slow_link(urlsplit(s3.meta.endpoint_url).port, bits_per_second) as port:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            store = open_store("s3://jobs/slow")
            with ThreadPoolExecutor() as pool:
                download = pool.submit(store.get, "down")
                store.put("up", iter([content]))
                assert download.result() == content
        assert objects(s3, "slow/")["up"] == content


@pytest.mark.slow
def test_a_request_may_take_over_30_seconds(tmp_path, monkeypatch):
    crosses_a_slow_link(2 << 20, 500_000, tmp_path, monkeypatch)


@pytest.mark.exhaustive
def test_64_mib_cross_a_link_of_10_mbit(tmp_path, monkeypatch):
    crosses_a_slow_link(64 << 20, 10_000_000, tmp_path, monkeypatch)


@pytest.mark.exhaustive
def test_a_server_that_never_answers_is_not_blamed_on_credentials(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        variables = {"ENDPOINT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "TIMEOUT": "100ms"}
        for name, value in (variables | {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        with pytest.raises(unmoor.Error, match="Check the network"):
            open_store("s3://jobs/a").put("file", iter([b"content"]))


@pytest.mark.environment("azurite")
def test_a_run_resumes_from_azure(tmp_path):
    make, parts = partial(cases.KINDS["arrays"], dropout=0.3), [os.urandom(9 << 20) for _ in range(2)]
    with servers.azurite(tmp_path):
        model, arguments = cases.seeded(keras, make)
        pack(model, "az://jobs/run#1 é", callbacks=[cases.mortal(keras)], **arguments)
        cases.assert_same_run(cases.run_here("az://jobs/run#1 é", [2]), cases.fit_locally(keras, make))
        cases.assert_one_call_wins(keras, "az://jobs/run#2 é")
        store = open_store("az://jobs/large")
        store.put("file", iter(parts))
        assert store.get("file") == b"".join(parts)


def test_what_is_not_there(s3):
    with pytest.raises(unmoor.Error, match="no-bundle"):
        attach("s3://jobs/nothing")


class Refusing(BaseHTTPRequestHandler):
    """Answers as S3 does, which repeats the token that it was sent."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fields = "<Code>ExpiredToken</Code>\n<Message>It has\nexpired.</Message><Token-0>hush</Token-0>"
        body = f'<?xml version="1.0" encoding="UTF-8"?>\n<Error>\n{fields}</Error>'.encode()
        self.send_response(400)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_GET


def test_a_servers_refusal_gives_its_cause_and_no_token(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}", "REGION": "us-east-1"}
        for name, value in (variables | {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        store = open_store("s3://jobs/a")
        try:
            for request in (store.get, store.names, partial(store.put, content=b"")):
                with pytest.raises(
                    unmoor.Error, match="400 Bad Request: ExpiredToken: It has expired"
                ) as caught:
                    request("file")
                assert caught.value.code == "storage-failed" and "hush" not in str(caught.value)
        finally:
            server.shutdown()


@pytest.mark.parametrize("url", ["ftp://127.0.0.1/job", "s3://key:hush@jobs/a", "az://jobs/a?sig=hush"])
def test_a_bad_address_is_refused_without_being_shown(url):
    with pytest.raises(ValueError, match="remote_dir must") as caught:
        open_store(url)
    assert "hush" not in str(caught.value)
