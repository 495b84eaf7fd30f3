"""The probes for Keras 2 and 3. A release leaves out those that it cannot build or run.

Each class with weights comes at least twice in its pack, so that weights which change places show.
"""

import numpy as np
import tensorflow as tf
from library import IS_KERAS_3, IS_STANDALONE, VERSION, keras, layer

L = keras.layers
FIRST = {"data_format": "channels_first"}
PACKS = {}


def chain(x, *layers):
    for each in layers:
        x = each(x)
    return x


def twice(x, name, *args, **options):
    return chain(x, layer(name)(*args, **options), layer(name)(*args, **options))


def words(tokens):
    return L.Embedding(6, 4, mask_zero=True)(tokens)


def pooled(steps):
    """It shows which mask the steps have. Early pooling takes none."""
    pool = L.GlobalAveragePooling1D()
    return (pool if pool.supports_masking else L.SimpleRNN(2))(steps)


def model_of(build, *shape, **options):
    x = L.Input(shape, **options)
    return keras.models.Model(x, build(x))


def frozen(part):
    part.trainable = False
    return part


def activation(name):
    return lambda rows: L.Activation(getattr(keras.activations, name))(rows)


ACTIVATIONS = """celu elu exponential gelu glu hard_shrink hard_sigmoid hard_silu hard_tanh leaky_relu
    log_sigmoid log_softmax mish relu relu6 selu sigmoid soft_shrink softmax softplus softsign sparse_plus
    sparse_sigmoid sparsemax squareplus swish tanh tanh_shrink"""

PACKS["plain"] = dict(
    {name: activation(name) for name in ACTIVATIONS.split()},
    dense=lambda steps: chain(steps, L.Dense(4, activation="hard_sigmoid"), L.Dense(4, use_bias=False)),
    einsum=lambda steps: twice(steps, "EinsumDense", "abc,cd->abd", (5, 4), bias_axes="d"),
    identity=lambda rows: L.Identity()(rows),
    relu_layer=lambda rows: L.ReLU(0.8, negative_slope=0.2, threshold=0.3)(rows),
    leaky_layer=lambda rows: [L.LeakyReLU()(rows), L.LeakyReLU(0.1)(rows)],
    prelu=lambda steps: chain(steps, L.PReLU(), L.PReLU(shared_axes=[1])),
    elu_layer=lambda rows: L.ELU(0.7)(rows),
    thresholded=lambda rows: L.ThresholdedReLU(0.4)(rows),
    softmax_layer=lambda steps: [L.Softmax(1)(steps), L.Activation("softmax")(steps)],
    batch_norm=lambda steps: twice(steps, "BatchNormalization"),
    batch_norm_parts=lambda images: chain(
        images, L.BatchNormalization(axis=1, scale=False), L.BatchNormalization(center=False, epsilon=0.1)
    ),
    layer_norm=lambda steps: chain(steps, L.LayerNormalization(), L.LayerNormalization([1, 2])),
    group_norm=lambda steps: twice(steps, "GroupNormalization", 2),
    rms_norm=lambda steps: twice(steps, "RMSNormalization"),
    unit_norm=lambda rows, tiny: [L.UnitNormalization()(rows), L.UnitNormalization()(tiny)],
    add=lambda steps, other: L.Add()([steps, other, steps]),
    subtract=lambda steps, other: L.Subtract()([steps, other]),
    multiply=lambda steps, rows: L.Multiply()([steps, rows]),
    average=lambda steps, other: L.Average()([steps, other]),
    extremes=lambda steps, other: [L.Maximum()([steps, other]), L.Minimum()([steps, other])],
    concatenate=lambda steps, other: L.Concatenate(axis=1)([steps, other]),
    dot=lambda steps, other: L.Dot(2)([steps, other]),
    cosine=lambda rows, tiny: [L.Dot(1, normalize=True)([rows, x]) for x in (L.Dense(4)(rows), tiny)],
    reshaping=lambda steps: chain(steps, L.Permute((2, 1)), L.Reshape((2, -1)), L.Flatten()),
    repeat=lambda rows: L.RepeatVector(2)(rows),
    noise=lambda rows: chain(rows, L.Dropout(0.4), L.GaussianDropout(0.4), L.GaussianNoise(0.4)),
    alpha_dropout=lambda rows: L.AlphaDropout(0.4)(rows),
    spatial_dropout=lambda steps, images, volumes: [
        L.SpatialDropout1D(0.4)(steps),
        L.SpatialDropout2D(0.4)(images),
        L.SpatialDropout3D(0.4)(volumes),
    ],
    activity=lambda rows: L.ActivityRegularization(l1=0.1)(rows),
)

