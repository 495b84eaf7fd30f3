"""What is converted when no outputs are named, and how `--set` fixes an input."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert, inspect, refusal
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf_models import graph_file, save, spec, v1

BATCH = np.float32([[1, -2, 0.5, 3], [0, 1, -1, 2]])


@contextmanager
def tensorflow_1():
    """Builds branches and loops with Switch and Merge."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def weights(*shape):
    return tf.Variable(np.random.default_rng(shape).normal(size=shape).astype(np.float32))


def dense(x, units):
    return tf.matmul(x, weights(x.shape[-1], units)) + weights(units)


def train(loss):
    v1.train.GradientDescentOptimizer(0.1).minimize(loss)


def labels(*shape):
    return v1.placeholder(tf.float32, [None, *shape])


def cross_entropy(logits):
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels(logits.shape[1]), logits))


def logits_only(x):
    logits = dense(tf.nn.relu(dense(x, 5)), 3)
    train(cross_entropy(logits))
    tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels(3), 1)), tf.float32))
    return [logits]


def clipped_before_the_logarithm(x):
    y = tf.sigmoid(dense(x, 3))
    train(-tf.reduce_sum(labels(3) * tf.math.log(tf.clip_by_value(y, 1e-7, 1.0))))
    return [y]


def image_to_image(x):
    image = tf.reshape(x, [-1, 2, 2, 1])
    clean = image - tf.nn.conv2d(image, weights(3, 3, 1, 1), 1, "SAME")
    train(tf.reduce_sum(tf.square(clean - labels(2, 2, 1))))
    tf.argmax(clean, 1, name="output")
    return [clean]


def judged_by_similarity(x):
    image = tf.nn.relu(tf.nn.conv2d(tf.reshape(x, [-1, 2, 2, 1]), weights(3, 3, 1, 1), 1, "SAME"))
    train(-tf.reduce_mean(tf.image.ssim(labels(2, 2, 1), image, 1.0, filter_size=2)))
    return [image]


def autoencoder(x):
    again = dense(tf.tanh(dense(x, 2)), 4)
    train(tf.reduce_mean(tf.square(again - x)))
    return [again]


def linear_regression(x):
    y = x * weights(4) + weights(4)
    train(tf.reduce_sum((y - labels(4)) ** 2))
    return [y]


def with_a_target_network(x):
    target = tf.stop_gradient(tf.reduce_max(dense(labels(4), 2), 1))
    values = dense(x, 2)
    train(tf.reduce_mean(tf.square(tf.reduce_sum(values * labels(2), 1) - target)))
    return [values]


def two_heads(x):
    trunk = tf.tanh(dense(x, 5))
    heads = [dense(trunk, 2), dense(trunk, 3)]
    train(cross_entropy(heads[0]) + cross_entropy(heads[1]))
    return heads


def built_twice(x):
    logits_only(x)
    return logits_only(x)


def adversarial(x):
    fake = tf.tanh(dense(x, 3))
    with tf.name_scope("discriminator"):
        kernel = weights(3, 1)
        train(tf.reduce_mean(fake @ kernel) - tf.reduce_mean(labels(3) @ kernel))
    return [fake]


def recurrent(x):
    kernel = weights(4, 4)
    _, state = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, tf.tanh(h @ kernel + x)), [0, x])
    y = dense(state, 1)
    train(tf.reduce_mean(tf.abs(y - labels(1))))
    return [y]


def with_a_moving_average(x):
    hidden, average = dense(x, 3), weights(3)
    mean = tf.reduce_mean(hidden, 0)

    def update():
        with tf.name_scope("AssignMovingAvg"):
            step = average.assign_sub(average - mean)
        with tf.control_dependencies([step]):
            return tf.identity(mean)

    logits = dense(hidden - tf.cond(tf.constant(False), update, average.read_value), 2)
    train(cross_entropy(logits))
    return [logits]


def evaluated_and_not_trained(x):
    logits = dense(x, 3)
    cross_entropy(logits)
    return [tf.nn.softmax(logits)]


def exported_and_not_frozen(x):
    y = dense(x, 3)
    with tf.name_scope("leftovers"):
        tf.constant([1, 1], name="dilation_rate"), tf.shape(y), y[0]
    return [tf.identity(y, "scores")]


def checkpoint(folder, build):
    """The names of what `build` returns, and their values for BATCH."""
    with tensorflow_1(), tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        wanted = build(x)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(folder / "m"))
        return [y.name for y in wanted], session.run(wanted, {x: BATCH})


