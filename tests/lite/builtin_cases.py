"""A seeded case for each builtin op of TensorFlow Lite. A case fills the main graph of a file."""

import numpy as np
from lite_files import options

CASES = {}
SAME, VALID = 0, 1


class Draw:
    """Adds random tensors to a graph."""

    def __init__(self, graph, seed):
        self.graph, self.rng = graph, np.random.default_rng(seed)

    def numbers(self, *shape, low=-2.0, high=2.0):
        return self.rng.uniform(low, high, shape).astype("float32")

    def floats(self, *shape, **bounds):
        return self.graph.input(self.numbers(*shape, **bounds))

    def positive(self, *shape):
        return self.floats(*shape, low=0.1)

    def ints(self, *shape, low=-9, high=9):
        return self.graph.input(self.rng.integers(low, high, shape).astype("int32"))

    def bools(self, *shape):
        return self.graph.input(np.asarray(self.rng.random(shape) < 0.5))

    def weights(self, *shape):
        return self.graph.constant(self.numbers(*shape, low=-0.7, high=0.7))

    def fixed(self, value, dtype="int32"):
        return self.graph.constant(np.array(value, dtype))

    def state(self, *shape):
        return self.graph.tensor(shape=shape, is_state=True)

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.one_of(False, True)

    def activation(self):
        return {"fusedActivationFunction": self.one_of(0, 1, 2, 3)}

    def window(self):
        steps = {"strideH": self.one_of(1, 2), "strideW": self.one_of(1, 3)}
        return {"padding": self.one_of(SAME, VALID), **steps, **self.activation()}

    def dilations(self):
        return {"dilationHFactor": self.one_of(1, 2), "dilationWFactor": self.one_of(1, 3)}


def single(names, make, outputs="float32", variant=""):
    """Cases of one op each. `make` gives the inputs, and then the options if there are any."""

    def case_of(name):
        def case(r):
            *inputs, last = make(r)
            own = None if isinstance(last, int) else last
            inputs += [] if own else [last]
            r.graph.gives(r.graph.op(name, inputs, outputs.split(), own))

        return case

    CASES.update({f"{name} {variant}".strip(): case_of(name) for name in names.split()})


def several(names):
    """A case that builds its graph by itself."""
    return lambda case: CASES.setdefault(names, case)


single(
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN SIN "
    "SQUARE TANH ZEROS_LIKE LOG_SOFTMAX",
    lambda r: [r.floats(3, 5, low=-8, high=8)],
)
single("LOG RSQRT SQRT", lambda r: [r.positive(3, 5)])
single("FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM SQUARED_DIFFERENCE", lambda r: [r.floats(3, 4), r.floats(4)])
single("ATAN2 STABLEHLO_ADD STABLEHLO_MAXIMUM", lambda r: [r.floats(3, 4), r.floats(3, 4)])
single("STABLEHLO_MINIMUM STABLEHLO_MULTIPLY ADD_N", lambda r: [r.floats(3, 4), r.floats(3, 4)])
single("FLOOR_DIV FLOOR_MOD DIV", lambda r: [r.ints(3, 4), r.fixed([3, -2, 5, -4])], "int32", "of integers")
single("POW", lambda r: [r.positive(3, 4), r.floats(4)])
for kind in ("Add", "Div", "Mul", "Sub"):
    single(kind.upper(), lambda r, kind=kind: [r.floats(3, 4), r.floats(4), options(kind, **r.activation())])
single(
    "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    lambda r: [r.ints(4, 5, low=0, high=3), r.ints(5, low=0, high=3)],
    "bool",
)
single("LOGICAL_AND LOGICAL_OR", lambda r: [r.bools(3, 4), r.bools(4)], "bool")
single("LOGICAL_NOT", lambda r: [r.bools(3, 4)], "bool")
single("BITWISE_XOR", lambda r: [r.ints(3, 4), r.ints(4)], "int32")
single("RIGHT_SHIFT", lambda r: [r.ints(3, 4, low=-99, high=99), r.ints(4, low=0, high=5)], "int32")
single("SELECT", lambda r: [r.bools(3), r.floats(3, 4), r.floats(3, 4)])
single("SELECT_V2", lambda r: [r.bools(4), r.floats(3, 4), r.floats(1)])
single("CAST", lambda r: [r.floats(3, 4, low=-9, high=9)], "int32")
single("GELU", lambda r: [r.floats(3, 4), options("Gelu", approximate=r.flag())])
single("LEAKY_RELU", lambda r: [r.floats(3, 4), options("LeakyRelu", alpha=r.one_of(0.1, 1.5))])
single("PRELU", lambda r: [r.floats(1, 3, 4, 2), r.weights(1, 1, 2)])
single("SOFTMAX", lambda r: [r.floats(2, 3, 4), options("Softmax", beta=r.one_of(1.0, 0.3))])
single("FAKE_QUANT", lambda r: [r.floats(3, 4), options("FakeQuant", min=-1.0, max=1.3, numBits=8)])
single("BUCKETIZE", lambda r: [r.floats(3, 4), options("Bucketize", boundaries=[-1.0, 0.0, 0.5])], "int32")

