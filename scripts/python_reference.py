"""Prints the manual's page on the Python package, from its signatures and docstrings."""

import inspect
from collections.abc import Iterator
from importlib import import_module

MODULES = ("unmoor", "unmoor.tf2onnx", "unmoor.remote", "unmoor.federated")
INTRODUCTION = """# Python reference

The [guide](python.md) has examples, and the options that `convert` and its like take.
This page is the output of `scripts/python_reference.py`."""


def call_of(name: str, function: object) -> str:
    """Its name with its parameters, and without their types."""
    if not callable(function) or (inspect.isclass(function) and not inspect.isfunction(function.__init__)):
        return name
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(plain)}"


def own_docstring(name: str, member: object) -> str:
    if not (text := getattr(member, "__doc__", None)):
        raise ValueError(f"{name} has no docstring")
    return inspect.cleandoc(text)


def members_of(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        function = getattr(member, "__func__", member)
        if not name.startswith("_") and (inspect.isfunction(function) or isinstance(function, property)):
            text = " ".join(own_docstring(f"{kind.__name__}.{name}", function).split())
            yield f"- `{call_of(name, function)}`: {text}"


def page() -> str:
    parts = [INTRODUCTION]
    for module in map(import_module, MODULES):
        parts.append(f"## `{module.__name__}`")
        for name in module.__all__:
            member = getattr(module, name)
            if not callable(member):
                continue
            parts += [f"### `{call_of(name, member)}`", own_docstring(name, member)]
            if inspect.isclass(member) and (members := list(members_of(member))):
                parts.append("\n".join(members))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
