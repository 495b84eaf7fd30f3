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
    """Converts every model under one or more paths. A model that fails does not stop the others.

    No `ModelWarning` is issued. Look at the `warnings` of each result instead.

    Args:
        paths: A folder to search for models, or a list of folders and files.
        folder: The folder to write the converted models to.
        **options: The options of `convert`, which apply to every model.

    Returns:
        A list with an `Outcome` for each model, whose `result` is a `Converted` or None.

    Raises:
        Error: An option, such as `frozen_graph`, does not work for several models at once.
    """
    return [
        Outcome(model, select, converted_of(*result) if result else None, _findings_in(errors))
        for model, select, result, errors in _core.files.convert_all(
            _listed(paths), folder, normalise(options)
        )
    ]


def inspect_all(paths: PathLike | Iterable[PathLike], **options: object) -> list[Outcome[Report]]:
    """Inspects every model under one or more paths.

    Args:
        paths: A folder to search for models, or a list of folders and files.
        **options: The options of `inspect`, which apply to every model.

    Returns:
        A list with an `Outcome` for each model. Its `result` is a `Report`, or None if the model cannot be
            read.
    """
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
