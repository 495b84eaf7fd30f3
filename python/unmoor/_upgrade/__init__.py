"""Opens Keras models of any generation in Keras 3.

The compiled part rewrites the config and finds the weights. This part adds the user's code, and builds.
"""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._extras import require
from .._findings import Error, Finding, error, warn, warn_of
from .._options import Options, normalise

if TYPE_CHECKING:
    from .supply import Supply

__all__ = ["load_bytes", "load_model", "load_with"]


def load_model(
    path: str | PathLike[str],
    custom_objects: Mapping[str, Any] | None = None,
    *,
    weights: str | PathLike[str] | None = None,
    select: str | None = None,
    keras_version: str | None = None,
    define: Mapping[str, object] | None = None,
) -> Any:
    """Gives a live Keras 3 model for a Keras file of any age, a pickle, or a SavedModel of Keras 2.

    No code from the file runs: a Lambda becomes ops, and `define` says what its global names mean.
    `custom_objects` holds your own classes and functions under their names, and may hold the function of a
    Lambda under the layer's name. `weights` goes with an architecture in JSON, and `select` picks among the
    models of a pickle. `keras_version` says which Keras wrote a file that does not tell.
    """
    options = {"weights": weights, "select": select, "keras_version": keras_version, "define": define}
    return load_with(path, custom_objects, normalise(options))


def load_bytes(data: bytes, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """`load_model` for a file that is in memory."""
    return load_with("<memory>", custom_objects, {}, bytes(data))


def load_with(
    path: str | PathLike[str],
    custom_objects: Mapping[str, Any] | None,
    options: Options,
    data: bytes | None = None,
    compiles: bool = True,
) -> Any:
    """Without `compiles`, what only training needs is passed over, and draws no warning."""
    keras = require("keras", None, "load_model")
    if int(keras.__version__.split(".")[0]) < 3:
        cause = f"load_model gives Keras 3 models, and this is Keras {keras.__version__}"
        raise error("no-runtime", path, cause, "Run `pip install --upgrade keras`.")
    from .supply import Supply

    supply = Supply(custom_objects or {}, compiles)

    def read(rewrites: bool) -> _core.upgrade.Parts:
        parts = _core.upgrade.read(path, data, options, supply.names(), _release(keras.__version__), rewrites)
        warnings = [Finding(**fields) for fields in json.loads(parts["warnings"])]
        warn_of(found for found in warnings if compiles or found.code != "training-state")
        return parts

    parts = read(rewrites=False)
    try:
        if not parts["members"]:
            return _build(parts, supply)
        _warn_if_newer(path, json.loads(parts["members"]["metadata.json"]), keras.__version__)
        try:
            return _load_archive(parts["members"], supply)
        except (TypeError, ValueError):
            # Keras 3 cannot read all that its earlier releases wrote.
            with suppress(Error):
                return _build(read(rewrites=True), supply)
            raise
    except (Error, Warning, MemoryError):
        raise
    except Exception as failure:
        root = failure
        while isinstance(root.__context__, Exception):
            root = root.__context__
        cause = f"Keras {keras.__version__} cannot build the model: {' '.join(str(root).split())[:600]}"
        advice = "Check that your custom objects are written for Keras 3, and that Keras is up to date."
        raise error("unsupported-layer", path, cause, advice) from failure


def _release(version: str) -> tuple[int, int]:
    major, minor, *_ = [*re.findall(r"[0-9]+", version), 0, 0]
    return int(major), int(minor)


def _warn_if_newer(path: str | PathLike[str], metadata: dict[str, str], installed: str) -> None:
    written = metadata["keras_version"]
    # unmoor's own files name the Keras that they are tested with.
    if "unmoor_version" not in metadata and _release(written) > _release(installed):
        cause = f"Keras {written} wrote this model, and Keras {installed} may compute something else"
        warn("newer-keras", str(path), cause, "Run `pip install --upgrade keras`.")


def _load_archive(members: dict[str, bytes], supply: Supply) -> Any:
    """What Keras 3 wrote, Keras 3 reads."""
    from keras.src.saving import saving_lib

    config = json.loads(members["config.json"])
    objects = supply.objects_for(config)
    members["config.json"] = json.dumps(config).encode()
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        while members:
            writer.writestr(*members.popitem())
    return saving_lib.load_model(archive, objects, safe_mode=True)


def _build(parts: _core.upgrade.Parts, supply: Supply) -> Any:
    from keras.src.saving.serialization_lib import ObjectSharingScope, deserialize_keras_object

    from .state import restore_optimiser, restore_weights

    config = json.loads(parts["config"])
    objects = supply.objects_for(config)
    with ObjectSharingScope():
        model = deserialize_keras_object(config, objects, safe_mode=True)
    arrays = {path: np.frombuffer(data, dtype).reshape(shape) for path, dtype, shape, data in parts["arrays"]}
    state = [arrays.pop(f"optimizer/vars/{at}") for at in range(len(parts["owners"]))]
    restore_weights(model, arrays)
    if state and config.get("compile_config"):
        # Keras has taken the config apart while building.
        restore_optimiser(model, json.loads(parts["config"]), state, parts["owners"])
    return model
