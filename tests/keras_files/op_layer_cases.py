"""Functions applied to Keras tensors. Each case is one model with many outputs.

A case is a function of the model's inputs. `case` is given the kind and the shape of each.
"""

import numpy as np
import tensorflow as tf
from keras import ops
from tf_keras.src.layers.core.tf_op_layer import TFOpLambda

CASES = {"keras2": {}, "keras3": {}}
v1 = tf.compat.v1


def case(library, **inputs):
    def register(build):
        CASES[library][build.__name__] = (build, list(inputs.values()))
        return build

    return register


def floats(*shape):
    return lambda d: d.floats(*shape)


def pixels(*shape):
    return lambda d: d.numpy.random(shape).astype("float32")


def ints(high, *shape, dtype="int32"):
    return lambda d: d.numpy.integers(0, high, shape).astype(dtype)


def words(*shape):
    return lambda d: d.numpy.choice(np.array(["1", "Ab", "c d", "-25"], object), shape)


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def each(module, names, *args, **kwargs):
    return [getattr(module, name)(*args, **kwargs) for name in names.split()]


def raw(op, first, **others):
    """Keras hands over the first argument by position, which `tf.raw_ops` does not accept."""
    function = getattr(tf.raw_ops, op).__wrapped__
    layer = TFOpLambda(function)
    layer.symbol = f"raw_ops.{op}"
    return layer(first, **others)


