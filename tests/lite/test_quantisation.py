"""Quantised models stay quantised, and onnxruntime runs them in integers without changing their results."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from builtin_cases import Draw
from lite_files import File, in_litert, options
from lite_samples import Sample
from support import assert_same, convert
from tf_models import save, spec


def kernels_of(converted):
    """The ops that onnxruntime makes of a file."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(converted.path.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(converted.path, settings)
    return Counter(node.op_type for node in onnx.load(settings.optimized_model_filepath).graph.node)


def weight_types(converted):
    large = (tensor for tensor in converted.proto.graph.initializer if np.prod(tensor.dims) > 100)
    return {onnx.TensorProto.DataType.Name(tensor.data_type) for tensor in large}


def test_convolutions_and_dense_layers_run_in_integers(tmp_path):
    converted = convert(Sample("cnn-int8-io-int8").model, tmp_path / "m.onnx")
    kernels = kernels_of(converted)
    assert (
        (kernels["QLinearConv"], kernels["QGemm"]) == (converted.ops["Conv"], converted.ops["Gemm"]) == (3, 2)
    )
    assert weight_types(converted) <= {"INT8", "UINT8"}


def test_dequantize_gives_floats_between_the_same_ends(tmp_path):
    sample = Sample("cnn-int8-io-int8")
    converted = convert(sample.model, tmp_path / "m.onnx", "--dequantize")
    assert weight_types(converted) == {"FLOAT"} and not converted.ops["DequantizeLinear"]
    sample.check(converted)


def test_large_products_do_not_saturate(tmp_path):
    file = File()
    g = file.main
    image = g.input(np.full((1, 2, 2, 8), 127, np.int8), (1.0, -128))
    kernel = g.constant(np.full((2, 1, 1, 8), 127, np.int8), ([1.0, 1.0], [0, 0]))
    bias = g.constant(np.zeros(2, np.int32), ([1.0, 1.0], [0, 0]))
    result = g.tensor("int8", grid=(3000.0, 0))
    g.gives(g.op("CONV_2D", [image, kernel, bias], [result], options("Conv2D", strideH=1, strideW=1)))
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert_same(converted(*g.feeds)[0], in_litert(file)[0])


def dense_file(is_dynamic_range, is_four_bit=False):
    file = File()
    g, r = file.main, Draw(file.main, 0)
    integers = r.rng.integers(-7, 8, (16, 64), "int8")
    kernel = g.constant(integers, (r.numbers(16, low=0.01, high=0.1), [0] * 16))
    if is_four_bit:
        g.own.tensors[kernel].type = 17
        nibbles = integers.view(np.uint8).ravel() & 15
        file.model.buffers[-1].data = nibbles[::2] | nibbles[1::2] << 4
    if not is_dynamic_range:
        [kernel] = g.op("DEQUANTIZE", [kernel], [g.tensor(shape=[16, 64])])
    g.gives(
        g.op("FULLY_CONNECTED", [r.floats(3, 64), kernel, r.weights(16)], options=options("FullyConnected"))
    )
    return file


@pytest.mark.parametrize("stored", ["INT8", "INT4"])
def test_where_only_weights_are_quantised_the_input_is_not_rounded(stored, tmp_path):
    file = dense_file(is_dynamic_range=False, is_four_bit=stored == "INT4")
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert_same(converted(*file.main.feeds)[0], in_litert(file)[0])
    assert weight_types(converted) == {stored}


def test_dynamic_range_gets_an_integer_kernel(tmp_path):
    file = dense_file(is_dynamic_range=True)
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert kernels_of(converted)["MatMulNBits"] == 1
    # Each side rounds the input to one part in 254 of its range, in its own way.
    np.testing.assert_allclose(converted(*file.main.feeds)[0], in_litert(file)[0], atol=0.05)


@pytest.mark.parametrize(("bits", "pairs"), [(8, 1), (4, 1), (12, 0)])
def test_fake_quantisation_becomes_real_where_eight_bits_hold_it(bits, pairs, tmp_path):
    def rounded(x):
        return tf.quantization.fake_quant_with_min_max_args(x, -1.0, 2.0, bits)

    converted = convert(save(tmp_path / "model", rounded, spec("x", 50)), tmp_path / "m.onnx")
    assert converted.ops["QuantizeLinear"] == converted.ops["DequantizeLinear"] == pairs
    x = np.random.default_rng(0).uniform(-3, 3, 50).astype(np.float32)
    assert_same(converted(x)[0], rounded(x).numpy())
