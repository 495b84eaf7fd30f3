"""Each layer of Keras 2 gives in Keras 3 what it gave."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, functional
from recordings import recorded
from upgraded import assert_close, assert_upgrades, both_routes, outputs_of, save

layers = tf_keras.layers
MAY_NEED_UNMOOR = {"MultiHeadAttention", "RandomCrop"}


def draws_of_each_layer():
    """The layers take turns at which of their three formats the quick tier reads."""
    for at, (name, recordings) in enumerate(recorded("layers_keras2").items()):
        for draw, recording in enumerate(recordings):
            marks = [] if draw == at % len(recordings) else [pytest.mark.exhaustive]
            yield pytest.param(recording, id=f"{name}-{draw}", marks=marks)


@pytest.mark.parametrize("recording", list(draws_of_each_layer()))
def test_layer(recording, tmp_path):
    needs_unmoor = None if recording.case in MAY_NEED_UNMOOR else False
    for new in both_routes(recording.model, needs_unmoor=needs_unmoor, folder=tmp_path):
        assert isinstance(new, keras.Model)
        assert_close(outputs_of(new, *recording.inputs), recording.outputs)


def test_keras_3_in_hdf5(tmp_path):
    d = Draw("keras 3")
    x = d.tokens(3, 5)

    def build(x):
        y = keras.layers.Bidirectional(keras.layers.GRU(3, return_sequences=True))(
            keras.layers.Embedding(6, 4, mask_zero=True)(x)
        )
        y = keras.layers.GroupQueryAttention(3, 4, 2)(y, y) + keras.layers.MultiHeadAttention(
            2, 2, use_gate=True
        )(y, y)
        return keras.ops.relu(keras.layers.Dense(2, activation="hard_sigmoid")(y)[:, 1:] * 2.0)

    model = d.randomise(functional(keras, build, x))
    assert_upgrades(model, save(model, tmp_path, "h5"), x)


def test_functions_of_tensorflow(tmp_path):
    x = Draw("functions").floats(2, 4, 4, 4)

    def build(x):
        size = tf.shape(x)
        unary = "abs acos asinh atan ceil cosh erf expm1 floor is_nan negative round sigmoid sign sin tanh"
        reductions = "sum mean max min prod std variance logsumexp"
        return [
            *(getattr(tf.math, name)(x / 9) for name in unary.split()),
            *(getattr(tf.math, f"reduce_{name}")(x, [1, 3], keepdims=True) for name in reductions.split()),
            *(
                getattr(tf.nn, name)(x)
                for name in ["relu6", "elu", "selu", "silu", "gelu", "softmax", "log_softmax", "leaky_relu"]
            ),
            *(2 - x, x * [1.0, 2.0, 3.0, 4.0], 1 / (x**2 + 1), x // 0.3, x % 0.7, x > 0, tf.maximum(x, 0.1)),
            *(x[:, 1], x[..., ::-1], x[:, None, 1:3], tf.slice(x, [0, 1, 0, 2], [-1, 2, 4, -1])),
            *tf.split(x, [1, 3], axis=3),
            *tf.split(x, 2, 1),
            *tf.unstack(x, axis=2),
            tf.where(x > 0, x, -1.0),
            tf.clip_by_value(x, -0.5, np.inf),
            tf.cast(x * 3, "int32"),
            tf.concat([x, x * 2], -1),
            tf.stack([x, x * 2], 1),
            tf.add_n([x, x, x * 2]),
            tf.matmul(x, x, transpose_b=True),
            tf.reshape(x, [-1, 8, 8]),
            tf.reshape(x, [size[0], size[1] * size[2], 4]),
            tf.transpose(x, [0, 3, 1, 2]),
            tf.squeeze(tf.expand_dims(x, 2), 2),
            tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], constant_values=2.0),
            tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], "REFLECT"),
            tf.tile(x, [1, 2, 1, 1]),
            tf.repeat(x, 2, axis=1),
            tf.reverse(x, [1]),
            tf.gather(x, [2, 0], axis=1),
            tf.one_hot(tf.argmax(x, 3), 4),
            tf.cumsum(x, 1),
            tf.math.l2_normalize(x, -1),
            tf.norm(x, axis=1),
            tf.math.squared_difference(x, 0.5),
            tf.nn.bias_add(x, [1.0, 2.0, 3.0, 4.0]),
            tf.nn.depth_to_space(x, 2),
            tf.nn.space_to_depth(x, 2),
            tf.image.resize(x, [6, 7]),
            tf.zeros_like(x),
        ]

    model = functional(tf_keras, build, x)
    assert_upgrades(model, save(model, tmp_path, "h5"), x)


@pytest.mark.parametrize("form", ["h5", "tf"])
def test_time_major_and_initial_states(form, tmp_path):
    d = Draw("time major")
    x, state = d.floats(3, 3, 2), d.floats(3, 4)

    def build(x, state):
        y, h, c = layers.LSTM(4, time_major=True, return_sequences=True, return_state=True)(
            x, initial_state=[state, state * 2]
        )
        both = layers.Bidirectional(layers.GRU(4, time_major=True, return_sequences=True))(y)
        chain = tf_keras.Sequential([layers.SimpleRNN(2, time_major=True, input_shape=(3, 4))])
        return both, chain(y), layers.LSTM(4)(x, initial_state=[h, c])

    model = d.randomise(functional(tf_keras, build, x, state))
    assert_upgrades(model, save(model, tmp_path, form), x, state)


@pytest.mark.parametrize(("name", "cudnn"), [("LSTM", "CuDNNLSTM"), ("GRU", "CuDNNGRU")])
def test_cudnn_layers(name, cudnn, tmp_path):
    d = Draw(cudnn)
    x = d.floats(2, 5, 3)
    old = d.randomise(functional(tf_keras, getattr(tf_keras.src.layers, cudnn)(4), x))
    path = save(old, tmp_path, "h5")
    # They run only on a GPU, but tf-keras loads their weights into the plain layers.
    plain = functional(tf_keras, getattr(layers, name)(4), x)
    plain.load_weights(path)
    assert_upgrades(plain, path, x)


@pytest.mark.parametrize("form", ["keras", "tf"])
def test_adapted_vocabularies(form, tmp_path):
    texts = np.array([["the café NaN"], ["The oak, the elm"], ["an unknown"]], object)
    ids = np.array([[7], [-3], [99]])
    text = [
        layers.TextVectorization(output_sequence_length=4),
        layers.TextVectorization(output_mode="tf_idf", ngrams=2),
    ]
    words, numbers = layers.StringLookup(mask_token=""), layers.IntegerLookup(output_mode="one_hot")
    for layer in (*text, words):
        layer.adapt(texts[:2])
    numbers.adapt(ids[:2])
    model = functional(
        tf_keras,
        lambda x, n: [text[0](x), text[1](x), words(x), layers.Hashing(5)(x), numbers(n)],
        texts,
        ids,
    )
    assert_upgrades(model, save(model, tmp_path, form), texts, ids)


def test_a_stateful_layer_keeps_its_state_between_calls(tmp_path):
    d = Draw("stateful")
    x = d.floats(2, 3, 4)
    model = d.randomise(functional(tf_keras, layers.LSTM(3, stateful=True), x, open_axes=()))
    path = save(model, tmp_path, "h5")
    want = outputs_of(model, x) + outputs_of(model, x)
    for new in both_routes(path):
        assert_close(outputs_of(new, x) + outputs_of(new, x), want)
