"""Replays recordings: models, each with inputs and with the outputs that its own library gave for them.

Nothing here needs that library. `scripts/record` makes the recordings.
"""

import functools
import hashlib
import json
import tarfile
import tempfile
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
from suites import SUITES, TESTS

UNPACKED = TESTS.parent / "target/recordings"


class Recording:
    """One draw of a case. Its files are shared by all tests, which must only read them."""

    def __init__(self, folder):
        description = json.loads((folder / "case.json").read_text())
        self.folder = folder
        self.case = description["case"]
        self.model = folder / description["model"]
        self.options = description["args"]
        self.libraries = description["libraries"]
        self.notes = description["notes"]

    def __repr__(self):
        return f"{self.model}, recorded with {self.libraries}"

    @property
    def inputs(self):
        return self._arrays("in")

    @property
    def outputs(self):
        return self._arrays("out")

    def _arrays(self, side):
        with np.load(self.folder / "io.npz") as arrays:
            count = sum(key.startswith(side) for key in arrays)
            return [arrays[f"{side}_{at}"] for at in range(count)]


def unpacked(suite):
    """The folder that holds a suite's archive. It is unpacked once, for all processes and runs."""
    digest = hashlib.sha256(suite.archive.read_bytes()).hexdigest()
    folder = UNPACKED / f"{suite.name}-{digest[:12]}"
    if not folder.exists():
        UNPACKED.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=UNPACKED) as scratch, tarfile.open(suite.archive) as archive:
            draft = Path(scratch, "suite")
            archive.extractall(draft, filter="data")
            # Another process may have been quicker.
            with suppress(OSError):
                draft.rename(folder)
    return folder


@functools.cache
def recorded(pattern):
    """The recordings of the suites whose names fit a pattern such as `ops_*`, as a list for each case."""
    cases = {}
    for suite in SUITES:
        if fnmatch(suite.name, pattern) and suite.archive.exists():
            for description in sorted(unpacked(suite).glob("*/case.json")):
                recording = Recording(description.parent)
                cases.setdefault(recording.case, []).append(recording)
    assert cases, f"Nothing is recorded for {pattern}. Run scripts/record."
    return cases


def is_current(suite):
    """Whether the suite was recorded from today's sources."""
    return suite.archive.exists() and (unpacked(suite) / "fingerprint").read_text() == suite.fingerprint()
