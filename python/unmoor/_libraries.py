"""Which Keras an object belongs to."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

KERAS = frozenset({"keras", "tf_keras"})


def per_class(function: F) -> F:
    """Caches what is asked of a class, for each of its many objects."""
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


def library_of(thing: object) -> Any:
    name = library_name(thing)
    return name and import_module(name)


def version_of(library: str) -> str:
    return str(import_module(library).__version__)


def names_keras_3(library: str | None) -> bool:
    return library is not None and not version_of(library).startswith("2.")


def is_keras_3(thing: object) -> bool:
    return names_keras_3(library_name(thing))


def layers_of(thing: Any) -> list[Any]:
    """A model or layer and every layer in it, at any depth; none for anything else."""
    return list(thing._flatten_layers()) if "Layer" in keras_bases(type(thing)) else []
