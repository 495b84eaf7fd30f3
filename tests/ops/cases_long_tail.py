"""Gradients, special functions, linear systems, index arithmetic, warps and the ops of XLA."""

import numpy as np
import tensorflow as tf
from op_case import by_position, case, cases
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2


def gradient(function):
    """The gradient of a function by each argument, with other weights for each element of its result."""

    def differentiate(*args):
        with tf.GradientTape() as tape:
            tape.watch(args)
            y = function(*args)
            weights = tf.sin(tf.reshape(tf.range(tf.size(y), dtype=y.dtype), tf.shape(y)) + 1)
        return tape.gradient(y, args, weights)

    return differentiate


@case
def activation_gradients(r):
    nn = tf.nn
    functions = [nn.relu, nn.relu6, nn.leaky_relu, nn.elu, nn.selu, nn.softsign, tf.sigmoid, tf.tanh]
    of_positives = [tf.sqrt, tf.math.rsqrt, tf.math.reciprocal]

    def gradients(x, positive):
        by_name = [by_position(op)(x, positive) for op in ("SoftplusGrad", "InvGrad")]
        return [gradient(f)(x) for f in functions], [gradient(f)(positive) for f in of_positives], by_name

    return gradients, r.floats(3, 8) * 4, r.between(0.5, 3, 3, 8)


@case
def broadcast_axes(r):
    pairs = [r.broadcasting() for _ in range(6)] + [([1, 2], [1, 2]), ([1], [1, 1]), ([1, 3], [3])]
    shapes = [np.array(shape, "int32") for pair in pairs for shape in pair]
    op = by_position("BroadcastGradientArgs")
    return lambda *s: [op(*s[at : at + 2]) for at in range(0, len(s), 2)], *shapes


@case
def mirror_pad_gradient(r):
    paddings = [[r.int(0, 2), r.int(0, 2)] for _ in range(2)]
    pads = [lambda x, mode=mode: tf.pad(x, paddings, mode) for mode in ("REFLECT", "SYMMETRIC")]
    return lambda x: [gradient(pad)(x) for pad in pads], r.floats(*r.shape(2, 3, 5))


def pool_gradient(r, pool, axes):
    window, strides = r.shape(axes, 2, 3), r.shape(axes, 1, 2)
    pools = [lambda x, padding=padding: pool(x, window, strides, padding) for padding in ("VALID", "SAME")]
    # After a ReLU, many windows hold several greatest elements.
    x = np.maximum(r.floats(2, *r.shape(axes, 3, 6), 2), 0)
    return lambda x: [gradient(pool)(x) for pool in pools], x


@case
def batch_norm_gradient(r):
    mean, variance = r.floats(3), r.between(0.5, 2, 3)

    def normalise(x, scale, offset):
        return tf.compat.v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]

    return gradient(normalise), r.floats(2, 3, 4, 3), r.floats(3), r.floats(3)


case(lambda r: pool_gradient(r, tf.nn.max_pool2d, 2), name="max_pool_gradient", opset=16)
cases(
    average_pool_gradient=lambda r: pool_gradient(r, tf.nn.avg_pool2d, 2),
    average_pool_3d_gradient=lambda r: pool_gradient(r, tf.nn.avg_pool3d, 3),
    bias_gradient=lambda r: (gradient(tf.nn.bias_add), r.floats(2, 3, 4), r.floats(4)),
    concat_gradient=lambda r: (gradient(lambda *x: tf.concat(x, -1)), r.floats(2, 3), r.floats(2, 1)),
    strided_slice_gradient=lambda r: (gradient(lambda x: x[1:, None, ..., ::-2, 1]), r.floats(3, 2, 5, 3)),
)


def over_magnitudes(r, low, high):
    """Numbers of both signs, from 10 to the power `low` to 10 to the power `high`."""
    return 10 ** r.between(low, high, 60) * r.choice(np.array([-1, 1], "float32"), 60)


def in_both_precisions(*functions):
    """TensorFlow's float32 kernels lose digits near the poles, so only float64 is given negatives."""
    return lambda x: [(f(tf.abs(x)), f(tf.cast(x, tf.float64))) for f in functions]


