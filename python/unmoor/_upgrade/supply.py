"""Finds the user's own classes and functions that a config names."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import keras

from .._findings import Error, Finding, warn

_LIBRARIES = ("keras", "tf_keras", "keras_hub", "keras_cv", "keras_nlp")


def _short(name: str) -> str:
    return name.rpartition(">")[2]


def _makes_mask(given: Any) -> bool:
    default = keras.layers.Layer.compute_mask
    return getattr(given, "compute_mask", default) is not default


def _entries(config: Any, key: str, place: str) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Each serialised object inside a config, with the option and the layer that hold it."""
    if isinstance(config, list):
        for item in config:
            if isinstance(item, (dict, list)):
                yield from _entries(item, key, place)
    elif isinstance(config, dict):
        if isinstance(config.get("class_name"), str) and "config" in config:
            if isinstance(config["config"], dict) and "name" in config["config"]:
                place = f"{config['config']['name']} ({config['class_name']})"
            yield config, key, place
        for inner_key, value in config.items():
            yield from _entries(value, inner_key, place)


def _is_own_activation(entry: dict[str, Any]) -> bool:
    """Keras gives its own activations as bare names. TensorFlow's softmaxes end in `_v2`."""
    is_function = entry["class_name"] == "function" and entry.get("module") == "builtins"
    return is_function and not str(entry["config"]).endswith("_v2")


def _wanted(entry: dict[str, Any], key: str) -> str | None:
    """The name of what an entry needs, unless Keras has it. `key` is the option that holds it."""
    if key.endswith("activation") and _is_own_activation(entry):
        return str(entry["config"])
    module = str(entry.get("module", "keras"))
    if entry["class_name"] == "function":
        name = str(entry["config"])
        homes = (keras.activations, keras.losses, keras.metrics) if module == "builtins" else ()
        is_known = module.split(".")[0] in _LIBRARIES or any(hasattr(home, name) for home in homes)
    else:
        name = str(entry.get("registered_name") or entry["class_name"])
        is_known = module.split(".")[0] in _LIBRARIES
    return None if is_known else name


@dataclass
class _Named:
    """Stands for a class whose config leaves out the name by which its model knows the layer."""

    kind: Any
    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        layer = self.kind.from_config(config)
        layer.name = self.name
        return layer


class Supply:
    """What the user gives, and what is registered with Keras."""

    def __init__(self, given: Mapping[str, Any], compiles: bool) -> None:
        self.compiles = compiles
        self.given = dict(given)
        self.found = dict(given)

    def names(self) -> dict[str, bool]:
        """The names on offer, each with whether it is a layer that makes a mask."""
        registered = keras.saving.get_custom_objects()
        masking = [_short(name) for name, known in registered.items() if _makes_mask(known)]
        theirs = {name: True for name in masking if not hasattr(keras.layers, name)}
        return theirs | {_short(name): _makes_mask(given) for name, given in self.given.items()}

    def _find(self, name: str) -> bool:
        if name.startswith("unmoor>"):
            import_module(f"{__package__}.layers")
        known = keras.saving.get_registered_object(name, self.given) or self.given.get(_short(name))
        if known is None:
            offered = {**keras.saving.get_custom_objects(), **self.given}
            alike = [known for key, known in offered.items() if _short(key) == name]
            known = alike[0] if len(alike) == 1 else keras.saving.get_registered_object(_short(name))
        if known is not None:
            self.found[name] = known
        return known is not None

    def _missing(self, config: Any, place: str) -> list[tuple[str, str]]:
        """The names in a config that nothing supplies, each with its place."""
        missing = []
        for entry, option, where in _entries(config, "", place):
            if entry["class_name"] == "Lambda" and isinstance(entry["config"], dict):
                _forget_bytecode(entry["config"], self.given)
            name = _wanted(entry, option)
            if name is not None and not self._find(name):
                missing.append((name, where))
            elif name is not None and "inbound_nodes" in entry and "name" not in entry["config"]:
                entry["registered_name"] = key = f"{name} {len(self.found)}"
                self.found[key] = _Named(self.found[name], entry["name"])
        return missing

    def _obstacle(self, metric: dict[str, Any]) -> tuple[str, str] | None:
        """Why a metric cannot be had, and the way out."""
        for name, _ in self._missing(metric, ""):
            return (
                f"the metric {name!r} is your own code",
                f"Pass custom_objects={{{_short(name)!r}: ...}} to keep it.",
            )
        try:
            keras.saving.deserialize_keras_object(copy.deepcopy(metric), self.found)
        except (TypeError, ValueError):
            return (
                f"Keras cannot build the metric {metric['class_name']!r}",
                "Compile the model again to add it.",
            )
        return None

    def _available(self, metrics: Any) -> Any:
        """The same lists and dicts, without the metrics that cannot be had."""
        if isinstance(metrics, list):
            each = [(metric, self._available(metric)) for metric in metrics]
            return [kept for metric, kept in each if kept != [] or isinstance(metric, list)]
        if not isinstance(metrics, dict):
            return metrics
        if "class_name" not in metrics:
            return {key: self._available(value) for key, value in metrics.items()}
        obstacle = self._obstacle(metrics)
        if obstacle is None:
            return metrics
        warn("training-state", "compile", f"{obstacle[0]}, so it is left out", obstacle[1])
        return []

    def _trim_compilation(self, config: dict[str, Any]) -> None:
        """A model predicts without its loss and trains without its metrics, so it loads without them."""
        settings = config["compile_config"]
        for key, value in settings.items():
            if key.endswith("metrics"):
                settings[key] = self._available(value)
                continue
            for name, _ in self._missing(value, ""):
                cause = f"{name!r} is your own code and was not supplied, so the model is not compiled"
                advice = f"Pass custom_objects={{{_short(name)!r}: ...}} to keep it."
                warn("training-state", "compile", cause, advice)
                config["compile_config"] = None

    def objects_for(self, config: dict[str, Any]) -> dict[str, Any]:
        """The custom objects with which Keras builds a config. What cannot be built is taken out of it."""
        model = {key: value for key, value in config.items() if key != "compile_config"}
        missing = dict(reversed(self._missing(model, "model")))
        if missing:
            raise Error(*(_refusal(name, place) for name, place in reversed(missing.items())))
        if not self.compiles:
            config["compile_config"] = None
        if isinstance(config.get("compile_config"), dict):
            self._trim_compilation(config)
        return self.found


def _forget_bytecode(options: dict[str, Any], given: Mapping[str, Any]) -> None:
    """Makes a Lambda ask for its function under the layer's name, unless the function has a name."""
    function = options.get("function")
    is_named = isinstance(function, dict) and function.get("class_name") == "function"
    if not is_named or options.get("name") in given:
        options["function"] = {"module": None, "class_name": "function", "config": options.get("name")}
    for key in ("output_shape", "mask"):
        if isinstance(options.get(key), dict) and options[key].get("class_name") == "__lambda__":
            del options[key]


def _refusal(name: str, place: str) -> Finding:
    cause = f"{name!r} is Python code, and unmoor never runs code from a file"
    advice = f"Write it for Keras 3 and pass custom_objects={{{_short(name)!r}: ...}}."
    return Finding("custom-code", "error", place, cause, advice)