PACKS["windows"] = {
    "conv_1d": lambda steps: chain(
        steps, L.Conv1D(4, 2, padding="causal", dilation_rate=2), L.Conv1D(4, 2, strides=2, padding="same")
    ),
    "conv_2d": lambda images: twice(images, "Conv2D", 2, (2, 3), strides=2, padding="same"),
    "conv_3d": lambda volumes: twice(volumes, "Conv3D", 2, 2, activation="tanh"),
    "transposed_1d": lambda steps: twice(steps, "Conv1DTranspose", 2, 3, strides=2),
    "transposed_2d": lambda images: chain(
        images, L.Conv2DTranspose(2, 3, strides=(2, 1), padding="same"), L.Conv2DTranspose(2, 3)
    ),
    "transposed_3d": lambda volumes: twice(volumes, "Conv3DTranspose", 1, 2, padding="same"),
    "output_padding": lambda images: [
        L.Flatten()(L.Conv2DTranspose(1, 3, strides=(3, 2), padding=padding, output_padding=1)(images))
        for padding in ("same", "valid")
    ],
    "depthwise_1d": lambda steps: twice(steps, "DepthwiseConv1D", 2),
    "depthwise_2d": lambda images: twice(images, "DepthwiseConv2D", 2, depth_multiplier=2),
    "separable_1d": lambda steps: twice(steps, "SeparableConv1D", 4, 2),
    "separable_2d": lambda images: twice(images, "SeparableConv2D", 2, 2, depth_multiplier=2),
    "separable_dilated": lambda images: L.SeparableConv2D(2, 2, dilation_rate=2)(images),
    "local_1d": lambda steps: twice(steps, "LocallyConnected1D", 2, 2, strides=2),
    "local_2d": lambda images: twice(images, "LocallyConnected2D", 2, 2, strides=2),
    "pool_1d": lambda steps: chain(steps, L.MaxPooling1D(2, 1), L.AveragePooling1D(3, padding="same")),
    "pool_2d": lambda images: chain(images, L.AveragePooling2D(3, 2, "same"), L.MaxPooling2D(padding="same")),
    "pool_3d": lambda volumes: chain(volumes, L.MaxPooling3D(2, 1), L.AveragePooling3D(2, 1, "same")),
    "global_1d": lambda steps: [L.GlobalMaxPooling1D()(steps), L.GlobalAveragePooling1D()(steps)],
    "global_2d": lambda images: [L.GlobalMaxPooling2D()(images), L.GlobalAveragePooling2D(**FIRST)(images)],
    "global_3d": lambda volumes: [L.GlobalMaxPooling3D()(volumes), L.GlobalAveragePooling3D()(volumes)],
    "global_integers": lambda counts: L.GlobalAveragePooling1D()(counts),
    "adaptive_1d": lambda steps: chain(steps, L.AdaptiveMaxPooling1D(3), L.AdaptiveAveragePooling1D(2)),
    "adaptive_2d": lambda images: chain(images, L.AdaptiveMaxPooling2D(3), L.AdaptiveAveragePooling2D(2)),
    "adaptive_3d": lambda volumes: chain(volumes, L.AdaptiveMaxPooling3D(3), L.AdaptiveAveragePooling3D(2)),
    "margins_1d": lambda steps: chain(steps, L.ZeroPadding1D((1, 2)), L.Cropping1D((2, 0))),
    "margins_2d": lambda images: chain(images, L.ZeroPadding2D(((1, 0), (0, 2))), L.Cropping2D((1, 2))),
    "margins_3d": lambda volumes: chain(volumes, L.ZeroPadding3D((1, 0, 0)), L.Cropping3D((0, 1, 1))),
    "repeat_pixels": lambda steps, images, volumes: [
        L.UpSampling1D(2)(steps),
        L.UpSampling2D((1, 3), **FIRST)(images),
        L.UpSampling3D((1, 2, 1))(volumes),
    ],
    "bilinear": lambda images: L.UpSampling2D(interpolation="bilinear")(images),
    "bicubic": lambda images: L.UpSampling2D((2, 1), interpolation="bicubic")(images),
    "flatten_first": lambda images: L.Flatten(**FIRST)(images),
}

