"""The options for edge toolchains, and ranks of inputs."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from support import ROOT, assert_same, convert, inspect, refusal, unmoor
from tf_models import graph_file, save, spec, v1

import unmoor as package

EXAMPLE = ROOT / "examples/tiny_cnn"
RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def shape_of(value):
    return [size.dim_value or None for size in value.type.tensor_type.shape.dim]


def test_an_input_gets_the_rank_and_the_sizes_that_its_uses_demand(tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        image, row = (v1.placeholder(tf.float32, name=name) for name in ("image", "row"))
        features = tf.reduce_mean(tf.nn.conv2d(image / 255, floats(3, 3, 2, 4), 1, "SAME"), [1, 2])
        tf.add(features, v1.raw_ops.MatMul(a=tf.tanh(row), b=floats(5, 4)), "y")
    converted = convert(model, tmp_path / "m.onnx")
    assert list(map(shape_of, converted.proto.graph.input)) == [[None, None, None, 2], [None, 5]]
    assert converted.messages == "" and converted(floats(2, 6, 7, 2), floats(2, 5))[0].shape == (2, 4)


def test_where_no_rank_follows_the_warning_gives_the_option(tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        tf.add(v1.placeholder(tf.float32, [3], "a"), v1.placeholder(tf.float32, name="b"), "y")
    assert "--inputs 'a:0,b:0[SIZES]'" in convert(model, tmp_path / "m.onnx").messages
    assert convert(model, tmp_path / "m.onnx", "--inputs", "a:0,b:0[]").messages == ""


@pytest.fixture(scope="module")
def attention(tmp_path_factory):
    keras.utils.set_random_seed(0)
    tokens, extra = keras.Input((6,), dtype="int32"), keras.Input((8,))
    x = layers.Embedding(20, 8)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    x = layers.Concatenate()([layers.Flatten()(x), layers.GRU(4)(x), extra])
    model = keras.Model([tokens, extra], layers.Dense(3, "softmax")(layers.Dense(16, "relu")(x)))
    path = tmp_path_factory.mktemp("attention") / "m.keras"
    model.save(path)
    inputs = [RNG.integers(0, 20, (3, 6), "int32"), floats(3, 8)]
    return path, inputs, np.asarray(model(inputs))


def test_a_fixed_batch_leaves_no_arithmetic_on_shapes(attention, tmp_path):
    path, inputs, wanted = attention
    converted = convert(path, tmp_path / "m.onnx", "--batch", 3, "--opset", 11)
    assert list(map(shape_of, [*converted.proto.graph.input, *converted.proto.graph.output])) == [
        [3, 6],
        [3, 8],
        [3, 3],
    ]
    assert not {"Shape", "Range", "Einsum"} & set(converted.ops)
    assert_same(converted(*inputs)[0], wanted)


def test_a_batch_that_the_model_fixes_otherwise_is_refused(tmp_path):
    model = save(tmp_path / "model", tf.tanh, spec("x", 2, 3))
    assert "no input of the model has an open first axis" in refusal(model, tmp_path / "m.onnx", "--batch", 4)
    assert "holds nothing" in refusal(model, tmp_path / "m.onnx", "--batch", 0)
    convert(model, tmp_path / "m.onnx", "--batch", 2)


def types_by_op(converted):
    graph = onnx.shape_inference.infer_shapes(converted.proto).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    return {(node.op_type, onnx.TensorProto.DataType.Name(types[node.output[0]])) for node in graph.node}


def test_half_precision_keeps_the_ends_and_the_sums_in_float32(attention, tmp_path):
    path, inputs, wanted = attention
    converted = convert(path, tmp_path / "m.onnx", "--precision", "float16")
    types = types_by_op(converted)
    assert {("MatMul", "FLOAT16"), ("Relu", "FLOAT16"), ("LayerNormalization", "FLOAT")} <= types
    assert ("Softmax", "FLOAT16") not in types
    [got] = converted(*inputs)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, wanted, atol=5e-3)
    assert "float16 or float32" in refusal(path, tmp_path / "m.onnx", "--precision", "int3")


def test_half_precision_leaves_what_would_overflow(tmp_path):
    kernel = floats(8, 8)

    def function(x):
        y = ((x - 1e6) / 4) @ kernel
        return tf.sqrt(tf.reduce_sum(y * y, 1))

    converted = convert(
        save(tmp_path / "model", function, spec("x", None, 8)), tmp_path / "m.onnx", "--precision", "float16"
    )
    assert types_by_op(converted) >= {("MatMul", "FLOAT16"), ("Sub", "FLOAT"), ("Mul", "FLOAT")}
    x = 1e6 + 1000 * floats(2, 8)
    np.testing.assert_allclose(converted(x)[0], function(x), rtol=1e-2)


def test_external_weights_start_at_multiples_of_64_kb(attention, tmp_path):
    convert(attention[0], tmp_path / "m.onnx", "--large_model")
    tensors = onnx.load(tmp_path / "m.onnx", load_external_data=False).graph.initializer
    offsets = [
        int(entry.value) for tensor in tensors for entry in tensor.external_data if entry.key == "offset"
    ]
    assert offsets and all(offset % 65536 == 0 for offset in offsets)


def test_an_onnx_file_is_inspected_and_run_but_not_converted(tmp_path):
    output, saved = tmp_path / "shipped model.bin", tmp_path / "outputs.npz"
    converted = convert(EXAMPLE, tmp_path / "m.onnx", "--large_model")
    converted.path.rename(output)
    report, source = inspect(output), inspect(EXAMPLE)
    assert (report["format"], report["ops"], report["findings"]) == ("onnx", converted.ops, [])
    assert (report["inputs"], report["outputs"]) == (source["inputs"], source["outputs"])
    assert "opset 17" in unmoor("inspect", output).stdout
    assert unmoor("run", EXAMPLE, "--random", "--save", saved).returncode == 0
    assert unmoor("run", output, "--random", "--expect", saved).stdout.startswith("ok")
    assert "ONNX file already" in refusal(output, tmp_path / "again.onnx")
    with pytest.raises(package.Error, match="cannot-verify"):
        package.verify(output, output)


def test_a_known_fault_of_another_runtime_is_told_unless_the_runtime_is_named(tmp_path):
    model = save(tmp_path / "model", tf.tanh, spec("x", 3, dtype=tf.float64))
    assert "warning[not-portable]: OpenCV" in convert(model, tmp_path / "m.onnx").messages
    assert convert(model, tmp_path / "m.onnx", "--target", "onnxruntime").messages == ""
    assert "no runtime 'tensorflow'" in refusal(model, tmp_path / "m.onnx", "--target", "tensorflow")


def test_opencv_is_told_to_need_the_length_of_a_sequence(tmp_path):
    model = keras.Sequential(
        [keras.Input((None, 2), name="x"), layers.LSTM(3, recurrent_activation="hard_sigmoid")]
    )
    model.save(path := tmp_path / "m.keras")
    assert "a fixed length" in convert(path, tmp_path / "m.onnx", "--target", "opencv").messages
    converted = convert(path, tmp_path / "m.onnx", "--target", "opencv", "--inputs", "x[-1,4,2]")
    assert converted.messages == "" and not {"LSTM", "Loop"} & set(converted.ops)
    x = floats(2, 4, 2)
    assert_same(converted(x)[0], np.asarray(model(x)))
