"""Layers of the libraries for Keras 2."""

import numpy as np
import tensorflow as tf
import tensorflow_addons as tfa
import tensorflow_hub as hub
import tensorflow_model_optimization as tfmot
import tf_keras as k
from efficientnet import init_tfkeras_custom_objects
from keras_models import functional
from library_case import Cases
from tcn import TCN

CASES = Cases()
L = k.layers


def side_by_side(d, layers, x):
    return d.randomise(functional(k, lambda x: [layer(x) for layer in layers], x)), x


@CASES.of("TensorFlow Addons")
def addons_normalisations(d):
    layers = [
        tfa.layers.InstanceNormalization(axis=d.one_of(-1, 1, 3), center=d.flag()),
        tfa.layers.InstanceNormalization(epsilon=0.1, scale=d.flag()),
        tfa.layers.GroupNormalization(groups=2, axis=d.one_of(-1, 1)),
        tfa.layers.GroupNormalization(groups=1, scale=d.flag()),
    ]
    return side_by_side(d, layers, d.floats(2, 6, 3, 4))


@CASES.of("TensorFlow Addons")
def addons_filter_response(d):
    layers = [tfa.layers.FilterResponseNormalization(0.1, learned_epsilon=learns) for learns in (False, True)]
    layers += [tfa.layers.TLU(affine=is_affine) for is_affine in (False, True)]
    return side_by_side(d, layers, d.floats(2, 5, 3, 4))


@CASES.of("TensorFlow Addons")
def addons_activations(d):
    names = ["gelu", "hardshrink", "lisht", "mish", "snake", "softshrink", "sparsemax", "tanhshrink"]
    layers = [L.Dense(5, activation=getattr(tfa.activations, name)) for name in names]
    layers += [tfa.layers.GELU(), tfa.layers.GELU(approximate=False), tfa.layers.Snake()]
    layers += [tfa.layers.Maxout(2, axis=d.one_of(-1, 1)), tfa.layers.Sparsemax(axis=d.one_of(-1, 1))]
    return side_by_side(d, layers, d.floats(3, 4, 6) * 2)


@CASES.of("TensorFlow Addons")
def addons_wrappers(d):
    layers = [
        # With `data_init`, two weights have one name, and HDF5 cannot hold them.
        tfa.layers.WeightNormalization(L.Conv1D(3, 2, activation="relu"), data_init=d.file != "model.h5"),
        tfa.layers.WeightNormalization(L.Dense(3, use_bias=d.flag()), data_init=False),
        tfa.layers.SpectralNormalization(L.Conv1D(3, 2)),
    ]
    model, x = side_by_side(d, layers, d.floats(3, 5, 4))
    # The first call sets the lengths of the kernels.
    model(x)
    return d.randomise(model), x


@CASES.of("efficientnet")
def efficientnet_block(d):
    init_tfkeras_custom_objects()
    objects = k.utils.get_custom_objects()
    layers = [
        L.Conv2D(3, 2),
        L.Activation(objects["swish"]),
        objects["FixedDropout"](0.3, noise_shape=(None, 1, 1, 1)),
    ]
    return d.randomise(k.Sequential([k.Input((4, 4, 2)), *layers])), d.floats(2, 4, 4, 2)


def image_model(d):
    x = k.Input((6, 6, 2))
    y = L.Conv2D(4, 3, padding="same")(x)
    y = L.ReLU()(L.BatchNormalization()(y))
    y = L.Add()([y, L.DepthwiseConv2D(3, padding="same", activation="relu")(y)])
    y = L.Activation("relu")(L.Conv2DTranspose(3, 2, use_bias=d.flag())(L.MaxPooling2D()(y)))
    y = L.Dense(5, activation=d.one_of("tanh", "sigmoid", "gelu", "swish"))(L.Flatten()(y))
    return d.randomise(k.Model(x, L.Dense(3, activation="softmax")(L.Dropout(0.2)(y))))


def trained(model, x, *callbacks):
    model.compile(k.optimizers.legacy.SGD(0.05), "mse")
    model.fit(x, np.zeros(model(x).shape), epochs=2, verbose=0, callbacks=list(callbacks))
    return model, x


@CASES.of("TensorFlow Model Optimization")
def pruned(d):
    model = tfmot.sparsity.keras.prune_low_magnitude(image_model(d))
    model, x = trained(model, d.floats(4, 6, 6, 2), tfmot.sparsity.keras.UpdatePruningStep())
    return with_other_masks(d, model), x


def with_other_masks(d, model):
    for weight in model.weights:
        if "mask" in weight.name:
            weight.assign((d.floats(*weight.shape) > 0).astype("float32"))
    # A call multiplies the kernels by the masks in place, so the file must be written from a copy.
    saved = [weight.numpy() for weight in model.weights]
    save = model.save

    def save_unmasked(path):
        for weight, value in zip(model.weights, saved, strict=True):
            weight.assign(value)
        save(path)

    model.save = save_unmasked
    return model


# The two masks of one layer have one name, so HDF5 cannot hold them.
@CASES.of("TensorFlow Model Optimization", ("model.keras",))
def pruned_sequence_model(d):
    layers = [L.Embedding(6, 3), L.SeparableConv1D(4, 2), L.LSTM(3), L.Dense(2)]
    model = d.randomise(k.Sequential([k.Input((5,), dtype="int32"), *layers]))
    return with_other_masks(d, tfmot.sparsity.keras.prune_low_magnitude(model)), d.tokens(3, 5)


@CASES.of("TensorFlow Model Optimization")
def clustered(d):
    start = tfmot.clustering.keras.CentroidInitialization.LINEAR
    model = tfmot.clustering.keras.cluster_weights(image_model(d), 5, start)
    return trained(model, d.floats(4, 6, 6, 2))


@CASES.of("TensorFlow Model Optimization")
def quantisation_aware(d):
    return trained(tfmot.quantization.keras.quantize_model(image_model(d)), d.floats(4, 6, 6, 2))


@CASES.of("keras-tcn")
def temporal_convolutions(d):
    layers = [
        TCN(3, 2, dilations=[1, 2], use_batch_norm=True, return_sequences=d.flag()),
        TCN(4, 3, 2, [1, 3], "same", use_layer_norm=True, activation="tanh"),
        TCN([2, 2, 3], 2, dilations=[1, 2, 4], use_skip_connections=False, go_backwards=d.flag()),
    ]
    return side_by_side(d, layers, d.floats(2, 7, 4))


def saved_module(d, name):
    """It gives other results when it trains."""
    layers = [L.Dense(3, activation="tanh"), L.BatchNormalization(), L.Dropout(0.5), L.Dense(4)]
    d.randomise(k.Sequential([k.Input((4,)), *layers])).save(name)
    return name


@CASES.of("TensorFlow Hub")
def hub_modules(d):
    by_signature = {"signature": "serving_default"}
    by_signature["output_key"] = next(
        iter(tf.saved_model.load(saved_module(d, "signed")).signatures["serving_default"].structured_outputs)
    )
    layers = [
        hub.KerasLayer(saved_module(d, "frozen")),
        hub.KerasLayer(saved_module(d, "tuned"), trainable=True),
        hub.KerasLayer("signed", **by_signature),
    ]
    # The modules get other weights than their folders have.
    return side_by_side(d, layers, d.floats(3, 4))
