"""Takes classes, functions and constants from a module, a script or a notebook."""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .._findings import Error, error
from .._libraries import is_built_in, is_layer
from .statements import Statement, needed_for, statements_of


@contextmanager
def _running(what: object, place: str) -> Iterator[None]:
    """Makes a finding of whatever the user's code raises."""
    try:
        yield
    except Error:
        raise
    except (Exception, SystemExit) as failure:
        cause = f"{what} fails with {type(failure).__name__}: {' '.join(str(failure).split())[:300]}"
        advice = (
            "Fix that error, or copy the classes and functions that the model needs into a separate file."
        )
        raise error("custom-code", place, cause, advice) from failure


def _is_own(value: object) -> bool:
    """A script may have Keras's own class, or a live layer, under a name that the model uses."""
    return not (callable(value) and is_built_in(value)) and not is_layer(value)


class Module:
    """The user's code as a module. Importing it may be enough, since libraries register their layers."""

    def __init__(self, name: str) -> None:
        # The working directory comes last, so that a model's folder cannot replace a library.
        sys.path.append(str(Path.cwd()))
        try:
            with _running("importing it", name):
                self.module = import_module(name)
        finally:
            sys.path.remove(str(Path.cwd()))

    def objects(self, names: set[str]) -> dict[str, Any]:
        homes = [getattr(self.module, part, None) for part in ("activations", "models", "layers")]
        found: dict[str, Any] = {}
        for home in filter(None, [*homes, self.module]):
            found |= {name: getattr(home, name) for name in names if hasattr(home, name)}
        return {name: value for name, value in found.items() if _is_own(value)}


class Script:
    """Runs only the statements that the wanted names depend on, and so does not start the training."""

    def __init__(self, path: Path, defined: Mapping[str, object]) -> None:
        self.path = path
        with _running("reading it", str(path)):
            self.statements = statements_of(ast.parse(_text_of(path), str(path)))
        self.defined = set(defined)
        self.module = ModuleType(f"unmoor_code_{path.stem}")
        vars(self.module).update(defined, __file__=str(path))
        self.done: set[int] = set()

    def objects(self, names: set[str]) -> dict[str, Any]:
        needed = needed_for(self.statements, names, self.defined)
        for statement in needed:
            if statement.trains:
                cause = (
                    f"the model needs {', '.join(sorted(statement.binds))}, but running this line to get it "
                    "would start training"
                )
                advice = (
                    "Give the value with --define NAME=VALUE, or copy the code that the model needs into a "
                    "separate file."
                )
                raise error("custom-code", f"{self.path}:{statement.node.lineno}", cause, advice)
        with self._as_if_started():
            for statement in needed:
                self._run(statement)
        own = vars(self.module)
        return {name: own[name] for name in names - self.defined if name in own and _is_own(own[name])}

    @contextmanager
    def _as_if_started(self) -> Iterator[None]:
        """It sees no arguments, and can import the modules beside it."""
        arguments, sys.argv = sys.argv, [str(self.path)]
        # Dataclasses and AutoGraph look a class's module up by its name.
        sys.modules[self.module.__name__] = self.module
        sys.path.insert(0, str(self.path.parent))
        try:
            yield
        finally:
            sys.argv = arguments
            sys.path.remove(str(self.path.parent))

    def _run(self, statement: Statement) -> None:
        if id(statement) in self.done:
            return
        self.done.add(id(statement))
        with _running("this line", f"{self.path}:{statement.node.lineno}"):
            code = compile(ast.Module([statement.node], []), str(self.path), "exec")
            exec(code, vars(self.module))


def _text_of(path: Path) -> bytes:
    if path.suffix.lower() != ".ipynb":
        return path.read_bytes()
    cells = [cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    texts = ["".join(cell["source"]) for cell in cells]
    # IPython's own lines are no Python, and a cell may be left unfinished.
    texts = [re.sub(r"(?m)^(\s*)[%!][%\w].*$", r"\1pass", text) for text in texts]
    return "\n".join(filter(_is_python, texts)).encode()


def _is_python(text: str) -> bool:
    try:
        ast.parse(text)
    except SyntaxError:
        return False
    return True


def code_named(name: str, defined: Mapping[str, object]) -> Module | Script:
    """Opens a script, notebook or module. The values in `defined` replace a script's own variables."""
    path = Path(name)
    if path.is_file():
        return Script(path.absolute(), defined)
    if path.suffix.lower() in (".py", ".ipynb") or not all(map(str.isidentifier, name.split("."))):
        raise error(
            "cannot-read", name, "there is no such file", "Name a Python file, a notebook or a module."
        )
    return Module(name)
