"""Federated averaging of Keras models, with the API and the semantics of TensorFlow Federated."""

from ._driver import Driver
from ._mean import WeightedMean
from ._model import from_keras_model
from ._process import Process, build_weighted_fed_avg
from ._state import ModelWeights, RoundResult, State

__all__ = [
    "Driver",
    "ModelWeights",
    "Process",
    "RoundResult",
    "State",
    "WeightedMean",
    "build_weighted_fed_avg",
    "from_keras_model",
]
