"""Carries Keras models through pickles and copies. docs/pickling.md says how."""

from .anything import clone, dumps, loads
from .hooks import install, uninstall

__all__ = ["clone", "dumps", "install", "loads", "uninstall"]
