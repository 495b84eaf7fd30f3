"""Builds a model from its description, where its objects cannot be used."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .._libraries import names_keras_3
from .._protocols import Variable
from .container import Array
from .decoder import BYTECODE
from .description import (
    dicts_in,
    inner_module,
    lambda_in,
    optimiser_variables,
    parts_of,
    seeds_of,
    weights_of,
)
from .errors import cannot_load

Arrays = Callable[[int], Array]


def library_for(header: dict[str, Any]) -> str:
    """The Keras that is to load a model: its own if that is here, and else the one behind `tf.keras`."""
    is_old = header["keras_version"].startswith("2.")
    wants_legacy = header["library"] == "tf_keras" or os.environ.get("TF_USE_LEGACY_KERAS") in (
        "1",
        "true",
        "True",
    )
    library = "tf_keras" if is_old and wants_legacy and find_spec("tf_keras") else "keras"
    if not find_spec(library):
        raise cannot_load("other-version", "Keras is not installed", "Install it: pip install keras.")
    if not is_old and not names_keras_3(library):
        cause = f"Keras {header['keras_version']} pickled it, and Keras 2 cannot build its models"
        raise cannot_load("other-version", cause, "Load it with Keras 3.")
    return library


def check_lambdas(description: dict[str, Any], bytecode: str) -> None:
    """Bytecode of another Python would crash this one."""
    if bytecode != BYTECODE and any(map(lambda_in, dicts_in(description))):
        cause = f"it holds a lambda as bytecode of {bytecode}, but this Python is {BYTECODE}"
        raise cannot_load("custom-code", cause, "Load it with the version of Python that pickled it.")


def rebuild(library: str, description: dict[str, Any], array: Arrays, custom: dict[str, Any]) -> Any:
    """For a description from the same generation of Keras."""
    if names_keras_3(library):
        return _keras_3(description, array, custom)
    return _keras_2(library, description, array, custom)


def _keras_3(description: dict[str, Any], array: Arrays, custom: dict[str, Any]) -> Any:
    saving = import_module("keras.src.saving.serialization_lib")
    with saving.ObjectSharingScope():
        obj = saving.deserialize_keras_object(description["config"], custom, safe_mode=False)
    stores: dict[str, dict[str, Array]] = {}
    for key, number in description["paths"]:
        path, _, name = key.rpartition("vars/")
        stores.setdefault(_public(path), {})[name] = array(number).copy()
    for path, part in parts_of(obj):
        part.load_own_variables(stores.pop(_public(path), {}))
    if stores:
        raise ValueError(f"the pickle has weights for {next(iter(stores))}, but the config has no such layer")
    _assign(seeds_of(obj), description["seeds"], array, "the random generators")
    return obj


def _public(path: str) -> str:
    """Versions differ in which attributes are private."""
    return f"/{path}".replace("/_", "/")


def _keras_2(library: str, description: dict[str, Any], array: Arrays, custom: dict[str, Any]) -> Any:
    saving = inner_module(library, "saving.legacy.saving_utils", "saving.saving_utils")
    parse = inner_module(
        library, "saving.legacy.saved_model.json_utils", "saving.saved_model.json_utils"
    ).decode
    model = import_module(f"{library}.models").model_from_json(json.dumps(description["config"]), custom)
    if not model.built and description["input_shape"] is not None:
        model.build(parse(json.dumps(description["input_shape"])))
    weights = [weight for layer in model.layers for weight in weights_of(layer)]
    weights += [*model._trainable_weights, *model._non_trainable_weights]
    stored = [entry for _, entries in description["layers"] for entry in entries] + description["own"]
    _assign(weights, [number for _, number in stored], array, "the layers")
    if description["compiled"]:
        compiled = parse(json.dumps(description["compiled"]))
        model.compile(**saving.compile_args_from_training_config(compiled, custom))
        if len(description["optimiser"]) > len(optimiser_variables(model.optimizer)):
            create = getattr(model.optimizer, "_create_all_weights", None) or model.optimizer.build
            create(model.trainable_variables)
        if description["optimiser"]:
            numbers = [number for _, number in description["optimiser"]]
            _assign(optimiser_variables(model.optimizer), numbers, array, "the optimiser")
    return model


def _assign(variables: Sequence[Variable], numbers: Sequence[int], array: Arrays, owner: str) -> None:
    if len(variables) != len(numbers):
        raise ValueError(
            f"the pickle has {len(numbers)} arrays for {owner}, but the config needs {len(variables)}"
        )
    for variable, number in zip(variables, numbers):
        variable.assign(array(number).copy())