SEQUENCES = {"return_sequences": True}


def encoded_and_decoded(tokens, steps):
    _, *states = L.LSTM(2, return_state=True)(steps)
    return L.LSTM(2, go_backwards=True, **SEQUENCES)(words(tokens), initial_state=states)


PACKS["recurrent"] = {
    "simple": lambda tokens: chain(words(tokens), L.SimpleRNN(2, **SEQUENCES), L.SimpleRNN(2)),
    "gru": lambda tokens: L.GRU(2, **SEQUENCES)(words(tokens)),
    "gru_reset_after": lambda steps: L.GRU(2, reset_after=True, recurrent_activation="hard_sigmoid")(steps),
    "lstm_states": encoded_and_decoded,
    "bidirectional": lambda tokens: L.Bidirectional(L.LSTM(2, **SEQUENCES))(words(tokens)),
    "bidirectional_sum": lambda gaps: L.Bidirectional(L.SimpleRNN(2), "sum")(L.Masking()(gaps)),
    "cells": lambda steps: L.RNN([L.LSTMCell(2), L.GRUCell(3), L.SimpleRNNCell(2)])(steps),
    "cell_states": lambda steps: L.RNN([L.SimpleRNNCell(2), L.SimpleRNNCell(2)], return_state=True)(steps),
    "conv_lstm_2d": lambda volumes: chain(
        volumes, L.ConvLSTM2D(2, 2, padding="same", **SEQUENCES), L.ConvLSTM2D(2, 2)
    ),
    "conv_lstm_1d": lambda images: L.ConvLSTM1D(1, 2)(images),
}


# Keras 2.0 saves no options for a cell, and so cannot load these.
if VERSION == (2, 0) and IS_STANDALONE:
    del PACKS["recurrent"]["cells"], PACKS["recurrent"]["cell_states"]


def merged(name):
    return lambda tokens, replies: pooled(layer(name)()([words(tokens), words(replies)]))


def after(name, *args):
    return lambda tokens: pooled(layer(name)(*args)(words(tokens)))


def attention_block(tokens):
    x = words(tokens)
    return pooled(L.Add()([x, L.MultiHeadAttention(2, 2)(x, x)]))


