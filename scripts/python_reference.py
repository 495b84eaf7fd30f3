"""Prints the manual's page on the Python package, from its signatures and docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module

MODULES = ("unmoor", "unmoor.tf2onnx", "unmoor.remote", "unmoor.federated")
SECTIONS = {"Args": "Arguments", "Attributes": "Attributes", "Raises": "Raises"}
INTRODUCTION = """# Python reference

The [guide](python.md) has examples and the [table of options](python.md#options).
`Error` always means `unmoor.Error`. This page is the output of `scripts/python_reference.py`."""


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


def bullet(text: str, indent: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()),
        120,
        initial_indent=f"{indent}- ",
        subsequent_indent=f"{indent}  ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def as_markdown(paragraph: str) -> str:
    """Turns a section such as `Args:` into a list, and leaves any other paragraph as it is."""
    title, _, body = paragraph.partition(":\n")
    if title == "Returns":
        return textwrap.fill(f"**Returns:** {' '.join(body.split())}", 120)
    if title not in SECTIONS:
        return paragraph
    return "\n".join([f"**{SECTIONS[title]}:**\n", *map(bullet, entries_of(body))])


def entries_of(section: str) -> Iterator[str]:
    """Each entry starts with its names and a colon, and its later lines are indented further."""
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(section)):
        names, _, text = entry.partition(": ")
        yield ", ".join(f"`{name}`" for name in names.split(", ")) + f": {text}"


def member_as_markdown(call: str, docstring: str) -> str:
    """A list item, with the docstring's sections as a list inside it."""
    prose, items = [], []
    for paragraph in docstring.split("\n\n"):
        title, _, body = paragraph.partition(":\n")
        if title == "Returns":
            items.append(f"Returns: {body}")
        elif title in SECTIONS:
            items += [f"Raises {entry}" if title == "Raises" else entry for entry in entries_of(body)]
        else:
            prose.append(paragraph)
    return "\n".join([bullet(f"`{call}`: {' '.join(prose)}"), *(bullet(item, "  ") for item in items)])


def members_of(kind: type) -> Iterator[str]:
    for name, member in vars(kind).items():
        function = getattr(member, "__func__", member)
        if not name.startswith("_") and (inspect.isfunction(function) or isinstance(function, property)):
            docstring = own_docstring(f"{kind.__name__}.{name}", function)
            yield member_as_markdown(call_of(name, function), docstring)


def page() -> str:
    parts = [INTRODUCTION]
    for module in map(import_module, MODULES):
        parts.append(f"## `{module.__name__}`")
        for name in module.__all__:
            member = getattr(module, name)
            if not callable(member):
                continue
            parts.append(f"### `{call_of(name, member)}`")
            parts += map(as_markdown, own_docstring(name, member).split("\n\n"))
            if inspect.isclass(member) and (members := list(members_of(member))):
                parts += ["**Methods and properties:**", "\n".join(members)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    print(page(), end="")
