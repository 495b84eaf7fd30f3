"""Checks of the numbers that users pass."""

from __future__ import annotations

import math
from numbers import Integral, Real


def whole_number(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def real_number(name: str, value: object, may_be_zero: bool = False, most: float = math.inf) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(number) or not 0 <= number <= most or (number == 0 and not may_be_zero):
        least = "of at least 0" if may_be_zero else "above 0"
        limit = f" and at most {most:g}" if math.isfinite(most) else ""
        raise ValueError(f"{name} must be a number {least}{limit}, not {value!r}")
    return number
