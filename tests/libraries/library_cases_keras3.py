"""Layers of the libraries for Keras 3."""

import keras as k
import keras_hub
from keras_models import functional
from library_case import Cases
from tcn import TCN

CASES = Cases()
H = keras_hub.layers


@CASES.of("KerasHub")
def encoder(d):
    def build(tokens):
        x = H.TokenAndPositionEmbedding(6, 8, 4, tie_weights=d.flag(), mask_zero=True)(tokens)
        x = H.TransformerEncoder(5, 2, dropout=d.one_of(0, 0.1), activation="gelu")(x)
        return H.TransformerEncoder(3, 3, normalize_first=True, layer_norm_epsilon=0.1)(x)

    tokens = d.tokens(3, 5)
    return d.randomise(functional(k, build, tokens, open_axes=(0, 1))), tokens


@CASES.of("KerasHub")
def encoder_and_decoder(d):
    def build(source, target):
        x = H.ReversibleEmbedding(6, 4)(source)
        x = H.TransformerEncoder(5, 2)(x + H.PositionEmbedding(9)(x), padding_mask=source != 0)
        y = k.layers.Embedding(6, 4, mask_zero=True)(target)
        y = k.layers.Add()([y, H.SinePositionEncoding(d.one_of(100, 10000))(y)])
        y = H.TransformerDecoder(5, 2, normalize_first=d.flag())(y, x, encoder_padding_mask=source != 0)
        y = H.TransformerDecoder(3, 1, dropout=0.1)(y)
        return H.TransformerDecoder(3, 2)(y, use_causal_mask=False, decoder_padding_mask=target > 1)

    arrays = d.tokens(3, 5), d.tokens(3, 4)
    return d.randomise(functional(k, build, *arrays, open_axes=(0, 1))), *arrays


@CASES.of("keras-tcn", ("model.keras", "model.keras"))
def temporal_convolutions(d):
    layers = [
        TCN(3, 2, dilations=[1, 2], use_batch_norm=True, return_sequences=d.flag()),
        TCN(4, 3, 2, [1, 3], "same", use_layer_norm=True, activation="tanh"),
        TCN([2, 2, 3], 2, dilations=[1, 2, 4], use_skip_connections=False, go_backwards=d.flag()),
    ]
    x = d.floats(2, 7, 4)
    return d.randomise(functional(k, lambda x: [layer(x) for layer in layers], x)), x


@CASES.of("Keras")
def saved_model_as_a_layer(d):
    x = d.floats(3, 4)
    layers = [k.layers.Dense(3, activation="tanh"), k.layers.BatchNormalization(), k.layers.Dense(4)]
    d.randomise(k.Sequential([k.Input((4,)), *layers])).export("module", verbose=False)
    layers = [k.layers.TFSMLayer("module"), k.layers.Dense(2)]
    return d.randomise(k.Sequential([k.Input((4,)), *layers])), x
