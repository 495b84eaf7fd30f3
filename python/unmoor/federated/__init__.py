"""Federated averaging of Keras models, with the API and the semantics of TensorFlow Federated."""

from ._aggregators import Aggregator, clipping_aggregator, robust_aggregator
from ._client_data import ClientData
from ._driver import Driver
from ._mean import WeightedMean
from ._model import from_keras_model
from ._privacy import dp_aggregator, gaussian_aggregator
from ._process import Process, build_unweighted_fed_prox, build_weighted_fed_avg, build_weighted_fed_prox
from ._state import ModelWeights, RoundResult, State

__all__ = [
    "Aggregator",
    "ClientData",
    "Driver",
    "ModelWeights",
    "Process",
    "RoundResult",
    "State",
    "WeightedMean",
    "build_unweighted_fed_prox",
    "build_weighted_fed_avg",
    "build_weighted_fed_prox",
    "clipping_aggregator",
    "dp_aggregator",
    "from_keras_model",
    "gaussian_aggregator",
    "robust_aggregator",
]
