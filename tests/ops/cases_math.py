import numpy as np
import tensorflow as tf
from op_case import ANY_RANK, by_position, case, cases, raw

EDGES = np.float32([0.0, -0.0, 0.5, -1.5, 2.5, 1e-9, -1e-9, 30, -30, np.inf, -np.inf, np.nan])
INTEGERS = (np.int8, np.uint8, np.int16, np.int32, np.int64)


def each(ops, make, **settings):
    for op in ops.split():
        case(lambda r, op=op: make(r, op), name=op, **settings)


def pair(r, make):
    return [make(*shape) for shape in r.broadcasting()]


each(
    "Abs Neg Floor Ceil Round Rint Square Exp Expm1 Sin Cos Atan Sinh Cosh Tanh Asinh Erf Erfc Sigmoid Relu "
    "Relu6 Elu Selu Softplus Softsign Reciprocal Inv",
    lambda r, op: (by_position(op), 3 * r.floats(*r.shape())),
    shapes=("any",),
)
each("Sqrt Rsqrt Log Log1p Acosh", lambda r, op: (by_position(op), r.between(1, 9, 7)), shapes=("open",))
each("Asin Acos Atanh Tan", lambda r, op: (by_position(op), r.between(-1, 1, 7)), shapes=("open",))
each("IsNan IsInf IsFinite Sign", lambda r, op: (by_position(op), EDGES), shapes=("open",), draws=1)
each(
    "Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateDiv TruncateMod Minimum Maximum "
    "SquaredDifference Atan2 Less LessEqual Greater GreaterEqual",
    lambda r, op: (by_position(op), *pair(r, r.floats)),
    **ANY_RANK,
)
each(
    "Equal NotEqual DivNoNan MulNoNan Xdivy Xlogy Xlog1py",
    lambda r, op: (by_position(op), *pair(r, lambda *shape: r.ints(0, 2, *shape, dtype=np.float32))),
)
each("LogicalAnd LogicalOr", lambda r, op: (by_position(op), *pair(r, r.bools)))


def integers(r, op):
    dtype = r.pick(*INTEGERS)
    return by_position(op), r.ints(-100, 100, 4, 5, dtype=dtype), r.ints(-2, 70, 5, dtype=dtype)


each("BitwiseAnd BitwiseOr BitwiseXor", integers, opset=18, draws=5, shapes=("open",))
each("LeftShift RightShift", integers, draws=8, shapes=("open",))

for dtype in (*INTEGERS, np.uint16, np.uint32, np.uint64, np.float16, np.float64):

    @case(name=f"arithmetic_{np.dtype(dtype)}", shapes=("open",), draws=1)
    def arithmetic(r, dtype=dtype):
        def function(x, y):
            plain = x + y, x - y, x * y, x // y, x % y, tf.maximum(x, y), tf.minimum(x, y), x < y, x == y
            moved = tf.where(x > y, x, y), tf.pad(x, [[1, 0], [0, 2]]), tf.concat([x, x], 1), tf.transpose(x)
            return (
                plain,
                moved,
                tf.reduce_max(x, 1),
                tf.reduce_sum(x, 0),
                tf.argmax(x, 1),
                tf.cast(x, tf.float32),
            )

        low = 0 if np.dtype(dtype).kind == "u" else -9
        return function, r.ints(low, 9, 4, 6, dtype=dtype), r.choice([low or 2, 3, 7], 6).astype(dtype)


@case(draws=1, shapes=("open",))
def large_integers_stay_exact(r):
    def function(x, y):
        each_pair = (
            x // y,
            x % y,
            tf.truncatemod(x, y),
            tf.maximum(x, y),
            tf.minimum(x, y),
            tf.abs(x),
            tf.sign(x),
        )
        along = tf.reduce_sum(x), tf.reduce_max(x), tf.reduce_min(x), tf.cumsum(x), tf.argmax(x)
        return each_pair, along, tf.reduce_prod(y[:2]), tf.clip_by_value(x, -(2**40), 2**40)

    x = np.int64([2**60 + 1, -(2**58) - 3, 2**31 + 5, 2**60 + 3, 3, 2**32 - 1, -(2**31) - 7, 9])
    return function, x, np.int64([2**28 + 1, -(2**29) - 1, 7, 2**55 + 1, 2**31 + 9, 5, -3, 2**32 + 1])


@case(draws=1, shapes=("open",), atol=0)
def tails_keep_their_digits(r):
    return (
        lambda x, y: (tf.math.log1p(x), tf.math.expm1(x), tf.math.erfc(y)),
        EDGES[5:7],
        np.float32([3, 5, 8]),
    )