@case
def gamma_functions(r):
    edges = np.array([0, 1, 2, -1, -2.5, 10, 1e30], "float32")
    return in_both_precisions(tf.math.lgamma, tf.math.digamma), np.append(over_magnitudes(r, -3, 3), edges)


@case
def inverse_error_functions(r):
    tails = 10 ** r.between(-30, 0, 40)
    x = np.concatenate([r.between(-1, 1, 40), 1 - tails, tails, np.array([0, 1, -1, 2], "float32")])
    return lambda x: (tf.math.erfinv(x), tf.math.ndtri(x)), x


@case
def bessel_functions(r):
    scaled = in_both_precisions(tf.math.bessel_i0e, tf.math.bessel_i1e)
    plain = in_both_precisions(tf.math.bessel_i0, tf.math.bessel_i1)
    return lambda x, y: (scaled(x), plain(y)), over_magnitudes(r, -7, 4), r.between(-60, 60, 20)


@case
def cumulative_logsumexp(r):
    options = r.int(-2, 1), r.flag(), r.flag()
    return lambda x: tf.math.cumulative_logsumexp(x, *options), r.floats(5, 7) * 60


def well_conditioned(r, *batch):
    size = r.int(1, 5)
    return r.floats(*batch, size, size) * 0.3 + 2 * np.eye(size, dtype="float32")[r.permutation(size)]


@case
def cholesky(r):
    x = well_conditioned(r, *r.shape(r.int(0, 2), 1, 3))
    # Only the lower triangle is read.
    return tf.linalg.cholesky, np.tril(x @ x.swapaxes(-1, -2))


@case
def linear_systems(r):
    x = well_conditioned(r, 2)

    def solve(x, sides):
        heavy_diagonal = x + 5 * tf.eye(tf.shape(x)[-1])
        options = [(lower, adjoint) for lower in (False, True) for adjoint in (False, True)]
        triangular = [tf.linalg.triangular_solve(heavy_diagonal, sides[0], *each) for each in options]
        return tf.linalg.solve(x, sides), tf.linalg.solve(x, sides, True), triangular

    return solve, x, r.floats(2, x.shape[-1], 3)


@case
def log_determinant(r):
    return lambda x: (tf.linalg.slogdet(x), tf.linalg.slogdet(x * 1e15)), well_conditioned(r, 3, 2)


@case
def data_formats(r):
    formats = {"src_format": "NHWC", "dst_format": r.pick("NCHW", "HWNC", "WCNH")}
    permute = by_position("DataFormatVecPermute", **formats)
    return (
        lambda axes, x: (by_position("DataFormatDimMap", **formats)(axes), permute(x), permute(x[:2, 0])),
        r.ints(-4, 3, 6),
        r.ints(0, 99, 4, 2),
    )


@case(opset=16)
def scatter_without_aliasing(r):
    add = by_position("ScatterNdNonAliasingAdd")
    return lambda x, rows, new: add(x, rows[:, None], new), r.floats(5, 3), r.ints(0, 4, 4), r.floats(4, 3)


@case
def old_blocks_and_reverse(r):
    margins, flags = [[1, 0], [r.int(0, 1)] * 2], r.bools(4).tolist()

    def rearrange(x):
        batch = by_position("SpaceToBatch", block_size=2)(x, margins)
        space = by_position("BatchToSpace", block_size=2)(batch, margins[::-1])
        return batch, space, by_position("Reverse")(x, flags)

    return rearrange, r.floats(2, 5, 4, 3)


@case
def volume_patches(r):
    ksizes, strides = ([1, *r.shape(3, 1, 2), 1] for _ in range(2))
    padding = r.pick("SAME", "VALID")
    return lambda x: tf.extract_volume_patches(x, ksizes, strides, padding), r.floats(2, 3, 4, 5, 2)


@case
def sparse_hinted_matmul(r):
    product = by_position("SparseMatMul", transpose_a=r.flag(), transpose_b=r.flag(), a_is_sparse=True)
    return product, *r.floats(2, 4, 4)


