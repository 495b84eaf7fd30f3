"""The Python side of `unmoor convert --verify`. Both the request and the answer are JSON files."""

import json
import sys
from pathlib import Path

from .._findings import Error
from . import verify


def main(request: Path, answer: Path) -> None:
    arguments = json.loads(request.read_bytes())
    try:
        result: object = {"errors": verify(**arguments)}
    except Error as error:
        result = {"findings": list(map(vars, error.findings))}
    answer.write_text(json.dumps(result))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