PACKS["masks"] = dict(
    {f"mask_of_{name}": merged(name) for name in ["Add", "Multiply", "Maximum", "Concatenate"]},
    half_masked=lambda tokens, steps: pooled(L.Add()([words(tokens), steps])),
    masking=lambda gaps: chain(gaps, L.Masking(), L.Dense(2), pooled),
    after_batch_norm=after("BatchNormalization"),
    after_layer_norm=after("LayerNormalization"),
    after_dropout=after("Dropout", 0.1),
    after_relu=after("ReLU"),
    after_leaky=after("LeakyReLU"),
    after_prelu=after("PReLU"),
    after_softmax=after("Softmax"),
    after_conv=after("Conv1D", 2, 1),
    after_identity=after("Identity"),
    after_unit_norm=after("UnitNormalization"),
    after_recurrent=lambda tokens: pooled(L.SimpleRNN(2, **SEQUENCES)(words(tokens))),
    after_distributed=lambda tokens: pooled(L.TimeDistributed(L.Dense(2))(words(tokens))),
    after_spectral=lambda tokens: pooled(L.SpectralNormalization(L.Dense(2))(words(tokens))),
    into_model=lambda tokens: model_of(pooled, 5, 4)(words(tokens)),
    out_of_model=lambda tokens: pooled(model_of(words, 5, dtype="int32")(tokens)),
    through_sequential=lambda tokens: pooled(
        keras.models.Sequential([L.Dense(2, input_shape=(5, 4))])(words(tokens))
    ),
)

PACKS["attention"] = {
    "dot": lambda steps, other: L.Attention(use_scale=True)([steps, other]),
    "dot_masked": lambda tokens, blanks: L.Attention(use_scale=True)([words(tokens), words(blanks)]),
    "dot_causal": lambda steps: L.Attention(causal=True)([steps, steps]),
    "dot_causal_call": lambda steps: L.Attention()([steps, steps], use_causal_mask=True),
    "concat": lambda steps, other: L.Attention(score_mode="concat")([steps, other]),
    "additive": lambda steps, other: L.AdditiveAttention()([steps, other]),
    "additive_masked": lambda tokens, replies: L.AdditiveAttention()([words(tokens), words(replies)]),
    "heads": lambda steps, other: L.MultiHeadAttention(2, 2, 3)(steps, other, return_attention_scores=True),
    "heads_masked": lambda tokens, blanks: L.MultiHeadAttention(2, 2)(words(tokens), words(blanks)),
    "heads_causal": lambda steps: L.MultiHeadAttention(2, 2, dropout=0.1)(steps, steps, use_causal_mask=True),
    "heads_block": attention_block,
    "groups": lambda steps, other: L.GroupQueryAttention(2, 4, 2)(steps, other),
    "groups_masked": lambda tokens, blanks: L.GroupQueryAttention(2, 2, 1)(words(tokens), words(blanks)),
}


def normalised(x):
    return chain(x, L.Dense(4), L.BatchNormalization(), L.Dense(4))


def partly_frozen(rows):
    inner = model_of(normalised, 4)
    frozen(inner.layers[1])
    return inner(rows)


def shared(steps, other):
    dense, inner = L.Dense(4), model_of(normalised, 5, 4)
    return [inner(dense(steps)), dense(inner(other))]


def two_ends(rows, steps):
    x, y = L.Input((4,)), L.Input((5, 4))
    inner = keras.models.Model([x, y], [L.Dense(2)(y), L.Dense(2)(x)])
    return inner([rows, steps])[::-1]


PACKS["nesting"] = {
    "deep": lambda rows: model_of(lambda x: normalised(model_of(normalised, 4)(x)), 4)(rows),
    "sequential": lambda rows: keras.models.Sequential(
        [L.Dense(4, input_shape=(4,)), L.BatchNormalization(), L.Dense(4)]
    )(rows),
    "frozen_layer": partly_frozen,
    "frozen_model": lambda rows: frozen(model_of(normalised, 4))(rows),
    "shared": shared,
    "two_ends": two_ends,
    "distributed": lambda images: L.TimeDistributed(L.Conv1D(2, 2))(images),
    "distributed_model": lambda steps: L.TimeDistributed(model_of(normalised, 4))(steps),
    "spectral": lambda steps: L.SpectralNormalization(L.Conv1D(2, 2))(steps),
    "reversible": lambda tokens: [L.ReversibleEmbedding(6, 2, tie_weights=False)(tokens) for _ in range(2)],
}

