"""The author's own code comes from custom_objects, and never from the file."""

import keras
import numpy as np
import pytest
import support
import tensorflow as tf
import tf_keras
from keras_models import Draw, both_libraries, functional
from upgraded import assert_close, assert_upgrades, outputs_of, recording, save, through_file

import unmoor

forms = pytest.mark.parametrize("form", ["h5", "keras", "tf"])
X = Draw("custom").floats(8, 3)


def classes(k):
    """The same classes for either Keras."""

    class Scale(k.layers.Layer):
        def __init__(self, shift=0.0, **options):
            super().__init__(**options)
            self.shift = shift

        def build(self, shape):
            self.offset = self.add_weight(name="offset", shape=shape[-1:], trainable=False)
            self.factor = self.add_weight(name="factor", shape=shape[-1:])

        def call(self, x):
            return x * self.factor + self.offset + self.shift

        def get_config(self):
            return super().get_config() | {"shift": self.shift}

    class Block(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.second = k.layers.Dense(3)
            self._norm = k.layers.BatchNormalization()
            self.first = [k.layers.Dense(3), k.layers.Dense(3)]

        def call(self, x):
            return self.second(self._norm(self.first[1](self.first[0](x))))

    class Net(k.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.block, self.head = Block(), k.layers.Dense(3)

        def call(self, x):
            return self.head(self.block(x))

    return {"Scale": Scale, "Block": Block, "Net": Net}


OLD, NEW = classes(tf_keras), classes(keras)


def halve(x):
    return x / 2


def cubic(wanted, got):
    return tf.reduce_mean(tf.abs(wanted - got) ** 3, -1)


@forms
def test_a_layer_and_an_activation(form, tmp_path):
    model = tf_keras.Sequential(
        [OLD["Scale"](0.5, input_shape=(3,), name="scale"), tf_keras.layers.Dense(2, halve)]
    )
    path = save(Draw("scale").randomise(model), tmp_path, form)
    assert_upgrades(model, path, X, custom_objects={"Scale": NEW["Scale"], "halve": halve})
    with pytest.raises(unmoor.Error) as refusal:
        unmoor.load_model(path)
    assert [finding.code for finding in refusal.value.findings] == ["custom-code"] * 2
    assert "scale (Scale)" in str(refusal.value)
    assert "custom_objects={'halve'" in str(refusal.value)


@forms
def test_layers_inside_a_layer_go_on_training(form, tmp_path):
    nested = tf_keras.Sequential([OLD["Block"](), tf_keras.layers.Dense(3), OLD["Scale"]()])
    model = Draw("block").randomise(functional(tf_keras, lambda x: nested(OLD["Block"]()(x)), X))
    model.compile(tf_keras.optimizers.Adam(0.05, epsilon=1e-3), cubic, run_eagerly=True)
    model.train_on_batch(X, -X)
    path, given = save(model, tmp_path, form), NEW | {"cubic": cubic}
    upgraded = [recording(unmoor.load_model, path, given)[0]]
    if form == "h5":
        assert "unmoor.load_model" in support.refusal(path, tmp_path / "new.keras")
    else:
        upgraded.append(through_file(path, tmp_path, given))
    for each in (model, *upgraded):
        each.run_eagerly = True
        each.train_on_batch(X, X)
    for new in upgraded:
        assert_close(outputs_of(new, X), outputs_of(model, X), atol=1e-4)


@pytest.mark.parametrize("form", ["keras", "tf"])
def test_a_subclassed_model(form, tmp_path):
    model = OLD["Net"]()
    model(X)
    assert_upgrades(model, save(Draw("net").randomise(model), tmp_path, form), X, custom_objects=NEW)


def test_a_class_with_other_weights_is_refused(tmp_path):
    path = save(functional(tf_keras, OLD["Scale"](), X), tmp_path, "h5")

    class Scale(NEW["Scale"]):
        def build(self, shape):
            self.offset = self.factor = self.add_weight(shape=shape[-1:])

    with pytest.raises(unmoor.Error, match="weights-do-not-fit"):
        unmoor.load_model(path, {"Scale": Scale})


@pytest.mark.parametrize(
    ("k", "form"), [(tf_keras, "h5"), (tf_keras, "keras"), (tf_keras, "tf"), (keras, "h5"), (keras, "keras")]
)
def test_the_bytecode_of_a_lambda_never_runs(k, form, tmp_path, capsys):
    model = functional(
        k, k.layers.Lambda(lambda x, by: print("ran") or x * by, arguments={"by": 3}, name="triple"), X
    )
    path = save(model, tmp_path, form)
    capsys.readouterr()
    np.testing.assert_allclose(unmoor.load_model(path)(X), X * 3)
    np.testing.assert_allclose(unmoor.load_model(path, {"triple": lambda x, by: x + by})(X), X + 3)
    assert "ran" not in capsys.readouterr().out


@pytest.mark.parametrize(("k", "form"), [(tf_keras, "h5"), (keras, "h5"), (keras, "keras")])
def test_a_lambda_that_cannot_be_read_can_be_supplied(k, form, tmp_path):
    model = functional(k, k.layers.Lambda(lambda x: tf.map_fn(abs, x), X.shape[1:], name="each"), X)
    path = save(model, tmp_path, form)
    with pytest.raises(unmoor.Error, match=r"custom-code.*each \(Lambda\).*custom_objects=\{.each."):
        unmoor.load_model(path)
    np.testing.assert_allclose(unmoor.load_model(path, {"each": abs})(X), abs(X))
    if form == "keras":
        assert support.unmoor("convert", path, "-o", tmp_path / "new.keras").returncode == 0
    else:
        assert "custom-code" in support.refusal(path, tmp_path / "new.keras")


def test_a_function_of_tensorflow_that_keras_lacks_can_be_supplied(tmp_path):
    model = functional(tf_keras, lambda x: tf.math.special.dawsn(x), X)
    path, name = save(model, tmp_path, "h5"), model.layers[1].name
    with pytest.raises(unmoor.Error, match=r"unsupported-layer.*math.special.dawsn.*custom_objects"):
        unmoor.load_model(path)
    assert_close(
        outputs_of(unmoor.load_model(path, {name: lambda x: tf.math.special.dawsn(x)}), X),
        outputs_of(model, X),
    )


@pytest.mark.parametrize(("k", "form"), [(tf_keras, "h5"), (keras, "keras")])
def test_a_missing_loss_or_metric_is_no_reason_to_refuse(k, form, tmp_path):
    def spread(wanted, got):
        return cubic(wanted, got)

    model = functional(k, k.layers.Dense(3), X)
    model.compile("sgd", cubic, metrics=[spread, "mae"], run_eagerly=True)
    model.train_on_batch(X, X)
    path = save(model, tmp_path, form)
    bare, codes = recording(unmoor.load_model, path)
    assert (bare.compiled, codes) == (False, {"training-state"})
    upgraded, codes = recording(unmoor.load_model, path, {"cubic": cubic})
    assert (set(upgraded.train_on_batch(X, X, return_dict=True)), codes) == (
        {"loss", "mae"},
        {"training-state"},
    )
    whole, codes = recording(unmoor.load_model, path, {"cubic": cubic, "spread": spread})
    assert (set(whole.train_on_batch(X, X, return_dict=True)), codes) == ({"loss", "mae", "spread"}, set())


def block_of(k):
    class Block(k.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.first, self.second = k.layers.Dense(3), k.layers.Dense(4)

        def call(self, x):
            return self.second(self.first(x))

    return Block


@both_libraries
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_block_that_holds_layers_loads_inside_a_sequential(k, is_nested, tmp_path):
    block = block_of(k)
    layers = [block(), k.layers.Dense(4), block()]
    model = k.Sequential([k.Input(X.shape[1:]), *([k.Sequential(layers)] if is_nested else layers)])
    loaded = unmoor.load_model(save(model, tmp_path, "h5"), {"Block": block_of(keras)})
    assert_close(outputs_of(loaded, X), outputs_of(model, X))


@both_libraries
@pytest.mark.parametrize("form", ["h5", "keras"])
def test_a_metric_that_cannot_be_built_is_left_out(k, form, tmp_path):
    model = k.Sequential([k.Input(X.shape[1:]), k.layers.Dense(2)])
    model.compile("sgd", "mse", metrics=[k.losses.MeanAbsoluteError(), "mse"])
    loaded, _ = recording(unmoor.load_model, save(model, tmp_path, form))
    assert_close(outputs_of(loaded, X), outputs_of(model, X))
    assert "mse" in " ".join(loaded.evaluate(X, model.predict(X, verbose=0), verbose=0, return_dict=True))
