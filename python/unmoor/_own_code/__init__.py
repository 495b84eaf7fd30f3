"""Loads a Keras file with code that the user names. No code from the file runs."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import _core
from .._findings import Error, error
from .._options import Options, definitions
from .._protocols import KerasModel
from . import keras_2
from .sources import code_named

__all__ = ["KEYWORDS", "OF_THE_FILE", "load"]

KEYWORDS = ("code", "custom_objects")
# These options say how to read the file, so they no longer apply once the model is loaded.
OF_THE_FILE = ("define", "keras_version", "select", "weights")
_OF_CODE = ("custom-code", "uncertain-release")
_OF_TENSORFLOW = ("checkpoint", "graphdef", "stable_baselines")


def load(path: Path, options: Options) -> KerasModel:
    """The live model. The options that this has used are taken out of `options`."""
    given = dict(options.pop("custom_objects", {}))
    named = options.pop("code", None)
    of_file = {key: options.pop(key) for key in OF_THE_FILE if key in options}
    report = json.loads(_core.files.inspect(path, of_file))
    if report["format"] in _OF_TENSORFLOW:
        cause = "this is not a Keras model, and only Keras models are loaded with your code"
        raise error(
            "unsupported-option",
            report["file"],
            cause,
            "Convert it without --code (in Python, without `code` and `custom_objects`).",
        )
    if named is None:
        return _build(path, given, of_file)

    code = code_named(os.fspath(named), json.loads(_core.upgrade.definitions(of_file.get("define", []))))
    wanted = {name.rpartition(">")[2] for name in report["ops"]}
    wanted |= {function["name"] for function in report["lambdas"]}
    wanted |= _quoted(found["cause"] for found in report["findings"] if found["code"] in _OF_CODE)
    while True:
        found = code.objects(wanted)
        objects = {name: value for name, value in found.items() if callable(value)} | given
        values = {name: value for name, value in found.items() if not callable(value)}
        defined = [*definitions(values), *of_file.get("define", [])]
        try:
            return _build(path, objects, of_file | ({"define": defined} if values else {}))
        except Error as refusal:
            # Only loading tells which regularisers and constraints are the user's.
            more = _quoted(found.cause for found in refusal.findings if found.code in _OF_CODE)
            if more <= wanted:
                raise
            wanted |= more


def _quoted(causes: Iterable[str]) -> set[str]:
    """The names that some findings speak of."""
    return {name for cause in causes for name in re.findall(r"['>](\w+)'", cause)}


def _build(path: Path, objects: dict[str, Any], options: Options) -> KerasModel:
    from .._upgrade import load_with

    old_keras = keras_2.library_for(objects)
    if old_keras is not None:
        return keras_2.load(old_keras, path, objects, options)
    model: KerasModel = load_with(path, objects, options, compiles=False)
    return model
