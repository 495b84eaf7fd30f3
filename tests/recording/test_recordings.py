"""The committed recordings are current and small, and replay without the libraries that made them."""

import os
import subprocess
import sys

import pytest
from recordings import is_current
from suites import COMMITTED, SUITES

REPLAY = """
import pathlib, sys
sys.modules.update(tensorflow=None, keras=None, tf_keras=None)
import test_ops

test_ops.test_matches_tensorflow("cond", pathlib.Path.cwd())
"""


@pytest.mark.parametrize("suite", SUITES, ids=lambda suite: suite.name)
def test_a_suite_was_recorded_from_todays_cases(suite):
    assert is_current(suite), "Run scripts/record, and commit the archive that it writes."


def test_the_archives_belong_to_suites_and_take_at_most_10_mb():
    archives = list(COMMITTED.iterdir())
    assert {path.name for path in archives} == {suite.archive.name for suite in SUITES}
    assert sum(path.stat().st_size for path in archives) <= 10_000_000


def test_a_recording_replays_where_tensorflow_cannot_be_imported(tmp_path):
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", REPLAY], cwd=tmp_path, env=variables, check=True)
    assert (tmp_path / "model.onnx").exists()
