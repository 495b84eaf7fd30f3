"""Live models become temporary files, which are then read like any other."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .. import _own_code
from .._options import Options
from . import keras_model, session, trace
from .file import ModelFile

__all__ = ["ModelFile", "as_file"]


@contextmanager
def as_file(source: object, options: Options) -> Iterator[ModelFile]:
    options = dict(options)
    signature = options.pop("input_signature", None)
    has_code = any(keyword in options for keyword in _own_code.KEYWORDS)
    is_traced = has_code or trace.is_function(source) or keras_model.is_model(source)
    if signature is not None and not is_traced:
        raise TypeError("input_signature is for a Keras model or a tf.function; give shapes with `inputs`")
    if isinstance(source, (str, os.PathLike)):
        if not has_code:
            yield ModelFile(Path(source), options)
            return
        source = keras_model.cut(_own_code.load(Path(source), options), options)
    elif has_code:
        raise TypeError(
            "`code` and `custom_objects` are for a model in a file; leave them out for a model in memory"
        )
    with ExitStack() as stack:
        path = Path(stack.enter_context(TemporaryDirectory(prefix="unmoor-"))) / "model"
        yield _save(source, path, signature, options, stack)


def _save(source: object, path: Path, signature: object, options: Options, stack: ExitStack) -> ModelFile:
    if trace.is_function(source):
        source = trace.of_function(source, signature)
    if isinstance(source, trace.Trace):
        return source.save(path, options, "the function")
    if keras_model.is_model(source):
        return keras_model.save(source, path, signature, options, stack)
    # Whoever holds one of TensorFlow's objects has imported it.
    tf = sys.modules.get("tensorflow")
    if tf is not None and isinstance(source, tf.compat.v1.GraphDef):
        path.write_bytes(source.SerializeToString())
        return ModelFile(path, options, "the GraphDef")
    if tf is not None and isinstance(source, (tf.compat.v1.Session, tf.compat.v1.InteractiveSession)):
        session.save(source, path)
        return ModelFile(path, options, "the session")
    raise TypeError(
        f"cannot read a {type(source).__qualname__}: pass a path, a Keras model, a tf.function, "
        "a GraphDef or a tf.Session"
    )
