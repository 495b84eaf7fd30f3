"""The Python side of the command's `--verify` and `--code`. The request and the answer are JSON files."""

from __future__ import annotations

import json
import os
import sys
import warnings
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ._convert import convert
from ._findings import Error, ModelWarning
from ._verify import verify


def _verify(source: str, tolerance: dict[str, float], options: dict[str, Any]) -> dict[str, object]:
    """Converts into a temporary folder and verifies that file, so a mismatch leaves no output."""
    whole = {
        key: value for key, value in options.items() if key not in ("output_frozen_graph", "large_model")
    }
    with TemporaryDirectory(prefix="unmoor-") as folder:
        trial = Path(folder, "trial.onnx")
        convert(source, trial, **whole)
        return {"errors": verify(source, trial, **tolerance, **whole)}


def _convert(source: str, output: str, options: dict[str, Any]) -> dict[str, object]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ModelWarning)
        converted = convert(source, output, **options)
    found = [each.message.finding for each in caught if isinstance(each.message, ModelWarning)]
    fields = asdict(converted)
    del fields["warnings"]
    return fields | {"converted": True, "findings": list(map(vars, found))}


def main(request: Path, answer: Path) -> None:
    arguments = json.loads(request.read_bytes())
    # Python was started elsewhere, so that it would not import from a stranger's folder.
    os.chdir(arguments.pop("folder"))
    try:
        result = _convert(**arguments) if "output" in arguments else _verify(**arguments)
    except Error as error:
        result = {"refusal": list(map(vars, error.findings))}
    answer.write_text(json.dumps(result, default=str))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
