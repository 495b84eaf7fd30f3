import numpy as np
import tensorflow as tf
from op_case import by_position, case, cases, raw
from op_nodes import Nodes

SLIDING = {"draws": 8, "atol": 1e-4}


def padded(values):
    return [1, *values, 1]


def window(r, axes, dilate=False):
    """An image, a kernel's size, and the attributes of the op."""
    attributes = {"strides": padded(r.shape(axes, 1, 3)), "padding": r.pick("SAME", "VALID")}
    if dilate:
        attributes["dilations"] = padded(r.shape(axes, 1, 2))
    x, size = r.floats(2, *r.shape(axes, 7, 10), 4), r.shape(axes, 1, 4)
    if axes == 3 and attributes["padding"] == "SAME":
        # TensorFlow's own CPU kernels shift a window that is far below its stride. See test_wide_strides.py.
        strides = attributes["strides"][1:-1]
        size = [max(length, stride - 1) for length, stride in zip(size, strides, strict=True)]
    return x, size, attributes


def with_channels(x, channels=4):
    return tf.ensure_shape(x, [None] * (len(x.shape) - 1) + [channels])


@case(**SLIDING)
def conv2d(r):
    x, size, attributes = window(r, 2, dilate=True)
    if r.random() < 0.25:
        attributes |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *r.shape(4, 0, 3), 0, 0]}
    kernel = r.floats(*size, r.pick(4, 2), 6)
    return lambda x: tf.raw_ops.Conv2D(input=with_channels(x), filter=kernel, **attributes), x


@case(**SLIDING)
def depthwise(r):
    x, size, attributes = window(r, 2)
    attributes["strides"] = padded([r.int(1, 3)] * 2)
    return raw("DepthwiseConv2dNative", "input", filter=r.floats(*size, 4, r.int(1, 2)), **attributes), x


@case(**SLIDING)
def conv3d(r):
    x, size, attributes = window(r, 3)
    return raw("Conv3D", "input", filter=r.floats(*size, 4, 2), **attributes), x


def transposed(r, axes, forward, backward):
    x, size, attributes = window(r, axes)
    kernel = r.floats(*size, 4, 3)
    small = r.floats(*getattr(tf.raw_ops, forward)(input=x, filter=kernel, **attributes).shape)
    op = raw(backward, "input_sizes", "out_backprop", filter=kernel, **attributes)
    return lambda x, small: op(tf.shape(x), small), x, small


def pool(r, op, axes):
    x, size, attributes = window(r, axes)
    return by_position(op, ksize=padded(size), **attributes), x


ONE_DILATED_CONV = Nodes({"Conv": 1}, attributes={"Conv": "dilations"})

cases(
    SLIDING,
    conv2d_transpose=lambda r: transposed(r, 2, "Conv2D", "Conv2DBackpropInput"),
    conv3d_transpose=lambda r: transposed(r, 3, "Conv3D", "Conv3DBackpropInputV2"),
    max_pool=lambda r: pool(r, "MaxPool", 2),
    max_pool_3d=lambda r: pool(r, "MaxPool3D", 3),
    average_pool=lambda r: pool(r, "AvgPool", 2),
    average_pool_3d=lambda r: pool(r, "AvgPool3D", 3),
)


@case(draws=4, nodes=ONE_DILATED_CONV, atol=1e-4)
def dilation_through_the_batch_becomes_one_conv(r):
    kernel, rate, padding = r.floats(3, 2, 4, 2), r.shape(2, 2, 3), r.pick("SAME", "VALID")

    def plain(x, _, padding):
        return tf.nn.conv2d(x, kernel, 1, padding)

    def function(x):
        return tf.nn.with_space_to_batch(with_channels(x), rate, padding, plain, filter_shape=kernel.shape)

    return function, r.floats(2, *r.shape(2, 7, 10), 4)


@case(draws=4, nodes=ONE_DILATED_CONV, atol=1e-4)
def so_does_dilation_along_one_axis(r):
    kernel, rate, padding = r.floats(3, 4, 2), r.int(2, 4), r.pick("SAME", "VALID")
    return lambda x: tf.nn.convolution(with_channels(x), kernel, 1, padding, dilations=rate), r.floats(
        2, r.int(9, 14), 4
    )


@case(draws=4)
def max_pool_with_argmax(r):
    size, strides = padded(r.shape(2, 2, 3)), padded(r.shape(2, 1, 2))
    attributes = {"padding": r.pick("SAME", "VALID"), "include_batch_in_index": r.flag()}
    return by_position("MaxPoolWithArgmax", ksize=size, strides=strides, **attributes), r.floats(2, 5, 6, 3)


@case(draws=4)
def patches_and_dilation(r):
    x, size, attributes = window(r, 2)
    attributes["rates"], weights = padded(r.shape(2, 1, 2)), r.floats(*size, 4)
    patches = raw("ExtractImagePatches", "images", ksizes=padded(size), **attributes)
    return lambda x: (patches(x), tf.raw_ops.Dilation2D(input=x, filter=weights, **attributes)), x


def batch_norm(r, op):
    layout, training = r.pick("NHWC", "NCHW"), r.flag()
    vectors = [r.between(0.5, 2, 3) for _ in range(4)]
    attributes = {"data_format": layout, "is_training": training, "exponential_avg_factor": r.pick(1.0, 0.1)}
    return lambda x: by_position(op, epsilon=0.01, **attributes)(x, *vectors)[:3], r.floats(2, 3, 4, 3)


