"""Every op case, written as a SavedModel, against what TensorFlow computes for the source.

One draw of each, with open sizes. UNMOOR_ALL_DRAWS=1 runs every draw with every kind of shape.
"""

import functools
import os

import pytest
from all_cases import CASES
from op_case import write
from saved_output import Saved, run_in_tensorflow_1
from support import assert_same


def variants(case):
    if os.environ.get("UNMOOR_ALL_DRAWS"):
        return [(seed, shapes) for seed in range(case.draws) for shapes in case.shapes]
    return [(0, "open" if "open" in case.shapes else case.shapes[0])]


@pytest.fixture(scope="module")
def jobs_of(tmp_path_factory):
    """For the name of a case: each SavedModel, its arrays by name, and the right results."""

    def job(case, seed, shapes):
        folder = tmp_path_factory.mktemp(f"{case.name}_{seed}_{shapes}")
        source = write(case, seed, shapes, folder)
        saved = Saved(source.path, folder / "job", *source.options)
        return saved, dict(zip(saved.inputs, source.arrays, strict=False)), source.results

    return functools.cache(lambda name: [job(CASES[name], *variant) for variant in variants(CASES[name])])


def check(name, saved, got, results):
    assert not isinstance(got, str), got
    for key, want in zip(saved.outputs, results, strict=True):
        assert_same(got[key], want, atol=CASES[name].atol)


@pytest.mark.parametrize("name", CASES)
def test_in_tensorflow_2(name, jobs_of):
    for saved, arrays, results in jobs_of(name):
        print(saved.path)
        check(name, saved, saved(arrays), results)


@pytest.mark.shared
def test_in_tensorflow_1(jobs_of):
    jobs = []
    for name in CASES:
        try:
            jobs += [(name, *job) for job in jobs_of(name)]
        except Exception:
            pass
    failures = []
    for (name, saved, _, results), got in zip(jobs, run_in_tensorflow_1([j[1:3] for j in jobs]), strict=True):
        try:
            check(name, saved, got, results)
        except AssertionError as error:
            failures.append(f"{saved.job.parent.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
