"""Functions for Lambda layers. Every Python from 2.7 on compiles this file, so it uses no later syntax.

Each case has its function, the names of the arrays that it is fed, and perhaps `arguments`.
"""

import math

import numpy as np
import tensorflow as tf
from keras import ops
from tf_keras import backend as K

SHAPES = {
    "rows": (3, 4),
    "other": (3, 4),
    "steps": (3, 5, 4),
    "keys": (3, 5, 4),
    "images": (3, 4, 6, 3),
}


def distance(pair):
    left, right = pair
    total = K.sum(K.square(left - right), axis=1, keepdims=True)
    return K.sqrt(K.maximum(total, K.epsilon()))


def squash(vectors, axis=-1):
    squared = K.sum(K.square(vectors), axis, keepdims=True)
    scale = squared / (1 + squared) / K.sqrt(squared + K.epsilon())
    return scale * vectors


def antirectifier(x):
    x -= K.mean(x, axis=1, keepdims=True)
    x = K.l2_normalize(x, axis=1)
    return K.concatenate([K.relu(x), K.relu(-x)], axis=1)


def with_imports(x):
    import tensorflow
    from tensorflow.keras import backend

    return tensorflow.nn.relu6(x * 4) + backend.abs(x)


def shuffle_channels(x, groups):
    height, width, channels = x.shape.as_list()[1:]
    x = K.reshape(x, [-1, height, width, groups, channels // groups])
    x = K.permute_dimensions(x, (0, 1, 2, 4, 3))
    return K.reshape(x, [-1, height, width, channels])


def by_rank(x):
    if K.ndim(x) == 4 and K.image_data_format() != "channels_first":
        return x[:, :, :, 0]
    elif K.ndim(x) > 4 or not K.int_shape(x)[-1]:
        return -x
    return x


def weighted_steps(x):
    total = 0
    for position, weight in enumerate([0.5, 0.25, 2.0]):
        if position == 1:
            continue
        total = total + weight * x[:, position]
    return total


def halved(x):
    size = K.int_shape(x)[2]
    while size > 1:
        size //= 2
        x = x[:, :, :size] + x[:, :, size : 2 * size]
    return x


def with_helper(x):
    offset = 0.5

    def shifted(part, by=2.0):
        return part * by + offset

    return shifted(x) - shifted(x, by=-1.0)


def replica_slice(data, i, parts):
    width = K.int_shape(data)[1] // parts
    return tf.slice(data, [0, width * i], [-1, width])


def gelu(x):
    return 0.5 * x * (1 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * tf.pow(x, 3))))


def standardised(x):
    mean, variance = tf.nn.moments(x, axes=[1, 2], keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + 1e-5)


def with_table(x):
    options = {"axis": 1, "keepdims": True}
    reducers = {"high": K.max, "low": K.min}
    return reducers["high"](x, **options) - reducers["low"](*[x], **options)


def scaled_by(factor, shift):
    return lambda x: x * factor + shift


