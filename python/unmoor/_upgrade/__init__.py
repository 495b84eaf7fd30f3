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
    """Loads a model that any version of Keras saved, as a Keras 3 model.

    No code from the file runs. The function of a Lambda layer is translated into Keras ops instead. If
    something that only training needs has to be left out, a `ModelWarning` says so.

    Args:
        path: A Keras file, a pickle that holds a Keras model, or a SavedModel that Keras 2 wrote.
        custom_objects: Your own classes and functions, by name. To supply the function of a Lambda layer, use
            the layer's name as the key.
        weights: The file with the weights, if `path` is an architecture in JSON.
        select: The name of the model to load, if the pickle or archive holds several.
        keras_version: The version of Keras that wrote the file, if the file does not record it.
        define: The values of the global names that Lambda layers use, such as `{"latent_dim": 2}`.

    Returns:
        A `keras.Model` with its weights.

    Raises:
        Error: The file cannot be read, the model needs code that you did not supply, Keras cannot build it,
            or Keras 3 is not installed.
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
    """With `compiles=False`, the loss, metrics and optimiser are left out without a warning."""
    keras = require("keras", None, "load_model")
    if int(keras.__version__.split(".")[0]) < 3:
        cause = f"loading the model needs Keras 3, but Keras {keras.__version__} is installed"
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
        cause = (
            f"the model may give other results in Keras {installed} than in Keras {written}, which wrote it"
        )
        warn("newer-keras", str(path), cause, "Run `pip install --upgrade keras`.")


def _load_archive(members: dict[str, bytes], supply: Supply) -> Any:
    """Loads a file that Keras 3 wrote, with Keras 3's own loader."""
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
