"""The keyword arguments of `convert`, `inspect` and `verify`. The compiled part declares them."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import index
from types import ModuleType
from typing import Any, SupportsIndex, Union

from . import _core

PathLike = Union[str, "os.PathLike[str]"]
Shapes = Mapping[str, "Iterable[SupportsIndex | None] | None"]
# By keyword. The compiled part checks the type of each value.
Options = dict[str, Any]


def _plain(value: object) -> object:
    return value


def _names(value: object) -> object:
    """Also accepts a list as one string with commas, and a list of NAME=VALUE as a dict."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()]
    return value


def _shaped(name: str, shape: Iterable[SupportsIndex | None] | None) -> str:
    if shape is None:
        return name
    # NumPy's integers print with their type.
    sizes = [index(size) if isinstance(size, SupportsIndex) else size for size in shape]
    return f"{name}{sizes}"


def _is_sample(value: object) -> bool:
    """Whether it is an array or a spec, other than a vector of sizes."""
    dtype = getattr(value, "dtype", None)
    is_sizes = getattr(dtype, "kind", None) in ("i", "u") and getattr(value, "ndim", None) == 1
    return dtype is not None and not is_sizes


def _shapes(value: str | Sequence[str] | Shapes) -> list[str]:
    if isinstance(value, str):
        return [value]
    if any(map(_is_sample, value.values() if isinstance(value, Mapping) else value)):
        raise TypeError("`inputs` takes names and shapes; pass arrays as `samples` or `input_signature`")
    if isinstance(value, Mapping):
        return [_shaped(name, shape) for name, shape in value.items()]
    return list(value)


def _versions(value: str | Iterable[str | tuple[str, int]]) -> object:
    if isinstance(value, str):
        return _names(value)
    return [item if isinstance(item, str) else f"{item[0]}:{index(item[1])}" for item in value]


def _literal(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    return json.dumps(
        value, default=lambda array: array.tolist() if hasattr(array, "tolist") else repr(array)
    )


def definitions(value: str | Iterable[str] | Mapping[str, object]) -> list[str]:
    """What the names in a Lambda mean, each as NAME=VALUE."""
    if isinstance(value, Mapping):
        return [f"{name}={_literal(item)}" for name, item in value.items()]
    return value.split(",") if isinstance(value, str) else list(value)


_FORMS: dict[str, Callable[[Any], object]] = {
    "plain": _plain,
    "names": _names,
    "shapes": _shapes,
    "versions": _versions,
}
_NORMALISERS = {keyword: _FORMS[form] for keyword, form in _core.files.option_forms()}
_NORMALISERS["define"] = definitions
# These are Python's alone.
_NORMALISERS |= dict.fromkeys(["code", "custom_objects", "input_signature", "progress"], _plain)


def normalise(options: Mapping[str, object]) -> Options:
    """Drops the options that are None, and puts the others into the form that the Rust code takes."""
    for keyword in options:
        if keyword not in _NORMALISERS:
            raise TypeError(f"there is no option {keyword!r}; there are {', '.join(_NORMALISERS)}")
    return {keyword: _NORMALISERS[keyword](value) for keyword, value in options.items() if value is not None}
