"""Describes a model as Keras's own files do, for `unmoor convert` and for other versions of Keras."""

from __future__ import annotations

import base64
import json
import marshal
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .._libraries import keras_bases, layers_of, library_name, names_keras_3, per_class
from .._protocols import KerasModel, Layer, Optimiser, Variable
from .by_value import marshalled
from .container import to_json
from .names import is_custom
from .values import ATOMS

#: Gives a variable its number among the tensors.
Store = Callable[[Variable], int]

# Keras's own lists of a layer's parts, and what its walk leaves out.
_NOT_PARTS = {"_layers", "_operations", "_operations_by_depth", "_functional", "_compiled_trainable_state"}
_NOT_PARTS |= {"_inbound_nodes", "_outbound_nodes", "_nodes_by_depth", "_trainable_variables", "_variables"}
_NOT_PARTS |= {
    "_modules",
    "_self_unconditional_dependency_names",
    "_self_unconditional_checkpoint_dependencies",
}
_NO_CODE = {"Node", "KerasTensor", "Variable", "Tracker"}
_ADDRESS = re.compile(rb'(?<="shared_object_id":)\d+')


def inner_module(library: str, *names: str) -> ModuleType:
    """The first of some modules that this version has: they moved in 2.11 and 2.13."""
    import_module(library)
    return next(
        sys.modules[full]
        for name in names
        for src in ("src.", "")
        if (full := f"{library}.{src}{name}") in sys.modules
    )


def describe(obj: Any, store: Store) -> bytes:
    """The description, as JSON. Raises whatever the object's `get_config` raises."""
    library = str(library_name(obj))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        description = _keras_3(obj, store) if names_keras_3(library) else _keras_2(obj, library, store)
    for layer in layers_of(obj):
        if not keras_bases(type(layer)).keys().isdisjoint({"IndexLookup", "TextVectorization"}):
            _add_vocabulary(description["config"], layer)
    return _repeatable(to_json(description))


def seeds_of(obj: object) -> list[Variable]:
    """The variables that hold the state of dropout and the like, which Keras 3 leaves out of its files."""
    return [seed.state for layer in layers_of(obj) for seed in layer._seed_generators]


def _keras_3(obj: Any, store: Store) -> dict[str, Any]:
    saving = import_module("keras.src.saving.serialization_lib")
    with saving.ObjectSharingScope():
        config = saving.serialize_keras_object(obj)
    paths = []
    for path, part in parts_of(obj):
        own: dict[str, Any] = {}
        if "BaseOptimizer" in keras_bases(type(part)):  # Its own method would copy each variable.
            own = {str(at): variable for at, variable in enumerate(part.variables)}
        else:
            part.save_own_variables(own)
        paths += [[f"{path}vars/{name}", store(value)] for name, value in own.items()]
    return {"config": config, "paths": paths, "seeds": list(map(store, seeds_of(obj)))}