# fmt: off
@case("keras2", x=floats(2, 3, 4), p=pixels(2, 3, 4), n=ints(9, 2, 3, 4))
def tf_elementwise(x, p, n):
    m = tf.math
    return [
        *each(m, "abs negative sign floor ceil round rint square", x),
        *each(m, "exp expm1 sin cos tan atan sinh cosh", x),
        *each(m, "tanh asinh erf erfc is_nan is_inf", x),
        *each(m, "is_finite sigmoid softplus log_sigmoid real imag", x),
        *each(m, "sqrt rsqrt reciprocal log log1p asin acos atanh conj", p), m.acosh(p + 1),
        *each(m, "add subtract multiply multiply_no_nan divide", x, p),
        *each(m, "truediv divide_no_nan floordiv floormod", x, p),
        *each(m, "squared_difference xdivy xlogy xlog1py atan2 maximum minimum", x, p),
        *each(m, "equal not_equal less less_equal greater greater_equal", n, 4),
        *each(m, "logical_and logical_or logical_xor", x > 0, n > 4), ~(x > 0),
        *each(tf.bitwise, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", n, 3),
        tf.bitwise.invert(n), tf.truncatediv(n - 4, 3), tf.truncatemod(n - 4, 3), tf.realdiv(x, p),
        n / 4, tf.cast(n, tf.uint8) / 4, v1.div(n - 4, 3), v1.div(x, 3), p**x, 2**n,
        tf.scalar_mul(3.0, x), m.reciprocal_no_nan(tf.round(x)), m.polyval([x, 2.0, p], x),
        m.accumulate_n([x, p]), tf.clip_by_value(x, -p, 0.5), v1.to_float(n), v1.to_int64(n),
        v1.to_double(n), v1.to_int32(x), tf.saturate_cast(x * 200, tf.int8),
        tf.saturate_cast(x * 3e9, tf.int32), tf.saturate_cast(n - 4, tf.uint8), tf.identity(x),
        tf.stop_gradient(x), tf.debugging.check_numerics(x, "bad"), *tf.identity_n([x, n]),
    ]


@case("keras2", x=floats(2, 3, 4), n=ints(4, 2, 3))
def tf_reductions(x, n):
    m = tf.math
    reductions = "reduce_sum reduce_mean reduce_prod reduce_max reduce_min reduce_euclidean_norm "
    reductions += "reduce_logsumexp reduce_variance reduce_std"
    ordered = tf.sort(n[:, 0])
    return [
        *each(m, reductions, x), *each(m, reductions, x, [0, -1], keepdims=True),
        *each(m, reductions, x, 1), *each(m, "reduce_any reduce_all count_nonzero", x > 0, 1),
        v1.reduce_sum(x, reduction_indices=1), m.count_nonzero(n, dtype=tf.int32),
        m.zero_fraction(n), tf.argmax(x), tf.argmin(x, 2, tf.int32), tf.cumsum(x),
        m.cumprod(x, 1, True, True), *m.top_k(x, 2), m.in_top_k(n[:, 0], x[:, 0], 2), tf.sort(x),
        tf.sort(x, 1, "DESCENDING"), tf.argsort(n), tf.argsort(n, 0, "DESCENDING"),
        tf.searchsorted(tf.sort(x), x * 0.5), tf.searchsorted(tf.sort(n), n, "right", tf.int64),
        *tf.unique(n[0]), *tf.unique_with_counts(n[0]), m.invert_permutation(tf.argsort(x[0, 0])),
        tf.histogram_fixed_width(x, [-1.0, 1.0], 5), m.bincount(n), m.bincount(n, x[..., 0], 6),
        m.bincount(n, maxlength=2, axis=-1, binary_output=True),
        *each(m, "segment_sum segment_mean segment_prod segment_max segment_min", x, ordered),
        *each(m, "unsorted_segment_sum unsorted_segment_prod", x, n, 5),
        *each(m, "unsorted_segment_max unsorted_segment_min", x, n, 5),
        *each(m, "unsorted_segment_mean unsorted_segment_sqrt_n", x, n, 5),
    ]


@case("keras2", x=floats(2, 3, 4), n=ints(3, 2, 3))
def tf_arrays(x, n):
    size = tf.shape(x)
    image = tf.reshape(tf.tile(x, [1, 4, 1]), [size[0], 2, 6, 4])
    blocks = tf.space_to_batch(image, [2, 2], [[0, 0], [1, 1]])
    return [
        tf.size(x), tf.rank(x), tf.shape(x, tf.int64), *tf.shape_n([x, x[0]]),
        tf.squeeze(x[:1, :, :1]), tf.transpose(x), tf.broadcast_to(x, [2, size[0], 3, 4]),
        tf.broadcast_dynamic_shape(size, [1]), tf.concat([x, x], -1), tf.stack([x, x], 1),
        tf.stack(x), tf.convert_to_tensor([size[0], 2]), *tf.unstack(x, 4, 2),
        *tf.split(x, [1, -1, 1], 2), *tf.split(x, 3, 1), tf.ensure_shape(x, [None, 3, 4]),
        tf.repeat(x, 2), tf.repeat(x, [2, 0, 1], 1), tf.repeat(x, size[0], -1),
        tf.reverse(x, [0, 2]), tf.reverse_sequence(x, n[:, 0], 1, 0), tf.roll(x, [1, -1], [1, 2]),
        *tf.meshgrid(x[0, 0]), tf.pad(x, [[0, 0], [size[0], 1], [0, 0]], constant_values=-1),
        tf.pad(x, [[0, 1], [2, 1], [0, 3]], "SYMMETRIC"),
        tf.pad(x, [[0, 0], [2, 1], [0, 3]], "reflect"), tf.nn.depth_to_space(image, 2),
        tf.nn.space_to_depth(image, 2), blocks, tf.batch_to_space(blocks, [2, 2], [[0, 0], [1, 1]]),
        x[x > 0], x[:, n[0, 0]], x[: size[0] - 1, ..., None],
        tf.strided_slice(x, [0, 2], [0, 0], [1, -1], 1, 1), tf.boolean_mask(x, n > 0),
        tf.boolean_mask(x, n[0] > 0, axis=1), tf.gather(x, n, batch_dims=1),
        tf.gather(x, n, axis=2), v1.batch_gather(x, n), tf.gather_nd(x, n[..., None], 1),
        tf.gather_nd(x, [[1, 2]]), tf.nn.embedding_lookup(weights(3, 2), n), tf.where(n > 0),
        tf.where(n > 0, 1.0, 2.0), tf.where(n > 0, n, -1), v1.where(n[:, 0] > 0, x, -x),
        tf.scatter_nd(n[:, :1], x, [3, 3, 4]),
        *each(tf, "tensor_scatter_nd_update tensor_scatter_nd_add", x, [[1]], x[:1]),
        *each(tf, "tensor_scatter_nd_sub", x, [[1]], x[:1]),
        *each(tf, "tensor_scatter_nd_max tensor_scatter_nd_min", x, [[1]], x[:1]),
        *tf.dynamic_partition(x, n, 3), tf.dynamic_stitch([tf.range(size[0])[::-1]], [x]),
        tf.zeros(size), tf.ones([size[0], 2], tf.int32), tf.zeros_like(x, tf.int64),
        tf.fill(size, 2.5), tf.range(size[0]), tf.range(1, size[1] * 3, 2, tf.float32),
        tf.range(0.0, tf.cast(size[0], "float32"), 0.3), tf.linspace(x[:, 0], x[:, 1], 3, axis=1),
        tf.eye(size[0], 3, [2]), tf.one_hot(n, 3, 5, -1, 1), tf.one_hot(n, size[1]),
        tf.sequence_mask(n), tf.sequence_mask(n, 4, tf.float32),
    ]


@case("keras2", x=floats(2, 3, 3), y=floats(2, 3, 4))
def tf_linalg(x, y):
    la = tf.linalg
    return [
        x @ y, tf.matmul(y, x, adjoint_a=True), tf.matmul(y, weights(4, 2)),
        la.matvec(y, x[:, 0], True), tf.tensordot(x, y, [[1], [1]]),
        tf.tensordot(y, weights(3, 4, 2), 2), tf.tensordot(x, y[0, 0], 0), la.cross(x, x[:, ::-1]),
        la.matrix_transpose(y), la.adjoint(y), la.band_part(y, 1, 0), la.diag(y),
        la.diag(y, k=1, padding_value=2), la.diag_part(y, k=(0, 1)), la.set_diag(y, x[:, 0]),
        la.trace(x), la.tensor_diag(x[0, 0]), la.tensor_diag_part(x[0]), la.det(x),
        la.inv(x + 4 * np.eye(3)), tf.norm(y), tf.norm(y, 1, -1), tf.norm(y, np.inf, 1, True),
        tf.norm(y, 3, 2), tf.norm(y, "fro", [1, 2]), tf.norm(y, 1, [1, 2]),
        tf.norm(y, np.inf, [1, 2]), *la.normalize(y, axis=1), la.global_norm([x, y]),
        tf.nn.l2_normalize(y), tf.nn.l2_normalize(y, [1, 2], 9.0), tf.clip_by_norm(y, 1.5, [2]),
    ]


@case("keras2", x=floats(2, 3, 3), p=pixels(2, 3, 4), n=ints(12, 2))
def tf_special_and_solving(x, p, n):
    m, la = tf.math, tf.linalg
    square = tf.matmul(x, x, transpose_b=True) + 2 * np.eye(3)
    return [
        *each(m, "erfinv erfcinv ndtri lgamma lbeta digamma cumulative_logsumexp", p),
        *each(m, "bessel_i0 bessel_i0e bessel_i1 bessel_i1e", x), tf.unravel_index(n, [3, 4]),
        *each(la, "cholesky logdet", square), *TFOpLambda(la.slogdet)(square),
        *each(la, "solve triangular_solve cholesky_solve", square, p),
    ]


@case("keras2", x=floats(2, 3, 4), p=pixels(2, 3, 4), n=ints(4, 2, 3))
def tf_nn(x, p, n):
    nn, q = tf.nn, tf.quantization
    return [
        *each(nn, "relu relu6 elu selu softsign leaky_relu", x * 4),
        *each(nn, "gelu silu crelu softmax log_softmax l2_loss", x * 4), nn.silu(x, 2.0),
        nn.leaky_relu(n - 2, 0.3), nn.softmax(x, 1), nn.log_softmax(x, 0), nn.dropout(x, 0.0),
        nn.bias_add(x, weights(4)), nn.bias_add(x, weights(3), "NCW"), *nn.moments(x, [0, 1]),
        v1.nn.xw_plus_b(x[:, 0], weights(4, 2), weights(2)),
        v1.nn.relu_layer(x[:, 0], weights(4, 2), weights(2)),
        nn.batch_normalization(x, weights(4), p, None, weights(3, 4), 0.1),
        nn.lrn(x[:, None], 1, 2.0, 0.5, 0.75), nn.sigmoid_cross_entropy_with_logits(p, x),
        nn.weighted_cross_entropy_with_logits(p, x, 2.0),
        nn.softmax_cross_entropy_with_logits(p, x, 1),
        nn.sparse_softmax_cross_entropy_with_logits(n, x),
        q.fake_quant_with_min_max_args(x, -1, 2, 4), q.fake_quant_with_min_max_vars(x, -1.0, 2.0),
    ]


@case("keras2", x=floats(2, 6, 7, 2))
def tf_convolution(x):
    nn, line, cube = tf.nn, x[:, 0], tf.stack([x, -x, x * x], 1)
    kernel, batch = weights(3, 2, 2, 3), tf.shape(x)[0]
    return [
        nn.conv2d(x, kernel, 2, "SAME"),
        nn.conv2d(x, kernel, [1, 1, 2, 1], [[0, 0], [1, 2], [0, 1], [0, 0]]),
        nn.conv2d(x, kernel, 1, "VALID", dilations=2), nn.conv1d(line, kernel[0], 2, "SAME"),
        nn.conv3d(cube, weights(2, 2, 2, 2, 3), [1, 1, 2, 1, 1], "SAME"),
        nn.atrous_conv2d(x, kernel, 2, "SAME"),
        nn.convolution(line, kernel[0], padding="SAME", dilations=[2]),
        nn.convolution(x, kernel, [2, 1]), nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"),
        nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", None, [2, 2]),
        nn.separable_conv2d(x, kernel, weights(1, 1, 6, 2), [1] * 4, "VALID"),
        nn.conv2d_transpose(x, weights(3, 3, 4, 2), [batch, 12, 13, 4], 2),
        nn.conv1d_transpose(line, weights(3, 4, 2), [batch, 15, 4], 2, "VALID"),
        nn.conv3d_transpose(cube, weights(2, 2, 2, 1, 2), [batch, 6, 12, 14, 1], 2),
        *each(nn, "max_pool avg_pool max_pool2d avg_pool2d", x, 3, [1, 2, 1, 1], "SAME"),
        *each(nn, "max_pool avg_pool max_pool1d avg_pool1d", line, 2, 2, "VALID"),
        *each(nn, "max_pool3d avg_pool3d", cube, 2, 2, "SAME"), nn.pool(x, [2, 3], "AVG", [2, 1]),
        *nn.max_pool_with_argmax(x, 2, 2, "VALID"),
        *each(nn, "dilation2d", x, kernel[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1] * 4),
        *each(nn, "erosion2d", x, kernel[..., 0], [1, 2, 1, 1], "SAME", "NHWC", [1] * 4),
        tf.image.extract_patches(x, [1, 2, 3, 1], [1, 2, 2, 1], [1] * 4, "SAME"),
    ]


@case("keras2", x=pixels(2, 6, 7, 3), u=ints(256, 2, 6, 7, 3, dtype="uint8"))
def tf_image(x, u):
    image, old = tf.image, v1.image
    boxes, scores = tf.sort(x[0, :, :4, 0]), x[0, :, 4, 0]
    methods = "bilinear nearest bicubic area lanczos3 gaussian mitchellcubic"
    return [
        *(image.resize(x, (4, 9), method) for method in methods.split()),
        image.resize(x[0], (3, 4), antialias=True),
        image.resize(u, (20, 5), preserve_aspect_ratio=True), image.resize(x, tf.shape(x)[1:3] * 2),
        *(old.resize_images(x, (4, 9), method, True) for method in range(4)),
        old.resize_images(u, (6, 7)), *each(old, "resize_bilinear resize_bicubic", x, (4, 9)),
        *each(old, "resize_nearest_neighbor resize_area", x, (4, 9)),
        image.resize_with_pad(x, 9, 5), image.resize_with_crop_or_pad(u, 9, 4),
        image.central_crop(x, 0.6), image.crop_and_resize(x, boxes[:2], [1, 0], (3, 2)),
        image.crop_to_bounding_box(x, 1, 2, 3, 4), image.pad_to_bounding_box(u, 1, 2, 9, 10),
        *(image.rot90(x, turns) for turns in range(4)),
        *each(image, "flip_left_right flip_up_down transpose total_variation", x),
        *each(image, "sobel_edges rgb_to_hsv hsv_to_rgb", x),
        *each(image, "rgb_to_grayscale rgb_to_yuv yuv_to_rgb", x),
        *each(image, "rgb_to_yiq yiq_to_rgb per_image_standardization", x),
        *each(image, "adjust_brightness adjust_contrast adjust_hue", x, 0.3),
        *each(image, "adjust_saturation adjust_gamma", x, 0.3), *image.image_gradients(x),
        image.grayscale_to_rgb(u[..., :1]), image.adjust_brightness(u, 0.3),
        *(image.convert_image_dtype(u, dtype) for dtype in ("float32", "int16", "int8")),
        image.convert_image_dtype(x * 2, "uint8", True), image.psnr(x, x * x, 1.0),
        image.non_max_suppression(boxes, scores, 3),
        *image.non_max_suppression_with_scores(boxes, scores, 3, 0.4),
        *image.combined_non_max_suppression(boxes[None, :, None], scores[None, :, None], 2, 3),
    ]


@case("keras2", x=floats(2, 4, 20))
def tf_signal(x):
    s, m = tf.signal, tf.math
    # Keras does not make layers of these by itself.
    rfft, rfft2d, irfft, irfft2d = map(TFOpLambda, [s.rfft, s.rfft2d, s.irfft, s.irfft2d])
    z, spectra = tf.complex(x, x[:, ::-1]), s.stft(x, 7, 3)
    spectral = [
        *each(s, "fft ifft fft2d ifft2d fftshift ifftshift", z), rfft(x), rfft(x, [12]), rfft2d(x),
        spectra, s.stft(x, 8, 4, 12, None, True), m.conj(z) * z[:, :1] + tf.cast(x, tf.complex64),
        tf.transpose(z, conjugate=True),
    ]
    return [
        *(part(y) for y in spectral for part in (m.real, m.imag)), tf.abs(spectra), m.angle(z),
        irfft(z), irfft2d(rfft2d(x)), s.inverse_stft(spectra, 7, 3), s.fftshift(x[..., 1:], 2),
        s.frame(x, 6, 4), s.frame(x, 3, 2, True, 1.5, 1), s.frame(x, 21, 2),
        s.overlap_and_add(x, 7), s.dct(x, 1), s.dct(x, n=9),
        *(y for kind in (2, 3, 4) for y in each(s, "dct idct", x, kind)),
        *(y for kind in (2, 3, 4) for y in each(s, "dct idct", x, kind, norm="ortho")),
        s.mfccs_from_log_mel_spectrograms(x),
        *each(s, "hann_window hamming_window", tf.shape(x)[0] * 3),
    ]


@case("keras2", text=words(2, 3), n=ints(99, 2, 3))
def tf_strings(text, n):
    s = tf.strings
    return [
        s.lower(text), s.upper(text), s.as_string(n), s.to_number(s.as_string(n)),
        s.join([text, "x", text], "-"), s.reduce_join(text), s.reduce_join(text, 1, True, " "),
        s.regex_full_match(text, "[A-Z].*"), s.regex_replace(text, "[a-c]", ""),
        tf.equal(text, "Ab"), text + "!",
    ]


@case("keras2", x=floats(2, 4, 4, 2), n=ints(9, 2, 3))
def tf_raw_ops(x, n):
    return [
        raw("Mod", n - 4, y=3), raw("Sum", x, axis=[1, 2], keep_dims=True),
        raw("Squeeze", x[:, :1], axis=[1]), raw("LeakyRelu", x, alpha=1),
        raw("Cast", n, DstT=tf.float64), raw("Bucketize", x, boundaries=[0, 0.5]),
        raw("AvgPool", x, ksize=[1, 2, 2, 1], strides=[1] * 4, padding="SAME"),
        raw("ConcatV2", [x, x], axis=1), *raw("Split", 1, value=x, num_split=2),
        raw("Select", x > 0, x=x, y=x * 2),
    ]


@case("keras3", x=floats(2, 3, 4), p=pixels(2, 3, 4), n=ints(9, 2, 3, 4))
def ops_elementwise(x, p, n):
    holes = ops.log(ops.round(x))
    return [
        *each(ops, "abs absolute negative sign square round trunc", x),
        *each(ops, "floor ceil exp exp2 expm1 deg2rad rad2deg", x),
        *each(ops, "sin cos tan sinc arctan sinh cosh tanh arcsinh", x),
        *each(ops, "erf erfc cbrt fabs copy stop_gradient real imag", x),
        *each(ops, "sqrt rsqrt reciprocal log log1p log2 log10 arcsin arccos arctanh", p),
        ops.arccosh(p + 1),
        *each(ops, "sqrt floor exp tanh square trunc logical_not bitwise_not", n), ops.round(x, 2),
        ops.round(n * 7, -1),
        *each(ops, "isnan isinf isfinite isposinf isneginf nan_to_num", holes),
        ops.nan_to_num(holes, 1.0, 2.0, 3.0),
        *each(ops, "add subtract multiply divide true_divide", x, p),
        *each(ops, "divide_no_nan floor_divide mod fmod arctan2", x, p),
        *each(ops, "add divide maximum minimum hypot logaddexp logaddexp2", n, x),
        *each(ops, "fmax fmin", holes, x),
        *each(ops, "equal not_equal less less_equal greater greater_equal mod power", n, 4),
        ops.fmod(n - 4, 3), *each(ops, "logical_and logical_or logical_xor", n, x > 0),
        ops.heaviside(ops.round(x), p),
        *each(ops, "bitwise_and bitwise_or bitwise_xor left_shift right_shift", n, n // 2),
        ops.isclose(x, x + p / 9, 0.1), ops.isin(n, n[0, 0]), ops.where(n, x, n),
        ops.saturate_cast(x * 200, "int8"), ops.digitize(x, np.array([0.0, 0.5])),
        ops.greater(ops.cast(n, "uint8"), -1), ops.convert_to_tensor(n, "float32"),
    ]


@case("keras3", x=floats(2, 3, 4), n=ints(4, 2, 3))
def ops_reductions(x, n):
    names = "sum prod mean max min amax amin ptp var std median logsumexp nansum nanmean"
    holes = ops.sqrt(x + 1)
    return [
        *each(ops, names, x), *each(ops, names, x, (0, 2), True),
        *each(ops, "median nansum nanmean", holes, 1),
        *each(ops, "mean any all count_nonzero argmax argmin", n, 1),
        *each(ops, "cumsum cumprod sort argsort average", n, 1),
        *each(ops, "argmax cumsum sort", x, None), ops.argmin(x, keepdims=True),
        ops.max(x, 1, initial=0.5), ops.average(x, 1, ops.abs(x)),
        ops.average(x, 1, ops.abs(x[0, :, 0])), *ops.moments(x, [1]), ops.diff(x, 2),
        *ops.top_k(x, 2), ops.in_top_k(n[:, 0], x[:, 0], 2),
        ops.searchsorted(ops.sort(x[0, 0]), x[1, 0], "right"),
        *each(ops, "segment_sum segment_max segment_min segment_prod", x, n[:, 0], 4),
    ]


@case("keras3", x=floats(2, 3, 4), n=ints(3, 2, 3))
def ops_arrays(x, n):
    return [
        ops.full_like(x, 2.5), ops.zeros_like(x, "int32"), ops.size(x), ops.ravel(x),
        ops.expand_dims(x, (0, -1)), ops.squeeze(x[:, :1, None], (1, 2)), ops.transpose(x),
        ops.moveaxis(x, (0, 1), (-1, 0)), *each(ops, "flip flipud fliplr", x),
        ops.rot90(x, 3, (1, 2)), ops.rot90(x, 1, (2, 1)), ops.roll(x, 5), ops.roll(x, -1, 2),
        ops.append(x, n[..., None], 2), ops.append(x, n),
        *each(ops, "vstack hstack dstack", [x, x]), ops.dstack([n, n]), *ops.unstack(x, axis=1),
        *ops.array_split(x, 3, 2), ops.tile(n, [2, 1, 2]), ops.repeat(x, [1, 0, 2], 1),
        *ops.meshgrid(x[0, 0], x[0, :, 0], x[0, 1, :2]),
        ops.pad(x, [[0, 0], [2, 1], [1, 0]], "symmetric"), ops.slice(x, [0, 1, 1], [1, 2, 2]),
        ops.take(x, n - 1, 1), ops.take(x, n), ops.take_along_axis(x, n[..., None] - 1, 1),
        ops.scatter(n[:, :1], x, (3, 3, 4)), ops.scatter_update(x, [[1]], x[:1, :]),
        ops.scatter_update(x, [[1]], x[:1, :], "max"),
    ]


@case("keras3", x=floats(2, 3, 3), y=floats(2, 3, 8))
def ops_linalg(x, y):
    return [
        x @ y, x[0, 0] @ y, y @ y[0, 0], ops.dot(x, y), ops.inner(y, y), ops.vdot(y, y),
        ops.outer(x, y[0, 0]), ops.tensordot(x, y, [[0, 1], [0, 1]]),
        ops.einsum("...ij,...jk->...ki", x, y), ops.einsum("bji->ib", y),
        ops.cross(x, x[:, ::-1], axis=1), ops.cdist(y, y * 2), ops.det(x),
        ops.inv(x + 4 * ops.eye(3)),
        *(ops.norm(y, order, -1) for order in (None, 0, 1, 3, np.inf, -np.inf)),
        *(ops.norm(y, order, (1, 2), True) for order in ("fro", 1, -1, np.inf)), ops.tril(y, -1),
        ops.triu(y, 2), ops.diag(y[0, 0], 1), ops.diag(y[0], -1), ops.diagonal(y, 1, 2, 1),
        ops.trace(y, 0, 1, 2), *ops.fft((y, -y)), *ops.fft2((y, y * y)), *ops.ifft2((y, y * y)),
        *ops.rfft(y, 6), ops.irfft((y, y * y)), ops.extract_sequences(y, 3, 2),
    ]


@case("keras3", x=floats(2, 3, 3), p=pixels(2, 3, 4))
def ops_special_and_solving(x, p):
    square = x @ ops.swapaxes(x, 1, 2) + 2 * ops.eye(3)
    return [
        ops.erfinv(p), ops.i0(x), ops.angle(x), ops.cholesky(square), ops.cholesky(square, True),
        ops.solve(square[0], p[0]), ops.solve(square[0], p[0, :, 0]),
        ops.solve_triangular(square[0], p[0]), ops.slice_update(p, [0, 1, 1], x[:1, :2]),
    ]


@case("keras3", x=floats(2, 5, 4, 4), n=ints(4, 2, 3))
def ops_nn(x, n):
    names = "relu relu6 leaky_relu elu celu selu gelu sigmoid log_sigmoid hard_sigmoid silu "
    names += "sparse_sigmoid hard_silu hard_tanh tanh_shrink hard_shrink soft_shrink softplus "
    names += "softsign squareplus sparse_plus glu softmax log_softmax sparsemax normalize "
    names += "layer_normalization rms_normalization"
    kernel, line, first = weights(3, 2, 4, 2), x[:, 0], {"data_format": "channels_first"}
    vector, heads = ops.abs(x[0, :, 0, 0]), x[:, :, :2]
    return [
        *each(ops, names, x * 3), *each(ops, "elu celu hard_shrink soft_shrink squareplus", x, 0.7),
        *each(ops, "softmax log_softmax sparsemax glu normalize", x, 2), ops.softmax(x, None),
        ops.threshold(x, 0.2, -1.0), ops.one_hot(n, 4, 1, "int32"), ops.multi_hot(n, 4),
        ops.normalize(x, 1, 1), ops.psnr(x, x * x, 2.0),
        ops.batch_normalization(x, vector, vector, 1, scale=vector),
        ops.layer_normalization(x, vector, vector, 1),
        ops.rms_normalization(x, x[0, 0, 0], epsilon=0.1), ops.conv(x, kernel, 2, "same"),
        ops.conv(line, kernel[0], dilation_rate=2), ops.depthwise_conv(line, kernel[0], 2),
        ops.separable_conv(x, kernel, weights(1, 1, 8, 3)), ops.max_pool(x, 2),
        ops.average_pool(x, 3, 2, "same", **first), ops.depth_to_space(x, 2),
        ops.space_to_depth(x[:, 1:], 2), ops.dot_product_attention(x, x, x * 2, is_causal=True),
        ops.dot_product_attention(x, heads, heads, x[:, None, :, :1, 0], x[:, None, None, :, 0, 0] > -1, 0.3),
    ]


@case("keras3", x=pixels(2, 6, 7, 3))
def ops_image(x):
    image = ops.image
    return [
        image.resize(x, (4, 9), "bicubic", True),
        image.resize(x[0], (4, 9), "nearest", data_format="channels_first"),
        image.pad_images(x, 1, 2, 0, 3), image.pad_images(x, 1, None, None, 2, 9, 10),
        image.crop_images(x, 1, 2, 0, 3), image.crop_images(x, None, 1, 2, None, 3, 4),
        image.extract_patches(x, 2), image.extract_patches(x, (2, 3), 1, 2),
        *each(image, "rgb_to_grayscale rgb_to_hsv hsv_to_rgb", x),
    ]
# fmt: on
