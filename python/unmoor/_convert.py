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
    """Converts a model to ONNX, a SavedModel or a Keras 3 file.

    Each warning about the result is issued as a `ModelWarning`. No code from the model's file runs. For a
    Keras file with layers of your own, pass their classes in `custom_objects`, or name the script, notebook
    or module that defines them in `code`. The code that you name does run.

    Args:
        source: A path, a Keras model, a `tf.function`, a GraphDef or a `tf.Session`.
        output: The path to write. The format is Keras 3 if the name ends in `.keras`, and otherwise ONNX,
            unless the option `to` is `"onnx"`, `"saved-model"` or `"keras"`.
        **options: Keywords such as `opset`, `inputs` and `outputs`. The Python guide lists them all.

    Returns:
        A `Converted` with the inputs, outputs and files of the result.

    Raises:
        Error: The model cannot be read, converted or written. Nothing is written then.
        TypeError: The source or an option has the wrong type, or an option does not exist.
        ValueError: `output` ends in `.h5`, a format that unmoor does not write.
    """
    given = _with_target(normalise(options), output)
    with as_file(source, given) as file:
        # The compiled part sees only the copy that was made with the user's code.
        for path in (source, given.get("weights"), given.get("code")):
            if file.label and _is_same_file(path, output):
                cause = "the conversion reads this file, so writing the output here would overwrite it"
                raise error("cannot-write", output, cause, "Choose another name for the output.")
        return convert_file(file, output)


def inspect(source: object, **options: object) -> Report:
    """Says what a model is and whether it converts, without writing an output.

    Args:
        source: Any source that `convert` takes.
        **options: The options of `convert`. With `check_weights=True`, all weights are also read, to find
            damage, NaN and infinity.

    Returns:
        A `Report`. If the model does not convert, its `converts` is false and its `findings` say why.

    Raises:
        Error: The source cannot be read at all.
        TypeError: The source or an option has the wrong type, or an option does not exist.
    """
    with as_file(source, normalise(options)) as file:
        return inspect_file(file)


def open_model(source: object, **options: object) -> OpenModel:
    """Reads a model once, so that it can be inspected and converted many times.

    Args:
        source: Any source that `convert` takes, or the bytes of a model file or of an archive.
        **options: The options of `convert`. They apply to every call on the open model.

    Returns:
        An `OpenModel`.

    Raises:
        Error: The source cannot be read.
        TypeError: The source or an option has the wrong type, or an option does not exist.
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
    """A model that `open_model` has read. Do not construct one yourself.

    Use it in a `with` block, or call `close`, to release its files. Threads may share it. Once it is closed,
    `inspect` and `convert` raise `ValueError`.
    """

    def __init__(self, file: ModelFile, resources: ExitStack) -> None:
        self._file = file
        self._resources = resources

    def inspect(self, **options: object) -> Report:
        """Returns a `Report`, as `unmoor.inspect` does. `options` add to those of `open_model`."""
        return inspect_file(replace(self._file, options=self._file.options | normalise(options)))

    def convert(self, output: PathLike, **options: object) -> Converted:
        """Writes the model to `output` and returns a `Converted`, as `unmoor.convert` does.

        `options` add to those of `open_model`.
        """
        given = _with_target(self._file.options | normalise(options), output)
        return convert_file(replace(self._file, options=given), output)

    def close(self) -> None:
        """Releases the model's files. A call that is already running still finishes."""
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