def parts_of(root: object) -> list[tuple[str, Any]]:
    """The layers and optimisers of Keras 3, under the paths that a .keras file gives them."""
    snake_case = cache(import_module("keras.src.utils.naming").to_snake_case)
    keras = import_module("keras")
    is_part: Callable[[type], bool] = per_class(lambda cls: issubclass(cls, (keras.Layer, keras.Optimizer)))
    seen: dict[int, Any] = {}

    def can_hold_parts(value: Any) -> bool:
        return is_part(type(value)) or (issubclass(type(value), (list, tuple, dict)) and len(value) > 0)

    def in_attributes(part: Any) -> Iterator[tuple[str, Any]]:
        found = vars(part) | vars(part).get("_modules", {})
        found |= {"layers": part.layers} if isinstance(part, keras.Model) else {}
        names = [
            name
            for name, value in found.items()
            if type(value) not in ATOMS and name not in _NOT_PARTS and can_hold_parts(value)
        ]
        first = "layers" if isinstance(part, (keras.Function, keras.Sequential)) else None
        for name in sorted(names, key=lambda name: (name != first, name.startswith("_"), name)):
            yield name, found[name]

    def in_container(container: Any) -> Iterator[tuple[str, Any]]:
        counts: dict[str, int] = {}
        for item in filter(can_hold_parts, container.values() if isinstance(container, dict) else container):
            name = snake_case(type(item).__name__) if is_part(type(item)) else "container"
            counts[name] = count = counts.get(name, -1) + 1
            yield f"{name}_{count}" if count else name, item

    def walk(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        seen[id(value)] = value
        if is_part(type(value)):
            yield path, value
        for name, inner in in_attributes(value) if is_part(type(value)) else in_container(value):
            if id(inner) not in seen:
                yield from walk(inner, f"{path}{name}/")

    return list(walk(root, ""))


def weights_of(layer: Layer) -> list[Variable]:
    """Those of Keras 2, in the order of an HDF5 file. Vocabularies are in the config."""
    weights = layer.trainable_weights + layer.non_trainable_weights
    return [weight for weight in weights if isinstance(weight, sys.modules["tensorflow"].Variable)]


def optimiser_variables(optimiser: Optimiser) -> list[Variable]:
    variables = optimiser.variables
    return list(variables if isinstance(variables, list) else variables())


def _keras_2(model: KerasModel, library: str, store: Store) -> dict[str, Any]:
    saving = inner_module(library, "saving.legacy.saving_utils", "saving.saving_utils")
    spell = inner_module(
        library, "saving.legacy.saved_model.json_utils", "saving.saved_model.json_utils"
    ).get_json_type
    scope = inner_module(
        library, "saving.legacy.serialization", "utils.generic_utils"
    ).SharedObjectSavingScope
    with scope():
        metadata = json.loads(json.dumps(saving.model_metadata(model), default=spell))

    def named(weights: list[Variable]) -> list[object]:
        return [[weight.name, store(weight)] for weight in weights]

    own = [*model._trainable_weights, *model._non_trainable_weights]
    return {
        "config": metadata["model_config"],
        "compiled": metadata.get("training_config"),
        "layers": [[layer.name, named(weights)] for layer in model.layers if (weights := weights_of(layer))],
        "own": named(own),
        "input_shape": json.loads(json.dumps(model._build_input_shape, default=spell)),
        "optimiser": named(optimiser_variables(model.optimizer)) if "training_config" in metadata else [],
    }


def dicts_in(config: Any) -> Iterator[dict[str, Any]]:
    waiting = [config]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield value
        waiting += [
            item
            for item in (value.values() if isinstance(value, dict) else value)
            if isinstance(item, (dict, list, tuple))
        ]


def lambda_in(entry: dict[str, Any]) -> tuple[Any, Any] | None:
    """The container and the key of the bytecode in a part of a config, if that part is a lambda."""
    if entry.get("function_type") == "lambda":
        function = entry["function"]
        return function["items"] if isinstance(function, dict) else function, 0
    if entry.get("class_name") == "__lambda__":
        config = entry["config"]
        return (config, "code") if "code" in config else (config["value"], 0)
    return None


def _repeatable(text: bytes) -> bytes:
    """Keras marks shared objects with their addresses, and its bytecode records reference counts."""
    numbers: dict[bytes, int] = {}
    text = _ADDRESS.sub(lambda match: b"%d" % numbers.setdefault(match[0], len(numbers) + 1), text)
    # On Windows it also rewrites the backslashes in bytecode, which is then not safe to read.
    if b"lambda" not in text or sys.platform == "win32":
        return text
    description = json.loads(text)
    for holder, key in filter(None, map(lambda_in, dicts_in(description))):
        holder[key] = base64.b64encode(marshalled(marshal.loads(base64.b64decode(holder[key])))).decode()
    return to_json(description)


def _add_vocabulary(config: Any, layer: Layer) -> None:
    """What `adapt` found is in no config."""
    lookup: Any = getattr(layer, "_lookup_layer", layer)
    if lookup.input_vocabulary is not None and not isinstance(lookup.input_vocabulary, str):
        return
    words = lookup.get_vocabulary(include_special_tokens=False)
    if not len(words):
        return
    found = {"vocabulary": np.asarray(words).tolist()}
    if lookup.output_mode == "tf_idf":
        found["idf_weights"] = np.asarray(lookup.idf_weights_const)[lookup._token_start_index() :][
            : len(words)
        ].tolist()
    for entry in dicts_in(config):
        if entry.get("name") == layer.name and "vocabulary" in entry:
            entry.update(found)


def custom_code(root: object, description: bytes) -> dict[str, Any]:
    """The user's classes and functions that a description names."""
    found, seen, waiting = [], set(), [root]
    has_parts: Callable[[type], bool] = per_class(
        lambda cls: bool(bases := keras_bases(cls)) and _NO_CODE.isdisjoint(bases)
    )
    while waiting:
        value = waiting.pop()
        if isinstance(value, (str, int, float, type(None))) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, (list, tuple, dict)):
            waiting.extend(value.values() if isinstance(value, dict) else value)
            continue
        if has_parts(type(value)):
            waiting += getattr(value, "__dict__", {}).values()
        code = value if isinstance(value, (type, FunctionType)) else type(value)
        if is_custom(code):
            found.append(code)
    library = str(library_name(root))
    homes = "saving.object_registration", "utils.generic_utils"
    registered_name = inner_module(library, *homes).get_registered_name
    names = {name: code for code in found for name in (code.__name__, registered_name(code))}
    return {name: names[name] for name in sorted(names) if to_json(name) in description}
