"""Optional dependencies."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ._findings import error


def require(module: str, extra: str | None, purpose: str, package: str | None = None) -> ModuleType:
    """Imports a module, which an extra of ours may bring, or says how to get it."""
    if find_spec(module) is None:
        package = f"'unmoor[{extra}]'" if extra else package or module
        raise error(
            "no-runtime",
            module,
            f"{purpose} needs this package, and it is not installed",
            f"Run `pip install {package}`.",
        )
    return import_module(module)