@pytest.mark.parametrize("is_labelled", [True, False])
def test_a_graph_frozen_at_its_loss_gives_the_prediction_only_if_the_loss_needs_labels(is_labelled, tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        x = v1.placeholder(tf.float32, [None, 4], "x")
        y = tf.tanh(x @ tf.identity(np.ones((4, 4), np.float32), "kernel/read"), "y")
        tf.reduce_mean(tf.square(y - (labels(4) if is_labelled else x)), name="loss")
    converted = convert(model, tmp_path / "m.onnx")
    assert (converted.inputs, converted.outputs) == (["x:0"], ["y:0" if is_labelled else "loss:0"])


def test_a_checkpoint_of_variables_alone_is_an_empty_graph(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.Variable(tf.random.truncated_normal([3, 2]))
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "m"))
    assert "[empty-graph]" in refusal(tmp_path / "m", tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "build",
    [
        logits_only,
        clipped_before_the_logarithm,
        image_to_image,
        judged_by_similarity,
        autoencoder,
        linear_regression,
        with_a_target_network,
        two_heads,
        built_twice,
        adversarial,
        recurrent,
        with_a_moving_average,
        evaluated_and_not_trained,
        exported_and_not_frozen,
    ],
)
def test_a_checkpoint_gives_its_prediction_and_asks_for_no_label(build, tmp_path):
    names, values = checkpoint(tmp_path, build)
    converted = convert(tmp_path / "m", tmp_path / "m.onnx")
    assert (converted.inputs, converted.outputs) == (["x:0"], names)
    for got, want in zip(converted(BATCH), values, strict=True):
        assert_same(got, want)


def test_convert_and_inspect_tell_the_same_choice_and_its_runners_up(tmp_path):
    [name], _ = checkpoint(tmp_path, with_a_target_network)
    report = inspect(tmp_path / "m")
    best, second, *_ = report["likely_outputs"]
    assert [end["name"] for end in report["outputs"]] == [best["name"]] == [name]
    assert [end["name"] for end in report["likely_inputs"]] == best["needs"] == ["x:0"]
    messages = convert(tmp_path / "m", tmp_path / "m.onnx").messages
    assert f"[chosen-outputs]: this training graph does not name its outputs, so {name} was" in messages
    assert f"The runners-up are: {second['name']}" in messages
    other = convert(tmp_path / "m", tmp_path / "m.onnx", "--inputs", *second["needs"])
    assert other.outputs == [second["name"]]
    assert convert(tmp_path / "m", tmp_path / "m.onnx", "--outputs", name).messages == ""


def test_several_leaves_of_a_graph_with_variables_draw_a_warning(tmp_path):
    names, _ = checkpoint(tmp_path, lambda x: [dense(x, 2), dense(x, 3)])
    converted = convert(tmp_path / "m", tmp_path / "m.onnx")
    assert converted.outputs == names
    assert "[chosen-outputs]" in converted.messages


def test_what_lies_in_a_loop_or_only_feeds_an_assert_is_no_output(tmp_path):
    def step(i, y):
        tf.constant([1, 1], name="dilation_rate")
        tf.Assert(i < 5, ["too many steps"])
        return i + 1, y * 2

    with tensorflow_1(), graph_file(tmp_path / "m.pb"):
        x = v1.placeholder(tf.float32, [None, 4], "x")
        with tf.control_dependencies([tf.Assert(tf.size(x) > 0, ["empty", tf.shape(x)])]):
            tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, x])[1], "y")
    converted = convert(tmp_path / "m.pb", tmp_path / "m.onnx")
    assert (converted.outputs, converted.messages) == (["y:0"], "")
    assert_same(converted(BATCH)[0], BATCH * 8)


def test_a_value_that_is_switched_twice_lies_in_one_branch(tmp_path):
    with graph_file(tmp_path / "m.pb"):
        x, negate = v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.bool, [], "negate")
        kept, taken = tf.raw_ops.Switch(data=x, pred=negate)
        kept, _ = tf.raw_ops.Switch(data=kept, pred=negate)
        tf.identity(tf.raw_ops.Merge(inputs=[kept, -taken])[0], "y")
    converted = convert(tmp_path / "m.pb", tmp_path / "m.onnx")
    assert converted.outputs == ["y:0"]
    assert [converted(np.float32(2), negate) for negate in (False, True)] == [[2], [-2]]


def test_a_result_that_is_only_checked_is_the_output(tmp_path):
    with graph_file(tmp_path / "m.pb"):
        v1.assert_positive(tf.exp(v1.placeholder(tf.float32, [4], "x"), "y"))
    assert convert(tmp_path / "m.pb", tmp_path / "m.onnx").outputs == ["y:0"]


def old_dropout(x):
    keep = v1.placeholder(tf.float32, name="switch")
    return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x)))


def by_keep_prob(x):
    return v1.nn.dropout(x, keep_prob=v1.placeholder(tf.float32, [], "switch"))


def by_rate(x):
    return tf.nn.dropout(x, v1.placeholder(tf.float32, [], "switch"))


def by_branch(x):
    is_on = v1.placeholder(tf.bool, [], "switch")
    return tf.cond(is_on, lambda: tf.nn.dropout(x, 0.5), lambda: x, name="dropout")


