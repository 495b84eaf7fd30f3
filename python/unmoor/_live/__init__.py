"""Live models become temporary files, which are then read like any other."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .._findings import Finding
from . import keras_model, session, trace

__all__ = ["ModelFile", "as_file"]


@dataclass(frozen=True)
class ModelFile:
    """A path with the options to read it by. A temporary one has a label to stand for it in messages."""

    path: Path
    options: dict[str, Any]
    label: str | None = None

    def as_seen_by_caller(self, finding: Finding) -> Finding:
        if self.label is None:
            return finding
        label, inside = self.label, re.compile(re.escape(str(self.path)) + r"\S*")
        place, cause = (inside.sub(lambda _: label, text) for text in (finding.place, finding.cause))
        return replace(finding, place=place, cause=cause)


@contextmanager
def as_file(source: Any, options: dict[str, Any]) -> Iterator[ModelFile]:
    options = dict(options)
    signature = options.pop("input_signature", None)
    # Whoever holds one of TensorFlow's objects has imported it.
    tf = sys.modules.get("tensorflow")
    is_function = tf is not None and trace.is_function(source)
    if signature is not None and not (is_function or keras_model.is_model(source)):
        raise TypeError("input_signature is for a Keras model or a tf.function; give shapes with `inputs`")
    if isinstance(source, (str, os.PathLike)):
        yield ModelFile(Path(source), options)
    elif is_function or isinstance(source, trace.Trace):
        traced = trace.of_function(source, signature) if is_function else source
        with _scratch() as path:
            yield ModelFile(path, traced.save(path, options), "the function")
    elif keras_model.is_model(source):
        with _scratch() as path:
            saved = keras_model.save(source, path, signature, options)
            yield ModelFile(*saved, f"model {source.name!r}")
    elif tf is not None and isinstance(source, tf.compat.v1.GraphDef):
        with _scratch() as path:
            path.write_bytes(source.SerializeToString())
            yield ModelFile(path, options, "the GraphDef")
    elif tf is not None and isinstance(source, (tf.compat.v1.Session, tf.compat.v1.InteractiveSession)):
        with _scratch() as path:
            session.save(source, path)
            yield ModelFile(path, options, "the session")
    else:
        raise TypeError(
            f"cannot read a {type(source).__qualname__}: pass a path, a Keras model, a tf.function, "
            "a GraphDef or a tf.Session"
        )


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory(prefix="unmoor-") as folder:
        yield Path(folder) / "model"