@case(draws=1)
def constants_fold_as_tensorflow_computes(r):
    def function(x):
        a, b = tf.constant([-7, 7, 5, -1]), tf.constant([2, -2, 5, 3])
        c = tf.constant([[-2.5, 0.5, 1.5], [3.0, -0.25, 9.0]])
        ints = (
            a // b,
            a % b,
            tf.truncatediv(a, b),
            a**2,
            tf.reduce_mean(a),
            tf.range(9, 2, -3),
            tf.where(a > b),
        )
        floats = (
            tf.round(c),
            tf.sign(c),
            tf.exp(c),
            c % 2.0,
            tf.reduce_prod(c, 0),
            tf.cast(c, tf.int32),
            tf.tanh(c),
        )
        moved = tf.tile(c, [2, 2]), tf.pad(c, [[1, 0], [0, 2]]), tf.gather(c, [2, 0], axis=1), c[::-1, 1::2]
        return x, ints, floats, moved

    return function, r.floats(2)


def reduction(r, op, make):
    shape = r.shape()
    axes = [r.pick(axis, axis - len(shape)) for axis in range(len(shape)) if r.flag()]
    keep = r.flag()
    return lambda x: (op(x, axes, keep), op(x, None, keep)), make(*shape)


cases(
    ANY_RANK | {"draws": 4},
    reduce_sum=lambda r: reduction(r, tf.reduce_sum, r.floats),
    reduce_mean=lambda r: reduction(r, tf.reduce_mean, r.floats),
    reduce_mean_of_ints=lambda r: reduction(r, tf.reduce_mean, lambda *shape: r.ints(-9, 9, *shape)),
    reduce_prod=lambda r: reduction(r, tf.reduce_prod, r.floats),
    reduce_min=lambda r: reduction(r, tf.reduce_min, r.floats),
    reduce_max=lambda r: reduction(r, tf.reduce_max, r.floats),
    reduce_all=lambda r: reduction(r, tf.reduce_all, r.bools),
    reduce_any=lambda r: reduction(r, tf.reduce_any, r.bools),
    euclidean_norm=lambda r: reduction(r, tf.math.reduce_euclidean_norm, r.floats),
)


def accumulation(r, op):
    axis, exclusive, reverse = r.int(-3, 2), r.flag(), r.flag()
    return lambda x: op(x, axis, exclusive, reverse), r.ints(-2, 2, *r.shape(3, high=7), dtype=np.float32)


