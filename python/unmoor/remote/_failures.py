"""An exception on a worker, on its way to the caller as a finding and a traceback."""

from __future__ import annotations

from traceback import format_exception

from .._findings import Error, Finding


class TrainingError(Error):
    """The `unmoor.Error` that `Job.result` raises when training raised an exception on a worker.

    Attributes:
        traceback: The traceback on the worker, as text.
    """

    traceback = ""

    def __str__(self) -> str:
        text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in self.traceback)
        return f"{super().__str__()}\n\n{text}".rstrip()


def describe(failure: BaseException, place: str) -> tuple[Finding, str]:
    """Our own refusals need no traceback."""
    if isinstance(failure, Error):
        return failure.findings[0], ""
    advice = "The job is not retried after an exception. The worker's traceback follows."
    if isinstance(failure, ImportError):
        advice = "Install the missing package on the workers, or name it in pip=[...]."
    message = next((line.strip() for line in str(failure).splitlines() if line.strip()), "")
    finding = Finding("training-failed", "error", place, f"{type(failure).__name__}: {message}", advice)
    return finding, "".join(format_exception(type(failure), failure, failure.__traceback__))


def failure_of(finding: Finding, traceback: str) -> Error:
    if not traceback:
        return Error(finding)
    failure = TrainingError(finding)
    failure.traceback = traceback
    return failure
