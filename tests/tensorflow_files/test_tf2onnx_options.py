"""The command line of tf2onnx."""

import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from keras_models import over_2_gb
from support import Converted, assert_same, convert, refusal, unmoor
from tf_models import DATA, EXAMPLE, graph_file, save, spec, v1

IMAGES = np.random.default_rng(0).standard_normal((2, 12, 12, 1), np.float32)


@pytest.mark.parametrize(
    ("option", "model"),
    [("--saved-model", EXAMPLE), ("--checkpoint", DATA / "tf1_v1_checkpoint/model.ckpt.meta")],
)
def test_the_source_can_be_an_option(option, model, tmp_path):
    output = tmp_path / "new/folder/m.onnx"
    result = unmoor(
        "convert", option, model, "--output", output, "--opset=15", "--verbose", "--target", "rs5"
    )
    assert result.returncode == 0, result.stderr
    assert Converted(output).proto.opset_import[0].version == 15


@pytest.mark.parametrize("opset", range(13, 24))
def test_every_opset_is_exact(opset, tmp_path):
    wanted = convert(EXAMPLE, tmp_path / "usual.onnx")(IMAGES)[0]
    assert_same(convert(EXAMPLE, tmp_path / "m.onnx", "--opset", opset)(IMAGES)[0], wanted)


def test_the_opset_rises_only_where_it_must(tmp_path):
    model = save(tmp_path / "model", lambda x: x & 5, spec("x", dtype=tf.int32))
    assert convert(model, tmp_path / "m.onnx").proto.opset_import[0].version == 18
    assert convert(EXAMPLE, tmp_path / "m.onnx").proto.opset_import[0].version == 17
    assert "11 to 23" in refusal(EXAMPLE, tmp_path / "m.onnx", "--opset", 9)


def test_what_cannot_be_honoured_is_refused_by_name(tmp_path):
    assert "--load_op_libraries" in refusal(EXAMPLE, tmp_path / "m.onnx", "--load_op_libraries", "file")


def test_channels_first_ends_leave_no_transpose(tmp_path):
    def function(x):
        return {"y": tf.nn.conv2d(x, np.ones((3, 3, 1, 2), np.float32), 1, "SAME")}

    model = save(tmp_path / "model", function, spec("x", None, None, None, 1))
    names = ["--rename-inputs", "image", "--rename-outputs", "edges"]
    converted = convert(model, tmp_path / "m.onnx", "--inputs-as-nchw", "x", "--outputs-as-nchw", "y", *names)
    assert (converted.inputs, converted.outputs, dict(converted.ops)) == (["image"], ["edges"], {"Conv": 1})
    assert_same(
        converted(IMAGES.transpose(0, 3, 1, 2))[0], function(IMAGES)["y"].numpy().transpose(0, 3, 1, 2)
    )
    assert "[invalid-option]" in refusal(model, tmp_path / "m.onnx", "--rename-inputs", "a,b")
    assert "[unknown-name]" in refusal(model, tmp_path / "m.onnx", "--inputs-as-nchw", "z")


def test_graph_names(tmp_path):
    converted = convert(
        save(tmp_path / "model", lambda x: {"y": -x}, spec("x")), tmp_path / "m.onnx", "--use-graph-names"
    )
    assert (converted.inputs, converted.outputs) == (["x:0"], ["Identity:0"])
    converted = convert(tmp_path / "model", tmp_path / "m.onnx", "--inputs", "x:0", "--outputs", "Identity:0")
    assert (converted.inputs, converted.outputs) == (["x:0"], ["Identity:0"])