def quantisation(r):
    attributes = {"num_bits": r.int(2, 8), "narrow_range": r.flag()}
    low, high = r.between(-2, 0.2, 3), r.between(0.5, 2, 3)

    def function(x, low, high):
        return (
            tf.quantization.fake_quant_with_min_max_args(x, -1.3, 0.9, **attributes),
            tf.quantization.fake_quant_with_min_max_vars(x, low[0], high[0], **attributes),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high, **attributes),
        )

    return function, r.floats(9, 3), low, high


cases(
    {"draws": 4},
    fused_batch_norm=lambda r: batch_norm(r, "FusedBatchNorm"),
    fused_batch_norm_v2=lambda r: batch_norm(r, "FusedBatchNormV2"),
    fused_batch_norm_v3=lambda r: batch_norm(r, "FusedBatchNormV3"),
    fake_quant=quantisation,
    lrn=lambda r: (
        raw("LRN", "input", depth_radius=r.int(1, 3), bias=2.0, alpha=0.3, beta=0.7),
        r.floats(2, 3, 2, 5),
    ),
    max_pool_v2=lambda r: (
        raw("MaxPoolV2", "input", ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="SAME"),
        r.floats(1, 5, 6, 2),
    ),
)


def resize(r, op):
    x = r.floats(2, *r.shape(2, 2, 9), 3)
    attributes = r.pick(
        {}, {"align_corners": True}, {} if op == "ResizeArea" else {"half_pixel_centers": True}
    )
    resized, factors = by_position(op, **attributes), r.ints(1, 7, 2)
    return (
        lambda x, size: (resized(x, size), resized(x, tf.shape(x)[1:3] * factors), resized(x, [5, 1])),
        x,
        r.ints(1, 14, 2),
    )


cases(
    {"draws": 6},
    resize_bilinear=lambda r: resize(r, "ResizeBilinear"),
    resize_nearest=lambda r: resize(r, "ResizeNearestNeighbor"),
    resize_bicubic=lambda r: resize(r, "ResizeBicubic"),
    resize_area=lambda r: resize(r, "ResizeArea"),
)
for method in ("bilinear", "bicubic", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"):

    @case(name=f"resize_antialiased_{method}")
    def antialiased(r, method=method):
        size = r.shape(2, 2, 14)
        return lambda x: tf.image.resize(x, size, method, antialias=True), r.floats(1, 9, 7, 2)


@case(draws=6)
def crop_and_resize(r):
    size, method = r.shape(2, 1, 5), r.pick("bilinear", "nearest")
    boxes = np.concatenate([r.between(-0.2, 1.2, 4, 4), np.float32([[0, 0, 1, 1]])])
    return (
        lambda *args: tf.image.crop_and_resize(*args, size, method, 7.0),
        r.floats(2, 6, 7, 3),
        boxes,
        r.ints(0, 1, 5),
    )


def picture(r):
    """Few levels, so that some pixels are grey and some channels tie."""
    return r.ints(0, 4, 2, 4, 5, 3, dtype=np.float32) / 4


cases(
    hsv=lambda r: (lambda x: (tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x)), picture(r)),
    adjust_hue=lambda r: (by_position("AdjustHue"), picture(r), r.between(-1, 1)),
    adjust_saturation=lambda r: (by_position("AdjustSaturation"), picture(r), r.between(0, 2)),
    adjust_contrast=lambda r: (by_position("AdjustContrastv2"), picture(r), r.between(0, 2)),
)


def boxes(r, *shape):
    corners = r.between(-0.1, 0.7, *shape, 2)
    return np.concatenate([corners, corners + r.between(0.2, 0.6, *shape, 2)], -1)


@case(draws=6)
def non_max_suppression(r):
    most, least, pad = r.int(1, 14), r.pick(-np.inf, 0.2, 9.0), r.flag()

    def function(*args):
        return (
            by_position("NonMaxSuppression", iou_threshold=0.3)(*args, most),
            by_position("NonMaxSuppressionV2")(*args, most, 0.2),
            by_position("NonMaxSuppressionV3")(*args, most, 0.3, least),
            by_position("NonMaxSuppressionV4", pad_to_max_output_size=pad)(*args, most, 0.3, least),
            [
                by_position("NonMaxSuppressionV5", pad_to_max_output_size=pad)(*args, most, 0.3, least, s)
                for s in (0.0, 0.4)
            ],
        )

    return function, boxes(r, 12)[:, r.pick([0, 1, 2, 3], [2, 1, 0, 3])], r.floats(12)


@case(draws=6)
def combined_non_max_suppression(r):
    settings = r.int(1, 4), r.int(2, 40), 0.3, 0.3, r.flag(), r.flag()
    return (
        lambda *args: tf.image.combined_non_max_suppression(*args, *settings),
        boxes(r, 2, 9, r.pick(1, 3)),
        r.between(0, 1, 2, 9, 3),
    )


@case(draws=4)
def ctc_greedy_decoder(r):
    op = by_position("CTCGreedyDecoder", merge_repeated=r.flag(), blank_index=r.pick(-1, 0))
    return op, r.floats(8, 3, 3), r.ints(0, 8, 3)
