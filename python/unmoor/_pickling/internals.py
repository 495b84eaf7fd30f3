"""What in Keras's objects cannot be carried as it is: caches, addresses and other models' nodes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

from .backends import holder_of, kind_of
from .by_value import functions_in, names_in
from .names import FRAMEWORKS, keras_bases, package_of, user_method

#: For a number or a text that stands for an object: how it is derived, and the object.
Aliases = dict[Any, tuple[str, Any]]

# Traced functions and what the last call left behind.
_CLEARED = ("train_function", "test_function", "predict_function", "train_tf_function", "_jax_state")
_EMPTIED = (
    "_losses",
    "_updates",
    "_loss_ids",
    "_losses_override",
    "_output_mask_cache",
    "_output_tensor_cache",
    "_output_shape_cache",
)
_DROPPED = ("_eval_data_handler", "_eval_epoch_iterator")
# Filled by `relink` with the nodes that are carried. The others belong to other models.
_NODE_LISTS = ("_inbound_nodes", "_outbound_nodes", "_inbound_nodes_value", "_outbound_nodes_value")
_NODE_KEYS = ("_nodes", "_network_nodes", "_input_coordinates", "_output_coordinates")
_OPTIMISERS = {"BaseOptimizer", "_BaseOptimizer", "OptimizerV2"}
_signatures: WeakKeyDictionary[type, Any] = WeakKeyDictionary()


@lru_cache(maxsize=1024)
def is_optimiser(cls: type) -> bool:
    return not _OPTIMISERS.isdisjoint(keras_bases(cls))


def _layer_of(node: Any) -> Any:
    return vars(node)["operation" if "operation" in vars(node) else "layer"]


def node_position(node: Any) -> tuple[Any, int]:
    """The layer that a node calls, and which of its calls it is."""
    layer = _layer_of(node)
    return layer, next((at for at, other in enumerate(layer._inbound_nodes) if other is node), sys.maxsize)


def state_of(obj: Any, bases: dict[str, type]) -> Any:
    """The attributes to carry."""
    if "JAXTrainer" in bases:
        obj.jax_state_sync()
    getstate = user_method(type(obj), "__getstate__")
    state = getstate(obj) if getstate else vars(obj)
    if not isinstance(state, dict):
        return state
    state = dict(state)
    if "Operation" in bases or "Layer" in bases:
        _strip_layer(state)
    elif "Tracker" in bases:
        del state["stored_ids"]
    elif "Variable" in bases and not state.get("_self_unconditional_checkpoint_dependencies", True):
        # TensorFlow makes these when it first needs them.
        state = {name: value for name, value in state.items() if not name.startswith("_self_")}
    if "_call_signature" in state and "call" not in state:
        # Each layer has its own, though all of a class are equal.
        state["_call_signature"] = _signatures.setdefault(type(obj), state["_call_signature"])
    history = state.get("_keras_history")
    if history is not None and history[0] is not None:
        layer, call, output = history
        state["_keras_history"] = type(history)(layer, layer._inbound_nodes[call], output)
    return state


def _strip_layer(state: dict[str, Any]) -> None:
    for name in state.keys() & _CLEARED:
        state[name] = None
    for name in state.keys() & _DROPPED:
        del state[name]
    emptied = (*_EMPTIED, *_NODE_LISTS, *(_NODE_KEYS if "_nodes_by_depth" in state else ()))
    for name in state.keys() & emptied:
        state[name] = next(kind for kind in (dict, set, list) if isinstance(state[name], kind))()
    if "_created_nodes" in state:
        # A set, which has an order once its nodes have been met.
        state["_created_nodes"] = state.pop("_created_nodes")


def aliases_of(obj: Any, bases: dict[str, type], known: list[Any]) -> Aliases:
    """The addresses and generated keys in an object's attributes. `known` are the objects met so far."""
    if "Node" in bases and "flat_output_ids" in vars(obj):
        return _tensor_aliases([obj])
    if "_tensor_usage_count" in vars(obj):
        return _tensor_aliases(node for nodes in obj._nodes_by_depth.values() for node in nodes)
    if "BaseOptimizer" in bases:
        variables = getattr(obj, "_trainable_variables", [])
        if kind_of(type(holder_of(obj.iterations))) != "tf.Variable":
            return {id(variable): ("id", variable) for variable in variables}
        return _variable_aliases(map(holder_of, variables))
    if is_optimiser(type(obj)):
        # It knows its variables only by their keys, and may be pickled before them.
        keys = [*vars(obj).get("_slots", ()), *vars(obj).get("_index_dict", ())]
        aliases = _variable_aliases(known)
        return aliases if all(key in aliases for key in keys) else _variable_aliases(gc.get_objects())
    return {}


