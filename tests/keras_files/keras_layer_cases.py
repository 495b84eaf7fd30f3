"""For each class of layer, a way to draw options and inputs.

A case takes the class, its library's `layers` and a `Draw`. It gives a function of Keras tensors,
and the arrays to feed it.
"""

import numpy as np

CASES = {}
FORMATS = ("channels_last", "channels_first")


def case(classes):
    def register(draw):
        CASES.update(dict.fromkeys(classes.split(), draw))
        return draw

    return register


def ranked(*families, ranks="123"):
    return " ".join(family.replace("#", f"{rank}D") for family in families for rank in ranks)


def rank_of(cls):
    return next((int(letter) for letter in cls.__name__ if letter.isdigit()), 2)


def images(d, rank, data_format="channels_last", channels=4, leading=(2,)):
    sizes = d.sizes(rank, 6, 9)
    return d.floats(
        *leading, *((channels, *sizes) if data_format == "channels_first" else (*sizes, channels))
    )


def plain(classes, options=lambda d: {}, shape=(2, 3, 4)):
    case(classes)(lambda cls, layers, d: (cls(**options(d)), d.floats(*shape)))


def activation(d):
    return d.one_of(None, "relu", "tanh", "softmax", "hard_sigmoid", "swish")


plain("Identity ActivityRegularization")
plain("Activation", lambda d: {"activation": activation(d)})
plain("Dense", lambda d: {"units": d.randint(1, 5), "use_bias": d.flag(), "activation": activation(d)})
plain("Dropout AlphaDropout GaussianDropout SpatialDropout1D", lambda d: {"rate": 0.4})
plain("SpatialDropout2D", lambda d: {"rate": 0.4}, (2, 3, 4, 2))
plain("SpatialDropout3D", lambda d: {"rate": 0.4}, (2, 3, 4, 2, 2))
plain("GaussianNoise", lambda d: {"stddev": 0.4})
plain("ELU", lambda d: {"alpha": d.random()})
plain("ThresholdedReLU", lambda d: {"theta": d.random()})
plain("PReLU", lambda d: {"shared_axes": d.one_of(None, [1], [1, 2])})
plain("Softmax", lambda d: {"axis": d.one_of(-1, 1, [1, 2])})
plain("RepeatVector", lambda d: {"n": d.randint(1, 4)}, (2, 3))
plain("Reshape", lambda d: {"target_shape": d.one_of((12,), (2, -1, 3), (-1,))})
plain("Permute", lambda d: {"dims": d.sample([1, 2, 3], 3)}, (2, 3, 4, 5))
plain("Flatten", lambda d: {"data_format": d.choice(FORMATS)}, (2, 3, 4, 5))
plain("UnitNormalization", lambda d: {"axis": d.one_of(-1, 1, [1, 2])})
plain("RMSNormalization", lambda d: {"axis": d.one_of(-1, [1, 2])})
plain("Rescaling", lambda d: {"scale": d.one_of(0.3, [1.0, 2.0, 3.0, 4.0]), "offset": d.one_of(0.0, -1)})
plain(
    "ReLU",
    lambda d: {
        "max_value": d.one_of(None, 0.8),
        "negative_slope": d.one_of(0, 0.2),
        "threshold": d.one_of(0, 0.3),
    },
)
plain("BatchNormalization", lambda d: {"axis": d.one_of(-1, 1), "center": d.flag(), "scale": d.flag()})
plain(
    "LayerNormalization", lambda d: {"axis": d.one_of(-1, 1, [1, 2]), "center": d.flag(), "scale": d.flag()}
)
plain(
    "GroupNormalization",
    lambda d: {"groups": d.one_of(1, 2, -1), "axis": d.one_of(-1, 1), "center": d.flag()},
    (2, 6, 3, 4),
)
plain(
    "Discretization",
    lambda d: {"bin_boundaries": [-0.5, 0.1, 1.0], "output_mode": d.one_of("int", "count", "multi_hot")},
    (3, 4),
)
plain("CenterCrop", lambda d: {"height": d.randint(2, 9), "width": d.randint(2, 7)}, (2, 7, 8, 3))
plain("RandomCrop", lambda d: {"height": 7, "width": 8}, (2, 7, 8, 3))
plain("AutoContrast", lambda d: {"value_range": (-5, 5)}, (2, 4, 5, 3))

