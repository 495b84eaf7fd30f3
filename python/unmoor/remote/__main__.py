"""Runs or resumes a bundle in this process."""

from __future__ import annotations

import argparse
import sys

from .._findings import Error
from ._run import run


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m unmoor.remote",
        description="Runs or resumes the fit call that unmoor.remote.pack wrote. "
        "This runs the code in the bundle: use it only on bundles that you trust.",
    )
    parser.add_argument("remote_dir", help="a folder, or an s3://, gs:// or az:// address")
    remote_dir = parser.parse_args().remote_dir
    try:
        run(remote_dir)
    except Error as failure:
        print(failure, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print("Training has finished. unmoor.remote.attach(remote_dir).result() gives the model.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
