"""Puts stored arrays into a model that has been built."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
from numpy.typing import NDArray

from .._findings import Error, error, warn
from .._libraries import layers_of

if TYPE_CHECKING:
    from .._protocols.keras import KerasModel, Layer, Variable


def _misfit(place: str, cause: str) -> Error:
    advice = (
        "Check that your custom layers create the same weights, in the same order, as when the file was "
        "saved."
    )
    return error("weights-do-not-fit", place.replace("@", "").strip("/") or "model", cause, advice)


def _members(holder: Any) -> dict[str, Any]:
    """What a model or a list holds: layers as `@NAME`, and items by their class, as in `conv2d1`."""
    if isinstance(holder, keras.layers.Layer):
        return {f"@{layer.name}": layer for layer in holder.layers}
    members = {}
    counts = defaultdict[str, int](int)
    for item in holder.values() if isinstance(holder, dict) else holder:
        kind = "container" if isinstance(item, (list, tuple, dict)) else type(item).__name__.lower()
        members[f"{kind.replace('_', '')}{counts[kind] or ''}"] = item
        counts[kind] += 1
    return members


class _Paths:
    """Follows paths of attributes from a model."""

    def __init__(self, model: KerasModel) -> None:
        self.model = model
        self.members: dict[str, dict[str, Any]] = {}

    def follow(self, path: str) -> Any:
        if not path:
            return self.model
        parent, _, step = path.rpartition("/")
        holder = self.follow(parent)
        if step.startswith("@") or isinstance(holder, (list, tuple, dict)):
            if parent not in self.members:
                self.members[parent] = _members(holder)
            found = self.members[parent].get(step if step.startswith("@") else step.replace("_", ""))
        else:
            # Keras has moved some attributes of its own from `_name` to `name` and back.
            names = (step, f"_{step}", step.lstrip("_"))
            found = next((getattr(holder, name) for name in names if hasattr(holder, name)), None)
        if found is None:
            raise _misfit(
                parent,
                f"the file has weights for {step!r}, but this layer has no attribute or sublayer of that "
                "name",
            )
        return found


def restore_weights(model: KerasModel, arrays: dict[str, NDArray[Any]]) -> None:
    stores: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
    for path, array in arrays.items():
        group, _, key = path.rpartition("/")
        stores[group][key] = array
    paths = _Paths(model)
    count = 0
    merged = set()
    for group, store in stores.items():
        path, _, kind = group.rpartition("/")
        layer = paths.follow(path)
        if isinstance(layer, keras.metrics.Metric):
            continue
        try:
            if kind == "vars":
                layer.load_own_variables(store)
                merged.add(id(layer))
            else:
                _assign(_in_stored_order(layer, list(store)), list(store.values()))
        except ValueError as failure:
            raise _misfit(path, str(failure).splitlines()[0].rstrip(". ")) from failure
        count += sum(key[0].isdigit() for key in store)
    # Keras's own layers are given their LoRA factors as part of their kernels.
    tuned = [layer for layer in layers_of(model) if getattr(layer, "lora_enabled", False)]
    needed = len(model.weights) - 2 * sum(id(layer) in merged for layer in tuned)
    # Each of these has its layer's kernel as a weight of its own too.
    needed += sum(isinstance(layer, keras.layers.SpectralNormalization) for layer in layers_of(model))
    if count != needed:
        raise _misfit(model.name, f"it has {needed} weights, and the file has {count}")


def _stem_and_number(step: str) -> tuple[str, int]:
    """`dense_7` as `dense` and 7. Keras numbers layers as they are made, so only the order recurs."""
    match = re.fullmatch(r"(.*)_([0-9]+)", step)
    return (match[1].lower(), int(match[2])) if match else (step.lower(), 0)


def _sorted_by_name(names: list[list[str]], depth: int) -> tuple[list[int], list[list[str]]] | None:
    """The positions of names in the order of their last steps, and those steps without numbers.

    None if the last steps do not tell all names apart.
    """
    keys = []
    for name in names:
        steps = [_stem_and_number(step) for step in name[-depth:]]
        keys.append(([stem for stem, _ in steps], [number for _, number in steps]))
    if len({repr(key) for key in keys}) < len(keys):
        return None
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return order, [keys[at][0] for at in order]


def _in_stored_order(layer: Layer, keys: list[str]) -> list[Variable]:
    """A layer's weights in the order of the file's arrays, which depends on what was frozen then.

    They are matched by name, or by position if the layer names its weights otherwise than it did.
    """
    weights = layer.trainable_weights + layer.non_trainable_weights
    stored = [key.removesuffix(":0").split(" ")[1:] for key in keys]
    own = [weight.path.split("/") for weight in weights]
    for depth in range(1, max(map(len, stored)) + 1):
        theirs, ours = _sorted_by_name(stored, depth), _sorted_by_name(own, depth)
        if theirs and ours and theirs[1] == ours[1]:
            return [weights[at] for _, at in sorted(zip(theirs[0], ours[0]))]
    return weights


def _assign(variables: list[Variable], arrays: list[NDArray[Any]]) -> None:
    """Assigns all or, if the shapes differ, none."""
    needed = [tuple(variable.shape) for variable in variables]
    stored = [array.shape for array in arrays]
    if needed != stored:
        raise ValueError(f"it has weights of the shapes {needed}, and the file has {stored}")
    for variable, array in zip(variables, arrays):
        variable.assign(array)


def _in_old_order(layer: Any, config: dict[str, Any]) -> Iterator[Variable]:
    """The trainable weights, with the layers in the order in which the old model listed them."""
    if config["class_name"] == "Functional":
        layers = {inner.name: inner for inner in layer.layers}
        for entry in config["config"]["layers"]:
            if entry["name"] in layers:
                yield from _in_old_order(layers[entry["name"]], entry)
    elif config["class_name"] == "Sequential":
        # Only the config lists the input layer, which comes first.
        for inner, entry in zip(layer.layers, config["config"]["layers"][-len(layer.layers) :]):
            yield from _in_old_order(inner, entry)
    elif config["class_name"] == "TimeDistributed":
        yield from _in_old_order(layer.layer, config["config"]["layer"])
    else:
        yield from layer.trainable_weights


def restore_optimiser(
    model: Any, config: dict[str, Any], state: list[NDArray[Any]], owners: list[int | None]
) -> None:
    """`owners` gives for each array the position, in the old model, of the weight that it serves."""
    positions = defaultdict(list)
    for position, owner in enumerate(owners):
        positions[owner].append(position)
    old = {key: at for at, key in enumerate(dict.fromkeys(map(id, _in_old_order(model, config))))}
    arranged = list(state)
    for at, weight in enumerate(model.trainable_weights):
        for target, source in zip(positions[at], positions[old.get(id(weight), at)]):
            arranged[target] = state[source]
    try:
        _assign(model.optimizer.variables, arranged)
    except ValueError:
        cause = "the optimiser's state is left out, because it does not fit the trainable weights"
        warn(
            "training-state", "optimizer", cause, "Training goes on from the weights with a fresh optimiser."
        )
