"""Carries Keras models through pickles and copies. docs/pickling.md says how."""

from .anything import DataPickler, clone, dump_data, dumps, loads, without_installing
from .hooks import install, uninstall

__all__ = [
    "DataPickler",
    "clone",
    "dump_data",
    "dumps",
    "install",
    "loads",
    "uninstall",
    "without_installing",
]
