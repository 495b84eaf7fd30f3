"""One more training step in Keras 3 equals one in Keras 2."""

import keras
import numpy as np
import pytest
import tf_keras
from keras_models import Draw, functional
from tiers import with_mark
from upgraded import assert_close, both_routes, outputs_of, recording, save

import unmoor

layers, new, legacy = tf_keras.layers, tf_keras.optimizers, tf_keras.optimizers.legacy

OPTIMISERS = {
    "adam": (lambda: new.Adam(0.05, amsgrad=True, clipnorm=0.5), "h5"),
    "adamw": (lambda: new.AdamW(0.05, weight_decay=0.3, use_ema=True), "keras"),
    "sgd": (lambda: new.SGD(new.schedules.ExponentialDecay(0.1, 1, 0.5)), "keras"),
    "momentum": (lambda: new.SGD(0.05, momentum=0.9, nesterov=True), "tf"),
    "rmsprop": (lambda: new.RMSprop(0.05, momentum=0.5, centered=True), "h5"),
    "adagrad": (lambda: new.Adagrad(0.1), "keras"),
    "adadelta": (lambda: new.Adadelta(20.0), "h5"),
    "adamax": (lambda: new.Adamax(0.05), "tf"),
    "nadam": (lambda: new.Nadam(0.05), "keras"),
    "ftrl": (lambda: new.Ftrl(0.5), "h5"),
    "lion": (lambda: new.Lion(0.05), "keras"),
    "legacy adam": (lambda: legacy.Adam(0.05, decay=0.3), "h5"),
    "legacy amsgrad": (lambda: legacy.Adam(0.05, amsgrad=True), "tf"),
    "legacy momentum": (lambda: legacy.SGD(0.05, momentum=0.9), "h5"),
    "legacy rmsprop": (lambda: legacy.RMSprop(0.05, centered=True), "tf"),
    "legacy adamax": (lambda: legacy.Adamax(0.05), "h5"),
    "legacy ftrl": (lambda: legacy.Ftrl(0.5), "tf"),
}


def forked(x):
    """Two branches whose weights are alike in shape, and a frozen layer."""
    x = layers.Dense(3, trainable=False, name="frozen")(x)
    left = layers.Dense(
        3, "hard_sigmoid", kernel_regularizer="l2", kernel_constraint=tf_keras.constraints.MaxNorm(0.8)
    )(x)
    right = layers.Dense(3, activity_regularizer=tf_keras.regularizers.L1(0.1))(layers.Dense(3)(x))
    return layers.BatchNormalization()(left * right)


def assert_trains_alike(model, path, x, y):
    logs = model.train_on_batch(x, y, return_dict=True)
    for upgraded in both_routes(path):
        upgraded.run_eagerly = True
        got = upgraded.train_on_batch(x, y, return_dict=True)
        assert {name: got[name] for name in logs if not name.endswith("_loss")} == pytest.approx(
            {name: value for name, value in logs.items() if not name.endswith("_loss")}, rel=1e-4
        )
        assert_close(outputs_of(upgraded, x), outputs_of(model, x), atol=1e-4)


@pytest.mark.parametrize(
    "name", with_mark(pytest.mark.slow, OPTIMISERS, but=["adam", "sgd", "legacy rmsprop"])
)
def test_optimiser(name, tmp_path):
    d, (make, form) = Draw(name), OPTIMISERS[name]
    x, y = d.floats(8, 3), d.floats(8, 3)
    model = d.randomise(functional(tf_keras, forked, x))
    model.compile(make(), "mse", metrics=["mae"], run_eagerly=True)
    for _ in range(3):
        model.train_on_batch(d.floats(8, 3), d.floats(8, 3))
    assert_trains_alike(model, save(model, tmp_path, form), x, y)


@pytest.mark.parametrize("form", ["h5", "keras", "tf"])
@pytest.mark.parametrize("by_name", [False, True])
def test_losses_and_metrics_of_several_outputs(form, by_name, tmp_path):
    d = Draw("outputs")
    x, y = d.floats(8, 3), [d.tokens(8, 4)[:, 0], d.floats(8, 2)]
    base = tf_keras.Sequential([layers.Dense(3, input_shape=(3,))], name="base")
    base.trainable = False
    model = d.randomise(
        functional(
            tf_keras, lambda x: [layers.Dense(6, name="kind")(base(x)), layers.Dense(2, name="size")(x)], x
        )
    )
    settings = {
        "loss": [tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True), "logcosh"],
        "loss_weights": [1.0, 0.3],
        "metrics": [["accuracy"], [tf_keras.metrics.RootMeanSquaredError("rmse"), "mse"]],
    }
    if by_name:
        settings = {key: dict(zip(["kind", "size"], each, strict=True)) for key, each in settings.items()}
    model.compile("adam", run_eagerly=True, **settings)
    model.train_on_batch(x, y)
    assert_trains_alike(model, save(model, tmp_path, form), x, y)


def test_keras_3_in_hdf5_goes_on_training(tmp_path):
    d = Draw("keras 3")
    x, y = d.floats(8, 3), d.floats(8, 2)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=["mae"], run_eagerly=True)
    model.train_on_batch(x, -y)
    model.reset_metrics()
    assert_trains_alike(model, save(model, tmp_path, "h5"), x, y)


def test_state_that_does_not_fit_draws_a_warning(tmp_path):
    d = Draw("misfit")
    x = d.floats(8, 3)
    model = functional(tf_keras, forked, x)
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(x, x)
    model.layers[2].trainable = False
    upgraded, codes = recording(unmoor.load_model, save(model, tmp_path, "h5"))
    assert codes == {"training-state"}
    assert int(upgraded.optimizer.iterations) == 0
    assert len(upgraded.trainable_weights) == len(model.trainable_weights)


def test_what_only_training_loses_draws_a_warning(tmp_path):
    d = Draw("lost")
    x = d.floats(8, 3)
    model = d.randomise(
        functional(
            tf_keras,
            lambda x: layers.Dropout(0.25, name="drop")(layers.BatchNormalization(renorm=True)(x)),
            x,
        )
    )
    model.add_loss(model.output * 2)
    with pytest.warns(unmoor.ModelWarning) as caught:
        upgraded = unmoor.load_model(save(model, tmp_path, "h5"))
    told = " ".join(str(warning.message) for warning in caught)
    assert "renorm" in told
    assert "add_loss" in told
    assert upgraded.get_layer("drop").rate == 0.25
    np.testing.assert_allclose(upgraded(x), model(x), rtol=1e-5, atol=1e-6)