@case
def slice_update(r):
    update = by_position("TensorStridedSliceUpdate", begin_mask=2, end_mask=2, shrink_axis_mask=1)
    return lambda x, new: update(x, [1, 0], [2, 0], [1, -2], new), r.floats(3, 5, 2), r.floats(3, 2)


@case
def unravel_index(r):
    shape = np.array(r.shape(), "int32")
    positions = r.ints(0, shape.prod() - 1, 5)
    return lambda at, shape: (tf.unravel_index(at, shape), tf.unravel_index(at[0], shape)), positions, shape


@case
def projective_transform(r):
    def warp(images, transforms):
        v3 = [
            by_position("ImageProjectiveTransformV3", interpolation=method, fill_mode=mode)
            for method in ("NEAREST", "BILINEAR")
            for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
        ]
        v2 = by_position("ImageProjectiveTransformV2", interpolation="NEAREST")
        pixels = tf.cast(tf.abs(images) * 50, tf.uint8)
        return [op(images, transforms, [6, 7], 1.5) for op in v3], v2(pixels, transforms[:1], [3, 4])

    scales = np.array([2, 2, 9, 2, 2, 9, 0.03, 0.03], "float32")
    return warp, r.floats(2, *r.shape(2, 1, 6), 2), r.floats(2, 8) * scales


def compiled(function):
    """TensorFlow runs the ops of XLA only inside a compiled function."""
    return tf.function(function, jit_compile=True, autograph=False)


@case(draws=1)
def xla_products(r):
    numbers = xla_data_pb2.DotDimensionNumbers(
        lhs_contracting_dimensions=[3, 0],
        rhs_contracting_dimensions=[0, 2],
        lhs_batch_dimensions=[1],
        rhs_batch_dimensions=[3],
    )

    def products(x, y):
        small = [tf.cast(z * 40, tf.int8) for z in (x, y)]
        widened = xla.dot_general(*small, numbers, preferred_element_type=tf.int32)
        return xla.dot_general(x, y, numbers), widened, xla.einsum(x, y, "abcd,deab->ec")

    return compiled(products), r.between(-3, 3, 2, 3, 4, 5), r.between(-3, 3, 5, 6, 2, 3)


@case(shapes=("fixed",))
def xla_convolution(r):
    numbers = xla_data_pb2.ConvolutionDimensionNumbers(
        input_batch_dimension=0,
        input_feature_dimension=3,
        input_spatial_dimensions=[2, 1],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        kernel_spatial_dimensions=[0, 1],
        output_batch_dimension=1,
        output_feature_dimension=0,
        output_spatial_dimensions=[2, 3],
    )
    kernel, padding = r.floats(2, 3, 2, 6), [[r.int(-1, 2), r.int(0, 2)] for _ in range(2)]
    strides, spreads, dilations = (r.shape(2, 1, 2) for _ in range(3))

    def convolve(x):
        options = (strides, padding, spreads, dilations, numbers, 2)
        return [xla.conv(x, kernel, *options, use_v2=use_v2) for use_v2 in (False, True)]

    return compiled(convolve), r.floats(2, 7, 6, 4)


@case
def xla_slices(r):
    def slices(x, new, starts):
        padded = xla.pad(x, 2.5, [1, -1, 0], [0, 2, -1], [0, 1, 2])
        moved = xla.dynamic_slice(x, starts, [2, 1, 3]), xla.dynamic_update_slice(x, new, starts)
        return moved, padded, xla.sort(x), xla.optimization_barrier(x), xla.sharding(x)

    return compiled(slices), r.floats(4, 3, 5), r.floats(2, 3, 1), r.ints(-1, 5, 3)


@case
def xla_gather(r):
    numbers = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=r.pick([0, 3], [2, 3]),
        collapsed_slice_dims=[1],
        start_index_map=[2, 1],
        index_vector_dim=1,
    )
    gather = compiled(lambda x, starts: xla.gather(x, starts, numbers, [2, 1, 3]))
    return gather, r.floats(3, 4, 5), r.ints(-1, 5, 3, 2, 4)
