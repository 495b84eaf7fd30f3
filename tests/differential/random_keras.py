"""Random Keras models, in which images turn into sequences and those into vectors."""

import numpy as np

ACTIVATIONS = (None, None, "relu", "tanh", "sigmoid", "swish", "gelu", "elu", "softplus", "hard_sigmoid")


def any_rank(layers, r, x):
    return [
        lambda: layers.Dense(r.randint(1, 5), r.one_of(*ACTIVATIONS), use_bias=r.flag())(x),
        lambda: layers.BatchNormalization(r.one_of(-1, -1, 1), center=r.flag(), scale=r.flag())(x),
        lambda: layers.LayerNormalization(epsilon=0.1, center=r.flag(), scale=r.flag())(x),
        lambda: layers.Activation(r.one_of(*ACTIVATIONS[2:]))(x),
        lambda: layers.ReLU(r.one_of(None, 1.0, 6.0), r.one_of(0.0, 0.0, 0.1))(x),
        lambda: layers.PReLU()(x),
        lambda: layers.Softmax(r.one_of(-1, 1))(x),
        lambda: layers.Rescaling(r.one_of(0.5, -1.5), r.one_of(0.0, 0.3))(x),
        lambda: layers.Dropout(0.3)(x),
        lambda: layers.Permute(r.sample(range(1, len(x.shape)), len(x.shape) - 1))(x),
    ]


def window(r, x):
    """A kernel, strides and padding that fit."""
    sizes = x.shape[1:-1]
    return [r.randint(1, min(3, size)) for size in sizes], r.randint(1, 2), r.one_of("same", "valid")


def images(layers, r, x):
    filters, settings = r.randint(1, 4), {"activation": r.one_of(*ACTIVATIONS), "use_bias": r.flag()}
    return [
        lambda: layers.Conv2D(filters, *window(r, x), **settings)(x),
        lambda: layers.Conv2D(filters, *window(r, x), **settings)(x),
        lambda: layers.Conv2D(filters, 2, padding="same", dilation_rate=2, **settings)(x),
        lambda: layers.DepthwiseConv2D(*window(r, x), depth_multiplier=r.randint(1, 2), **settings)(x),
        lambda: layers.SeparableConv2D(filters, *window(r, x), **settings)(x),
        lambda: layers.Conv2DTranspose(filters, *window(r, x), **settings)(x),
        lambda: r.one_of(layers.MaxPooling2D, layers.AveragePooling2D)(*window(r, x))(x),
        lambda: layers.ZeroPadding2D((r.sizes(2, 0, 2), r.sizes(2, 0, 2)))(x),
        lambda: layers.Cropping2D(((0, x.shape[1] // 3), (x.shape[2] // 3, 0)))(x),
        lambda: layers.UpSampling2D(r.sizes(2, 1, 2), interpolation=r.one_of("nearest", "bilinear"))(x),
        lambda: r.one_of(layers.GlobalAveragePooling2D, layers.GlobalMaxPooling2D)(keepdims=r.flag())(x),
        lambda: layers.Reshape((x.shape[1], -1))(x),
        lambda: layers.Flatten()(x),
    ]


def sequences(layers, r, x):
    def recurrent(**more):
        kind = r.one_of(layers.LSTM, layers.GRU, layers.SimpleRNN)
        return kind(r.randint(1, 4), use_bias=r.flag(), return_sequences=r.random() < 0.7, **more)

    return [
        lambda: recurrent(go_backwards=r.flag())(x),
        lambda: layers.Bidirectional(recurrent(), r.one_of("concat", "sum", "mul", "ave"))(x),
        lambda: layers.Conv1D(r.randint(1, 4), *window(r, x), activation=r.one_of(*ACTIVATIONS))(x),
        lambda: layers.Conv1D(2, 2, padding="causal", dilation_rate=r.randint(1, 2))(x),
        lambda: r.one_of(layers.MaxPooling1D, layers.AveragePooling1D)(*window(r, x))(x),
        lambda: layers.MultiHeadAttention(r.randint(1, 2), 2)(x, x, use_causal_mask=r.flag()),
        lambda: layers.TimeDistributed(layers.Dense(3))(x),
        lambda: layers.GlobalAveragePooling1D()(x),
        lambda: layers.Flatten()(x),
    ]


def vectors(layers, r, x):
    return [lambda: layers.RepeatVector(2)(x), lambda: layers.Reshape((1, 1, -1))(x)]


def draw(k, r):
    """A model with random weights, and a batch for it."""
    batch = r.floats(2, *r.sizes(r.one_of(2, 3, 3), 2, 7))
    values = [k.Input(batch.shape[1:], batch_size=r.one_of(None, 2))]
    for _ in range(r.randint(3, 9)):
        x = r.one_of(values[-1], values[-1], values[-1], r.choice(values))
        twins = [y for y in values if y is not x and tuple(y.shape) == tuple(x.shape)]
        if twins and r.random() < 0.3:
            kind = r.one_of("Add", "Multiply", "Subtract", "Maximum", "Concatenate")
            values.append(getattr(k.layers, kind)()([x, r.choice(twins)]))
        else:
            of_rank = {2: vectors, 3: sequences, 4: images}[len(x.shape)]
            values.append(r.choice(any_rank(k.layers, r, x) + of_rank(k.layers, r, x))())
    extra = [r.choice(values[1:-1])] if r.flag() else []
    model = r.randomise(k.Model(values[0], [values[-1], *extra]))
    # Keeps values near 1, so that rounding stays small beside them.
    for weight in model.weights:
        if len(weight.shape) > 1:
            weight.assign(weight * min(1.0, 2 / float(np.prod(weight.shape[:-1])) ** 0.5))
    return model, batch
