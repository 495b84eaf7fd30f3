"""Runs a Keras `fit` call on other machines, and survives losing them."""

from ._job import Job, TrainingError, attach
from ._launch import fit
from ._pack import pack

__all__ = ["Job", "TrainingError", "attach", "fit", "pack"]
