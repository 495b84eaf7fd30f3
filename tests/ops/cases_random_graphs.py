"""Random graphs, several ops deep, where passes meet each other in ways that nobody wrote down."""

import numpy as np
import tensorflow as tf
from op_case import case


def steps(r):
    """Functions of one or two images, each with settings of its own, that keep four channels."""
    vector, kernel = r.between(0.5, 1.5, 4), 0.3 * r.floats(*r.shape(2, 1, 3), 4, 4)
    constant = r.pick(vector, vector.reshape(1, 1, 1, 4), vector[0], np.float32(0), np.float32(1))
    stride, axis, amounts, rate = r.int(1, 2), r.int(1, 3), r.ints(0, 2, 2, 2).tolist(), r.int(1, 2)
    # A length of 1 along the axis would leave a variance of zero, and only rounding to compare.
    axes = r.pick([3], [3], [1, 2, 3], [2, 3])

    def like(y, x):
        return tf.image.resize(y, tf.shape(x)[1:3], method)

    def normalised(x, _):
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return tf.nn.batch_normalization(x, mean, variance, constant, vector, 0.1)

    def looped(x, _):
        return tf.while_loop(
            lambda i, _: i < 2, lambda i, y: (i + 1, tf.nn.conv2d(y, kernel, 1, "SAME") + x), [0, x]
        )[1]

    def flattened(x, _):
        return tf.reshape(tf.reshape(x, [-1, 4]) @ kernel[0, 0] + vector, tf.shape(x))

    method = r.pick("nearest", "bilinear")
    return [
        lambda x, _: tf.nn.conv2d(x, kernel, stride, "SAME"),
        lambda x, _: tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]]), kernel, stride, "VALID"),
        lambda x, _: tf.nn.depthwise_conv2d(x, kernel[..., :1], [1, 1, 1, 1], "SAME", dilations=[rate, rate]),
        lambda x, _: tf.nn.conv2d_transpose(x, kernel, tf.shape(x) * [1, stride, stride, 1], stride, "SAME"),
        lambda x, _: tf.nn.max_pool2d(x, 2, stride, "SAME"),
        lambda x, _: tf.nn.max_pool2d(
            tf.pad(tf.nn.relu(x), [[0, 0], [1, 2], [1, 1], [0, 0]]), 3, stride, "VALID"
        ),
        lambda x, _: tf.nn.avg_pool2d(x, 3, stride, "SAME"),
        lambda x, _: tf.pad(x, [[0, 0], *amounts, [0, 0]]),
        lambda x, _: x * constant,
        lambda x, _: constant + x,
        lambda x, _: x - constant,
        lambda x, _: constant - x,
        lambda x, _: x / vector,
        lambda x, _: tf.nn.relu6(x + 3) / 6,
        lambda x, _: tf.nn.relu(x),
        lambda x, _: tf.nn.gelu(x),
        lambda x, _: tf.clip_by_value(x, -1.0, 0.5),
        lambda x, _: tf.nn.softmax(x, axis),
        lambda x, _: tf.transpose(x, [0, 2, 1, 3]),
        lambda x, _: tf.reverse(x, [axis]),
        lambda x, _: tf.tensordot(x, kernel[0, 0], 1),
        lambda x, _: tf.einsum("abcd,de->abce", x, kernel[0, 0]),
        lambda x, _: x[:, ::2, -3:],
        lambda x, _: tf.expand_dims(tf.nn.conv1d(tf.reduce_mean(x, 1), kernel[0], stride, "SAME"), 2),
        lambda x, y: x * tf.sigmoid(tf.reshape(tf.reduce_mean(y, [1, 2]), [-1, 1, 1, 4])),
        lambda x, y: x + like(y, x),
        lambda x, y: tf.concat([x, like(y, x)], 3)[..., 2:6],
        lambda x, y: tf.cond(
            tf.shape(y)[1] > 4, lambda: tf.nn.conv2d(x, kernel, 1, "SAME"), lambda: x * vector
        ),
        normalised,
        looped,
        flattened,
    ]


@case(draws=20, atol=2e-4)
def random_graphs(r):
    plan = [
        (r.pick(*steps(r)), r.pick(-1, -1, -1, r.int(0, depth)), r.int(0, depth))
        for depth in range(r.int(3, 9))
    ]
    extra = r.int(1, len(plan))

    def function(x):
        values = [tf.ensure_shape(x, [None, None, None, 4])]
        for step, first, second in plan:
            values.append(step(values[first], values[second]))
        return values[-1], values[extra]

    return function, r.floats(2, *r.shape(2, 1, 7), 4)
