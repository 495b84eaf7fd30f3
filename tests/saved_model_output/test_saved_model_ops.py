"""Every op case, written as a SavedModel, against what TensorFlow computed for the source."""

import functools

import pytest
from kernel_table import TABLE
from recordings import recorded
from saved_output import Saved, run_in_tensorflow_1
from support import assert_same, refusal

CASES = recorded("ops_*")
REFUSED = {"arithmetic_uint64": "TensorFlow 1.15 cannot run TruncateDiv on uint64"}
WRITTEN = [name for name in CASES if name not in REFUSED]


def first_draw(name):
    """The one that the quick tier runs, with open sizes if the case has them."""
    return next((draw for draw in CASES[name] if draw.notes["shapes"] == "open"), CASES[name][0])


@pytest.fixture(scope="module")
def job_of(tmp_path_factory):
    """For a recording: its SavedModel, and its inputs by name."""

    @functools.cache
    def job(recording):
        saved = Saved(recording.model, tmp_path_factory.mktemp(recording.folder.name), *recording.options)
        return saved, dict(zip(saved.inputs, recording.inputs, strict=False))

    return job


def check(recording, saved, got):
    assert not isinstance(got, str), got
    for key, want in zip(saved.outputs, recording.outputs, strict=True):
        assert_same(got[key], want, atol=recording.notes["atol"])


def all_draws():
    for name in WRITTEN:
        for draw in CASES[name]:
            marks = [] if draw is first_draw(name) else [pytest.mark.exhaustive]
            yield pytest.param(draw, id=draw.folder.name, marks=marks)


@pytest.mark.parametrize("recording", list(all_draws()))
def test_in_tensorflow_2(recording, job_of):
    saved, inputs = job_of(recording)
    check(recording, saved, saved(inputs))


@pytest.mark.parametrize("name", REFUSED)
def test_what_tensorflow_1_cannot_run_is_refused(name, tmp_path):
    source = CASES[name][0]
    assert REFUSED[name] in refusal(source.model, tmp_path / "out", "--to", "saved-model", *source.options)


def test_each_op_that_can_be_written_is_in_some_case(job_of):
    seen = {op for name in WRITTEN for op in job_of(first_draw(name))[0].ops()}
    listed = {row.split()[0] for row in TABLE.read_text().splitlines()[1:]}
    # test_saved_model_files.py has random numbers, and a dilated depthwise convolution.
    assert listed - seen <= {"RandomStandardNormal", "RandomUniform", "SpaceToBatchND", "BatchToSpaceND"}


@pytest.mark.environment("tf1")
def test_in_tensorflow_1(job_of):
    recordings = [first_draw(name) for name in WRITTEN]
    jobs = [job_of(recording) for recording in recordings]
    failures = []
    for recording, (saved, _), got in zip(recordings, jobs, run_in_tensorflow_1(jobs), strict=True):
        try:
            check(recording, saved, got)
        except AssertionError as error:
            failures.append(f"{recording.case}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
