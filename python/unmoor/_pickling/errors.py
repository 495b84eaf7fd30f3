"""The errors of pickling, copying and unpickling."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from .._findings import Error, Finding


class DumpError(Error, pickle.PicklingError):
    """A refusal to pickle or copy."""


class LoadError(Error, pickle.UnpicklingError):
    """A refusal to unpickle."""


def cannot_load(code: str, cause: str, advice: str) -> LoadError:
    return LoadError(Finding(code, "error", "the pickled model", cause, advice))


def damaged(cause: str) -> LoadError:
    return cannot_load("damaged-file", cause, "Copy the pickle again, in binary mode, or dump it again.")


class Uncarriable(Exception):
    """A value that cannot be carried. The way to it is added as the walk unwinds."""

    def __init__(self, value: object, reason: str = "") -> None:
        super().__init__()
        self.what = f"a {type(value).__module__}.{type(value).__qualname__}".replace("builtins.", "")
        self.reason = reason
        self.path = ""
        #: Whether building the model again would make the value again.
        self.is_remade = False

    def inside(self, step: str) -> Uncarriable:
        self.path = step + self.path
        return self

    @property
    def cause(self) -> str:
        return f"this is {self.what}, which cannot be pickled or copied" + (
            f" ({self.reason})" if self.reason else ""
        )

    def refusal(self) -> DumpError:
        advice = "Delete the attribute first, or leave it out in the __getstate__ of the class that holds it."
        return DumpError(Finding("cannot-carry", "error", self.path, self.cause, advice))


@contextmanager
def refusing(fault: Uncarriable) -> Iterator[None]:
    """Wraps the fallback of rebuilding a model from its config, and reports `fault` if that fails too."""
    try:
        yield
    except Exception as failure:
        why = failure.findings[0].cause if isinstance(failure, Error) else str(failure).strip()[-300:]
        finding = fault.refusal().findings[0]
        cause = f"{finding.cause}, and the model cannot be built again from its config: {why}"
        raise DumpError(replace(finding, cause=cause)) from failure