AUGMENTATIONS = {
    "AugMix CutMix MixUp RandAugment RandomColorJitter RandomElasticTransform RandomErasing RandomFlip": (),
    "RandomGaussianBlur RandomGrayscale RandomInvert RandomPerspective RandomShear Solarization": (),
    "RandomBrightness RandomColorDegeneration RandomContrast RandomHeight RandomHue RandomRotation": (0.3,),
    "RandomSaturation RandomSharpness RandomWidth RandomZoom": (0.3,),
    "RandomPosterization": (3,),
    "RandomTranslation": (0.2, 0.2),
}
for names, arguments in AUGMENTATIONS.items():
    case(names)(lambda cls, layers, d, arguments=arguments: (cls(*arguments), d.floats(2, 6, 6, 3)))


@case("LeakyReLU")
def leaky_relu(cls, layers, d):
    return cls(d.random()), d.floats(2, 5)


@case("EinsumDense")
def einsum_dense(cls, layers, d):
    equation, shape, bias = d.one_of(
        ("abc,cde->abde", (3, 2, 5), "d"), ("...c,cd->...d", 5, "d"), ("abc,cd->adb", (5, 3), None)
    )
    return cls(equation, shape, bias_axes=bias, activation=activation(d)), d.floats(2, 3, 4)


@case("Embedding")
def embedding(cls, layers, d):
    return cls(6, 3), d.tokens(3, 4).astype(d.one_of("int32", "float32"))


@case("ReversibleEmbedding")
def reversible_embedding(cls, layers, d):
    layer = cls(6, 3, tie_weights=d.flag(), logit_soft_cap=d.one_of(None, 2.0))
    return lambda x: layer(layer(x), reverse=True), d.tokens(3, 4)


@case("Masking")
def masking(cls, layers, d):
    x = d.floats(2, 4, 3)
    x[:, 1] = x[0, 2, 0] = 2
    return lambda x: layers.SimpleRNN(2)(cls(2.0)(x)), x


@case("Normalization")
def normalization(cls, layers, d):
    x, axis = d.floats(5, 3, 4), d.one_of(-1, 1, None, (1, 2))
    if d.flag():
        return cls(mean=[0.1, 0.2, 0.3, 0.4], variance=[2.0, 1.0, 3.0, 0.5], invert=d.flag()), x
    layer = cls(axis=axis)
    layer.adapt(x)
    return layer, x


def trusted_size(size, strides, padding):
    """TensorFlow's own CPU kernels shift a 3D window that is far below its stride, so are no oracle."""
    if len(size) < 3 or padding != "same":
        return size
    return tuple(max(length, stride - 1) for length, stride in zip(size, strides, strict=True))


def window(d, rank):
    dilated = d.flag()
    return {
        "kernel_size": d.sizes(rank, 1, 3),
        "strides": 1 if dilated else d.randint(1, 3),
        "dilation_rate": 2 if dilated and rank < 3 else 1,
        "padding": d.one_of("valid", "same"),
        "use_bias": d.flag(),
        "activation": activation(d),
    }


@case(ranked("Conv#"))
def convolution(cls, layers, d):
    options = window(d, rank_of(cls))
    strides = [options["strides"]] * rank_of(cls)
    options["kernel_size"] = trusted_size(options["kernel_size"], strides, options["padding"])
    if rank_of(cls) == 1 and d.flag():
        options["padding"] = "causal"
    return cls(6, groups=d.one_of(1, 2), **options), images(d, rank_of(cls))


@case(ranked("Conv#Transpose"))
def transposed(cls, layers, d):
    options = window(d, rank_of(cls)) | {"dilation_rate": 1}
    if options["strides"] > 1 and options["padding"] == "valid" and d.flag():
        options["output_padding"] = (1,) * rank_of(cls)
    return cls(3, **options), images(d, rank_of(cls))


@case(ranked("DepthwiseConv#", "SeparableConv#", ranks="12"))
def depthwise(cls, layers, d):
    filters = {"filters": 3} if "Separable" in cls.__name__ else {}
    return cls(depth_multiplier=d.randint(1, 2), **filters, **window(d, rank_of(cls))), images(
        d, rank_of(cls)
    )


@case(ranked("LocallyConnected#", ranks="12"))
def locally_connected(cls, layers, d):
    rank, data_format = rank_of(cls), d.choice(FORMATS)
    return cls(3, d.sizes(rank, 2, 3), d.sizes(rank, 1, 2), data_format=data_format), images(
        d, rank, data_format
    )


@case(ranked("MaxPooling#", "AveragePooling#"))
def pooling(cls, layers, d):
    rank = rank_of(cls)
    size, strides = d.sizes(rank, 1, 3), d.one_of(None, d.sizes(rank, 1, 3))
    padding = d.one_of("valid", "same")
    if strides:
        size = trusted_size(size, strides, padding)
    return cls(size, strides, padding), images(d, rank)