single(
    "MEAN REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    lambda r: [r.floats(2, 3, 4), r.fixed(r.one_of([0, -1], [1])), options("Reducer", keepDims=r.flag())],
)
single(
    "REDUCE_ALL REDUCE_ANY",
    lambda r: [r.bools(6, 2), r.fixed([1]), options("Reducer", keepDims=r.flag())],
    "bool",
)
for kind in ("Max", "Min"):
    single(
        f"ARG_{kind.upper()}",
        lambda r, kind=kind: [
            r.floats(3, 4),
            r.fixed([r.one_of(0, -1)]),
            options(f"Arg{kind}", outputType=2),
        ],
        "int32",
    )
single(
    "CUMSUM", lambda r: [r.floats(3, 4), r.fixed(1), options("Cumsum", exclusive=r.flag(), reverse=r.flag())]
)
single("TOPK_V2", lambda r: [r.floats(3, 6), r.fixed(3)], "float32 int32")
single("UNIQUE", lambda r: [r.ints(12, low=0, high=5), options("Unique", idxOutType=2)], "int32 int32")
single("SEGMENT_SUM", lambda r: [r.floats(4, 3), r.fixed([0, 0, 1, 2])])
single(
    "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
    lambda r: [r.floats(4, 3), r.fixed([2, 0, 1, 2]), r.fixed(3)],
)

single("SHAPE", lambda r: [r.floats(2, 3), options("Shape", outType=2)], "int32")
single("RANK", lambda r: [r.floats(2, 3)], "int32")
single("RESHAPE", lambda r: [r.floats(2, 6), r.fixed([3, -1])])
single("RESHAPE", lambda r: [r.floats(2, 6), options("Reshape", newShape=[-1, 4])], variant="by its option")
single("SQUEEZE", lambda r: [r.floats(1, 3, 1), options("Squeeze", squeezeDims=r.one_of([], [-1]))])
single("EXPAND_DIMS", lambda r: [r.floats(2, 3), r.fixed(r.one_of(0, -1))])
single("TRANSPOSE", lambda r: [r.floats(2, 3, 4), r.fixed([-1, 0, 1])])
single("BROADCAST_TO", lambda r: [r.floats(3, 1), r.fixed([2, 3, 4])])
single("BROADCAST_ARGS", lambda r: [r.ints(1, low=1), r.fixed([2, 3, 1])], "int32")
single("TILE", lambda r: [r.floats(2, 3), r.fixed([2, 3])])
single("FILL", lambda r: [r.fixed([2, 3]), r.floats()])
single("RANGE", lambda r: [r.ints(high=0), r.ints(low=1), r.fixed(2)], "int32")
single("CONCATENATION", lambda r: [r.floats(2, 3), r.floats(2, 1), options("Concatenation", axis=-1)])
single(
    "PACK", lambda r: [r.floats(2, 3), r.floats(2, 3), options("Pack", valuesCount=2, axis=r.one_of(0, 2))]
)
single("UNPACK", lambda r: [r.floats(3, 2), options("Unpack", num=2, axis=1)], "float32 float32")
single("SPLIT", lambda r: [r.fixed(1), r.floats(2, 4), options("Split", numSplits=2)], "float32 float32")
single(
    "SPLIT_V",
    lambda r: [r.floats(2, 5), r.fixed([2, -1]), r.fixed(1), options("SplitV", numSplits=2)],
    "float32 float32",
)
single("SLICE", lambda r: [r.floats(3, 5), r.fixed([1, 2]), r.fixed([-1, 2])])
single(
    "STRIDED_SLICE",
    lambda r: [
        r.floats(4, 5, 6),
        *map(r.fixed, ([1, 4, 0], [3, 0, 5], [1, -2, 2])),
        options(
            "StridedSlice", beginMask=r.one_of(0, 2), endMask=r.one_of(0, 6), shrinkAxisMask=r.one_of(0, 1)
        ),
    ],
)
single("DYNAMIC_UPDATE_SLICE", lambda r: [r.floats(4, 5), r.floats(2, 2), r.ints(2, low=-1, high=6)])
single("REVERSE_V2", lambda r: [r.floats(3, 4), r.fixed([1])])
single(
    "REVERSE_SEQUENCE",
    lambda r: [r.floats(3, 4, 2), r.ints(3, low=1, high=5), options("ReverseSequence", seqDim=1)],
)
single("PAD", lambda r: [r.floats(2, 3), r.fixed([[0, 1], [2, 1]])])
single("PADV2", lambda r: [r.floats(2, 3), r.fixed([[0, 1], [2, 1]]), r.weights()])
single(
    "MIRROR_PAD",
    lambda r: [r.floats(3, 4), r.fixed([[1, 2], [2, 0]]), options("MirrorPad", mode=r.one_of(0, 1))],
)
single("DILATE", lambda r: [r.floats(2, 3), r.fixed([2, 3]), r.weights()])
single(
    "GATHER", lambda r: [r.floats(3, 4), r.ints(2, 2, low=0, high=3), options("Gather", axis=r.one_of(0, 1))]
)
single("GATHER_ND", lambda r: [r.floats(3, 4, 2), r.ints(5, 2, low=0, high=3)])
single("EMBEDDING_LOOKUP", lambda r: [r.ints(5, low=0, high=4), r.weights(4, 3)])
single("SCATTER_ND", lambda r: [r.ints(5, 1, low=0, high=4), r.floats(5, 2), r.fixed([4, 2])])
single(
    "SPARSE_TO_DENSE",
    lambda r: [
        r.fixed([[0, 1], [2, 0]]),
        r.fixed([3, 2]),
        r.floats(2),
        r.weights(),
        options("SparseToDense"),
    ],
)
single(
    "ONE_HOT",
    lambda r: [r.ints(5, low=-1, high=4), r.fixed(3), r.weights(), r.weights(), options("OneHot", axis=-1)],
)
single("WHERE", lambda r: [r.bools(3, 4)], "int64")
single("MATRIX_DIAG", lambda r: [r.floats(2, 3)])
single("MATRIX_SET_DIAG", lambda r: [r.floats(2, 3, 4), r.floats(2, 3)])

