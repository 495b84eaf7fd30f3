"""Writes small TensorFlow Lite files, and runs them in LiteRT."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

TYPES = {
    "bool": "BOOL",
    "complex64": "COMPLEX64",
    "float16": "FLOAT16",
    "float32": "FLOAT32",
    "int8": "INT8",
    "int16": "INT16",
    "int32": "INT32",
    "int64": "INT64",
    "uint8": "UINT8",
    "uint32": "UINT32",
    "resource": "RESOURCE",
}


def as_bytes(array):
    if array.dtype != object:
        return array.tobytes()
    texts = [text.encode() for text in array.flat]
    ends = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *ends], "<i4").tobytes() + b"".join(texts)


@dataclass
class Graph:
    """One subgraph. Its methods give the positions of the tensors that they add."""

    file: "File"
    own: schema.SubGraphT
    feeds: list = field(default_factory=list)

    def tensor(self, dtype="float32", shape=(), *, grid=None, data=None, is_state=False):
        """`grid` is a scale and a zero, or lists of them and then their axis."""
        tensor = schema.TensorT(shape=list(shape), name=f"t{len(self.own.tensors)}", isVariable=is_state)
        tensor.type = getattr(schema.TensorType, TYPES.get(str(dtype), "STRING"))
        if grid:
            scale, zero, axis = (*grid, 0)[:3]
            tensor.quantization = schema.QuantizationParametersT(
                scale=np.ravel(scale).tolist(), zeroPoint=np.ravel(zero).tolist(), quantizedDimension=axis
            )
        if data is not None:
            tensor.buffer = len(self.file.model.buffers)
            self.file.model.buffers.append(schema.BufferT(data=np.frombuffer(as_bytes(data), np.uint8)))
        self.own.tensors.append(tensor)
        return len(self.own.tensors) - 1

    def input(self, array, grid=None):
        self.feeds.append(array)
        self.own.inputs.append(self.tensor(array.dtype, array.shape, grid=grid))
        return self.own.inputs[-1]

    def constant(self, array, grid=None):
        return self.tensor(array.dtype, array.shape, grid=grid, data=array)

    def op(self, name, inputs, outputs=("float32",), options=None, custom=None):
        """An output is a type, or a tensor that was added before."""
        code = schema.OperatorCodeT(builtinCode=getattr(schema.BuiltinOperator, name, 32))
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        # LiteRT has no kernel for the first version of this one.
        code.version = 2 if name == "BROADCAST_TO" else 1
        if not hasattr(schema.BuiltinOperator, name):
            code.customCode = name
        self.file.model.operatorCodes.append(code)
        outputs = [self.tensor(output) if isinstance(output, str) else output for output in outputs]
        operator = schema.OperatorT(inputs=inputs, outputs=outputs, customOptions=custom)
        operator.opcodeIndex = len(self.file.model.operatorCodes) - 1
        kind = type(options).__name__.removesuffix("T")
        if hasattr(schema.BuiltinOptions, kind):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind)
            operator.builtinOptions = options
        elif options:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind)
            operator.builtinOptions2 = options
        self.own.operators.append(operator)
        return outputs

    def gives(self, outputs):
        self.own.outputs = list(outputs)


class File:
    def __init__(self):
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
        self.main = self.graph()

    def graph(self):
        self.model.subgraphs.append(schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[]))
        return Graph(self, self.model.subgraphs[-1])

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path):
        path.write_bytes(self.bytes())
        return path


def options(kind, **fields):
    return getattr(schema, f"{kind}OptionsT")(**fields)


def open_in_litert(content, kernels="BUILTIN_REF"):
    resolver = litert.OpResolverType[kernels]
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    return interpreter


def call(interpreter, feeds):
    for tensor, value in zip(interpreter.get_input_details(), feeds, strict=True):
        interpreter.set_tensor(tensor["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(tensor["index"]) for tensor in interpreter.get_output_details()]


def in_litert(file, kernels="BUILTIN_REF"):
    return call(open_in_litert(file.bytes(), kernels), file.main.feeds)
