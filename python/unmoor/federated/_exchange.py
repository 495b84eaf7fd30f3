"""Sends tasks through Flower's grid and collects the replies, within a time limit."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from .._findings import Error, error

_POLL_SECONDS = 0.5


def exchange(grid: Grid, tasks: dict[int, Message], timeout: float) -> Iterator[tuple[int, Message]]:
    """Yields each node that answers in time, with its reply.

    Replies are pulled one at a time, so that memory does not grow with the sites. Flower can wait long for
    one that is half uploaded. After its share of the time, such a pull goes on beside the others.
    """
    deadline = time.monotonic() + timeout
    push = _start(partial(grid.push_messages, list(tasks.values())))
    if not tasks or not wait([push], timeout).done:
        return
    if not push.result():
        raise _too_large()
    waiting = {task: node for task, node in zip(push.result(), tasks) if task}
    pulls: dict[str, Future[list[Message]]] = {}
    share = timeout / (len(tasks) + 1)
    while waiting and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        for task in list(waiting):
            if task not in pulls:
                pulls[task] = _start(partial(_pull, grid, task))
                wait([pulls[task]], min(share, max(deadline - time.monotonic(), _POLL_SECONDS)))
            for reply in pulls.pop(task).result() if pulls[task].done() else ():
                yield waiting.pop(task), reply


def _start(call: Callable[[], Iterable[Any]]) -> Future[list[Any]]:
    """Runs a call on a daemon thread. Unlike a pool's thread, it does not keep the process from exiting."""
    future: Future[list[Any]] = Future()

    def run() -> None:
        try:
            future.set_result(list(call()))
        except BaseException as failure:
            future.set_exception(failure)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def _pull(grid: Grid, task: str) -> list[Message]:
    """For HTTP 413, Flower returns the same as for no reply yet. Only its log tells them apart."""
    with _flower_s_log() as lines:
        replies = list(grid.pull_messages([task]))
    if not replies and any("payload too large" in line for line in lines):
        raise _too_large()
    return replies


@contextmanager
def _flower_s_log() -> Iterator[list[str]]:
    lines: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        lines.append(str(record.msg))
        return True

    log = logging.getLogger("flwr")
    log.addFilter(note)
    try:
        yield lines
    finally:
        log.removeFilter(note)


def _too_large() -> Error:
    cause = "the SuperLink, or a proxy in front of it, refused a message as too large (HTTP 413)"
    advice = (
        "Raise the size limit, such as nginx's client_max_body_size, and run again. No finished round is "
        "lost."
    )
    return error("message-too-large", "the SuperLink", cause, advice)
