"""Which tensors become inputs and outputs."""

import re

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert, inspect, refusal
from tf_models import graph_file, ops_in, save, spec, v1


def shapes(values):
    return {value["name"]: value["shape"] for value in values}


def test_a_training_graph_needs_no_names(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 2], "x")
        y = tf.matmul(x, tf.Variable([[1.0], [2.0]]), name="y")
        v1.train.AdamOptimizer().minimize(y)
        v1.summary.histogram("y", y)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "m"))
    converted = convert(tmp_path / "m", tmp_path / "m.onnx")
    assert (converted.inputs, converted.outputs) == (["x:0"], ["y:0"])
    assert converted(np.float32([[1, 1]])) == [3]


def test_inputs_cut_anywhere_and_take_shapes(tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        x = v1.placeholder(tf.float32, [None, None, 3], "x")
        middle = tf.identity(tf.math.special.dawsn(x), "middle")
        tf.add(middle, v1.placeholder(tf.float32, [3], "other"), "y")
    report = inspect(model, "--inputs", "middle[1, -1, 3],other:0")
    assert shapes(report["inputs"]) == {"middle:0": [1, "middle_dim1", 3], "other:0": [3]}
    assert shapes(report["outputs"]) == {"y:0": [1, "middle_dim1", 3]}
    assert "[unfed-input]" in refusal(model, tmp_path / "m.onnx", "--inputs", "middle")
    assert "has 3" in refusal(model, tmp_path / "m.onnx", "--inputs", "other,x[2,3]", "--outputs", "x")


def test_a_batch_is_shared_only_where_it_must_be(tmp_path):
    def function(a, b, c):
        return {"joined": tf.concat([a, b], 1), "apart": -c}

    report = inspect(save(tmp_path / "model", function, *(spec(name, None, 2) for name in "abc")))
    assert shapes(report["inputs"]) == {"a": ["batch", 2], "b": ["batch", 2], "c": ["c_batch", 2]}
    assert shapes(report["outputs"]) == {"apart": ["c_batch", 2], "joined": ["batch", 4]}


def test_one_key_on_both_sides(tmp_path):
    model = save(tmp_path / "model", lambda x: {"x": -x, "same": x}, spec("x"))
    converted = convert(model, tmp_path / "m.onnx")
    assert (converted.outputs, converted(np.float32(2))) == (["same", "x_output"], [2, -2])
    assert "[renamed-output]" in converted.messages


def from_iterator():
    handle = tf.raw_ops.IteratorV2(
        shared_name="", container="", output_types=[tf.float32], output_shapes=[[2]]
    )
    return tf.raw_ops.IteratorGetNext(iterator=handle, output_types=[tf.float32], output_shapes=[[2]])[0]


def from_queue(op, **count):
    queue = tf.raw_ops.FIFOQueueV2(component_types=[tf.float32])
    return op(handle=queue, component_types=[tf.float32], **count)[0]


PIPELINES = {
    ("IteratorV2", "IteratorGetNext"): from_iterator,
    ("FIFOQueueV2", "QueueDequeueV2"): lambda: from_queue(tf.raw_ops.QueueDequeueV2),
    ("FIFOQueueV2", "QueueDequeueManyV2"): lambda: from_queue(tf.raw_ops.QueueDequeueManyV2, n=2),
    ("FIFOQueueV2", "QueueDequeueUpToV2"): lambda: from_queue(tf.raw_ops.QueueDequeueUpToV2, n=2),
}
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


@pytest.mark.parametrize("ops", PIPELINES, ids="-".join)
def test_what_a_pipeline_supplies_is_an_input(ops, tmp_path):
    with graph_file(tmp_path / "m.pb"):
        x = PIPELINES[ops]()
        y = tf.square(x)
    assert set(ops) <= ops_in(tmp_path / "m.pb")
    converted, data = convert(tmp_path / "m.pb", tmp_path / "m.onnx"), np.float32([2, 3])
    assert converted.inputs == [x.name]
    assert_same(converted(data)[0], v1.Session(graph=x.graph).run(y, {x: data}))


def test_placeholders_of_old_graphs(tmp_path):
    (model := tmp_path / "m.pbtxt").write_text(
        "".join(
            f"node {{ name: '{op}' op: '{op}' attr {{ key: 'dtype' value {{ type: DT_FLOAT }} }}"
            " attr { key: 'shape' value { shape {} } } }"
            for op in PLACEHOLDERS
        )
        + "node { name: 'y' op: 'Add' input: ['Placeholder', 'PlaceholderV2'] } versions { producer: 21 }"
    )
    assert shapes(inspect(model)["inputs"]) == {"Placeholder:0": None, "PlaceholderV2:0": []}
    assert_same(convert(model, tmp_path / "m.onnx")(np.float32([1, 2]), np.float32(1))[0], np.float32([2, 3]))


def test_parsed_features_become_the_inputs(tmp_path):
    features = {"age": tf.io.FixedLenFeature([2], tf.float32), "tags": tf.io.VarLenFeature(tf.int64)}

    def function(records):
        parsed = tf.io.parse_example(records, features | {"unused": tf.io.FixedLenFeature([], tf.string)})
        return {"age": parsed["age"] * 2, "tags": tf.sparse.to_dense(parsed["tags"])}

    converted = convert(
        save(tmp_path / "model", function, spec("records", None, dtype=tf.string)), tmp_path / "m.onnx"
    )
    assert "[example-inputs]" in converted.messages
    feed = {
        "age": np.float32([[1, 2]]),
        "tags/indices": [[0, 1]],
        "tags/values": [7],
        "tags/dense_shape": [1, 2],
    }
    assert sorted(converted.inputs) == sorted(feed)
    assert [y.tolist() for y in converted(**feed)] == [[[2, 4]], [[0, 7]]]


def one_picture(file):
    return tf.reduce_mean(tf.cast(tf.io.decode_jpeg(file[0], 3), tf.float32), [0, 1])


def many_pictures(file):
    pictures = tf.map_fn(
        lambda f: tf.image.resize(tf.io.decode_png(f, 3), [2, 2]), file, fn_output_signature=tf.float32
    )
    return tf.reduce_mean(pictures, [0, 1, 2])


def sound(file):
    audio, rate = tf.audio.decode_wav(file[0], 3)
    return tf.reduce_mean(audio, 0) * tf.cast(rate, tf.float32)


@pytest.mark.parametrize(
    ("function", "decoded"),
    [
        (one_picture, [np.full((2, 2, 3), 4, np.uint8)]),
        (many_pictures, [np.full((1, 2, 2, 3), 4, np.float32)]),
        (sound, [np.full((5, 3), 0.5, np.float32), np.int32(8)]),
    ],
)
def test_a_decoder_is_refused_with_the_inputs_that_cut_it_off(function, decoded, tmp_path):
    model = save(tmp_path / "model", function, spec("file", None, dtype=tf.string))
    message = refusal(model, tmp_path / "m.onnx")
    assert message.count("error[") == message.count("[encoded-input]") == 1
    converted = convert(model, tmp_path / "m.onnx", "--inputs", re.search(r"--inputs (\S+)", message)[1])
    assert len(converted.inputs) == len(decoded)
    assert converted(*decoded)[0].tolist() == [4, 4, 4]