cases(
    {"draws": 4},
    cumsum=lambda r: accumulation(r, tf.cumsum),
    cumprod=lambda r: accumulation(r, tf.math.cumprod),
    cast=lambda r: (
        lambda x: [tf.cast(x, t) for t in ("int32", "bool", "float16", "float64")],
        9 * r.floats(6),
    ),
)
cases(
    ANY_RANK,
    softmax=lambda r: (lambda x: (tf.nn.softmax(x), tf.nn.log_softmax(x)), r.floats(*r.shape())),
    arg_extremes=lambda r: (lambda x: (tf.argmax(x, -1), tf.argmin(x, 0, tf.int32)), r.ints(0, 2, 4, 5)),
    select=lambda r: (raw("Select", "condition", "x", "y"), r.bools(3), r.floats(3, 3), r.floats(3, 3)),
    select_v2=lambda r: (tf.where, r.bools(4), r.bools(3, 1), r.bools(3, 4)),
    top_k=lambda r: (lambda x, k: tf.math.top_k(x, k), r.ints(0, 3, 2, 7), np.int32(r.int(1, 7))),
    batch_matmul=lambda r: (
        raw("BatchMatMulV2", "x", "y", adj_y=True),
        r.floats(2, 1, 3, 4),
        r.floats(5, 2, 4),
    ),
    einsum=lambda r: (lambda a, b: tf.einsum("...ij,kj->...ki", a, b), r.floats(2, 3, 4), r.floats(5, 4)),
)
cases(
    nothing_reduces_to_the_neutral=lambda r: (
        lambda x: (
            [op(x, 0) for op in (tf.reduce_sum, tf.reduce_prod, tf.reduce_max)] + [tf.reduce_all(x > 0)]
        ),
        r.floats(0, 3),
    ),
    reduce_along_a_fed_axis=lambda r: (tf.reduce_sum, r.floats(2, 3, 4), np.int32(r.int(-3, 2))),
    logical_not=lambda r: (tf.logical_not, r.bools(5)),
    invert=lambda r: (tf.bitwise.invert, r.ints(-100, 100, 5, dtype=r.pick(*INTEGERS))),
    leaky_relu=lambda r: (lambda x: tf.nn.leaky_relu(x, 0.3), r.floats(9)),
    power=lambda r: (lambda x, y: (x**y, x**2.0, (-x) ** 3.0), r.between(0.1, 3, 6), r.floats(6)),
    atan2_on_the_axes=lambda r: (
        tf.atan2,
        np.float32([[0], [-0.0], [1], [-1]]),
        np.float32([0, -0.0, 1, -1]),
    ),
    add_n=lambda r: (lambda x, y: tf.add_n([x, y, x]), r.floats(3), r.floats(3)),
    bias_add=lambda r: (
        lambda x, b: (
            tf.nn.bias_add(x, b),
            tf.nn.bias_add(x, b, "NCHW"),
            tf.raw_ops.BiasAddV1(value=x, bias=b),
        ),
        r.floats(2, 3, 4, 3),
        r.floats(3),
    ),
    clip=lambda r: (by_position("ClipByValue"), r.floats(9), np.float32(-0.5), np.float32(0.7)),
    bucketize=lambda r: (raw("Bucketize", "input", boundaries=[-1.0, 0.0, 2.0]), r.ints(-3, 3, 2, 6)),
    search_sorted=lambda r: (
        lambda x, y: (tf.searchsorted(x, y), tf.searchsorted(x, y, "right")),
        np.sort(r.ints(0, 5, 2, 6)),
        r.ints(0, 5, 2, 4),
    ),
    l2_loss=lambda r: (tf.nn.l2_loss, r.floats(3, 4)),
    cross_entropy=lambda r: (
        by_position("SoftmaxCrossEntropyWithLogits"),
        r.floats(3, 4),
        r.between(0, 1, 3, 4),
    ),
    sparse_cross_entropy=lambda r: (
        by_position("SparseSoftmaxCrossEntropyWithLogits"),
        r.floats(3, 4),
        r.ints(0, 3, 3),
    ),
    nth_element=lambda r: (raw("NthElement", "input", n=2, reverse=r.flag()), r.floats(3, 6)),
    in_top_k=lambda r: (
        lambda x, y: tf.math.in_top_k(y, x, 2),
        r.ints(0, 3, 9, 4, dtype="f"),
        r.ints(0, 4, 9),
    ),
    unique=lambda r: (lambda x: (tf.unique(x), tf.unique_with_counts(x, tf.int64)), r.ints(0, 5, 12)),
    list_diff=lambda r: (by_position("ListDiff"), r.ints(0, 5, 9), r.ints(0, 5, 3)),
    matmul=lambda r: (
        raw("MatMul", "a", "b", transpose_a=r.flag(), transpose_b=r.flag()),
        *r.floats(2, 4, 4),
    ),
    old_batch_matmul=lambda r: (
        raw("BatchMatMul", "x", "y", adj_x=True),
        r.floats(2, 4, 3),
        r.floats(2, 4, 5),
    ),
    widening_matmul=lambda r: (
        raw("BatchMatMulV3", "x", "y", Tout=tf.int32),
        *r.ints(-99, 99, 2, 3, 3, dtype="b"),
    ),
    cross=lambda r: (tf.linalg.cross, r.floats(4, 3), r.floats(4, 3)),
    determinant=lambda r: (tf.linalg.det, r.floats(2, 3, 3)),
    inverse=lambda r: (
        raw("MatrixInverse", "input", adjoint=r.flag()),
        r.floats(2, 4, 4) + 4 * np.eye(4, dtype="f")[::-1],
    ),
    band_part=lambda r: (tf.linalg.band_part, r.floats(2, 4, 5), r.ints(-1, 2), r.ints(-1, 2)),
    diag=lambda r: (
        lambda x: (y := tf.linalg.tensor_diag(x), tf.linalg.tensor_diag_part(y + 1)),
        r.floats(2, 3),
    ),
    main_diagonal=lambda r: (
        lambda x: (
            y := tf.raw_ops.MatrixDiagPart(input=x),
            tf.raw_ops.MatrixDiag(diagonal=y),
            by_position("MatrixSetDiag")(x, -y),
        ),
        r.floats(2, 3, 4),
    ),
)
cases(
    {"opset": 16},
    bincount=lambda r: (raw("Bincount", "arr", size=5, weights=np.float32([])), r.ints(0, 6, 12)),
    dense_bincount=lambda r: (
        raw("DenseBincount", "input", "weights", size=4),
        r.ints(0, 5, 3, 6),
        r.floats(3, 6),
    ),
    histogram=lambda r: (lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 5), r.floats(30)),
)


@case(draws=10)
def diagonals(r):
    low = r.int(-2, 2)
    k, align = (
        r.pick([low], [low, r.int(low, 2) + 1]),
        r.pick("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"),
    )
    rows, columns = r.shape(2, 4, 6)

    def function(x):
        x = tf.ensure_shape(x, [2, rows, columns])
        part = tf.linalg.diag_part(x, k=k, padding_value=9.0, align=align)
        old = tf.raw_ops.MatrixDiagPartV2(input=x, k=k, padding_value=1.0)
        sized = {"k": k, "num_rows": rows, "num_cols": columns, "padding_value": 7.0}
        rebuilt = tf.linalg.diag(part, align=align, **sized), tf.raw_ops.MatrixDiagV2(diagonal=old, **sized)
        return part, old, rebuilt, tf.linalg.set_diag(x, -part, k=k, align=align), tf.linalg.diag(x[0], k=low)

    return function, r.floats(2, rows, columns)
