"""unmoor.convert and unmoor.inspect on what is alive in the process."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import Converted, assert_same, with_package

import unmoor

v1 = tf.compat.v1
both = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "tf_keras"])
pytestmark = pytest.mark.filterwarnings("ignore::unmoor.ModelWarning")


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.fixture
def convert(tmp_path):
    def run(source, **options):
        unmoor.convert(source, tmp_path / "model.onnx", **options)
        return Converted(tmp_path / "model.onnx")

    return run


def gate_class(k):
    class Gate(k.layers.Layer):
        def build(self, shape):
            self.scale = self.add_weight(name="scale", shape=shape[-1:], initializer="random_normal")

        def call(self, x):
            return x * tf.sigmoid(x * self.scale) if x.shape[-1] > 1 else x

    return Gate


@both
def test_a_model_of_plain_layers_converts_as_its_file_does(k, convert):
    model = k.Sequential(
        [k.Input((5,), dtype="int32"), k.layers.Embedding(9, 4, mask_zero=True), k.layers.LSTM(3)]
    )
    converted, x = convert(model), np.int32([[1, 0, 3, 0, 0], [4, 5, 6, 7, 8]])
    assert_same(converted(x)[0], model(x))
    assert (converted.ops["LSTM"], converted.ops["Loop"]) == (1, 0)


@both
def test_custom_layers_and_lambdas_keep_the_models_names_and_order(k, convert):
    z, a = k.Input((4,), name="Z in"), k.Input((3,), name="a")
    gated = gate_class(k)(name="gated")(k.layers.Dropout(0.5)(z))
    doubled = k.layers.Lambda(lambda x: 2 * x, name="doubled")(k.layers.Dense(2)(a))
    model = k.Model([z, a], [gated, doubled])
    converted, inputs = convert(model), [floats(3, 4), floats(3, 3)]
    assert (converted.inputs, converted.outputs) == (["Z in", "a"], ["gated", "doubled"])
    for got, want in zip(converted(*inputs), model(inputs), strict=True):
        assert_same(got, want)


@both
def test_a_class_or_activation_that_borrows_a_name_is_traced(k, convert):
    class Dense(k.layers.Dense):
        def call(self, x):
            return super().call(x) + 1

    def relu(x):
        return -x

    for layer in [Dense(2), k.layers.Dense(2, activation=relu), k.layers.Activation(relu)]:
        model = k.Sequential([k.Input((3,)), layer])
        assert_same(convert(model)(floats(4, 3))[0], model(floats(4, 3)))


@both
def test_a_subclassed_model_needs_no_signature_once_it_was_called(k, convert):
    class Net(k.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.norm = k.layers.Dense(3), k.layers.BatchNormalization()

        def call(self, pair, training=None):
            hidden = self.norm(self.dense(pair["x"]), training=training)
            return {"sum": hidden + pair["y"], "hidden": hidden}

    model, pair = Net(), {"x": floats(5, 2), "y": floats(5, 3)}
    with pytest.raises(unmoor.Error, match="input_signature"):
        convert(model)
    model({"x": floats(2, 2), "y": floats(2, 3)}, training=True)
    converted = convert(model)
    assert converted.outputs == ["hidden", "sum"]
    assert_same(converted(pair["x"], pair["y"])[1], model(pair)["sum"])


@both
def test_a_layer_that_only_tensorflow_can_express_is_traced(k, convert):
    model = k.Sequential(
        [
            k.Input((1,), dtype="string"),
            k.layers.StringLookup(vocabulary=["b", "a"]),
            k.layers.Lambda(lambda x: x + 1),
        ]
    )
    words = np.array([["a"], ["c"], ["b"]], object)
    assert_same(convert(model)(words)[0], model(tf.constant(words)))


@both
def test_adapted_text_layers_convert_though_a_file_may_not_hold_them(k, convert):
    lookup, words = k.layers.StringLookup(), np.array([["a"], ["c"], ["b"]], object)
    lookup.adapt(["a", "b", "b"])
    model = k.Sequential([k.Input((1,), dtype="string"), lookup, k.layers.Embedding(3, 2)])
    assert_same(convert(model)(words)[0], model(tf.constant(words)))


def test_a_signature_fixes_shapes_and_names(convert):
    model = keras.Sequential([keras.Input((None, None, 2)), keras.layers.Conv2D(3, 3)])
    converted = convert(
        model, input_signature=[tf.TensorSpec((1, 6, 5, 2), name="image:0")], inputs_as_nchw="image"
    )
    assert converted.session.get_inputs()[0].shape == [1, 2, 6, 5]
    assert_same(
        converted(**{"image:0": floats(1, 2, 6, 5)})[0], model(floats(1, 2, 6, 5).transpose(0, 2, 3, 1))
    )


def test_a_function_with_variables_tables_and_plain_arguments(convert):
    weights = tf.Variable(floats(3, 2))
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1, 2], [0.5, 4.0]), -1.0)

    @tf.function
    def score(x, key, power):
        return (x @ weights) ** power, table.lookup(key)

    specs = [tf.TensorSpec((None, 3)), tf.TensorSpec((None,), tf.int32), 2]
    weights.assign_add(tf.ones((3, 2)))
    for converted in [convert(score, input_signature=specs), convert(score.get_concrete_function(*specs))]:
        assert (converted.inputs, converted.outputs) == (["x", "key"], ["output_0", "output_1"])
        inputs = floats(4, 3), np.int32([2, 7])
        for got, want in zip(converted(*inputs), score(*inputs, 2), strict=True):
            assert_same(got, want)
    with pytest.raises(unmoor.Error, match="input_signature"):
        convert(score)


def test_a_function_that_changes_a_variable_gets_it_as_state(tmp_path):
    total = tf.Variable(0.0)
    add = tf.function(lambda x: total.assign_add(x) * 2, input_signature=[tf.TensorSpec(())])
    result = unmoor.convert(add, tmp_path / "add.onnx")
    assert [finding.code for finding in result.warnings] == ["state-inputs"]
    assert (len(result.inputs), len(result.outputs)) == (2, 2)


def test_what_cannot_be_traced_into_onnx_is_refused_by_name(tmp_path):
    function = tf.function(lambda x: tf.numpy_function(np.sin, [x], tf.float32, name="sine"))
    with pytest.raises(unmoor.Error, match="sine") as raised:
        unmoor.convert(function, tmp_path / "model.onnx", input_signature=floats(2))
    assert raised.value.code == "custom-code"
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_session_gives_its_own_graph_and_present_weights(convert, use_resource):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, (None, 3), "x")
        weights = v1.get_variable("w", (3, 2), use_resource=use_resource)
        v1.get_variable("never_initialised", (), use_resource=use_resource)
        y = tf.nn.softmax(x @ weights, name="y")
        train = v1.train.GradientDescentOptimizer(1.0).minimize(tf.reduce_sum(y[:, 0]), var_list=[weights])
    graph.finalize()
    with v1.Session(graph=graph).as_default() as session:
        session.run(weights.initializer)
        session.run(train, {x: floats(8, 3)})
        converted = convert(session, outputs="y")
        assert (converted.inputs, converted.outputs) == (["x:0"], ["y:0"])
        assert_same(converted(floats(2, 3))[0], session.run(y, {x: floats(2, 3)}))


def test_a_session_gives_its_tables_and_needs_no_names(convert, tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, (None,), "words")
        initialiser = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1)
        changing = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
        found = changing.lookup(tf.lookup.StaticHashTable(initialiser, -1).lookup(words))
        tf.multiply(found, v1.Variable(2.0), name="result")
        session.run([v1.tables_initializer(), v1.global_variables_initializer()])
        session.run(changing.insert(tf.constant([1], tf.int64), [3.5]))
        converted = convert(session)
    assert (converted.inputs, converted.outputs) == (["words:0"], ["result:0"])
    assert_same(converted(["b", "a"])[0], np.float32([7, 0]))


def test_a_session_that_was_never_initialised_is_refused(convert):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.multiply(v1.placeholder(tf.float32, (2,)), v1.get_variable("w", (2,)), name="y")
        with pytest.raises(unmoor.Error) as raised:
            convert(session)
    assert raised.value.code == "missing-weights"


def test_a_graph_def_and_its_report(convert):
    with tf.Graph().as_default() as graph:
        tf.add(v1.placeholder(tf.float32, (2,), "x"), [1.0, 2.0], name="y")
    assert_same(convert(graph.as_graph_def())(np.float32([1, 1]))[0], np.float32([2, 3]))
    report = unmoor.inspect(graph.as_graph_def())
    assert (report.file, report.outputs) == ("the GraphDef", [unmoor.TensorInfo("y:0", "float32", [2])])
    assert "unmoor-" not in json.dumps(unmoor.inspect(graph.as_graph_def(), outputs="z").json)


@pytest.mark.slow
def test_another_backend_converts_plain_layers_and_refuses_code(tmp_path):
    script = """
import keras, numpy as np, unmoor
model = keras.Sequential([keras.Input((4, 3)), keras.layers.GRU(2), keras.layers.Dense(2, "gelu")])
unmoor.convert(model, "model.onnx")
assert max(unmoor.verify(model, "model.onnx").values()) < 1e-5
model.add(keras.layers.Lambda(abs, name="own"))
unmoor.convert(model, "other.onnx")
"""
    environment = with_package(KERAS_BACKEND="jax")
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert "[custom-code] own:" in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]