KERAS_2 = {
    "scale": (lambda x: x / 255, "images"),
    "centre": (lambda x: x / 127.5 - 1.0, "images"),
    "negate": (lambda x: 1 - (-x) * 2, "rows"),
    "power": (lambda x: x**2 + 2**x, "rows"),
    "floor": (lambda x: x // 0.75 + x % 0.75, "rows"),
    "absolute": (lambda x: abs(x), "rows"),
    "identity": (lambda x: x, "rows"),
    "compare": (lambda x: K.cast(x > 0.25, "float32") * K.cast(x <= 1, K.floatx()), "rows"),
    "logic": (lambda x: tf.cast((x > 0) & ~(x > 1) | (x < -1), tf.float32), "rows"),
    "last_step": (lambda x: x[:, -1, :], "steps"),
    "crop": (lambda x: x[:, 1:-1, ::2], "images"),
    "reversed_channels": (lambda x: x[..., ::-1], "images"),
    "new_axis": (lambda x: x[:, None, :, tf.newaxis] + x[:, :, np.newaxis, None], "rows"),
    "pair": (lambda pair: K.abs(pair[0] - pair[1]), "rows other"),
    "two_results": (lambda x: [x[:, :2], x[:, 2:] * 2], "rows"),
    "sum": (lambda x: K.sum(x, axis=1), "steps"),
    "mean_and_max": (lambda x: K.mean(x, 1) + K.max(x, axis=-2), "steps"),
    "deviation": (lambda x: K.std(x, axis=[1, 2], keepdims=True) + K.var(x, 1, True), "steps"),
    "normalise": (lambda x: K.l2_normalize(x, axis=-1), "rows"),
    "expand": (lambda x: K.squeeze(K.expand_dims(K.expand_dims(x), 1), 1), "rows"),
    "clip": (lambda x: K.log(K.clip(x, 0.1, 0.9)), "rows"),
    "softmax": (lambda x: K.softmax(x, axis=1), "steps"),
    "argmax": (lambda x: K.one_hot(K.argmax(x), 4), "rows"),
    "repeat": (lambda x: K.repeat_elements(K.repeat(x, 2), 3, axis=2), "rows"),
    "batch_dot": (lambda pair: K.batch_dot(pair[0], pair[1], axes=[2, 2]), "steps keys"),
    "dot": (lambda x: K.dot(x, K.constant([[1, 2], [3, 4], [5, 6], [7, 8]])), "rows"),
    "flatten": (lambda x: K.batch_flatten(x), "images"),
    "switch": (lambda x: K.switch(K.greater(x, 0), x, K.zeros_like(x) - 1), "rows"),
    "relu": (lambda x: K.relu(x, alpha=0.1, max_value=0.8), "rows"),
    "hard_sigmoid": (lambda x: x * K.hard_sigmoid(x), "rows"),
    "tile": (lambda x: K.tile(K.reverse(x, 1), [1, 2]), "rows"),
    "upsample": (lambda x: K.resize_images(x, 2, 3, "channels_last"), "images"),
    "padding": (lambda x: K.temporal_padding(x, (1, 2)), "steps"),
    "int_shape": (lambda x: x / float(K.int_shape(x)[-1]) ** 0.5, "steps"),
    "static_shape": (lambda x: tf.reshape(x, (-1, x.shape[1] * x.shape[2], 3)), "images"),
    "open_shape": (lambda x: tf.reshape(x, [tf.shape(x)[0], -1, 2]), "images"),
    "batch_size": (lambda x: x * K.cast(K.shape(x)[0], x.dtype), "rows"),
    "open_zeros": (lambda x: tf.concat([x, tf.ones(tf.shape(x))], 1), "rows"),
    "reduce": (lambda x: tf.reduce_mean(x, axis=(1, 2)) * tf.math.reduce_std(x, [1, 2]), "images"),
    "split": (lambda x: tf.split(x, 2, axis=-1), "steps"),
    "unstack": (lambda x: tf.stack(tf.unstack(x, axis=1)[::-2], axis=2), "steps"),
    "transpose": (lambda x: tf.matmul(x, tf.transpose(x, perm=[0, 2, 1])), "steps"),
    "einsum": (lambda pair: tf.einsum("bij,bkj->bik", *pair), "steps keys"),
    "reflect": (lambda x: tf.pad(x, [[0, 0], [1, 1], [2, 2], [0, 0]], mode="REFLECT"), "images"),
    "gather": (lambda x: tf.gather(x, [3, 0], axis=1), "steps"),
    "top": (lambda x: tf.nn.top_k(x, k=2)[0], "steps"),
    "where": (lambda x: tf.where(x > 0, x, tf.exp(x) - 1), "rows"),
    "pixel_shuffle": (lambda x: tf.nn.depth_to_space(tf.nn.space_to_depth(x, 2) * 2, 2), "images"),
    "resize": (lambda x: tf.image.resize(x, (6, 5)), "images"),
    "nearest": (
        lambda x: tf.image.resize(x, [8, 3], method=tf.image.ResizeMethod.NEAREST_NEIGHBOR),
        "images",
    ),
    "grey": (lambda x: tf.image.grayscale_to_rgb(tf.image.rgb_to_grayscale(x)), "images"),
    "flip": (lambda x: tf.image.flip_left_right(x), "images"),
    "numpy_means": (lambda x: (x - np.array([0.4, 0.5, 0.6], dtype="float32")) / np.sqrt(2.0), "images"),
    "numpy_range": (lambda x: x * np.arange(4).reshape((1, 4)) * np.pi, "rows"),
    "caffe": (lambda x: tf.keras.applications.vgg16.preprocess_input(x), "images"),
    "torch": (lambda x: tf.keras.applications.densenet.preprocess_input(x), "images"),
    "inception": (lambda x: tf.keras.applications.mobilenet_v2.preprocess_input(x), "images"),
    "comprehension": (lambda x: K.concatenate([x[:, at] * at for at in range(5) if at % 2]), "steps"),
    "generator": (lambda pair: sum(K.square(x) * w for x, w in zip(pair, (1, 3))), "rows other"),
    "conditional": (lambda x, gain=None: x if gain is not None else x * 3, "rows"),
    "default": (lambda x, at=2, width=2: x[:, at : at + width], "steps"),
    "closure": (scaled_by(3.0, -1), "rows"),
    "arguments": (lambda pair, scale: pair[0] + pair[1] * scale, "rows other", {"scale": 0.17}),
    "distance": (distance, "rows other"),
    "squash": (squash, "steps"),
    "antirectifier": (antirectifier, "rows"),
    "with_imports": (with_imports, "rows"),
    "shuffle_channels": (shuffle_channels, "images", {"groups": 3}),
    "by_rank": (by_rank, "images"),
    "weighted_steps": (weighted_steps, "steps"),
    "halved": (halved, "steps"),
    "with_helper": (with_helper, "rows"),
    "replica_slice": (replica_slice, "rows", {"i": 1, "parts": 2}),
    "gelu": (gelu, "rows"),
    "standardised": (standardised, "images"),
    "with_table": (with_table, "steps"),
}


# Of a function that is no lambda, Keras 3 stores only the name.
KERAS_3 = {
    "scale": (lambda x: x / 255.0, "images"),
    "slices": (lambda x: x[:, 0, 1:], "steps"),
    "reductions": (lambda x: ops.mean(x, axis=1) + ops.max(x, 1) * ops.sum(x, axis=1), "steps"),
    "join": (lambda pair: ops.concatenate([pair[0], ops.abs(pair[1])], axis=-1), "rows other"),
    "split": (lambda x: ops.split(x, 2, axis=2), "steps"),
    "normalise": (lambda x: ops.normalize(x, axis=-1), "rows"),
    "choose": (lambda x: ops.where(x > 0, ops.clip(x, 0.2, 0.9), ops.nn.gelu(x)), "rows"),
    "einsum": (lambda pair: ops.einsum("bij,bkj->bik", pair[0], pair[1]), "steps keys"),
    "resize": (lambda x: ops.image.resize(x, (6, 5)), "images"),
    "cast": (lambda x: ops.cast(ops.argmax(x, axis=-1), "float32"), "steps"),
    "tensorflow": (lambda x: tf.reduce_sum(tf.square(x), axis=-1), "steps"),
    "pairs": (lambda x: ops.reshape(x, (ops.shape(x)[0], ops.shape(x)[1] // 2, -1)), "images"),
}
