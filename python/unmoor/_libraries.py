"""Which Keras an object belongs to."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar, cast

from ._protocols import KerasModel, Layer, Optimiser

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

F = TypeVar("F", bound=Callable[..., Any])

KERAS = frozenset({"keras", "tf_keras"})


def per_class(function: F) -> F:
    """Caches a function of a class, since it is called for each of the class's many instances."""
    return cast(F, lru_cache(maxsize=4096)(function))


def package_of(thing: object) -> str:
    return str(getattr(thing, "__module__", None)).partition(".")[0]


def is_built_in(thing: object) -> bool:
    return package_of(thing) in KERAS


@per_class
def keras_bases(cls: type) -> dict[str, type]:
    """The classes of Keras among the bases, by name."""
    return {base.__name__: base for base in cls.__mro__ if is_built_in(base)}


def library_name(thing: object) -> str | None:
    """The Keras that an object's class comes or derives from, if any."""
    return next(map(package_of, keras_bases(type(thing)).values()), None)


def library_of(thing: object) -> ModuleType | None:
    name = library_name(thing)
    return import_module(name) if name else None


def keras_of(thing: KerasModel | Optimiser) -> ModuleType:
    """Returns the Keras package of an object that is known to come from Keras."""
    return import_module(str(library_name(thing)))


def version_of(library: str) -> str:
    return str(import_module(library).__version__)


def names_keras_3(library: str | None) -> bool:
    return library is not None and not version_of(library).startswith("2.")


def is_keras_3(thing: object) -> bool:
    return names_keras_3(library_name(thing))


def is_layer(thing: object) -> TypeGuard[Layer]:
    return "Layer" in keras_bases(type(thing))


def layers_of(thing: object) -> list[Layer]:
    """A model or layer and every layer in it, at any depth; none for anything else."""
    return list(thing._flatten_layers()) if is_layer(thing) else []