def test_defaults(tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        tf.multiply(v1.placeholder(tf.float32, [], "x"), v1.placeholder_with_default(3.0, [], "rate"), "y")

    def inputs(*options):
        converted = convert(model, tmp_path / "m.onnx", *options)
        return converted.inputs, [value.name for value in converted.session.get_inputs()]

    assert inputs() == inputs("--inputs", "x,rate", "--use_default", "rate") == (["x:0"], ["x:0"])
    assert inputs("--inputs", "x,rate") == (["x:0", "rate:0"], ["x:0"])
    assert inputs("--inputs", "x", "--ignore_default", "rate") == (["x:0", "rate:0"], ["x:0", "rate:0"])


def test_a_concrete_function_in_place_of_a_signature(tmp_path):
    class Scale(tf.Module):
        def __init__(self):
            self.factor, self.shift = tf.Variable([2.0, 3.0]), tf.constant(np.ones((100, 2), np.float32))

        @tf.function(input_signature=[spec("x", 2)])
        def __call__(self, x):
            return x * self.factor + self.shift

    tf.saved_model.save(module := Scale(), tmp_path / "model", signatures={})
    converted, x = (
        convert(tmp_path / "model", tmp_path / "m.onnx", "--concrete_function", 0),
        np.float32([1, 2]),
    )
    assert_same(converted(x=x)[0], module(x).numpy())
    assert "1 concrete functions" in refusal(
        tmp_path / "model", tmp_path / "m.onnx", "--concrete_function", 1
    )


@pytest.mark.parametrize(
    ("options", "domain", "version"),
    [
        (["--custom-ops", "Dawsn"], "ai.onnx.converters.tensorflow", 1),
        (["--continue_on_error"], "ai.onnx.converters.tensorflow", 1),
        (["--custom-ops", "Dawsn:my.ops", "--extra_opset", "my.ops:3"], "my.ops", 3),
    ],
)
def test_an_unknown_op_can_be_kept(options, domain, version, tmp_path):
    model = save(tmp_path / "model", lambda x: -tf.math.special.dawsn(x), spec("x", 2))
    result = unmoor("convert", model, "-o", tmp_path / "m.onnx", *options)
    assert result.returncode == 0 and "[custom-op]" in result.stderr
    proto = onnx.load(tmp_path / "m.onnx")
    assert [(node.domain, node.op_type) for node in proto.graph.node] == [(domain, "Dawsn"), ("", "Neg")]
    assert {entry.domain: entry.version for entry in proto.opset_import}[domain] == version


def test_large_model_puts_the_weights_beside_the_file_or_in_a_zip(tmp_path):
    wanted = convert(EXAMPLE, tmp_path / "usual.onnx")(IMAGES)[0]
    assert_same(convert(EXAMPLE, tmp_path / "m.onnx", "--large_model")(IMAGES)[0], wanted)
    assert (tmp_path / "m.onnx.data").stat().st_size == 300 * 4
    assert unmoor("convert", EXAMPLE, "-o", tmp_path / "m.zip", "--large_model").returncode == 0
    zipfile.ZipFile(tmp_path / "m.zip").extractall(tmp_path / "unzipped")
    assert_same(Converted(tmp_path / "unzipped/__MODEL_PROTO.onnx")(IMAGES)[0], wanted)


@pytest.mark.slow
def test_a_model_over_2_gb_gets_external_data_unasked(tmp_path):
    model = over_2_gb(tmp_path / "m.h5")
    result = unmoor("convert", model, "-o", tmp_path / "m.onnx")
    assert result.returncode == 0 and "[external-data]" in result.stderr
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert session.run(None, {"i": np.int64([599_999_999])}) == [1.5]
    (tmp_path / "m.onnx.data").unlink()


def test_float16_halves_the_weights_that_it_can_hold(tmp_path):
    rng = np.random.default_rng(0)
    plain, huge = rng.standard_normal((200, 200), np.float32), np.full(200, 1e6, np.float32)
    model = save(tmp_path / "model", lambda x: (x @ plain, tf.minimum(x, huge)), spec("x", 1, 200))
    whole, half = convert(model, tmp_path / "32.onnx"), convert(model, tmp_path / "16.onnx", "--float16")
    assert half.path.stat().st_size < 0.52 * whole.path.stat().st_size
    x = rng.standard_normal((1, 200), np.float32)
    assert_same(half(x)[0], x @ plain.astype(np.float16).astype(np.float32), atol=1e-4)
    assert_same(half(x * 1e7)[1], whole(x * 1e7)[1])


def test_a_missing_kernel_is_cast_around_with_a_warning_if_digits_are_lost(tmp_path):
    for dtype, warns in [(tf.float64, True), (tf.bfloat16, False)]:
        model = save(
            tmp_path / "model", lambda x, t=dtype: tf.cast(tf.atan(tf.cast(x, t)), x.dtype), spec("x")
        )
        converted = convert(model, tmp_path / "m.onnx")
        assert ("[precision]" in converted.messages) == warns
        assert_same(converted(np.float32(1))[0], np.float32(np.pi / 4), atol=4e-3)
