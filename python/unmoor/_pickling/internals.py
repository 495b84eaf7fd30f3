"""What in Keras's objects cannot be carried as it is: caches, addresses and other models' nodes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable
from inspect import unwrap
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

from .._libraries import keras_bases, package_of, per_class
from .._protocols import KerasModel, Layer, Node
from .backends import holder_of, kind_of, tensorflow_bases
from .by_value import functions_in, names_in
from .names import user_method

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
_DROPPED = ("_eval_data_handler", "_eval_epoch_iterator", "_call_result")
# Filled by `relink` with the nodes that are carried. The others belong to other models.
_NODE_LISTS = ("_inbound_nodes", "_outbound_nodes", "_inbound_nodes_value", "_outbound_nodes_value")
_NODE_KEYS = ("_nodes", "_network_nodes", "_input_coordinates", "_output_coordinates")
# These repeat other attributes, by which a fault is better named, and a set is ordered.
_LAST = (
    "_created_nodes",
    "_obj_reference_counts_dict",
    "_self_tracked_trackables",
    "_self_unconditional_checkpoint_dependencies",
    "_self_unconditional_dependency_names",
)
FROM_SAVED_MODEL = {
    "_serialized_attributes",
    "keras_api",
    "signatures",
    "graph_debug_info",
    "_default_save_signature",
}
_OPTIMISERS = {"BaseOptimizer", "_BaseOptimizer", "OptimizerV2"}
_signatures: WeakKeyDictionary[type, Any] = WeakKeyDictionary()


@per_class
def is_optimiser(cls: type) -> bool:
    return not _OPTIMISERS.isdisjoint(keras_bases(cls))


def _layer_of(node: Node) -> Layer:
    layer: Layer = vars(node)["operation" if "operation" in vars(node) else "layer"]
    return layer


def node_position(node: Node) -> tuple[Layer, int]:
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
        _strip_layer(state, bases)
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


def _strip_layer(state: dict[str, Any], bases: dict[str, type]) -> None:
    for name in state.keys() & _CLEARED:
        state[name] = None
    for name in state.keys() & _DROPPED:
        del state[name]
    emptied = (*_EMPTIED, *_NODE_LISTS, *(_NODE_KEYS if "_nodes_by_depth" in state else ()))
    for name in state.keys() & emptied:
        state[name] = next(kind for kind in (dict, set, list) if isinstance(state[name], kind))()
    if "_serialized_attributes" in state and "RevivedLayer" not in bases:
        _strip_saved_model(state)
    for name in _LAST:
        if name in state:
            state[name] = state.pop(name)
    if counts := state.get("_obj_reference_counts_dict"):
        # It holds whatever was ever assigned, but matters only for what a layer tracks.
        state["_obj_reference_counts_dict"] = kept = type(counts)()
        kept.update((value, count) for value, count in counts.items() if _is_tracked(type(value)))


def _strip_saved_model(state: dict[str, Any]) -> None:
    """A layer that Keras 2 loaded keeps the traces of the SavedModel, which only revived layers call."""
    for name in state.keys() & FROM_SAVED_MODEL:
        del state[name]
    names, references = "_self_unconditional_dependency_names", "_self_unconditional_checkpoint_dependencies"
    state[names] = {name: part for name, part in state.get(names, {}).items() if name not in FROM_SAVED_MODEL}
    state[references] = [part for part in state.get(references, ()) if part.name not in FROM_SAVED_MODEL]


@per_class
def _is_tracked(cls: type) -> bool:
    return "Layer" in keras_bases(cls) or bool(tensorflow_bases(cls) & {"Variable", "TrackableDataStructure"})


def unquantised(value: object, known: list[Any]) -> Any:
    """The variable whose quantised form `value` is, if any. `known` are the objects met so far.

    In each call, a wrapper of tensorflow-model-optimization puts that form in its layer, in place of the
    variable. After a trace it is a tensor of that graph, and the next call reads only its shape.
    """
    for wrapper in known:
        if (
            "Wrapper" in keras_bases(type(wrapper))
            and {"_weight_vars", "quantize_config"} <= vars(wrapper).keys()
        ):
            current = wrapper.quantize_config.get_weights_and_quantizers(wrapper.layer)
            for (tensor, _), (variable, *_) in zip(current, wrapper._weight_vars):
                if tensor is value:
                    return variable
    return None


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


def _tensor_aliases(nodes: Iterable[Node]) -> Aliases:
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


@per_class
def setters_of(cls: type, name: str) -> frozenset[str]:
    """The packages of the methods that assign an attribute; none if only code that uses the class does."""
    return frozenset(package for package, code in _methods_of(cls) if _assigns(code, name))


def _assigns(code: CodeType, name: str) -> bool:
    return name in code.co_names and name in names_in(code, "STORE_ATTR")


@per_class
def _methods_of(cls: type) -> list[tuple[str, CodeType]]:
    values = ((package_of(base), value) for base in cls.__mro__ for value in vars(base).values())
    methods = ((package, unwrap(method)) for package, value in values for method in functions_in(value))
    return [(package, method.__code__) for package, method in methods if isinstance(method, FunctionType)]


def relink(objects: list[Any], nodes: list[Node]) -> None:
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


def _relink_network(model: KerasModel) -> None:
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
