"""Tells the caller of the steps before training, which can take minutes."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from ._repeating import repeating

_REPEAT_SECONDS = 5.0


@contextmanager
def telling(step: str, fit_kwargs: Mapping[str, object], detail: Callable[[], str] = str) -> Iterator[None]:
    """Prints a line when the step begins, and more while it lasts, unless `fit` has `verbose=0`."""
    if not fit_kwargs.get("verbose", "auto"):
        yield
        return
    start = time.monotonic()

    def tell() -> None:
        print(f"{step}: {time.monotonic() - start:.0f} s{detail()}", file=sys.stderr, flush=True)

    print(step, file=sys.stderr, flush=True)
    with repeating(tell, _REPEAT_SECONDS):
        yield
