"""Flower's own grid, in front of a server on loopback that refuses or stalls."""

import threading
import types
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from flwr.app import Message, RecordDict
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid

import unmoor
from unmoor.federated import _exchange
from unmoor.federated._exchange import exchange


@pytest.fixture
def tasks(monkeypatch):
    for name in ("run_id", "node_id", "task_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)
    monkeypatch.setattr(_exchange, "_POLL_SECONDS", 0.01)
    return {node: Message(RecordDict(), node, "train", ttl=600) for node in (2, 3)}


@contextmanager
def behind_a_proxy(may_answer):
    """The proxy answers every request with HTTP 413, once it may."""

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            may_answer.wait(600)
            self.send_error(413)

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        grid = HttpGrid(f"127.0.0.1:{server.server_port}", insecure=True, token="dummy")
        grid.set_run(Run.create_empty(1))
        try:
            yield grid
        finally:
            may_answer.set()
            server.shutdown()


@pytest.mark.parametrize("refused", ["push", "pull"])
def test_a_message_that_is_too_large_is_not_blamed_on_the_sites(refused, tasks):
    at_once = threading.Event()
    at_once.set()
    with behind_a_proxy(at_once) as grid:
        if refused == "pull":
            grid.push_messages = lambda messages: ["a", "b"]
        with pytest.raises(unmoor.Error, match=r"message-too-large.*413"):
            list(exchange(grid, tasks, 120))


@pytest.mark.parametrize("stalled", ["push", "pull"])
def test_a_request_that_stalls_ends_with_the_timeout(stalled, tasks):
    with behind_a_proxy(threading.Event()) as grid:
        if stalled == "pull":
            grid.push_messages = lambda messages: ["a", "b"]
        assert list(exchange(grid, tasks, 0.3)) == []


def test_a_half_uploaded_reply_does_not_hold_up_the_others(tasks, monkeypatch):
    uploaded = threading.Event()
    wait = _exchange.wait
    # A pull has a third of the timeout to itself. Here that passes at once.
    monkeypatch.setattr(
        _exchange, "wait", lambda calls, seconds: wait(calls, 0.01 if seconds == 200 else seconds)
    )

    def pull(ids):
        assert ids == ["b"] or uploaded.wait(120)
        return ids

    replies = exchange(types.SimpleNamespace(push_messages=lambda _: "ab", pull_messages=pull), tasks, 600)
    assert next(replies) == (3, "b")
    uploaded.set()
    assert list(replies) == [(2, "a")]
