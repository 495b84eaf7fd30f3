"""A model as the compiled part reads it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from .. import _core
from .._findings import Error, Finding
from .._options import Options


@dataclass(frozen=True)
class ModelFile:
    """A path with the options to read it by."""

    path: Path
    options: Options
    # What stands for a temporary path in messages.
    label: str | None = None
    # The options that keep the inputs and outputs of a traced function in order.
    ends: Options = field(default_factory=dict)
    opened: _core.files.OpenModel | None = None

    def keywords(self) -> Options:
        if "outputs" in self.options:
            return self.options
        # `inputs` that name only some give just their shapes.
        return self.ends | self.options

    def open_in(self, stack: ExitStack) -> ModelFile:
        """The same model, open until the stack is closed. Calls on it share their work."""
        with self.errors_as_seen_by_caller():
            opened = self.opened or _core.files.OpenModel.from_path(self.path, self.keywords())
        stack.callback(opened.close)
        return replace(self, opened=opened)

    def as_seen_by_caller(self, finding: Finding) -> Finding:
        label = self.label
        if label is None:
            return finding
        inside = re.compile(re.escape(str(self.path)) + r"\S*")
        place, cause = (inside.sub(lambda _: label, text) for text in (finding.place, finding.cause))
        return replace(finding, place=place, cause=cause)

    @contextmanager
    def errors_as_seen_by_caller(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            raise Error(*map(self.as_seen_by_caller, error.findings)) from None
