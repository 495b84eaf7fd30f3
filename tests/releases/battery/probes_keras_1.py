"""The probes for Keras 1, which spells most layers and options in its own way."""

from library import keras

L = keras.layers
SAME = {"border_mode": "same"}
THEANO = {"dim_ordering": "th"}
SEQUENCES = {"return_sequences": True}


def chain(x, *layers):
    for each in layers:
        x = each(x)
    return x


def words(tokens):
    return L.Embedding(6, 4, mask_zero=True)(tokens)


def normalised(rows):
    return chain(rows, L.Dense(4), L.BatchNormalization(), L.Dense(4))


def nested(rows, is_frozen):
    x = L.Input((4,))
    inner = keras.models.Model(x, normalised(x))
    inner.layers[1].trainable = not is_frozen
    return inner(rows)


def merged(mode, **options):
    return lambda steps, other: L.merge([steps, other], mode, **options)


def activation(name):
    return lambda rows: L.Activation(name)(rows)


ACTIVATIONS = ["elu", "hard_sigmoid", "relu", "sigmoid", "softmax", "softplus", "softsign", "tanh"]

PACKS = {}
PACKS["plain"] = dict(
    {name: activation(name) for name in ACTIVATIONS},
    **{mode: merged(mode) for mode in ["sum", "mul", "ave", "max"]},
    concat=merged("concat", concat_axis=1),
    dot=merged("dot", dot_axes=2),
    dense=lambda steps: chain(steps, L.Dense(4, activation="hard_sigmoid"), L.Dense(4, bias=False)),
    distributed_dense=lambda steps: chain(steps, L.TimeDistributedDense(4), L.TimeDistributedDense(4)),
    leaky=lambda rows: [L.LeakyReLU()(rows), L.ELU(0.7)(rows), L.ThresholdedReLU(0.4)(rows)],
    prelu=lambda steps: chain(steps, L.PReLU(), L.PReLU(shared_axes=[1])),
    batch_norm=lambda images: chain(images, L.BatchNormalization(), L.BatchNormalization(axis=1)),
    reshaping=lambda steps: chain(steps, L.Permute((2, 1)), L.Reshape((2, 10)), L.Flatten()),
    repeat=lambda rows: L.RepeatVector(2)(rows),
    noise=lambda rows: chain(rows, L.Dropout(0.4), L.GaussianDropout(0.4), L.GaussianNoise(0.4)),
    spatial_dropout=lambda images: L.SpatialDropout2D(0.4)(images),
    activity=lambda rows: L.ActivityRegularization(l1=0.1)(L.Dense(4)(rows)),
)
PACKS["windows"] = {
    "conv_1d": lambda steps: chain(steps, L.Convolution1D(4, 2), L.Convolution1D(4, 2, subsample_length=2)),
    "conv_2d": lambda images: chain(
        images, L.Convolution2D(2, 2, 3, subsample=(2, 2), **SAME), L.Convolution2D(2, 2, 3)
    ),
    "conv_theano": lambda images: L.Convolution2D(2, 3, 2, **THEANO)(images),
    "conv_3d": lambda volumes: chain(volumes, L.Convolution3D(2, 2, 2, 2), L.Convolution3D(2, 2, 2, 2)),
    "atrous_1d": lambda steps: L.AtrousConvolution1D(2, 2, atrous_rate=2)(steps),
    "atrous_2d": lambda images: L.AtrousConvolution2D(2, 2, 2, atrous_rate=(2, 2))(images),
    "separable": lambda images: chain(
        images, L.SeparableConvolution2D(4, 2, 2, depth_multiplier=2), L.SeparableConvolution2D(4, 2, 2)
    ),
    "local_1d": lambda steps: chain(steps, L.LocallyConnected1D(2, 2), L.LocallyConnected1D(2, 2)),
    "local_2d": lambda images: L.LocallyConnected2D(2, 2, 2, subsample=(2, 2))(images),
    "pool_1d": lambda steps: chain(steps, L.MaxPooling1D(2, 1), L.AveragePooling1D(3, **SAME)),
    "pool_2d": lambda images: chain(images, L.AveragePooling2D((3, 3), (2, 2), **SAME), L.MaxPooling2D()),
    "pool_3d": lambda volumes: [L.MaxPooling3D()(volumes), L.AveragePooling3D()(volumes)],
    "global_1d": lambda steps: [L.GlobalMaxPooling1D()(steps), L.GlobalAveragePooling1D()(steps)],
    "global_2d": lambda images: [L.GlobalMaxPooling2D()(images), L.GlobalAveragePooling2D(**THEANO)(images)],
    "margins_1d": lambda steps: chain(steps, L.ZeroPadding1D((1, 2)), L.Cropping1D((2, 1))),
    "margins_2d": lambda images: chain(images, L.ZeroPadding2D((1, 0, 0, 2)), L.Cropping2D(((0, 1), (1, 1)))),
    "margins_3d": lambda volumes: chain(volumes, L.ZeroPadding3D((1, 0, 2)), L.Cropping3D()),
    "repeat_pixels": lambda steps, images, volumes: [
        L.UpSampling1D(2)(steps),
        L.UpSampling2D((1, 3))(images),
        L.UpSampling3D((1, 2, 1))(volumes),
    ],
}
PACKS["recurrent"] = {
    "simple": lambda tokens: chain(words(tokens), L.SimpleRNN(2, **SEQUENCES), L.SimpleRNN(2)),
    "gru": lambda tokens: chain(words(tokens), L.GRU(2, **SEQUENCES), L.GRU(2, consume_less="gpu")),
    "lstm": lambda steps: chain(steps, L.LSTM(2, **SEQUENCES), L.LSTM(2, consume_less="gpu")),
    "backwards": lambda gaps: L.SimpleRNN(2, go_backwards=True, **SEQUENCES)(L.Masking()(gaps)),
    "bidirectional": lambda tokens: L.Bidirectional(L.LSTM(2, **SEQUENCES))(words(tokens)),
    "mask_of_sum": lambda tokens, replies: L.SimpleRNN(2)(L.merge([words(tokens), words(replies)])),
    "conv_lstm": lambda volumes: L.ConvLSTM2D(2, 2, 2, **SAME)(volumes),
}
PACKS["nesting"] = {
    "model": lambda rows: nested(rows, is_frozen=False),
    "frozen_layer": lambda rows: nested(rows, is_frozen=True),
    "sequential": lambda rows: keras.models.Sequential([L.Dense(4, input_dim=4), L.Dense(4)])(rows),
    "distributed": lambda images: L.TimeDistributed(L.Convolution1D(2, 2))(images),
}
PACKS["modes"] = {
    "sample_statistics": lambda rows: L.BatchNormalization(mode=1)(rows),
    "batch_statistics": lambda rows: L.BatchNormalization(mode=2)(rows),
}


def classifier():
    layers = [L.Dense(4, input_dim=4), L.BatchNormalization(), L.Dropout(0.2), L.Dense(4, trainable=False)]
    return keras.models.Sequential([*layers, L.Dense(2, activation="softmax")])


MODELS = {"classifier": (classifier, "rows")}
