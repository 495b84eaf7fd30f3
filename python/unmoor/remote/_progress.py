"""Tells the caller of the steps before training, which can take minutes."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

_REPEAT_SECONDS = 5.0


@contextmanager
def telling(step: str, fit_kwargs: Mapping[str, object], detail: Callable[[], str] = str) -> Iterator[None]:
    """Prints a line when the step begins, and more while it lasts, unless `fit` has `verbose=0`."""
    if not fit_kwargs.get("verbose", "auto"):
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def repeat() -> None:
        while not done.wait(_REPEAT_SECONDS):
            print(f"{step}: {time.monotonic() - start:.0f} s{detail()}", file=sys.stderr, flush=True)

    print(step, file=sys.stderr, flush=True)
    repeater = threading.Thread(target=repeat, daemon=True)
    repeater.start()
    try:
        yield
    finally:
        done.set()
        repeater.join()
