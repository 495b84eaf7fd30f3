"""Each mistake is refused early, in one line that holds the cure."""

import keras as keras_3
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from federation import CLIENTS, assert_weights, build, compiled, datasets, network

import unmoor
from unmoor.federated import ModelWeights, build_weighted_fed_avg, from_keras_model

both = pytest.mark.parametrize("keras", [keras_3, tf_keras], ids=["keras3", "tf_keras"])
X, Y = CLIENTS[1]


def refused(code, words, action):
    with pytest.raises(unmoor.Error) as caught:
        action()
    message = str(caught.value)
    assert caught.value.code == code and words.lower() in message.lower(), message
    assert "\\n" not in message and len(message) < 450, message


def specs(x, y):
    return tf.TensorSpec(x), tf.TensorSpec(y)


def unbuilt(keras):
    return keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])


def with_own_optimizer(keras):
    model = compiled(network(keras))
    model.critic_optimizer = keras.optimizers.Adam()
    return model


def frozen(keras):
    model = network(keras)
    model.trainable = False
    return compiled(model)


@both
def test_mistakes_in_model_fn_are_caught_when_building(keras):
    other = tf_keras if keras is keras_3 else keras_3

    def with_spec(input_spec):
        return lambda: from_keras_model(network(keras), "mse", input_spec)

    for code, words, model_fn in [
        ("invalid-model-fn", "Remove the decorator", tf.function(lambda: compiled(network(keras)))),
        ("invalid-model-fn", "lambda: model", compiled(network(keras))),
        ("invalid-model-fn", "lambda: model", from_keras_model(network(keras), "mse")),
        ("invalid-model-fn", "without arguments", network),
        ("invalid-model-fn", "it returned None", lambda: network(keras).compile(loss="mse")),
        ("invalid-model-fn", "keras.Input", lambda: compiled(unbuilt(keras))),
        ("invalid-model-fn", "no trainable weights", lambda: frozen(keras)),
        ("invalid-model-fn", "critic_optimizer", lambda: with_own_optimizer(keras)),
        ("invalid-model-fn", "loss=Huber()", lambda: from_keras_model(network(keras), keras.losses.Huber)),
        (
            "invalid-model-fn",
            "a different Keras package",
            lambda: from_keras_model(network(keras), other.losses.Huber()),
        ),
        ("missing-loss", "model.compile(loss=...)", lambda: network(keras)),
        ("missing-loss", "model.compile(loss=...)", lambda: compiled(network(keras), None)),
        ("missing-loss", "loss=...", lambda: from_keras_model(network(keras), metrics=["mae"])),
        (
            "data-does-not-fit",
            "(None, 5) but the model takes (None, 4)",
            with_spec(specs([None, 5], [None, 2])),
        ),
        ("data-does-not-fit", "(None, 5) but the model takes (None, 4)", with_spec(specs([5], [2]))),
        ("data-does-not-fit", "y has shape (None, 3)", with_spec(specs([None, 4], [None, 3]))),
        ("data-does-not-fit", "'x' and 'y'", with_spec({"pixels": tf.TensorSpec([4])})),
        ("data-does-not-fit", "element_spec", with_spec(((4,), (2,)))),
    ]:
        refused(code, words, lambda model_fn=model_fn: build(keras, model_fn))


@both
def test_data_that_does_not_fit_is_caught_before_any_client_trains(keras):
    steps = []

    def spy(y_true, y_pred):
        tf.py_function(lambda: steps.append(1), [], [])
        return y_pred

    process = build(keras, lambda: compiled(network(keras), metrics=[spy]))
    examples = tf.data.Dataset.from_tensor_slices((X, Y))
    for words, data in [
        ("x has shape (None, 3) but the model takes (None, 4)", (X[:, :3], Y)),
        ("x has shape (None, 3)", [(X[:, :3], Y)]),
        ("x has shape (None, None, 4)", examples.batch(4).batch(2)),
        ("x has 2 arrays", ((X, X), Y)),
        ("y has shape (None, 1) but the loss needs (None, 2)", (X, Y[:, :1])),
        ("20 in x and 19 in y", (X, Y[1:])),
        ("no targets", (X,)),
        ("dataset.batch(32)", examples),
        ("never ends", examples.batch(8).repeat()),
        ("'x' and 'y'", examples.map(lambda x, y: {"pixels": x, "label": y}).batch(8)),
        ("4 parts", [(X, Y, Y, Y)]),
        ("type ndarray", X),
        ("type NoneType", None),
    ]:
        clients = {"good": (X, Y), "bad": data}
        refused(
            "data-does-not-fit", words, lambda clients=clients: process.next(process.initialize(), clients)
        )
        refused(
            "data-does-not-fit", "'bad'", lambda clients=clients: process.next(process.initialize(), clients)
        )
    for clients in ([], (X, Y), examples.batch(8)):
        refused(
            "data-does-not-fit",
            "[(x, y)]",
            lambda clients=clients: process.next(process.initialize(), clients),
        )
    assert not steps
    process.next(process.initialize(), [(X, Y)])
    assert steps


