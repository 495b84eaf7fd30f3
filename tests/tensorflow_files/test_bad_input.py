"""Each fault gets its finding, exit 1, and no file."""

import shutil

import pytest
import tensorflow as tf
from support import convert, inspect, refusal, unmoor
from tf_models import DATA, EXAMPLE, graph_file, recorded, save, spec, v1

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
DATA_FILE = "variables/variables.data-00000-of-00001"


def halved(data):
    return data[: len(data) // 2]


def flipped(data):
    return bytes(byte ^ (i % 64 == 9 and i < 3000) for i, byte in enumerate(data))


@pytest.mark.parametrize(
    ("name", "damage", "code"),
    [
        ("saved_model.pb", halved, "damaged-file"),
        ("saved_model.pb", lambda _: b"", "damaged-file"),
        ("saved_model.pb", lambda _: LFS_POINTER, "lfs-pointer"),
        ("variables/variables.index", halved, "damaged-file"),
        ("variables/variables.index", flipped, "damaged-file"),
        ("variables/variables.index", None, "missing-weights"),
        (DATA_FILE, halved, "damaged-file"),
        (DATA_FILE, flipped, "damaged-file"),
        (DATA_FILE, lambda _: LFS_POINTER, "lfs-pointer"),
        (DATA_FILE, None, "missing-weights"),
    ],
)
def test_a_damaged_file_is_named_and_the_old_output_survives(name, damage, code, tmp_path):
    model, output = shutil.copytree(EXAMPLE, tmp_path / "model"), tmp_path / "m.onnx"
    file = model / name
    file.write_bytes(damage(file.read_bytes())) if damage else file.unlink()
    output.write_text("precious")
    message = refusal(model, output)
    assert f"[{code}]" in message and file.name in message
    assert output.read_text() == "precious"


def test_one_flipped_bit_in_a_large_weight_is_noticed(tmp_path):
    weight = tf.Variable(tf.random.stateless_normal([3, 3, 300, 300], [0, 0]))
    model = save(
        tmp_path / "model", lambda x: tf.nn.conv2d(x, weight, 1, "SAME"), spec("x", 1, 4, 4, 300), kept=weight
    )
    data = bytearray((model / DATA_FILE).read_bytes())
    data[2_000_000] ^= 1
    (model / DATA_FILE).write_bytes(data)
    assert "fails its checksum" in refusal(model, tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"name: value\n", "not a model that unmoor reads"),
    ],
)
def test_a_foreign_file_is_told_for_what_it_is(content, cause, tmp_path):
    (tmp_path / "model.pb").write_bytes(content)
    message = refusal(tmp_path / "model.pb", tmp_path / "m.onnx")
    assert "[not-a-model]" in message and cause in message


def test_missing_parts(tmp_path):
    output, folder = tmp_path / "m.onnx", shutil.copytree(DATA / "tf1_sharded_checkpoint", tmp_path / "model")
    assert "[cannot-read]" in refusal(tmp_path / "nowhere", output)
    (folder / "model.ckpt-100.meta").rename(tmp_path / "alone.meta")
    assert "[missing-weights]" in refusal(tmp_path / "alone.meta", output)
    assert "[missing-graph]" in refusal(folder, output)
    (folder / "model.ckpt-100.data-00001-of-00002").unlink()
    assert "data-00001-of-00002" in refusal(folder, output)


def test_the_checkpoint_of_another_graph(tmp_path):
    for columns in (2, 3):
        with tf.Graph().as_default(), v1.Session() as session:
            tf.matmul(v1.placeholder(tf.float32, [None, 1]), tf.Variable(tf.ones([1, columns]), name="w"))
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(tmp_path / "m"), write_meta_graph=columns == 2)
    assert "[weights-do-not-fit]" in refusal(tmp_path / "m.meta", tmp_path / "m.onnx")


def test_wrong_exports_of_an_agent(tmp_path):
    output = tmp_path / "m.onnx"
    assert "[empty-graph]" in refusal(DATA / "cartpole_outside_graph/model", output)
    assert "[output-is-placeholder]" in refusal(DATA / "cartpole_action_ph/model", output)
    for name, is_untrained in [("cartpole_checkpoint", False), ("cartpole_checkpoint_reinitialised", True)]:
        model, options, check = recorded(name)
        check(converted := convert(model, output, *options))
        assert ("[untrained-weights]" in converted.messages) == is_untrained


def test_all_unsupported_ops_are_listed_but_only_those_that_are_needed(tmp_path):
    with graph_file(model := tmp_path / "m.pb"):
        x = v1.placeholder(tf.float32, [2], "x")
        tf.math.special.spence(tf.raw_ops.Dawsn(x=x, name="first") + 1, "second")
        tf.numpy_function(abs, [x], x.dtype, name="python")
        tf.negative(x, "fine")
    message = refusal(model, tmp_path / "m.onnx")
    assert all(part in message for part in ("first (Dawsn)", "Spence", "[custom-code]", "fine:0"))
    assert inspect(model)["converts"] is False
    assert convert(model, tmp_path / "m.onnx", "--outputs", "fine").outputs == ["fine:0"]
    assert "Did you mean 'fine'" in refusal(model, tmp_path / "m.onnx", "--outputs", "Fien")


def test_an_unsupported_op_is_named_from_inside_a_loop(tmp_path):
    def function(x):
        return (
            tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.math.special.dawsn(y) + x), (0, x))[1]
            * 2
        )

    assert "Dawsn" in refusal(save(tmp_path / "model", function, spec("x", 2)), tmp_path / "m.onnx")


def test_an_attribute_that_is_not_understood_is_no_guess(tmp_path):
    (model := tmp_path / "m.pbtxt").write_text(
        "node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }"
        "node { name: 'y\\033[2J' op: 'Relu' input: 'x' attr { key: 'leak' value { f: 0.1 } } }"
    )
    message = refusal(model, tmp_path / "m.onnx")
    assert "'leak'" in message and "\x1b" not in message and "y\\u{1b}[2J" in message


def test_the_output_never_replaces_the_model_or_a_folder(tmp_path):
    model = shutil.copytree(EXAMPLE, tmp_path / "model")
    before = (model / DATA_FILE).read_bytes()
    assert "[cannot-write]" in refusal(model, model / DATA_FILE)
    assert (model / DATA_FILE).read_bytes() == before
    (tmp_path / "folder").mkdir()
    assert "[cannot-write]" in refusal(model, tmp_path / "folder")


def test_onnx_is_not_written_under_the_name_of_a_keras_file(tmp_path):
    assert "does not write Keras" in refusal(EXAMPLE, tmp_path / "m.H5")


def test_wrong_usage_exits_with_2():
    assert unmoor("convert", EXAMPLE).returncode == 2
    assert unmoor("convert", "-o", "m.onnx").returncode == 2