@case(ranked("GlobalMaxPooling#", "GlobalAveragePooling#"))
def global_pooling(cls, layers, d):
    return cls(data_format=d.choice(FORMATS), keepdims=d.flag()), images(d, rank_of(cls))


@case(ranked("AdaptiveMaxPooling#", "AdaptiveAveragePooling#"))
def adaptive_pooling(cls, layers, d):
    rank = rank_of(cls)
    return cls(d.sizes(rank, 1, 5) if rank > 1 else d.randint(1, 5), data_format=d.choice(FORMATS)), images(
        d, rank, channels=6
    )


@case(ranked("ZeroPadding#", "Cropping#"))
def margins(cls, layers, d):
    rank = rank_of(cls)
    if rank == 1:
        return cls(d.sizes(2, 0, 2)), images(d, 1)
    amounts = d.one_of(1, d.sizes(rank, 0, 2), tuple(d.sizes(2, 0, 2) for _ in range(rank)))
    return cls(amounts, data_format=d.choice(FORMATS)), images(d, rank, channels=6)


@case(ranked("UpSampling#"))
def up_sampling(cls, layers, d):
    rank = rank_of(cls)
    options = {"data_format": d.choice(FORMATS)} if rank > 1 else {}
    if rank == 2:
        options["interpolation"] = d.one_of("nearest", "bilinear", "bicubic", "lanczos3")
    return cls(d.sizes(rank, 1, 3) if rank > 1 else 3, **options), images(d, rank)


@case("Resizing")
def resizing(cls, layers, d):
    options = {
        "interpolation": d.one_of("bilinear", "nearest", "bicubic", "lanczos5"),
        "crop_to_aspect_ratio": d.flag(),
    }
    if hasattr(layers, "Pipeline") and not options["crop_to_aspect_ratio"]:
        options |= {"pad_to_aspect_ratio": d.flag(), "fill_value": 0.5, "antialias": d.flag()}
    return cls(*d.sizes(2, 3, 12), **options), images(d, 2)


@case("Add Subtract Multiply Average Maximum Minimum")
def merging(cls, layers, d):
    shapes = [(2, 3, 4), d.one_of((2, 3, 4), (2, 4), (2, 1, 4)), (2, 3, 1)][
        : 2 if cls is layers.Subtract else 3
    ]
    return lambda *xs: cls()(list(xs)), *(d.floats(*shape) for shape in shapes)


@case("Concatenate")
def concatenate(cls, layers, d):
    return lambda *xs: cls(d.one_of(-1, 1))(list(xs)), d.floats(2, 3, 4), d.floats(2, 3, 4)


@case("Dot")
def dot(cls, layers, d):
    axes, *shapes = d.one_of((1, (2, 4), (2, 4)), ((2, 1), (2, 3, 4), (2, 4, 5)), (-1, (2, 3, 4), (2, 4)))
    return lambda *xs: cls(axes, normalize=d.flag())(list(xs)), *(d.floats(*shape) for shape in shapes)


def sequence_options(d):
    return {"return_sequences": d.flag(), "return_state": d.flag(), "go_backwards": d.flag()}


def cell_options(name, d):
    options = {"activation": d.one_of("tanh", "tanh", "relu", "softsign", None), "use_bias": d.flag()}
    if not name.startswith("Simple"):
        options["recurrent_activation"] = d.one_of("sigmoid", "hard_sigmoid")
    return options | ({"reset_after": d.flag()} if name.startswith("GRU") else {})


def on_tokens(layer, layers, d):
    return lambda x: layer(layers.Embedding(6, 4, mask_zero=d.flag())(x)), d.tokens(4, 5)


@case("SimpleRNN GRU LSTM")
def recurrent(cls, layers, d):
    return on_tokens(cls(3, **cell_options(cls.__name__, d), **sequence_options(d)), layers, d)


@case("SimpleRNNCell GRUCell LSTMCell")
def cell(cls, layers, d):
    layer = layers.RNN(
        cls(3, **cell_options(cls.__name__, d)), zero_output_for_mask=d.flag(), **sequence_options(d)
    )
    return on_tokens(layer, layers, d)


@case("RNN StackedRNNCells")
def stacked_cells(cls, layers, d):
    cells = [layers.LSTMCell(3), layers.GRUCell(2), layers.LSTMCell(4)]
    return on_tokens(layers.RNN(cells, return_sequences=d.flag(), go_backwards=d.flag()), layers, d)


