"""Every op case, written as a SavedModel, against what TensorFlow computes for the source.

One draw of each, with open sizes. UNMOOR_ALL_DRAWS=1 runs every draw with every kind of shape.
"""

import functools
import os

import pytest
from all_cases import CASES
from kernel_table import TABLE
from op_case import write
from saved_output import Saved, run_in_tensorflow_1
from support import assert_same, refusal

REFUSED = {"arithmetic_uint64": "TensorFlow 1.15 cannot run TruncateDiv on uint64"}
WRITTEN = [name for name in CASES if name not in REFUSED]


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


@pytest.mark.parametrize("name", WRITTEN)
def test_in_tensorflow_2(name, jobs_of):
    for saved, arrays, results in jobs_of(name):
        print(saved.path)
        check(name, saved, saved(arrays), results)


@pytest.mark.parametrize("name", REFUSED)
def test_what_tensorflow_1_cannot_run_is_refused(name, tmp_path):
    source = write(CASES[name], 0, "fixed", tmp_path)
    assert REFUSED[name] in refusal(source.path, tmp_path / "out", "--to", "saved-model", *source.options)


def test_each_op_that_can_be_written_is_in_some_case(jobs_of):
    seen = {op for name in WRITTEN for saved, _, _ in jobs_of(name) for op in saved.ops()}
    listed = {row.split()[0] for row in TABLE.read_text().splitlines()[1:]}
    # test_saved_model_files.py has random numbers, and a dilated depthwise convolution.
    assert listed - seen <= {"RandomStandardNormal", "RandomUniform", "SpaceToBatchND", "BatchToSpaceND"}


@pytest.mark.shared
def test_in_tensorflow_1(jobs_of):
    jobs = [(name, *job) for name in WRITTEN for job in jobs_of(name)]
    failures = []
    for (name, saved, _, results), got in zip(jobs, run_in_tensorflow_1([j[1:3] for j in jobs]), strict=True):
        try:
            check(name, saved, got, results)
        except AssertionError as error:
            failures.append(f"{saved.job.parent.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
