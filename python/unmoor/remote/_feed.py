"""Stands between Keras's loop and its train or test function."""

from __future__ import annotations

from typing import Any

from .._protocols import KerasModel
from . import _steps
from ._flavour import Flavour
from ._journal import Journal
from ._spool import Spool


class Feed:
    """Wraps a train or test function, to feed it recorded batches and to skip epochs that are finished.

    A resumed `fit` starts from its first epoch again, but does not train until it is past the last saved
    epoch. That leaves Keras's iterators, step counts and shuffles exactly where the lost worker had them,
    whatever the kind of data.
    """

    def __init__(
        self,
        flavour: Flavour,
        model: KerasModel,
        journal: Journal,
        kind: str,
        spool: Spool | None,
        forgetful: bool,
    ) -> None:
        self._flavour, self._model, self._journal, self._kind = flavour, model, journal, kind
        self._spool, self._forgetful = spool, forgetful
        self._function: Any = None
        self._batches: Any = None
        self._logs: Any = None
        self._skipping = False
        # False while a callback calls `evaluate` on data of its own.
        self.active = False

    def install(self) -> None:
        """Compiling again drops a model's functions, so this is done for each epoch."""
        if getattr(self._model, f"{self._kind}_function") is not self:
            getattr(self._model, f"make_{self._kind}_function")()
            self._function = getattr(self._model, f"{self._kind}_function")
            setattr(self._model, f"{self._kind}_function", self)

    def remove(self) -> None:
        setattr(self._model, f"{self._kind}_function", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_function"), name)

    def begin(self, epoch: int, skipping: bool) -> None:
        self.active, self._skipping = True, skipping
        if self._spool and skipping and self._logs is not None:
            self._batches = self._spool.skip(epoch)
        elif self._spool:
            self._batches = self._spool.iterator(epoch)

    def __call__(self, *given: Any) -> Any:
        if self._journal.interruption:
            raise self._journal.interruption
        if not self.active:
            return self._function(*given)
        if self._spool and isinstance(given[-1], list):
            given = ([batch for _, batch in zip(given[-1], self._batches)],)
            if not given[0]:
                return self._logs
        elif self._spool:
            given = (*given[:-1], self._batches)
        # The first step is real in any case: it makes the variables that the saved state goes into.
        if not self._skipping or self._logs is None:
            result = self._function(*given)
            self._logs = _steps.logs_of(given, result)
            return result
        if not self._forgetful and _steps.take(self._flavour, self._model, given[-1])[1]:
            raise StopIteration
        return _steps.idle_result(given, self._logs)
