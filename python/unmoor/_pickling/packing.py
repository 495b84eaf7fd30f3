"""Puts a model into a container: its objects for the same Keras, and a description for all else."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from .._findings import warn
from .._libraries import keras_bases, layers_of, library_name, names_keras_3, version_of
from . import container, internals
from .collector import collector_paused
from .container import Array, Tensors
from .decoder import BYTECODE
from .description import custom_code, describe
from .encoder import Encoder, Members
from .errors import Uncarriable
from .names import FRAMEWORKS
from .trial import check_keras_of

# Objects of the others are rebuilt through their public interfaces.
_VERSIONED = ("keras", "tf_keras", "tensorflow", "torch")


class KerasMustDoIt(Exception):
    """Only Keras's own pickling can carry the model. The argument is the fault."""


def backend_of(library: str) -> str:
    return str(import_module(library).config.backend()) if names_keras_3(library) else "tensorflow"


@collector_paused()
def pack(root: object, members: Members, outside: list[Any] | None) -> tuple[list[Array], Uncarriable | None]:
    """The pieces of the container, and why it has only a description, if so.

    What is left to the pickler is added to `outside`.
    """
    tensors, first = Tensors(), len(members.objects)
    library = library_name(root)
    bases = keras_bases(type(root))
    header: dict[str, Any] = {"kind": "model" if "Model" in bases else "part", "bytecode": BYTECODE}
    if library:
        header |= {"library": library, "keras_version": version_of(library), "backend": backend_of(library)}

    def add_json(value: object) -> int:
        return tensors.add(container.as_bytes(container.to_json(value)))

    encoder, fault = Encoder(members, tensors, outside), None
    try:
        check_keras_of(root)
        header["graph"] = add_json(encoder.graph(root, add_json))
        header["versions"] = {name: version_of(name) for name in _VERSIONED if name in encoder.frameworks}
        header["shares"] = encoder.shares
    except Uncarriable as uncarriable:
        fault, tensors = uncarriable, Tensors()
        members.forget_from(first)
        if outside:
            outside.clear()
    header |= describe_if_possible(root, members, tensors)
    if fault:
        settle(root, fault, is_described="model" in header)
    if "model" in header:
        code = {} if not fault and encoder.has_only_keras else custom_code(root, header["model"])
        header["model"] = tensors.add(container.as_bytes(header["model"]))
        header["custom"] = add_json(_portable(code, members.roots, tensors, None))
        header["attributes"] = add_json(_portable(user_attributes(root), members.roots, tensors, outside))
    header["outside"] = len(outside or ())
    return container.write(header, tensors.arrays), fault


def describe_if_possible(root: object, members: Members, tensors: Tensors) -> dict[str, Any]:
    """The description as "model", or why there is none; nothing for what Keras has no files for."""
    if keras_bases(type(root)).keys().isdisjoint({"Model", "KerasSaveable"}):
        return {}
    try:
        if is_revived(root):
            return {"undescribed": "it has layers that were revived from a SavedModel without their code"}
        return {"model": describe(root, lambda value: tensors.add(members.read(value)))}
    except Exception as error:  # A model needs no config to be pickled, and get_config is the user's code.
        reason = next(iter(str(error).strip().splitlines()), "")
        return {"undescribed": f"Keras cannot give its config ({type(error).__name__}: {reason})"}


def is_revived(root: object) -> bool:
    return any("RevivedLayer" in keras_bases(type(layer)) for layer in layers_of(root))


def settle(root: object, fault: Uncarriable, is_described: bool) -> None:
    """Decides what to do about a value that cannot be pickled.

    If rebuilding the model from its config would recreate the value, this warns and returns. Otherwise it
    raises the error, or `KerasMustDoIt` to fall back to Keras's own pickling.
    """
    is_model = "Model" in keras_bases(type(root))
    if is_model and is_revived(root):
        raise KerasMustDoIt(fault)
    if not fault.is_remade or not (is_described or is_model):
        raise fault.refusal() from fault.__cause__
    if is_described:
        advice = (
            "The model is built again from its config. Attributes that were added to its layers are lost."
        )
        warn("rebuilt-model", fault.path, fault.cause, advice)
    elif names_keras_3(library_name(root)):
        raise fault.refusal() from fault.__cause__
    else:
        warn(
            "rebuilt-model",
            fault.path,
            fault.cause,
            "The model is pickled by Keras's own method instead of unmoor's.",
        )
        raise KerasMustDoIt(fault)


def user_attributes(root: object) -> dict[str, Any]:
    """The public attributes that are not Keras's own."""
    public = {name: value for name, value in vars(root).items() if not name.startswith("_")}
    if "_serialized_attributes" in vars(root):
        public = {name: value for name, value in public.items() if name not in internals.FROM_SAVED_MODEL}
    is_users = FRAMEWORKS.isdisjoint
    return {name: value for name, value in public.items() if is_users(internals.setters_of(type(root), name))}


class _PortableEncoder(Encoder):
    """Refuses the objects that belong to one version of Keras, and unwraps the containers that it tracks."""

    def _framework_handler(self, cls: type) -> Callable[[Any], Any]:
        if not cls.__name__.startswith("Tracked") and not cls.__name__.endswith("Wrapper"):
            return super()._framework_handler(cls)
        return self._unwrapped

    def _unwrapped(self, value: Any) -> Any:
        plain = next((kind for kind in (dict, list, set, tuple) if isinstance(value, kind)), None)
        if plain is dict:
            return self.encode(dict(value.items()))
        return self.encode(plain(iter(value))) if plain else self._refuse(value)

    def _enrol(self, obj: Any, shell: Any) -> Any:
        return self._refuse(obj) if type(obj) in self._bases else super()._enrol(obj, shell)


def _portable(
    values: dict[str, Any], roots: set[int], tensors: Tensors, outside: list[Any] | None
) -> dict[str, Any]:
    """A graph for each value, so that one that cannot be loaded spoils no other; None for those refused."""
    graphs: dict[str, Any] = {}
    for name, value in values.items():
        try:
            graphs[name] = _PortableEncoder(Members(roots), tensors, outside).graph(value)
        except Uncarriable:
            graphs[name] = None
    return graphs
