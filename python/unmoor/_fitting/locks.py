"""A lock between processes, which the system lifts when its holder dies."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Yields whether the lock was acquired. The file is removed on release, but stays after a kill."""
    with path.open("ab") as file:
        is_ours = _lock(file) and _is_at(file, path)
        try:
            yield is_ours
        finally:
            if is_ours:
                # Windows removes no open file. Elsewhere it must go while it is locked.
                if sys.platform == "win32":
                    file.close()
                with suppress(OSError):
                    path.unlink()


def _lock(file: BinaryIO) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as failure:
        # Any other failure is that of a network disk without locks, which is no reason not to work.
        return not isinstance(failure, (BlockingIOError, PermissionError))
    return True


def _is_at(file: BinaryIO, path: Path) -> bool:
    """The last holder may have removed the file since it was opened."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