# From Keras 3.16 a mode also holds for the layers that run later, so these have a model to themselves.
PACKS["modes"] = {
    "training": lambda rows: normalised(L.BatchNormalization()(rows, training=True)),
    "training_frozen": lambda steps: frozen(L.BatchNormalization())(steps, training=True),
    "training_model": lambda rows: model_of(normalised, 4)(rows, training=True),
    "inference": lambda rows: L.BatchNormalization()(rows, training=False),
}


def adapted(name, data, **options):
    made = layer(name)(**options)
    made.adapt(data)
    return made


def encoded(mode):
    return lambda ids: layer("CategoryEncoding")(5, output_mode=mode)(ids)


PACKS["preprocessing"] = dict(
    {mode: encoded(mode) for mode in ["one_hot", "multi_hot", "count"]},
    rescaling=lambda rows: layer("Rescaling")(0.3, offset=-1.0)(rows),
    normalization=lambda rows: [
        adapted("Normalization", np.arange(12, dtype="float32").reshape(3, 4) ** power)(rows)
        for power in (1, 2)
    ],
    given_moments=lambda rows: layer("Normalization")(mean=0.5, variance=2.0)(rows),
    inverted=lambda rows: layer("Normalization")(mean=0.5, variance=2.0, invert=True)(rows),
    resizing=lambda images: [layer("Resizing")(3, 8, method)(images) for method in ("bilinear", "nearest")],
    resizing_cropped=lambda images: layer("Resizing")(4, 3, crop_to_aspect_ratio=True)(images),
    center_crop=lambda images: layer("CenterCrop")(2, 3)(images),
    center_crop_larger=lambda images: layer("CenterCrop")(6, 4)(images),
    bins=lambda rows: layer("Discretization")([-0.5, 0.1, 1.0])(rows),
    bins_one_hot=lambda ids: layer("Discretization")([1.5, 2.5], output_mode="one_hot")(ids),
    contrast=lambda colours: L.AutoContrast((-5, 5))(colours),
    stft=lambda steps: L.STFTSpectrogram("magnitude", 4, 1)(steps),
)

AUGMENTATIONS = {
    "AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform RandomErasing RandomFlip": (),
    "RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear Solarization": (),
    "RandomBrightness RandomColorDegeneration RandomContrast RandomHeight RandomHue RandomRotation": (0.3,),
    "RandomSaturation RandomSharpness RandomWidth RandomZoom": (0.3,),
    "RandomPosterization": (3,),
    "RandomTranslation": (0.2, 0.2),
    "RandomCrop": (4, 5),
}


def augmentation(name, arguments):
    return lambda colours: layer(name)(*arguments)(colours)


# HDF5 cannot hold these two packs whole.
PACKS["augmentation"] = dict(
    {name: augmentation(name, args) for names, args in AUGMENTATIONS.items() for name in names.split()},
    pipeline=lambda rows: L.Pipeline([L.Rescaling(0.5), L.Dense(4), L.Dense(4)])(rows),
    mel=lambda sound: L.MelSpectrogram(16, 8, num_mel_bins=3, power_to_db=False)(sound),
)

CORPUS = np.array(["the oak", "the elm the oak"])
PACKS["lookups"] = {
    "integers": lambda tokens: layer("IntegerLookup")(vocabulary=[5, 2, 40])(tokens),
    "strings": lambda texts: layer("StringLookup")(vocabulary=["oak", "elm"])(texts),
    "text": lambda texts: adapted("TextVectorization", CORPUS, output_sequence_length=4)(texts),
    "text_counts": lambda texts: adapted("TextVectorization", CORPUS, output_mode="count")(texts),
}

