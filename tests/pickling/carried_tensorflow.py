"""The tests of test_carried_models.py that need the TensorFlow backend."""

import numpy as np
import pytest
import tensorflow as tf
from carrying import KERAS_3, WAYS, X, Y, array, assert_same_model, keras, layers, small, trained

each_way = pytest.mark.parametrize("carry", WAYS.values(), ids=WAYS)


@each_way
@pytest.mark.parametrize("mode", ["int", "tf_idf"])
def test_adapted_vocabularies(mode, carry):
    texts = tf.constant([["the cat sat"], ["the dog é"]])
    vectorise = layers.TextVectorization(output_mode=mode)
    unadapted = carry(vectorise)
    for layer in (vectorise, unadapted):
        layer.adapt(texts)
    model = keras.Sequential([keras.Input((1,), dtype="string"), vectorise])
    got = carry(model)
    assert got.layers[0].get_vocabulary() == unadapted.get_vocabulary() == vectorise.get_vocabulary()
    np.testing.assert_array_equal(got(texts), model(texts))


class Traced(layers.Layer):
    def __init__(self):
        super().__init__()
        self.calls = tf.Variable(3.0, trainable=False, name="calls")
        self.offset = tf.constant([1.0])
        self.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        self.random = tf.random.Generator.from_seed(1)
        self.traced = tf.function(self.add)

    def add(self, x):
        return x + self.calls + self.offset + self.table.lookup(tf.constant(7, tf.int64))

    def call(self, x):
        return self.traced(x) + self.random.normal([])


@each_way
def test_objects_of_tensorflow(carry):
    layer = Traced()
    layer.table.insert(tf.constant([7], tf.int64), [10.0])
    layer(X)
    got = carry(layer)
    np.testing.assert_array_equal(got(X), layer(X))
    got.calls.assign_add(1.0)
    np.testing.assert_allclose(got(X), layer(X) + 1, atol=1e-5)


@each_way
def test_an_optimiser_beside_its_model(carry):
    def step(optimizer, model, weights):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(X) - Y) ** 2)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))

    model = small()
    loop = keras.optimizers.Adam(0.1), model, model.trainable_weights
    step(*loop)
    got = carry(loop)
    step(*loop)
    step(*got)
    assert_same_model(got[1], model)


if not KERAS_3:

    class Doubling(layers.Layer):
        def __init__(self, factor):
            super().__init__()
            self.factor = factor

        def call(self, x):
            return x * self.factor

    @each_way
    def test_a_model_revived_from_a_saved_model(carry, tmp_path):
        trained(small(), run_eagerly=False).save(str(tmp_path / "plain"))
        model = keras.models.load_model(str(tmp_path / "plain"))
        assert_same_model(carry(model), model)

    @each_way
    def test_losses_added_to_the_graph(carry):
        x = keras.Input((4,))
        dense = layers.Dense(2)
        model = keras.Model(x, tf.nn.relu(dense(x)) + tf.constant([1.0, 2.0]))
        model.add_loss(tf.reduce_mean(model.output) * 0.1)
        model.add_loss(lambda: tf.reduce_sum(dense.kernel))
        model.add_metric(tf.reduce_max(model.output), name="peak")
        assert_same_model(carry(trained(model)), model)

    if tf.__version__.startswith(("2.7.", "2.8.")):

        @each_way
        def test_a_layer_revived_without_its_code(carry, tmp_path):
            small(Doubling(2.0)).save(str(tmp_path / "custom"))
            model = keras.models.load_model(str(tmp_path / "custom"))
            np.testing.assert_array_equal(array(carry(model)(X)), array(model(X)))
    else:

        @each_way
        def test_dropout_with_a_generator(carry):
            keras.backend.experimental.enable_tf_random_generator()
            try:
                model = trained(small(layers.Dropout(0.5, seed=1)))
                assert_same_model(carry(model), model)
            finally:
                keras.backend.experimental.disable_tf_random_generator()

        @each_way
        def test_a_legacy_optimiser(carry):
            model = trained(small(), optimizer=keras.optimizers.legacy.Adam())
            assert_same_model(carry(model), model)
