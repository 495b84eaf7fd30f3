"""The structure, shapes and types of a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Optional

import numpy as np

from ._keras import Array

Shape = tuple[Optional[int], ...]
# `(x,)`, `(x, y)` or `(x, y, sample_weight)`, each an array or tuples and dicts of arrays.
Batch = tuple[Any, ...]


class Misfit(Exception):
    """Data cannot be used. The arguments are the cause and the cure."""


@dataclass(frozen=True)
class Spec:
    """One array of a batch. None stands for any size, or any rank."""

    shape: Shape | None
    dtype: str
    # TensorFlow's own description of a ragged or sparse tensor.
    composite: object = None

    @classmethod
    def of(cls, leaf: Any) -> Spec:
        """Describes an array, a tensor or one of TensorFlow's specs."""
        if isinstance(leaf, Spec):
            return leaf
        shape = None if getattr(leaf.shape, "rank", 0) is None else tuple(leaf.shape)
        name = getattr(leaf.dtype, "name", None) or np.dtype(leaf.dtype).name
        dtype = "string" if name.startswith(("str", "bytes", "object")) else name
        if type(leaf).__name__.startswith(("RaggedTensor", "SparseTensor")):
            return cls(shape, dtype, getattr(leaf, "_type_spec", leaf))
        return cls(shape, dtype)

    def batched(self) -> Spec:
        """With a batch axis in front."""
        return Spec(None if self.shape is None else (None, *self.shape), self.dtype)

    def of_any_batch_size(self) -> Spec:
        return Spec((None, *self.shape[1:]), self.dtype, self.composite) if self.shape else self

    def zeros(self) -> Array:
        shape = [1 if size is None else size for size in self.shape or (None,)]
        return np.full(shape, "", object) if self.dtype == "string" else np.zeros(shape, self.dtype)


def _is_branch(tree: object) -> bool:
    """Whether this holds arrays, rather than being one, perhaps written as nested lists."""
    if not isinstance(tree, (list, tuple)):
        return isinstance(tree, Mapping)
    return isinstance(tree, tuple) or not is_literal(tree)


def is_literal(tree: object) -> bool:
    """Whether this is a number or a text, or lists of them."""
    while isinstance(tree, list) and tree:
        tree = tree[0]
    return bool(np.isscalar(tree)) or (isinstance(tree, list) and not tree)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure, in plain dicts and tuples."""
    if isinstance(tree, Mapping):
        return {key: map_leaves(function, value) for key, value in tree.items()}
    if _is_branch(tree):
        return tuple(map_leaves(function, value) for value in tree)
    return None if tree is None else function(tree)


def paths(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each leaf, after the keys and indices that lead to it."""
    if _is_branch(tree):
        for key, value in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from paths(value, (*path, key))
    elif tree is not None:
        yield path, tree


def leaves(tree: object) -> list[Any]:
    return [leaf for _, leaf in paths(tree)]


def name_of(path: tuple[Any, ...]) -> str:
    return str(("x", "y", "sample_weight")[path[0]]) + "".join(f"[{key!r}]" for key in path[1:])


def as_batch(element: Any) -> Batch:
    """Reads Keras's tuples, and TensorFlow Federated's mappings with the keys x and y."""
    if hasattr(element, "_asdict") and {"x", "y"} <= set(element._fields):
        element = element._asdict()
    if isinstance(element, Mapping):
        if "x" not in element:
            raise Misfit(f"a batch has the keys {list(element)}", "Name them 'x' and 'y', or make it (x, y).")
        parts = [element.get(key) for key in ("x", "y", "sample_weight")]
    else:
        parts = list(element) if isinstance(element, (list, tuple)) else [element]
    while parts and parts[-1] is None:
        parts.pop()
    if not 1 <= len(parts) <= 3 or not leaves(parts[0]):
        raise Misfit(f"a batch has {len(parts)} parts", "Make it (x, y) or (x, y, sample_weight).")
    return tuple(map_leaves(lambda leaf: leaf, part) for part in parts)


def compatible(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(a is None or b is None or a == b for a, b in zip(first, second))
