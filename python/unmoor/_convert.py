"""`convert`, `inspect` and `open_model`, for files and for live models."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from . import _core
from ._findings import Finding, error, warn_of
from ._live import ModelFile, as_file
from ._options import Options, PathLike, normalise
from ._results import Converted, Report, converted_of, report_of


def convert(source: object, output: PathLike, **options: object) -> Converted:
    """Converts a model to ONNX, or to what `to` names. An output that ends in `.keras` is a Keras 3 file.

    `source` is a path, a Keras model, a `tf.function`, a GraphDef or a `tf.Session`. A refusal raises `Error`
    and writes nothing; what you should know of a result comes as a `ModelWarning`.

    For a Keras file with layers of your own, give them in `custom_objects`, or name a script, a notebook or
    a module in `code`. That code runs, and none from the file.
    """
    given = _with_target(normalise(options), output)
    with as_file(source, given) as file:
        # The compiled part sees only the copy that was made with the user's code.
        for path in (source, given.get("weights"), given.get("code")):
            if file.label and _is_same_file(path, output):
                cause = "the model is read from this file"
                raise error("cannot-write", output, cause, "Choose another name for the output.")
        return convert_file(file, output)


def inspect(source: object, **options: object) -> Report:
    """Says what a model is, and whether it converts with these options.

    It raises `Error` only for a source that cannot be read at all.
    """
    with as_file(source, normalise(options)) as file:
        return inspect_file(file)


def open_model(source: object, **options: object) -> OpenModel:
    """Opens a model once, to be inspected and converted many times.

    `source` is what `convert` takes, or the bytes of a model file or archive. The options hold for every
    call, and each call may add to them.
    """
    given = normalise(options)
    if isinstance(source, (str, os.PathLike)):
        # The working directory may change while the model is open.
        source = Path(source).absolute()
    with ExitStack() as stack:
        if isinstance(source, (bytes, bytearray, memoryview)):
            file = ModelFile(Path(), given, opened=_core.files.OpenModel.from_bytes(bytes(source), given))
        else:
            file = stack.enter_context(as_file(source, given))
        return OpenModel(file.open_in(stack), stack.pop_all())


class OpenModel:
    """What `open_model` gives. Close it, or use it in a `with` block, to let go of its files."""

    def __init__(self, file: ModelFile, resources: ExitStack) -> None:
        self._file = file
        self._resources = resources

    def inspect(self, **options: object) -> Report:
        """Does what `unmoor.inspect` does."""
        return inspect_file(replace(self._file, options=self._file.options | normalise(options)))

    def convert(self, output: PathLike, **options: object) -> Converted:
        """Does what `unmoor.convert` does."""
        given = _with_target(self._file.options | normalise(options), output)
        return convert_file(replace(self._file, options=given), output)

    def close(self) -> None:
        """Lets go of its files. A call that is running still finishes."""
        self._resources.close()

    def __enter__(self) -> OpenModel:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _is_same_file(path: object, output: PathLike) -> bool:
    if not isinstance(path, (str, os.PathLike)) or not (Path(path).exists() and Path(output).exists()):
        return False
    return Path(path).samefile(output)


def _with_target(options: Options, output: PathLike) -> Options:
    """Unless `to` is given, the output's name says what to write."""
    if "to" in options:
        return options
    suffix = Path(output).suffix.lower()
    if suffix == ".h5":
        raise ValueError("unmoor writes no .h5 files: name the output .onnx or .keras")
    return options | {"to": "keras" if suffix == ".keras" else "onnx"}


def convert_file(file: ModelFile, output: PathLike) -> Converted:
    with file.errors_as_seen_by_caller():
        text, files = _core.files.convert(file.opened or file.path, output, file.keywords())
    converted = converted_of(text, files)
    warnings = list(map(file.as_seen_by_caller, converted.warnings))
    warn_of(warnings)
    return replace(converted, warnings=warnings)


def inspect_file(file: ModelFile) -> Report:
    with file.errors_as_seen_by_caller():
        result = json.loads(_core.files.inspect(file.opened or file.path, file.keywords()))
    findings = [file.as_seen_by_caller(Finding(**fields)) for fields in result["findings"]]
    result |= {"file": file.label or result["file"], "findings": list(map(vars, findings))}
    return report_of(result)
