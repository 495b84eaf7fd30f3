"""Gets a TensorFlow or Keras model out of the process that made it, intact."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

from ._core import __version__

if TYPE_CHECKING:
    from ._batch import convert_all, inspect_all
    from ._convert import OpenModel, convert, inspect, open_model
    from ._findings import Error, Finding, ModelWarning
    from ._pickling import install, uninstall
    from ._results import Converted, Outcome, Report, TensorInfo
    from ._upgrade import load_model
    from ._verify import verify

__all__ = [
    "Converted",
    "Error",
    "Finding",
    "ModelWarning",
    "OpenModel",
    "Outcome",
    "Report",
    "TensorInfo",
    "__version__",
    "convert",
    "convert_all",
    "inspect",
    "inspect_all",
    "install",
    "load_model",
    "open_model",
    "uninstall",
    "verify",
]

# Imported on first use, so that the command starts at once.
_HOMES = {
    "convert": "_convert",
    "inspect": "_convert",
    "convert_all": "_batch",
    "inspect_all": "_batch",
    "Outcome": "_results",
    "open_model": "_convert",
    "OpenModel": "_convert",
    "verify": "_verify",
    "Converted": "_results",
    "Report": "_results",
    "TensorInfo": "_results",
    "Error": "_findings",
    "Finding": "_findings",
    "ModelWarning": "_findings",
    "install": "_pickling",
    "uninstall": "_pickling",
    "load_model": "_upgrade",
}
_SUBMODULES = ("federated", "remote", "tf2onnx")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"{__name__}.{name}")
        if name in _HOMES:
            return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        raise AttributeError(f"module 'unmoor' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
