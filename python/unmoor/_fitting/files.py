"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path, staged: Path, durable: bool) -> Iterator[BinaryIO]:
    """Writes to `staged`, and renames that. A `durable` file also survives the loss of power."""
    try:
        with staged.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _rename(staged, path)
    finally:
        staged.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def _rename(staged: Path, path: Path) -> None:
    # Windows refuses while somebody reads the old file, as a caller who polls does for a moment.
    for _ in range(50):
        with suppress(PermissionError):
            staged.replace(path)
            return
        time.sleep(0.05)
    staged.replace(path)


def _sync_folder(folder: Path) -> None:
    """The new name is the folder's data. Windows and some network disks cannot sync that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
