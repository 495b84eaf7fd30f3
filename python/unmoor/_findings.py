"""Findings, as exceptions and warnings."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One error or warning.

    Attributes:
        code: The kind of problem, such as `"unsupported-op"`. Codes stay the same between releases, while the
            wording of `place`, `cause` and `advice` may change. `unmoor explain CODE` describes a code.
        severity: Either `"error"` or `"warning"`.
        place: Where the problem is: a file, a layer, a node or an option.
        cause: What is wrong.
        advice: What you can do about it.
    """

    code: str
    severity: Literal["error", "warning"]
    place: str
    cause: str
    advice: str

    def __str__(self) -> str:
        text = f"[{self.code}] {self.place}: {self.cause}. {self.advice}"
        # Names come from the model's file, and must not steer a terminal.
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class Error(Exception):
    """The exception that unmoor raises when it cannot do what was asked.

    Attributes:
        findings: A `Finding` for each reason. There is at least one.
        code: The code of the first finding.
    """

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings
        self.code = findings[0].code

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


class ModelWarning(UserWarning):
    """The category of unmoor's warnings. The call succeeded, but you should check its result.

    Attributes:
        finding: The `Finding` that says what happened.
        code: The code of that finding.
    """

    def __init__(self, finding: Finding) -> None:
        super().__init__(finding)
        self.finding = finding
        self.code = finding.code


def error(code: str, place: object, cause: str, advice: str) -> Error:
    return Error(Finding(code, "error", str(place), cause, advice))


def error_from_json(text: str) -> Error:
    return Error(*(Finding(**fields) for fields in json.loads(text)))


def warn(code: str, place: object, cause: str, advice: str) -> None:
    warn_of([Finding(code, "warning", str(place), cause, advice)])


def warn_of(findings: Iterable[Finding]) -> None:
    """Issues each finding as a warning that points at the nearest caller outside unmoor."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] == "unmoor":
        frame, level = frame.f_back, level + 1
    for finding in findings:
        warnings.warn(ModelWarning(finding), stacklevel=level)