@case("Bidirectional")
def bidirectional(cls, layers, d):
    name, options = d.one_of("LSTM", "GRU", "SimpleRNN"), sequence_options(d)
    if hasattr(layers, "Pipeline"):  # Keras 3 fails on these here.
        options |= {"return_state": False, "go_backwards": False}
    backward = d.one_of(None, layers.GRU(3, **options | {"go_backwards": not options["go_backwards"]}))
    layer = getattr(layers, name)(3, **options)
    return on_tokens(
        cls(layer, d.one_of("concat", "sum", "mul", "ave", None), backward_layer=backward), layers, d
    )


@case(ranked("ConvLSTM#"))
def conv_lstm(cls, layers, d):
    rank = rank_of(cls)
    layer = cls(
        2,
        d.sizes(rank, 1, 3),
        d.randint(1, 2),
        d.one_of("valid", "same"),
        use_bias=d.flag(),
        **sequence_options(d),
    )
    return layer, images(d, rank, channels=2, leading=(2, 3))


@case("TimeDistributed")
def time_distributed(cls, layers, d):
    return cls(
        d.one_of(layers.Dense(2), layers.Conv1D(2, 2), layers.BatchNormalization(), layers.Flatten())
    ), d.floats(2, 3, 4, 5)


@case("SpectralNormalization")
def spectral_normalization(cls, layers, d):
    return cls(d.one_of(layers.Dense(2), layers.Conv1D(2, 2))), d.floats(2, 3, 4)


@case("Pipeline")
def pipeline(cls, layers, d):
    return cls([layers.Rescaling(0.5), layers.Dense(2), layers.Dense(3)]), d.floats(2, 4)


def attending(call, layers, d):
    def build(query, value):
        embed = layers.Embedding(6, 4, mask_zero=d.flag())
        return call(embed(query), embed(value), use_causal_mask=d.flag(), return_attention_scores=d.flag())

    return build, d.tokens(3, 4), d.tokens(3, 5)


@case("Attention AdditiveAttention")
def attention(cls, layers, d):
    layer = cls(
        use_scale=d.flag(), **({"score_mode": d.one_of("dot", "concat")} if cls is layers.Attention else {})
    )
    return attending(lambda query, value, **options: layer([query, value], **options), layers, d)


@case("MultiHeadAttention")
def multi_head_attention(cls, layers, d):
    options = {
        "value_dim": d.one_of(None, 2),
        "use_bias": d.flag(),
        "dropout": d.one_of(0.0, 0.1),
        "output_shape": d.one_of(None, (5,)),
    }
    if hasattr(layers, "Pipeline"):
        options |= {"use_gate": d.flag(), "sliding_window": d.one_of(None, 2)}
    return attending(cls(2, 3, **options), layers, d)


@case("GroupQueryAttention")
def group_query_attention(cls, layers, d):
    return attending(cls(3, 4, d.one_of(1, 2, 4), use_bias=d.flag(), use_gate=d.flag()), layers, d)


@case("CategoryEncoding")
def category_encoding(cls, layers, d):
    mode = d.one_of("one_hot", "multi_hot", "count")
    return cls(6, output_mode=mode), d.tokens(3, 4)[:, 2 : 3 if mode == "one_hot" else None]


@case("IntegerLookup")
def integer_lookup(cls, layers, d):
    options = {
        "mask_token": d.one_of(None, 0),
        "num_oov_indices": d.randint(1, 3),
        "output_mode": d.one_of("int", "int", "count"),
    }
    return cls(vocabulary=[5, 2, 40], **options), d.tokens(3, 6).astype("int64")


@case("StringLookup")
def string_lookup(cls, layers, d):
    options = {"vocabulary": ["b", "é", "a"], "mask_token": d.one_of(None, "")}
    if d.flag():
        return cls(invert=True, **options), d.tokens(3, 6).astype("int64")
    return cls(output_mode=d.one_of("int", "multi_hot"), **options), np.array(
        [["a", "", "z"], ["é", "b", "a"]], object
    )


@case("STFTSpectrogram")
def stft_spectrogram(cls, layers, d):
    mode = d.one_of("log", "magnitude", "psd", "real", "imag", "angle", "stft")
    return cls(
        mode, 8, d.randint(2, 5), window=None, padding=d.one_of("valid", "same"), expand_dims=d.flag()
    ), d.floats(2, 30, 2)


@case("MelSpectrogram")
def mel_spectrogram(cls, layers, d):
    options = {"window": d.one_of("hann", "hamming"), "power_to_db": d.flag(), "mag_exp": d.one_of(1.0, 2.0)}
    return cls(
        64, d.randint(8, 20), d.one_of(None, 33, 48), num_mel_bins=6, top_db=15.0, **options
    ), d.floats(2, 200)