single("DEPTH_TO_SPACE", lambda r: [r.floats(1, 2, 3, 8), options("DepthToSpace", blockSize=2)])
single("SPACE_TO_DEPTH", lambda r: [r.floats(1, 2, 4, 3), options("SpaceToDepth", blockSize=2)])
single("SPACE_TO_BATCH_ND", lambda r: [r.floats(1, 3, 4, 2), r.fixed([2, 2]), r.fixed([[1, 0], [0, 2]])])
single("BATCH_TO_SPACE_ND", lambda r: [r.floats(4, 2, 3, 2), r.fixed([2, 2]), r.fixed([[1, 0], [0, 2]])])
for kind, name in (("Bilinear", "BILINEAR"), ("NearestNeighbor", "NEAREST_NEIGHBOR")):
    for sampling in ("alignCorners", "halfPixelCenters"):
        single(
            f"RESIZE_{name}",
            lambda r, kind=kind, sampling=sampling: [
                r.floats(1, 4, 5, 2),
                r.fixed([r.one_of(3, 9), r.one_of(4, 10)]),
                options(f"Resize{kind}", **{sampling: r.flag()}),
            ],
            variant=sampling,
        )
single(
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    lambda r: [r.floats(2, 7, 8, 3), options("Pool2D", filterHeight=3, filterWidth=2, **r.window())],
)
single("L2_NORMALIZATION", lambda r: [r.floats(2, 3, 4), options("L2Norm")])
single(
    "LOCAL_RESPONSE_NORMALIZATION",
    lambda r: [
        r.floats(1, 2, 3, 8),
        options("LocalResponseNormalization", radius=2, bias=1, alpha=0.3, beta=0.7),
    ],
)
single(
    "CONV_2D",
    lambda r: [
        r.floats(2, 9, 10, 4),
        r.weights(6, 3, 2, r.one_of(4, 2)),
        r.weights(6),
        options("Conv2D", **r.window(), **r.dilations()),
    ],
)
single(
    "DEPTHWISE_CONV_2D",
    lambda r: [
        r.floats(2, 9, 10, 3),
        r.weights(1, 3, 2, 6),
        r.weights(6),
        options("DepthwiseConv2D", depthMultiplier=2, **r.window(), **r.dilations()),
    ],
)
single(
    "TRANSPOSE_CONV",
    lambda r: [
        r.fixed([1, r.one_of(7, 8), 9, 2]),
        r.weights(2, 3, 4, 3),
        r.floats(1, 4, 3, 3),
        r.weights(2),
        options("TransposeConv", padding=SAME, strideH=2, strideW=3, **r.activation()),
    ],
)
single(
    "CONV_3D",
    lambda r: [
        r.floats(1, 5, 7, 8, 2),
        r.weights(2, 3, 2, 2, 3),
        r.weights(3),
        options("Conv3D", strideD=r.one_of(1, 2), **r.window(), **r.dilations()),
    ],
)
single(
    "CONV_3D_TRANSPOSE",
    lambda r: [
        r.fixed([1, 4, 3, 9, 2]),
        r.weights(2, 3, 3, 2, 3),
        r.floats(1, 2, 3, 3, 3),
        r.weights(2),
        options("Conv3D", padding=SAME, strideD=2, strideH=1, strideW=3, **r.activation()),
    ],
)
single(
    "FULLY_CONNECTED",
    lambda r: [
        r.floats(2, 3, 4),
        r.weights(5, 4),
        r.one_of(r.weights(5), -1),
        options("FullyConnected", keepNumDims=r.flag(), **r.activation()),
    ],
)
single(
    "BATCH_MATMUL",
    lambda r: [r.floats(2, 3, 3), r.floats(3, 3), options("BatchMatMul", adjX=r.flag(), adjY=r.flag())],
)


