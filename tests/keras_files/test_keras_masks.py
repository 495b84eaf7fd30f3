"""Which mask a layer reads, and which it passes on."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, assert_converts, both_libraries, functional, save
from support import refusal

d = Draw("masks")
TOKENS, X, MASK = d.tokens(4, 5)[1:], d.floats(3, 5, 4), d.floats(3, 5) > -0.3
MASK[:, 0] = True
SENTENCES = d.tokens(4, 5, 3)[1:]
SENTENCES[:, 1] = 0


def embedded(k, tokens):
    return k.layers.Embedding(6, 4, mask_zero=True)(tokens)


def assert_graph_converts(k, build, *arrays, folder):
    model = Draw("weights").randomise(functional(k, build, *arrays))
    assert_converts(model, folder / "model.keras", *arrays)


@both_libraries
@pytest.mark.slow
def test_a_recurrent_layer_that_is_given_states(k, tmp_path):
    """Keras 3 reads only a mask that it is handed, and still passes that of the sequence on."""
    layers = k.layers

    def build(tokens, x, mask):
        state, sequence = layers.GRU(3)(x), embedded(k, tokens)
        decoded = [
            layers.GRU(3, return_sequences=True)(sequence, initial_state=state),
            layers.GRU(3, return_sequences=True)(x, initial_state=state, mask=mask),
            layers.Bidirectional(layers.GRU(3, return_sequences=True))(sequence, initial_state=[state] * 2),
            layers.Bidirectional(layers.GRU(3, return_sequences=True))(x, [state] * 2, mask=mask),
        ]
        return [*decoded, *(layers.GlobalAveragePooling1D()(y) for y in decoded)]

    assert_graph_converts(k, build, TOKENS, X, MASK, folder=tmp_path)


@both_libraries
def test_attention_takes_the_masks_off_its_inputs_in_keras_3(k, tmp_path):
    layers = k.layers

    def attended(x):
        return layers.MultiHeadAttention(2, 2)(x, x)

    def block(x):
        return layers.LayerNormalization()(layers.Add()([x, attended(x)]))

    def build(tokens, mask):
        x = [embedded(k, tokens) for _ in range(6)]
        return [
            layers.GlobalAveragePooling1D()(block(block(x[0]))),
            layers.Multiply()([layers.Dense(4)(x[1]), attended(x[1])]),
            layers.Multiply()([layers.Dense(4)(x[2]), layers.Dense(4)(attended(x[2]))]),
            layers.Multiply()([attended(x[3]), attended(x[3])]),
            layers.Multiply()([x[4], functional(k, attended, X)(x[4])]),
            layers.MultiHeadAttention(2, 2)(x[5], x[5], **({"query_mask": mask} if k is keras else {})),
            mask,
        ]

    assert_graph_converts(k, build, TOKENS, MASK, folder=tmp_path)


@both_libraries
def test_masks_by_position(k, tmp_path):
    layers = k.layers

    def build(x, mask):
        weights = layers.Softmax()(x[:, :, 0], mask)
        return [
            weights,
            layers.GlobalAveragePooling1D()(x, mask),
            layers.Attention()([x, x * 2], [mask, mask]),
        ]

    assert_graph_converts(k, build, X, MASK, folder=tmp_path)


def test_masks_by_position_that_only_keras_3_has(tmp_path):
    layers = keras.layers

    def build(x, mask):
        return [
            layers.GlobalAveragePooling1D()(layers.LSTM(2, return_sequences=True)(x, None, mask)),
            layers.MultiHeadAttention(2, 2)(x, x, None, mask, mask),
        ]

    assert_graph_converts(keras, build, X, MASK, folder=tmp_path)


@both_libraries
def test_masks_that_are_not_just_0_and_1(k, tmp_path):
    layers = k.layers

    def build(x, mask):
        attentions = [layers.MultiHeadAttention(2, 2, dropout=rate) for rate in (0.0, 0.1)]
        if k is keras:
            attentions += [layers.GroupQueryAttention(2, 2, 1, dropout=rate) for rate in (0.0, 0.1)]
        return [
            layers.Softmax()(x[:, :, 0], mask[:, 0]),
            layers.MultiHeadAttention(2, 2)(x, x, attention_mask=mask, use_causal_mask=True),
            *(attention(x, x, attention_mask=mask) for attention in attentions),
        ]

    mask = np.tile(np.array([1, 0.25, 0, 0.75, 1], np.float32), (3, 5, 1))
    assert_graph_converts(k, build, X, mask, folder=tmp_path)


@both_libraries
def test_constant_masks(k, tmp_path):
    def build(x):
        return [
            k.layers.Softmax()(x, mask=tf.constant(np.tri(5, 4, dtype=bool))),
            k.layers.MultiHeadAttention(2, 2)(x, x, attention_mask=tf.constant(np.tri(5, dtype=bool)[None])),
        ]

    assert_graph_converts(k, build, X, folder=tmp_path)


@both_libraries
def test_a_cast_that_changes_nothing_keeps_the_mask(k, tmp_path):
    cast = keras.ops.cast if k is keras else tf.cast

    def build(tokens):
        return [k.layers.GRU(2)(cast(embedded(k, tokens), dtype)) for dtype in ("float32", "float64")]

    assert_graph_converts(k, build, TOKENS, folder=tmp_path)


def test_keras_2_keeps_each_step_that_has_anything_unmasked(tmp_path):
    layers = tf_keras.layers

    def build(words):
        return layers.GRU(2)(layers.TimeDistributed(layers.GRU(2))(embedded(tf_keras, words)))

    assert_graph_converts(tf_keras, build, SENTENCES, folder=tmp_path)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: keras.layers.GRU(2)(x[:, 0], initial_state=[tf.ones((3, 2))]), "a constant"),
        (lambda x: keras.layers.TimeDistributed(keras.layers.GRU(2, stateful=True))(x), "stateful"),
    ],
    ids=["constant state", "stateful steps"],
)
def test_calls_that_are_refused(build, words, tmp_path):
    model = functional(keras, build, X[:, None], open_axes=())
    assert words in refusal(save(model, tmp_path / "model.keras"), tmp_path / "model.onnx")
