"""The SavedModel written for each shared case gives the recorded outputs.

UNMOOR_CASE_SETS names other folders of the shared cases, such as `public`.
"""

import functools
import json
import os

import numpy as np
import pytest
from saved_output import Saved, run_in_tensorflow_1
from support import SHARED, as_feed

pytestmark = pytest.mark.shared_cases

SETS = os.environ.get("UNMOOR_CASE_SETS", "legacy reports").split()
FILES = sorted(path for name in SETS for path in (SHARED / "cases" / name).glob("*/case*.json"))
ALL = {f"{path.parent.name}/{path.stem}": (path.parent, json.loads(path.read_text())) for path in FILES}
CASES = {name: (folder, case) for name, (folder, case) in ALL.items() if case["expect"] == "match"}


@pytest.fixture(scope="module")
def job_of(tmp_path_factory):
    """For the name of a case: its SavedModel, and the recorded inputs and outputs by name."""

    @functools.cache
    def job(name):
        folder, case = CASES[name]
        saved = Saved(case["model"], tmp_path_factory.mktemp(folder.name), *case["args"], cwd=folder)
        by_name = case.get("by_name") or case["format"] not in ("h5", "keras", "pickle")
        inputs, outputs = (case["inputs"], case["outputs"]) if by_name else (saved.inputs, saved.outputs)
        assert (len(inputs), len(outputs)) == (len(case["inputs"]), len(case["outputs"]))
        arrays = np.load(folder / "io.npz")
        recorded = [
            {key: arrays[f"{side}_{at}"] for at, key in enumerate(keys)}
            for side, keys in (("in", inputs), ("out", outputs))
        ]
        return saved, *recorded

    return job


def assert_recorded(name, results, recorded):
    assert not isinstance(results, str), f"{name}: {results}"
    for key, array in recorded.items():
        got, want = as_feed(results[key]), as_feed(array)
        assert got.shape == want.shape, name
        if want.dtype.kind == "f":
            rtol, atol = (
                (1e-2, 1e-3) if want.dtype == np.float16 else (1e-3, CASES[name][1].get("atol", 1e-4))
            )
            np.testing.assert_allclose(got, want, rtol, atol, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_in_tensorflow_2(name, job_of):
    saved, inputs, recorded = job_of(name)
    assert_recorded(name, saved(inputs), recorded)


@pytest.mark.environment("tf1")
def test_in_tensorflow_1(job_of):
    assert CASES
    jobs = {name: job_of(name) for name in CASES}
    for name, results in zip(jobs, run_in_tensorflow_1([job[:2] for job in jobs.values()]), strict=True):
        assert_recorded(name, results, jobs[name][2])