def boxes(r, count):
    corners = r.numbers(count, 2, low=0, high=1)
    return r.graph.input(np.concatenate([corners, corners + r.numbers(count, 2, low=0.3, high=1)], 1))


def limits(r):
    return [r.fixed(4), r.fixed(0.4, "float32"), r.fixed(0.2, "float32")]


single("NON_MAX_SUPPRESSION_V4", lambda r: [boxes(r, 9), r.positive(9), *limits(r)], "int32 int32")
single(
    "NON_MAX_SUPPRESSION_V5",
    lambda r: [boxes(r, 9), r.positive(9), *limits(r), r.fixed(0, "float32")],
    "int32 float32 int32",
)


def rnn_weights(r):
    return [r.weights(5, 4), r.weights(5, 5), r.weights(5), r.state(2, 5)]


def lstm_weights(r, outputs):
    """The 17 weights of a direction. There is a projection unless it has as many outputs as cells."""
    has_input_gate, has_peepholes = r.flag(), r.flag()

    def of_gates(*shape):
        return [r.weights(*shape) if has_input_gate else -1, *(r.weights(*shape) for _ in range(3))]

    peepholes = of_gates(5)[:3] if has_peepholes else [-1] * 3
    projection = [r.weights(outputs, 5), r.weights(outputs)] if outputs != 5 else [-1, -1]
    return [*of_gates(5, 4), *of_gates(5, outputs), *peepholes, *of_gates(5), *projection]


def lstm_options(r, kind, **more):
    return options(kind, fusedActivationFunction=r.one_of(4, 4, 1), cellClip=r.one_of(0.0, 0.5, 10.0), **more)


def one_way_lstm(r):
    outputs = r.one_of(5, 3)
    return [*lstm_weights(r, outputs), r.state(2, outputs), r.state(2, 5)]


def sequence(r, is_time_major):
    return r.floats(3, 2, 4) if is_time_major else r.floats(2, 3, 4)


def two_way_lstm(r):
    is_time_major = r.flag()
    weights = [*lstm_weights(r, 5), *lstm_weights(r, 5)]
    own = lstm_options(r, "BidirectionalSequenceLSTM", timeMajor=is_time_major)
    return [sequence(r, is_time_major), *weights, *(r.state(2, 5) for _ in range(4)), *[-1] * 9, own]


single("RNN", lambda r: [r.floats(2, 4), *rnn_weights(r), options("RNN", fusedActivationFunction=4)])
single("LSTM", lambda r: [r.floats(2, 4), *one_way_lstm(r), lstm_options(r, "LSTM")])
single("BIDIRECTIONAL_SEQUENCE_LSTM", two_way_lstm, "float32 float32")
for major in (False, True):
    single(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        lambda r, major=major: [
            sequence(r, major),
            *rnn_weights(r),
            options("SequenceRNN", timeMajor=major, **r.activation()),
        ],
        variant=f"time_major={major}",
    )
    single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        lambda r, major=major: [
            sequence(r, major),
            *one_way_lstm(r),
            lstm_options(r, "UnidirectionalSequenceLSTM", timeMajor=major),
        ],
        variant=f"time_major={major}",
    )
