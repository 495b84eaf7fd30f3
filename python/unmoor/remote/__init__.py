"""Runs a Keras `fit` call on other machines, and survives losing them."""

from ._failures import TrainingError
from ._job import Job, attach
from ._launch import fit
from ._pack import pack

__all__ = ["Job", "TrainingError", "attach", "fit", "pack"]