def _tensor_aliases(nodes: Iterable[Any]) -> Aliases:
    flatten = sys.modules["tensorflow"].nest.flatten
    tensors = (tensor for node in nodes for tensor in (*node._keras_inputs, *flatten(node.outputs)))
    return {str(id(tensor)): ("id text", tensor) for tensor in tensors}


def _variable_aliases(objects: Iterable[Any]) -> Aliases:
    variable = sys.modules["tensorflow"].Variable
    variables = (obj for obj in objects if issubclass(type(obj), variable) and "_unique_id" in vars(obj))
    # The result of an assignment is a variable with the key of the one assigned to.
    return {obj._unique_id: ("key", obj) for obj in variables if type(obj).__name__ != "_UnreadVariable"}


def alias(how: str, obj: Any) -> int | str:
    return id(obj) if how == "id" else str(id(obj)) if how == "id text" else obj._unique_id


def is_set_by_class(cls: type, name: str) -> bool:
    """Whether the methods of a class assign an attribute, as opposed to the code that uses the class."""
    methods = (
        method for base in cls.__mro__ for value in vars(base).values() for method in functions_in(value)
    )
    return any(name in _assigned(method) for method in methods)


def _assigned(method: Any) -> tuple[str, ...]:
    while "__wrapped__" in vars(method) and hasattr(method.__wrapped__, "__code__"):
        method = method.__wrapped__
    code = method.__code__
    # Keras is large, and the names that it only reads are not the user's either.
    return tuple(code.co_names) if package_of(method) in FRAMEWORKS else names_in(code, "STORE_ATTR")


def relink(objects: list[Any], nodes: list[Any]) -> None:
    """Enters nodes in their layers, as calling the layers did, and derives what depends on addresses."""
    for node in nodes:
        _layer_of(node)._inbound_nodes.append(node)
    for obj in objects:
        history = vars(obj).get("_keras_history")
        if history is not None and history[0] is not None and not isinstance(history[1], int):
            obj._keras_history = type(history)(history[0], node_position(history[1])[1], history[2])
    for node in nodes:
        for tensor in node.arguments.keras_tensors if "arguments" in vars(node) else node._keras_inputs:
            if tensor._keras_history[0] is not None:
                tensor._keras_history[0]._outbound_nodes.append(node)
    for obj in objects:
        if "_nodes_by_depth" in vars(obj):
            _relink_network(obj)
        elif "Tracker" in keras_bases(type(obj)):
            obj.stored_ids = {name: set(map(id, items)) for name, (_, items) in obj.config.items()}


def _relink_network(model: Any) -> None:
    calls = [node_position(node) for nodes in model._nodes_by_depth.values() for node in nodes]
    bases = keras_bases(type(model))
    if "Function" in bases:
        key = sys.modules[bases["Function"].__module__].make_node_key
        vars(model)["_nodes"] = {key(layer, call) for layer, call in calls}
    else:
        key = sys.modules[bases["Functional"].__module__]._make_node_key
        vars(model).update(
            _network_nodes={key(layer.name, call) for layer, call in calls},
            _input_coordinates=[tuple(tensor._keras_history) for tensor in model.inputs],
            _output_coordinates=[tuple(tensor._keras_history) for tensor in model.outputs],
        )
