"""Importing a file of cases registers them."""

import importlib
from pathlib import Path

from op_case import CASES

for file in sorted(Path(__file__).parent.glob("cases_*.py")):
    importlib.import_module(file.stem)

__all__ = ["CASES"]