OPERATORS = {
    "arithmetic": lambda steps, other: (2.0 - steps) * other / (other * other + 1.0),
    "constant": lambda rows: rows * np.array([1, 2, 3, 4], "float32"),
    "slices": lambda steps: [steps[:, 1], steps[:, ::-1, 1:3], steps[..., None]],
    "mask_after_op": lambda tokens: pooled(words(tokens) * 2.0),
}
if IS_KERAS_3:
    ops = keras.ops
    PACKS["ops"] = dict(
        OPERATORS,
        reductions=lambda steps: [ops.mean(steps, 1), ops.max(steps, (1, 2), True), ops.std(steps, -1)],
        joins=lambda steps, other: [ops.concatenate([steps, other], -1), ops.stack([steps, other], 1)],
        split=lambda steps: ops.split(steps, 2, 2),
        layout=lambda steps: ops.reshape(ops.transpose(steps, (0, 2, 1)), (-1, 2, 10)),
        matmul=lambda steps: ops.matmul(steps, ops.swapaxes(steps, 1, 2)),
        choice=lambda rows: ops.where(rows > 0.0, ops.clip(rows, 0.2, 0.9), ops.exp(rows)),
        cast=lambda rows: ops.cast(rows * 3.0, "int32"),
        pad=lambda steps: ops.pad(steps, ((0, 0), (1, 2), (0, 0))),
        take=lambda steps: ops.take(steps, np.array([2, -1, 0]), axis=1),
        take_last=lambda steps: ops.take(steps, -1, axis=1),
        one_hot=lambda steps: ops.one_hot(ops.argmax(steps, -1), 4),
        activations=lambda rows: [ops.gelu(rows), ops.hard_sigmoid(rows), ops.leaky_relu(rows)],
        softmax=lambda steps: [ops.softmax(steps), ops.softmax(steps, 1)],
        integers=lambda counts: [ops.mean(counts, 1), counts / 2, (counts - 3) // 2, (counts - 3) % 2],
        normalize=lambda tiny: ops.normalize(tiny),
        resize=lambda images: ops.image.resize(images, (3, 8)),
    )
elif not IS_STANDALONE:
    PACKS["ops"] = dict(
        OPERATORS,
        reductions=lambda steps: [tf.reduce_mean(steps, 1), tf.reduce_max(steps, (1, 2), True)],
        joins=lambda steps, other: [tf.concat([steps, other], -1), tf.stack([steps, other], 1)],
        split=lambda steps: tf.split(steps, 2, 2),
        layout=lambda steps: tf.reshape(tf.transpose(steps, (0, 2, 1)), (-1, 2, 10)),
        shape=lambda steps: tf.reshape(steps, [tf.shape(steps)[0], 20]),
        matmul=lambda steps: tf.matmul(steps, steps, transpose_b=True),
        choice=lambda rows: tf.where(rows > 0.0, tf.clip_by_value(rows, 0.2, 0.9), tf.exp(rows)),
        cast=lambda rows: tf.cast(rows * 3.0, "int32"),
        pad=lambda steps: tf.pad(steps, ((0, 0), (1, 2), (0, 0))),
        take=lambda steps: tf.gather(steps, [2, 0], axis=1),
        one_hot=lambda steps: tf.one_hot(tf.argmax(steps, -1), 4),
        activations=lambda rows: [tf.nn.relu6(rows), tf.nn.leaky_relu(rows), tf.sigmoid(rows)],
        softmax=lambda steps: tf.nn.softmax(steps),
        normalize=lambda rows: tf.math.l2_normalize(rows, -1),
        backend=lambda steps: keras.backend.sum(keras.backend.square(steps), axis=1),
        resize=lambda images: tf.image.resize(images, (3, 8)),
    )


def classifier():
    layers = [L.Dense(4, input_shape=(4,)), L.BatchNormalization(), L.Dropout(0.2), frozen(L.Dense(4))]
    return keras.models.Sequential([*layers, L.Dense(2, activation="softmax")])


def tagger():
    head = keras.models.Sequential([L.Dense(2, input_shape=(2,))])
    return model_of(lambda x: chain(x, words, L.LSTM(2), head), 5, dtype="int32")


# Whole models, each with the array that it is fed. They are small enough for the slow ways of saving.
MODELS = {"classifier": (classifier, "rows"), "tagger": (tagger, "tokens")}
