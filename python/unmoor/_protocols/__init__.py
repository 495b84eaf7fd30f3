"""What this package uses of other libraries' objects. It imports none of those libraries.

`Any` remains for what has no one shape: nests of tensors, JSON, and the user's own objects in a pickle.
"""

from .keras import Callback, KerasModel, KerasTensor, Layer, Metric, Node, Optimiser, Variable, Weighted
from .onnx import Opset, RuntimeSession
from .tensorflow import ConcreteFunction, Dataset, DType, GraphDef, Operation, Session, Table, Tensor

__all__ = [
    "Callback",
    "ConcreteFunction",
    "DType",
    "Dataset",
    "GraphDef",
    "KerasModel",
    "KerasTensor",
    "Layer",
    "Metric",
    "Node",
    "Operation",
    "Opset",
    "Optimiser",
    "RuntimeSession",
    "Session",
    "Table",
    "Tensor",
    "Variable",
    "Weighted",
]
