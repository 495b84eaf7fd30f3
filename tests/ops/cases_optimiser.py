"""Graphs whose ONNX must be the one that a person would have written."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from op_case import case
from op_nodes import exactly


def stack(r, k, shape, *layers):
    model = k.Sequential([k.Input(shape), *layers])
    model.set_weights(
        [r.between(0.2, 1, *w.shape) * (1 if w.ndim < 2 else r.floats(*w.shape)) for w in model.get_weights()]
    )

    def function(x):
        return model(x)

    function.specs = [tf.TensorSpec([None, *shape], name="x")]
    function.kept = [weight if isinstance(weight, tf.Variable) else weight.value for weight in model.weights]
    return function, r.floats(2, *[size or 9 for size in shape])


def register(k, suffix):
    n = k.layers

    def model(name, shape, layers, ops, since=13):
        def build(r):
            return stack(r, k, shape, *layers())

        settings = {"style": "saved", "shapes": ("open",), "draws": 1, "atol": 1e-4}
        case(build, name=f"{name}_{suffix}", nodes=exactly(ops, since), **settings)

    model(
        "batch_norm_and_padding_fold_into_convolutions",
        (7, 8, 3),
        lambda: [
            *(n.Rescaling(0.5), n.ZeroPadding2D(1), n.Conv2D(4, 3, 2), n.BatchNormalization(), n.ReLU(6.0)),
            *(n.DepthwiseConv2D(3, padding="same"), n.BatchNormalization(), n.MaxPooling2D()),
            *(
                n.Conv2DTranspose(2, 3, 2, "same"),
                n.BatchNormalization(),
                n.UpSampling2D(interpolation="bilinear"),
            ),
        ],
        "Transpose Conv Clip Conv MaxPool ConvTranspose Resize Transpose",
    )
    model(
        "a_dense_layer_reads_channels_where_they_are",
        (6, 5, 2),
        lambda: [
            n.Conv2D(3, 2, activation="relu"),
            n.BatchNormalization(),
            n.Flatten(),
            n.Dense(4),
            n.BatchNormalization(),
        ],
        "Transpose Conv Relu BatchNormalization Reshape Gemm",
    )
    model(
        "global_pooling_ends_the_layout",
        (None, None, 2),
        lambda: [n.Conv2D(3, 1), n.GlobalAveragePooling2D(), n.Dense(2, "softmax")],
        "Transpose Conv ReduceMean Gemm Softmax",
    )
    model(
        "a_transformer_block_is_fused",
        (None, 4),
        lambda: [n.LayerNormalization(), n.Dense(6, "gelu"), n.LayerNormalization(epsilon=1e-12), n.Dense(4)],
        "LayerNormalization MatMul Add Gelu LayerNormalization MatMul Add",
        since=20,
    )


register(keras, "keras3")
register(tf_keras, "keras2")

for name, function, ops, since in [
    ("gelu_by_tanh", lambda x: tf.nn.gelu(x, approximate=True), "Gelu", 20),
    ("gelu_by_erf", lambda x: 0.5 * x * (1 + tf.math.erf(x / np.sqrt(2))), "Gelu", 20),
    ("hard_swish", keras.activations.hard_swish, "HardSwish", 14),
    ("hard_swish_by_hand", lambda x: x * (tf.nn.relu6(x + 3) * (1 / 6)), "HardSwish", 14),
    ("hard_sigmoid", tf_keras.activations.hard_sigmoid, "HardSigmoid", 13),
    ("almost_gelu", lambda x: 0.5 * x * (1 + tf.math.erf(x * 0.7)), "Mul Mul Erf Add Mul", 13),
    ("shape_arithmetic", lambda x: tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], 1, 1]), "Reshape", 13),
]:
    case(lambda r, f=function: (f, 3 * r.floats(3, 9)), name=name, draws=1, nodes=exactly(ops, since))


@case(draws=40, shapes=("open",))
def transposes_sink_through_anything(r):
    order, axis, constant = r.permutation(4), r.int(-4, 3), r.floats(3)
    steps = [
        lambda x: x * constant,
        lambda x: tf.nn.softmax(x, axis),
        lambda x: tf.cumsum(x, axis),
        lambda x: tf.concat([x, x * 2], axis)[:3, :3, -3:, :3],
        lambda x: tf.expand_dims(tf.reduce_sum(x, axis), other_axis) + x,
        lambda x: tf.pad(x, [[0, 1], [1, 0], [0, 0], [2, 0]])[1:, :3, :, 1:4],
        lambda x: tf.gather(x, [2, 0, 1], axis=axis),
        lambda x: tf.stack(tf.unstack(x, 3, axis)[::-1], other_axis),
        lambda x: tf.tile(x[:1, :, 1:2], [3, 1, 3, 1]),
        lambda x: tf.where(x > constant, x, tf.transpose(x)),
        lambda x: x - tf.cast(tf.argmax(x, axis), tf.float32),
    ]
    other_axis, chosen = r.int(0, 3), r.choice(len(steps), 3)

    def function(x):
        x = tf.transpose(x, order)
        for step in chosen:
            x = steps[step](x)
        return x

    return function, r.floats(3, 3, 3, 3)
