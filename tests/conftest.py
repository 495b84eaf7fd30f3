import os

from variables import QUIET_AND_OFFLINE

os.environ |= QUIET_AND_OFFLINE
os.environ["KERAS_BACKEND"] = os.environ.get("UNMOOR_BACKEND", "tensorflow")

import pytest

pytest.register_assert_rewrite("support", "op_nodes", "tf_models", "carrying")

# pyproject.toml says what each of these marks means.
NEEDS = {"browser", "environment", "root", "servers", "shared_cases", "slow"}


def pytest_addoption(parser):
    parser.addoption(
        "--tier",
        choices=["quick", "ci", "exhaustive", "all"],
        default="all",
        help="Run only the tests that scripts/test runs, that .ci/run adds, or that scripts/test-all adds.",
    )


def tier_of(test):
    marks = {mark.name for mark in test.iter_markers()}
    if "exhaustive" in marks:
        return "exhaustive"
    return "ci" if marks & NEEDS else "quick"


def pytest_collection_modifyitems(config, items):
    tier = config.getoption("tier")
    if tier != "all":
        config.hook.pytest_deselected(items=[test for test in items if tier_of(test) != tier])
        items[:] = [test for test in items if tier_of(test) == tier]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has all that the tests need, so a skip there could only hide a gap."""
    report = yield
    if report.skipped and "CI" in os.environ:
        report.outcome = "failed"
    return report
