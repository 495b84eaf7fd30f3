import zipfile

import keras
import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from support import assert_same

import unmoor
from unmoor import tf2onnx

pytestmark = pytest.mark.filterwarnings("ignore:.untrained-weights")
X = np.random.default_rng(0).standard_normal((2, 4, 4, 3), np.float32)


def names(proto):
    return [[value.name for value in side] for side in (proto.graph.input, proto.graph.output)]


def run(proto, *arrays):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(
        None, dict(zip(names(proto)[0], arrays, strict=True))
    )


@pytest.fixture(scope="module")
def model():
    image = keras.Input((4, 4, 3), name="image")
    return keras.Model(image, keras.layers.Conv2D(2, 3, name="features")(image))


def test_from_keras(model, tmp_path):
    spec = (tf.TensorSpec((None, 4, 4, 3), tf.float32, name="input"),)
    proto, storage = tf2onnx.convert.from_keras(
        model, spec, 13, inputs_as_nchw=["input:0"], output_path=str(tmp_path / "m.onnx")
    )
    assert (names(proto), proto.opset_import[0].version, storage) == ([["input"], ["features"]], 13, None)
    assert onnx.load(tmp_path / "m.onnx") == proto
    assert_same(run(proto, X.transpose(0, 3, 1, 2))[0], model(X))


def test_shape_override(model):
    proto, _ = tf2onnx.from_keras(model, shape_override={"image:0": [2, 4, 4, 3]})
    assert proto.graph.output[0].type.tensor_type.shape.dim[0].dim_value == 2


def test_large_model(model, tmp_path):
    proto, storage = tf2onnx.from_keras(model, large_model=True, output_path=tmp_path / "m.zip")
    with zipfile.ZipFile(tmp_path / "m.zip") as archive:
        assert set(archive.namelist()) == {"__MODEL_PROTO.onnx", *storage.name_to_tensor_data}
        archive.extractall(tmp_path)
    assert onnx.load(tmp_path / "__MODEL_PROTO.onnx", load_external_data=False) == proto
    assert_same(run(onnx.load(tmp_path / "__MODEL_PROTO.onnx"), X)[0], model(X))


def test_from_function():
    specs = [tf.TensorSpec([2]), tf.TensorSpec([2], name="B")]
    proto, _ = tf2onnx.from_function(tf.function(lambda z, b: (z - b, z * b)), specs)
    assert names(proto) == [["z", "B"], ["Identity:0", "Identity_1:0"]]
    assert_same(run(proto, np.float32([3, 4]), np.float32([1, 1]))[0], np.float32([2, 3]))
    proto, _ = tf2onnx.from_function(tf.function(lambda z, b: {"gap": z - b}), specs)
    assert names(proto)[1] == ["gap"]


def test_from_graph_def():
    with tf.Graph().as_default() as graph:
        tf.negative(tf.abs(tf.compat.v1.placeholder(tf.float32, [2], "x"), name="size"))
    proto, _ = tf2onnx.from_graph_def(
        graph.as_graph_def(), "name", ["x:0"], ["size:0"], tensors_to_rename={"size:0": "y"}
    )
    assert names(proto) == [["x:0"], ["y"]]
    assert_same(run(proto, np.float32([-3, 4]))[0], np.float32([3, 4]))


def test_arguments_that_cannot_be_honoured_are_named(model):
    with pytest.raises(unmoor.Error, match="custom_rewriter"):
        tf2onnx.from_keras(model, custom_rewriter=[print])
    with pytest.warns(unmoor.ModelWarning, match="target"):
        tf2onnx.from_keras(model, target=["tensorrt"])
