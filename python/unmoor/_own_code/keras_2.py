"""Loads a model with classes that are written for Keras 2. Its loader would run code from the file."""

from __future__ import annotations

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from .. import _core
from .._extras import require
from .._findings import Error, error
from .._libraries import is_built_in, keras_bases, names_keras_3, package_of
from .._options import Options
from .._protocols import KerasModel

_OP_LAYERS = ("SlicingOpLambda", "TFOpLambda", "TensorFlowOpLayer")


def library_for(objects: dict[str, Any]) -> ModuleType | None:
    """The Keras 2 that the user's code is written for, unless that is Keras 3."""
    require("keras", None, "loading a model with your code")
    classes = [value for value in objects.values() if isinstance(value, type)]
    names = [package_of(base) for own in classes for base in keras_bases(own).values()]
    if not names and os.environ.get("TF_USE_LEGACY_KERAS", "0").lower() in ("1", "true"):
        names = ["tf_keras"]
    old = [name for name in [*names, "keras"] if not names_keras_3(name)]
    return import_module(old[0]) if old else None


def _class_named(base: type, name: str) -> Any:
    """Keras does not export the classes of its op layers."""
    if base.__name__ == name and is_built_in(base):
        return base
    derived: list[type] = base.__subclasses__()
    return next(filter(None, (_class_named(own, name) for own in derived)), None)


def _guards(keras: Any, objects: dict[str, Any]) -> dict[str, type]:
    """Stand-ins for the classes whose configs hold code, or name any function of TensorFlow."""

    class Lambda:
        @staticmethod
        def from_config(config: dict[str, Any]) -> Any:
            name = config["name"]
            if name not in objects:
                cause = (
                    "your code needs Keras 2, which would load this Lambda by running bytecode from the "
                    "model's file"
                )
                advice = f"Add the Lambda's function to your code, under the name {name!r}."
                raise error("custom-code", f"{name} (Lambda)", cause, advice)
            keys = ("name", "dtype", "arguments", "batch_input_shape")
            kept = {key: config[key] for key in keys if key in config}
            return keras.layers.Lambda(objects[name], **kept)

    def checked(name: str) -> type:
        real = _class_named(keras.layers.Layer, name)

        def from_config(config: dict[str, Any]) -> Any:
            function = config.get("function") or f"raw_ops.{config['node_def']['op']}"
            if not _core.upgrade.is_stateless_function(function):
                cause = (
                    f"this layer calls TensorFlow's {function}, which may have side effects, so unmoor does "
                    "not load it"
                )
                raise error(
                    "custom-code",
                    config["name"],
                    cause,
                    "If you trust the file, load it in Keras yourself and pass the model to unmoor.convert.",
                )
            return real.from_config(config)

        return type(name, (), {"from_config": staticmethod(from_config)})

    return {"Lambda": Lambda} | {name: checked(name) for name in _OP_LAYERS}


def load(keras: ModuleType, path: Path, objects: dict[str, Any], options: Options) -> KerasModel:
    if path.suffix.lower() not in (".h5", ".hdf5", ".json"):
        cause = "your code is written for Keras 2, and unmoor loads only .h5 and .json files in Keras 2"
        advice = (
            "Derive your classes from Keras 3's layers, or load the model yourself and pass it to "
            "unmoor.convert."
        )
        raise error("unsupported-option", path, cause, advice)
    guarded = objects | _guards(keras, objects)
    try:
        if "weights" in options:
            model = keras.models.model_from_json(path.read_text("utf-8"), guarded)
            model.load_weights(os.fspath(options["weights"]))
        else:
            model = keras.models.load_model(os.fspath(path), guarded, compile=False)
    except (Error, MemoryError):
        raise
    except Exception as failure:
        cause = f"Keras {keras.__version__} cannot build the model: {' '.join(str(failure).split())[:600]}"
        advice = "Check that your code has each class and function that the model was saved with."
        raise error("custom-code", path, cause, advice) from failure
    return cast(KerasModel, model)
