"""The keyword arguments of `convert`, `inspect` and `verify`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Union

PathLike = Union[str, "os.PathLike[str]"]
Names = Union[str, Sequence[str]]
Shapes = Mapping[str, "Sequence[int | None] | None"]


class Options(TypedDict, total=False):
    """docs/python.md describes each."""

    input_signature: Any
    inputs: Names | Shapes | None
    outputs: Names | None
    signature: str | None
    tags: Names | None
    concrete_function: int | None
    weights: PathLike | None
    select: str | None
    vec_normalize: PathLike | None
    activation: str | None
    use_default: Names | None
    ignore_default: Names | None
    check_weights: bool
    to: Literal["onnx", "saved-model", "keras"] | None
    opset: int | None
    float16: bool
    inputs_as_nchw: Names | None
    outputs_as_nchw: Names | None
    rename_inputs: Names | None
    rename_outputs: Names | None
    use_graph_names: bool
    custom_ops: Names | None
    keep_unknown_ops: bool
    extra_opsets: Sequence[tuple[str, int]] | None
    external_data: bool
    frozen_graph: PathLike | None


_LISTS = (
    "outputs",
    "tags",
    "use_default",
    "ignore_default",
    "inputs_as_nchw",
    "outputs_as_nchw",
    "rename_inputs",
    "rename_outputs",
    "custom_ops",
)


def normalise(options: Mapping[str, object]) -> dict[str, Any]:
    """Those that are given, each in the one form that the compiled part takes."""
    for key in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"there is no option {key!r}; there are {', '.join(Options.__annotations__)}")
    given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
    for key in given.keys() & _LISTS:
        if isinstance(given[key], str):
            given[key] = [name.strip() for name in given[key].split(",") if name.strip()]
    inputs = given.get("inputs", "")
    items = inputs.values() if isinstance(inputs, Mapping) else inputs
    if any(hasattr(item, "dtype") for item in items):
        raise TypeError("`inputs` takes names and shapes; pass arrays as `samples` or `input_signature`")
    if isinstance(inputs, Mapping):
        given["inputs"] = [
            name if shape is None else f"{name}{list(shape)}" for name, shape in given["inputs"].items()
        ]
    if not isinstance(given.get("inputs", ""), str):
        given["inputs"] = ",".join(given["inputs"])
    return given
