"""One attempt at a bundle, in this process."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from .._findings import Error
from ._bundle import OUTPUT, Bundle
from ._failures import describe, failure_of
from ._files import Mirror
from ._journal import Journal
from ._storage import STORAGE_FAILED, Location, open_store
from ._team import Team
from ._training import Training

_INTERRUPTIONS = ("job-cancelled", "job-taken-over")


def run(remote_dir: Location, supervised: bool = False) -> None:
    """Trains to the end. If training fails, this records the failure in the bundle and raises it.

    Under Ray (`supervised`), it raises only the failures that a retry may overcome, and what it prints goes
    to a file in the bundle.
    """
    bundle = Bundle(open_store(remote_dir))
    journal = Journal(bundle.store)
    outcome = journal.outcome()
    if outcome == "finished" or (outcome and supervised):
        return
    os.environ.update(bundle.manifest["environment"])
    team = Team.from_environment()
    with ExitStack() as stack:
        if team.is_chief:
            stack.enter_context(journal.owning())
        if team.is_chief and not supervised:
            journal.reopen()
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="unmoor-")))
        mirror = Mirror(bundle.store, scratch / "mirror")
        stack.enter_context(_working_in(mirror.working_folder))
        if supervised:
            output = stack.enter_context(
                (scratch / "mirror" / OUTPUT).open("a", 1, "utf-8", "backslashreplace")
            )
            stack.enter_context(redirect_stdout(output))
            stack.enter_context(redirect_stderr(output))
        training = None
        try:
            team.meet()
            training = Training(bundle, journal, team, mirror, scratch / "shards")
            training.run(logs_to_file=supervised)
        except (Exception, SystemExit) as failure:
            code = failure.code if isinstance(failure, Error) else None
            if code == STORAGE_FAILED or team.is_broken_by(failure):
                raise
            reported = failure
            if code not in _INTERRUPTIONS:
                if training and team.is_chief:
                    with suppress(Error):
                        training.keep_files()
                finding, traceback = describe(failure, bundle.store.location)
                journal.fail(finding, traceback)
                reported = failure_of(finding, traceback)
            if not supervised:
                raise reported from None


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    before = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