@both
def test_what_only_keras_can_tell_is_cut_to_one_line(keras):
    def attempt(loss, y, x=X):
        process = build(keras, lambda: compiled(network(keras), loss))
        return lambda: process.next(process.initialize(), [(x, y)])

    labels = np.arange(len(X))
    refused("data-does-not-fit", "sparse_categorical", attempt("categorical_crossentropy", labels % 2))
    refused("data-does-not-fit", "label value of", attempt("sparse_categorical_crossentropy", labels))
    refused("data-does-not-fit", "Dimensions must be equal", attempt(lambda y, guess: guess - y, X))
    refused("data-does-not-fit", "string", attempt("mse", Y, X.astype(str)))
    refused("data-does-not-fit", "expected", attempt("mse", Y, {"pixels": X, "more": X}))


def test_a_later_batch_is_checked_too():
    process, batches = build(keras_3), [(X, Y), (X, Y[:, :1])]
    refused("data-does-not-fit", "y has shape", lambda: process.next(process.initialize(), [batches]))


@both
def test_a_custom_layer_does_not_hide_a_missing_loss(keras):
    class Custom(keras.layers.Dense):
        pass

    def model_fn():
        return compiled(keras.Sequential([keras.Input((4,)), Custom(2, kernel_regularizer="l2")]), None)

    process = build(keras, model_fn)
    refused("missing-loss", "compile", lambda: process.next(process.initialize(), CLIENTS))


@both
def test_an_input_spec_builds_the_model_and_binds_the_data(keras):
    for input_spec in (datasets()[0].element_spec, specs([4], [2]), specs([8, 4], [8, 2])):
        process = build(keras, lambda spec=input_spec: from_keras_model(unbuilt(keras), "mse", spec))
        state = process.set_model_weights(process.initialize(), network(keras))
        assert_weights(process.get_model(state).get_weights(), network(keras).get_weights())

    process = build(
        keras, lambda: from_keras_model(network(keras), lambda y, guess: guess - y, specs([4], [2]))
    )
    refused(
        "data-does-not-fit", "input_spec says", lambda: process.next(process.initialize(), [(X, Y[:, :1])])
    )


@pytest.mark.parametrize(
    ("takes", "spec", "data"),
    [
        ((1,), [8], (8,)),
        ((1,), [1], (8, 1)),
        ((1,), [], (8,)),
        ((None,), [None], (8, 5)),
        ((3, 3, 1), [None, 3, 3], (8, 3, 3)),
        ((3, 3, 1), [3, 3], (8, 3, 3, 1)),
    ],
)
def test_a_batch_axis_is_told_from_an_axis_that_keras_adds(takes, spec, data):
    def model_fn():
        x = keras_3.Input(takes)
        mean = keras_3.ops.mean(x, axis=tuple(range(1, 1 + len(takes))), keepdims=True)
        model = keras_3.Model(x, keras_3.layers.Dense(2)(keras_3.layers.Reshape((1,))(mean)))
        return from_keras_model(model, "mse", specs(spec, [None, 2]))

    process = build(keras_3, model_fn)
    assert process.evaluate(process.initialize(), [(np.ones(data), Y[:8])])["num_examples"] == 8


def test_optimisers_states_and_options():
    def model_fn():
        return compiled(network(keras_3))

    class Schedule(keras_3.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.1

    for words, optimizer in [
        ("keras.optimizers.SGD", tf_keras.optimizers.SGD),
        ("keras.optimizers.SGD", 0.1),
        ("Pass a function", keras_3.optimizers.SGD(Schedule())),
    ]:
        refused("invalid-optimizer", words, lambda each=optimizer: build_weighted_fed_avg(model_fn, each))
    for option in (
        {"local_epochs": 0},
        {"clients_per_round": 0.5},
        {"client_weighting": "equal"},
        {"seed": -1},
    ):
        with pytest.raises(ValueError, match=next(iter(option))):
            build(keras_3, **option)

    process, momentum = build(keras_3), build(keras_3, server=keras_3.optimizers.SGD(1.0, 0.9))
    state = process.initialize()
    refused("weights-do-not-fit", "server optimiser", lambda: momentum.next(state, CLIENTS))
    refused(
        "weights-do-not-fit", "1 trainable", lambda: process.set_model_weights(state, ModelWeights([X], []))
    )
    with pytest.raises(TypeError, match=r"\.state"):
        process.next(process.next(state, CLIENTS), CLIENTS)
