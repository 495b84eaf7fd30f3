"""`convert_all` and `inspect_all`, for all model files under some paths."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

from . import _core
from ._findings import Finding
from ._options import PathLike, normalise
from ._results import Converted, Outcome, Report, converted_of, report_of


def convert_all(
    paths: PathLike | Iterable[PathLike], folder: PathLike, **options: object
) -> list[Outcome[Converted]]:
    """Converts every model in a folder, or under several paths, into `folder`.

    It goes on past refusals, and gives an outcome for each model. It takes the options of `convert`, and
    raises no `ModelWarning`: each result has its own `warnings`.
    """
    return [
        Outcome(model, select, converted_of(*result) if result else None, _findings_in(errors))
        for model, select, result, errors in _core.files.convert_all(
            _listed(paths), folder, normalise(options)
        )
    ]


def inspect_all(paths: PathLike | Iterable[PathLike], **options: object) -> list[Outcome[Report]]:
    """Inspects every model in a folder, or under several paths. One that cannot be read has no result."""
    return [
        Outcome(model, select, report_of(json.loads(result)) if result else None, _findings_in(errors))
        for model, select, result, errors in _core.files.inspect_all(_listed(paths), normalise(options))
    ]


def _listed(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    if isinstance(paths, (str, os.PathLike)):
        return [Path(paths)]
    return list(map(Path, paths))


def _findings_in(text: str) -> list[Finding]:
    return [Finding(**fields) for fields in json.loads(text)]
