"""Graphs: nested and shared layers, masks, names, and the order by which Keras 3 finds weights."""

import numpy as np
import pytest
import tf_keras
from keras_models import Draw, functional
from tiers import with_mark
from upgraded import assert_close, assert_upgrades, both_routes, outputs_of, save

layers = tf_keras.layers
forms = pytest.mark.parametrize("form", ["h5", "keras", "tf"])


@pytest.mark.parametrize("seed", with_mark(pytest.mark.exhaustive, range(12), but=range(3)))
def test_random_graph_with_masks(seed, tmp_path):
    """All weights of a class have one shape, so only the outputs show a mix-up."""
    d = Draw(f"graph {seed}")
    tokens, x = d.tokens(3, 4), d.floats(3, 4, 2)
    x[:, 1] = x[1, 3] = 0

    def build(tokens, x):
        sources = [
            layers.Embedding(6, 2, mask_zero=d.flag())(tokens),
            layers.Masking()(layers.Dense(2, use_bias=False)(x)),
        ]
        tensors, used = [*sources, x], []
        for _ in range(9):
            one, other = d.choice(tensors[-4:]), d.choice(tensors)
            merge = d.one_of(layers.Add, layers.Multiply, layers.Maximum, layers.Average)
            step = d.one_of(
                layers.Dense(2),
                layers.Dense(2),
                layers.SimpleRNN(2, return_sequences=True),
                layers.Rescaling(0.5),
                d.choice(used or [layers.Dense(2)]),
                lambda y, other=other, merge=merge: merge()([y, other]),
                lambda y, other=other: layers.Dense(2)(layers.Concatenate()([y, other])),
                lambda y: y * 0.5,
            )
            used += [step] if isinstance(step, layers.Dense) else []
            tensors.append(step(one))
        return [layers.SimpleRNN(2)(y) for y in (*tensors[-2:], *sources)]

    model = d.randomise(functional(tf_keras, build, tokens, x))
    assert_upgrades(model, save(model, tmp_path, d.one_of("h5", "keras")), tokens, x, needs_unmoor=True)


@pytest.mark.slow
def test_masks_of_an_encoder_and_a_decoder_need_only_keras(tmp_path):
    d = Draw("translator")
    source, target = d.tokens(3, 4), d.tokens(3, 5)

    def build(source, target):
        encoder = layers.Bidirectional(layers.LSTM(2, return_state=True))
        _, *states = encoder(layers.Embedding(6, 2, mask_zero=True)(source))
        y = layers.Embedding(6, 2, mask_zero=True)(target)
        y = layers.Add()([y, layers.LSTM(2, return_sequences=True)(y, initial_state=states[:2])])
        return layers.LSTM(2)(layers.TimeDistributed(layers.Dense(2))(y), initial_state=states[2:])

    model = d.randomise(functional(tf_keras, build, source, target))
    assert_upgrades(model, save(model, tmp_path, "h5"), source, target)


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.Bidirectional], ids=["one way", "both ways"])
def test_a_masked_sequence_with_initial_states(wrap, tmp_path):
    d = Draw("states")
    x, state = d.floats(3, 4, 2), d.floats(3, 2)
    x[:, 1] = 0
    layer = wrap(layers.GRU(2))
    count = 2 if isinstance(layer, layers.Bidirectional) else 1
    model = d.randomise(
        functional(
            tf_keras, lambda x, state: layer(layers.Masking()(x), initial_state=[state] * count), x, state
        )
    )
    assert_upgrades(model, save(model, tmp_path, "h5"), x, state, needs_unmoor=True)


def test_a_transformer_block_with_padding(tmp_path):
    d = Draw("transformer")
    tokens = d.tokens(3, 5)

    def build(tokens):
        x = layers.Embedding(6, 4, mask_zero=True)(tokens)
        x = layers.Add()([x, layers.Embedding(6, 4)(tokens)])
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(2, 2)(x, x)]))
        return x, layers.GRU(2)(x)

    model = d.randomise(functional(tf_keras, build, tokens))
    assert_upgrades(model, save(model, tmp_path, "keras"), tokens, needs_unmoor=True)


@forms
def test_nested_and_shared_layers_stay_shared(form, tmp_path):
    d = Draw("shared")
    x = d.floats(2, 3)
    shared = layers.Dense(3, name="shared")
    inner = functional(tf_keras, lambda x: [layers.Dense(3)(shared(x)), layers.BatchNormalization()(x)], x)
    chain = tf_keras.Sequential([layers.Dense(3, input_shape=(3,)), layers.Dense(3)])

    def build(x):
        first, second = inner(chain(x))
        return [*inner(shared(first) + second), chain(second)]

    model = d.randomise(functional(tf_keras, build, x))
    path = save(model, tmp_path, form)
    # HDF5 does not record that two models share a layer.
    original = tf_keras.models.load_model(path) if form == "h5" else model
    for new in assert_upgrades(model, path, x):
        assert len(new.weights) == len(original.weights)


@forms
def test_dicts_and_slashes(form, tmp_path):
    d = Draw("dicts")
    inputs = {name: tf_keras.Input((3,), name=name) for name in "ba"}
    inner = tf_keras.Model(inputs, layers.Subtract()([inputs["a"], inputs["b"]]))
    inputs = {name: tf_keras.Input((3,), name=name) for name in "ba"}
    y = layers.Dense(2, name="block_dense")(layers.Dense(3, name="block/dense")(inner(inputs)))
    model = d.randomise(tf_keras.Model(inputs, {"z": y, "y": layers.Dense(1)(inputs["b"])}))
    x = {"a": d.floats(2, 3), "b": d.floats(2, 3)}
    for new in both_routes(save(model, tmp_path, form)):
        got, want = new(x), model(x)
        assert_close([np.asarray(got[key]) for key in "yz"], [np.asarray(want[key]) for key in "yz"])


def test_layers_called_in_training_mode_stay_in_it(tmp_path):
    d = Draw("modes")
    x = d.floats(8, 50)
    model = d.randomise(
        functional(
            tf_keras,
            lambda x: [layers.BatchNormalization()(x, training=True), layers.Dropout(0.5)(x, training=True)],
            x,
        )
    )
    for new in both_routes(save(model, tmp_path, "h5"), needs_unmoor=True):
        normalised, dropped = outputs_of(new, x)
        assert_close([normalised], outputs_of(model, x)[:1])
        assert 0.3 < (dropped == 0).mean() < 0.7