single(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    lambda r: [
        sequence(r, False),
        *rnn_weights(r),
        *rnn_weights(r),
        *[-1] * 3,
        options("BidirectionalSequenceRNN", mergeOutputs=True, fusedActivationFunction=4),
    ],
)
single(
    "SVDF",
    lambda r: [
        r.floats(2, 4),
        *(r.weights(6, 4), r.weights(6, 5), r.weights(3), r.state(2, 30)),
        options("SVDF", rank=2, **r.activation()),
    ],
)


@several("QUANTIZE DEQUANTIZE")
def rounding(r):
    g = r.graph
    dtype, zero = r.one_of(("int8", -3), ("uint8", 120), ("int16", 0))
    integers = g.op("QUANTIZE", [r.floats(3, 4)], [g.tensor(dtype, grid=(0.013, zero))])
    g.gives(g.op("DEQUANTIZE", integers) + integers)


@several("RFFT2D COMPLEX_ABS IMAG REAL")
def spectrum(r):
    g = r.graph
    result = g.op("RFFT2D", [r.floats(2, 4, 8), r.fixed([4, 8])], ["complex64"])
    g.gives(g.op(name, result)[0] for name in ("COMPLEX_ABS", "IMAG", "REAL"))


def graph_of(r, name, *samples):
    """A further graph, which applies one op to its inputs."""
    graph = r.graph.file.graph()
    graph.gives(graph.op(name, [graph.input(sample) for sample in samples], [graph.tensor(shape=[3])]))


@several("IF")
def branch(r):
    for name in ("SIN", "COS"):
        graph_of(r, name, r.numbers(3))
    own = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    r.graph.gives(r.graph.op("IF", [r.bools(1), r.floats(3)], options=own))


@several("STABLEHLO_COMPOSITE")
def composite(r):
    graph_of(r, "TANH", r.numbers(3))
    own = options("StableHLOComposite", name="my.op", decompositionSubgraphIndex=1, compositeAttributes=[0])
    r.graph.gives(r.graph.op("STABLEHLO_COMPOSITE", [r.floats(3)], options=own))


@several("WHILE")
def loop(r):
    test, body = r.graph.file.graph(), r.graph.file.graph()
    count, _ = test.input(np.int32(0)), test.input(r.numbers(3))
    test.gives(test.op("LESS", [count, test.constant(np.int32(4))], ["bool"]))
    count, x = body.input(np.int32(0)), body.input(r.numbers(3))
    body.gives(body.op("ADD", [count, body.constant(np.int32(1))], ["int32"]) + body.op("SIN", [x]))
    own = options("While", condSubgraphIndex=1, bodySubgraphIndex=2)
    r.graph.gives(r.graph.op("WHILE", [r.ints(low=0, high=6), r.floats(3)], ["int32", "float32"], own))


def variable(graph):
    return graph.op("VAR_HANDLE", [], ["resource"], options("VarHandle", container="", sharedName="total"))


@several("CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE")
def running_total(r):
    g, start = r.graph, r.graph.file.graph()
    start.op("ASSIGN_VARIABLE", [*variable(start), start.constant(r.numbers(3))], [])
    g.op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    handle = variable(g)
    total = g.op("ADD", [*g.op("READ_VARIABLE", handle, [g.tensor(shape=[3])]), r.floats(3)])
    g.op("ASSIGN_VARIABLE", handle + total, [])
    g.gives(total)


@several("HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE")
def table(r):
    g = r.graph
    handle = g.op("HASHTABLE", [], ["resource"], options("Hashtable", tableId=1, keyDtype=5, valueDtype=4))
    g.op("HASHTABLE_IMPORT", [*handle, r.fixed(["a", "bc", "d"], object), r.fixed([7, 8, 9], "int64")], [])
    words = g.input(r.rng.choice(["a", "bc", "d", "other"], 6))
    found = g.op("HASHTABLE_FIND", [*handle, words, r.fixed([-1], "int64")], ["int64"])
    g.gives(found + g.op("HASHTABLE_SIZE", handle, ["int64"]))
