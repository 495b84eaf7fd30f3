"""The suites of recordings: which script records each, and from which sources."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).resolve().parent.parent
COMMITTED = TESTS / "recording/archives"
# `scripts/test-all` points this at a fresh recording with other seeds.
ARCHIVES = Path(os.environ.get("UNMOOR_RECORDINGS", COMMITTED))


class Suite(NamedTuple):
    name: str
    # It is run as `SCRIPT FOLDER FIRST_SEED ARGUMENT`, and calls `save_recording` for each model.
    script: Path
    argument: str
    # The files that define its models. A change in one of them makes the recording stale.
    sources: list
    # What the script needs in its environment.
    variables: tuple = ()

    @property
    def archive(self):
        return ARCHIVES / f"{self.name}.tar.xz"

    def fingerprint(self):
        text = "".join(path.read_text("utf-8") for path in [self.script, *self.sources])
        return hashlib.sha256(text.encode()).hexdigest()


def op_suite(cases):
    family = cases.stem.removeprefix("cases_")
    sources = [cases, TESTS / "ops/op_case.py"]
    return Suite(f"ops_{family}", TESTS / "ops/record_ops.py", cases.stem, sources)


def layer_suite(library):
    script = TESTS / "keras_files/record_layers.py"
    return Suite(f"layers_{library}", script, library, [TESTS / "keras_files/keras_layer_cases.py"])


def op_layer_suite(library):
    script = TESTS / "keras_files/record_op_layers.py"
    return Suite(f"op_layers_{library}", script, library, [TESTS / "keras_files/op_layer_cases.py"])


def lambda_suite(library):
    script = TESTS / "lambdas/record_lambdas.py"
    return Suite(f"lambdas_{library}", script, library, [TESTS / "lambdas/lambda_cases.py"])


def library_suite(library):
    names = [f"library_cases_{library}.py", "library_packages.py"]
    sources = [TESTS / "libraries" / name for name in names]
    variables = (("TF_USE_LEGACY_KERAS", str(int(library == "keras2"))),)
    return Suite(f"libraries_{library}", TESTS / "libraries/record_libraries.py", library, sources, variables)


SUITES = [
    *map(op_suite, sorted(TESTS.glob("ops/cases_*.py"))),
    *map(layer_suite, ["keras2", "keras3"]),
    *map(op_layer_suite, ["keras2", "keras3"]),
    *map(lambda_suite, ["keras2", "keras3"]),
    *map(library_suite, ["keras2", "keras3"]),
    Suite("releases", TESTS / "releases/slice_of_matrix.py", "", sorted(TESTS.glob("releases/battery/*.py"))),
]