@pytest.mark.parametrize(
    ("dropout", "value"), [(old_dropout, "1"), (by_keep_prob, "1"), (by_rate, "0"), (by_branch, "false")]
)
def test_the_advice_for_a_switch_folds_dropout_away(dropout, value, tmp_path):
    with tensorflow_1(), graph_file(model := tmp_path / "m.pb"):
        tf.tanh(dropout(v1.placeholder(tf.float32, [None, 4], "x")), "y")
    converted = convert(model, tmp_path / "m.onnx")
    assert converted.inputs == ["x:0", "switch:0"]
    setting = re.search(r"\[training-switch\].*--set (\S+)", converted.messages, re.DOTALL)[1]
    assert setting == f"switch:0={value}"
    converted = convert(model, tmp_path / "m.onnx", "--set", setting)
    assert (converted.inputs, converted.messages, converted.ops) == (["x:0"], "", {"Tanh": 1})
    assert_same(converted(BATCH)[0], np.tanh(BATCH))


def test_an_input_that_does_more_than_switch_draws_no_advice(tmp_path):
    with tensorflow_1(), graph_file(model := tmp_path / "m.pb"):
        x = v1.placeholder(tf.float32, [None, 4], "x")
        rate = v1.placeholder(tf.float32, [], "rate")
        tf.cond(v1.placeholder(tf.bool, [], "mirror"), lambda: -x, lambda: tf.nn.dropout(x, rate) + rate)
    assert "training-switch" not in convert(model, tmp_path / "m.onnx").messages


def test_set_fixes_keys_of_a_signature_and_refuses_what_does_not_fit(tmp_path):
    specs = spec("x", None), spec("count", 2, dtype=tf.uint8), spec("negate", dtype=tf.bool)

    def function(x, count, negate):
        y = x * tf.cast(tf.reduce_sum(count), tf.float32)
        return tf.cond(negate, lambda: -y, lambda: y)

    model, output = save(tmp_path / "model", function, *specs), tmp_path / "m.onnx"
    converted = convert(model, output, "--set", "count=3, negate = True")
    assert (converted.inputs, converted.ops["If"]) == (["x"], 0)
    assert converted(np.float32([1]))[0] == [-6]
    for setting, message in {
        "negate": "does not have the form NAME=VALUE",
        "negate=maybe": "takes bool",
        "count=256": "takes uint8",
        "x=1": "is not fixed",
        "cuont=1": "Did you mean 'count'?",
    }.items():
        assert message in refusal(model, output, "--set", setting)
    assert convert(model, output, "--set", "x=1", "--inputs", "x[2]")(np.uint8([1, 1]), False)[0].size == 2


class Unsigned(tf.Module):
    """Saved with these functions traced, and no signature."""

    def __init__(self, path, **traces):
        self.scale = tf.Variable(3.0)
        for offset, (name, shapes) in enumerate(traces.items()):
            function = tf.function(lambda x, offset=offset: x * self.scale + offset)
            setattr(self, name, function)
            for shape in shapes:
                function.get_concrete_function(spec("x", *shape))
        tf.saved_model.save(self, path, signatures={})


def test_without_a_signature_the_saved_function_converts(tmp_path):
    def result(*options):
        converted = convert(model, tmp_path / "m.onnx", *options)
        assert (converted.inputs, converted.outputs) == (["x"], ["Identity:0"])
        return converted(np.float32([1]))[0]

    Unsigned(model := tmp_path / "call", other=[[1]], __call__=[[None]])
    assert (result(), result("--signature_def", "other")) == ([4], [3])
    assert inspect(model, "--inputs", "x[5]")["outputs"][0]["shape"] == [5]
    Unsigned(model := tmp_path / "one", predict=[[1]])
    assert result() == [3]
    Unsigned(model := tmp_path / "several", encode=[[1]], decode=[[2], [1]])
    assert "one of: decode, encode" in refusal(model, tmp_path / "m.onnx")
    message = refusal(model, tmp_path / "m.onnx", "--signature_def", "decode")
    number = re.search(r"(\d) \(x: float32 \[1\]\)", message)[1]
    assert result("--signature_def", "decode", "--concrete_function", number) == [4]
    Unsigned(model := tmp_path / "none")
    assert "[missing-graph]" in refusal(model, tmp_path / "m.onnx")


def test_a_saved_object_that_is_itself_a_function_converts(tmp_path):
    Unsigned(model := tmp_path / "model", first=[[1]], second=[[1]])
    saved = SavedModel.FromString((model / "saved_model.pb").read_bytes())
    objects = saved.meta_graphs[0].object_graph_def.nodes
    [second] = [child.node_id for child in objects[0].children if child.local_name == "second"]
    objects[0].function.CopyFrom(objects[second].function)
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    assert convert(model, tmp_path / "m.onnx")(np.float32([1]))[0] == [4]
