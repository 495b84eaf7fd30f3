"""The right to write a bundle, which one `pack` call has at a time."""

from __future__ import annotations

import time
import uuid
from contextlib import ExitStack, suppress
from itertools import count

from .._findings import Error, error
from ._bundle import PACKING
from ._repeating import repeating
from ._storage import Store

_RENEW_SECONDS = 2.0
# A claim that nobody renews for this long was left by a kill. No two clocks are compared.
_ABANDONED_SECONDS = 20.0


class Claim:
    """Holds the file `PACKING` and keeps rewriting it. With `take_over`, it replaces an abandoned one."""

    def __init__(self, store: Store, take_over: bool) -> None:
        self._store, self._take_over = store, take_over
        self._token = uuid.uuid4().hex.encode()
        #: If true, the file `PACKING` stays after the claim ends, to mark the partial bundle as unmoor's.
        self.is_half_written = False
        self._renewals = count()
        self._renewing = ExitStack()

    def __enter__(self) -> Claim:
        if not self._store.create(PACKING, self._token):
            if not self._take_over or not self._is_abandoned():
                raise self._refusal()
            self._store.put(PACKING, self._token)
            self.is_half_written = True
        self.check()
        self._renewing.enter_context(repeating(self._renew, _RENEW_SECONDS))
        return self

    def __exit__(self, *failure: object) -> None:
        self._renewing.close()
        # A bundle is whole once it has its manifest, even if this file stays.
        with suppress(Error):
            if not self.is_half_written and self.is_held():
                self._store.delete(PACKING)

    def is_held(self) -> bool:
        return (self._store.get(PACKING) or b"").startswith(self._token)

    def check(self) -> None:
        if not self.is_held():
            raise self._refusal()

    def _is_abandoned(self) -> bool:
        seen, deadline = self._store.get(PACKING), time.monotonic() + _ABANDONED_SECONDS
        while seen is not None and self._store.get(PACKING) == seen:
            if time.monotonic() >= deadline:
                return True
            time.sleep(_RENEW_SECONDS / 4)
        return False

    def _renew(self) -> None:
        with suppress(Error):
            if self.is_held():
                self._store.put(PACKING, b"%s %d" % (self._token, next(self._renewals)))

    def _refusal(self) -> Error:
        advice = "Give each job its own remote_dir. If the other call was killed, pass overwrite=True."
        return error("bundle-exists", self._store.location, "another call is packing a bundle here", advice)
