"""Records suites again, each with its own library. Without names, it records those that are stale."""

import argparse
import os
import subprocess
import sys
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from recordings import is_current
from suites import SUITES
from variables import QUIET_AND_OFFLINE


def without_owner_or_time(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def record(suite, first_seed):
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, suite.script, scratch, str(first_seed), suite.argument]
        variables = os.environ | QUIET_AND_OFFLINE | {"KERAS_BACKEND": "tensorflow"} | dict(suite.variables)
        # TensorFlow logs much that matters only when it fails.
        run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            sys.exit(f"{run.stderr}\n{suite.name} could not be recorded.")
        Path(scratch, "fingerprint").write_text(suite.fingerprint())

        suite.archive.parent.mkdir(parents=True, exist_ok=True)
        draft = suite.archive.with_suffix(".draft")
        with tarfile.open(draft, "w:xz", format=tarfile.GNU_FORMAT) as archive:
            archive.add(scratch, ".", filter=without_owner_or_time)
        draft.replace(suite.archive)
        count = len(list(Path(scratch).glob("*/case.json")))
    print(f"{suite.name}: {count} models in {suite.archive.stat().st_size // 1000} kB", flush=True)


def main():
    by_name = {suite.name: suite for suite in SUITES}
    parser = argparse.ArgumentParser("scripts/record", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SUITE", help=", ".join(by_name))
    parser.add_argument("--all", action="store_true", help="record every suite")
    parser.add_argument("--first-seed", type=int, default=0, help="draw other options and inputs")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in by_name]:
        parser.error(f"no suite is named {unknown[0]}")

    chosen = [by_name[name] for name in args.names]
    chosen = chosen or [suite for suite in SUITES if args.all or not is_current(suite)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(partial(record, first_seed=args.first_seed), chosen))


if __name__ == "__main__":
    main()
