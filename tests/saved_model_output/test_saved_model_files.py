"""The folder and the frozen graph: what they hold, what they replace, and what is refused."""

import subprocess
import sys
from pathlib import Path

import keras
import kernel_table
import numpy as np
import pytest
import tensorflow as tf
from keras_models import over_2_gb
from op_case import ends
from saved_output import Saved
from support import assert_same, convert, refusal, unmoor

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.standard_normal((2, 9, 8, 4)).astype(np.float32)
KERNEL = RANDOM.standard_normal((3, 3, 4, 4)).astype(np.float32) / 4
SAVED_MODEL = ("--to", "saved-model")


def graph_of(function, folder, **specs):
    """Writes a function as a GraphDef. Gives its path, and the options that name its ends."""
    named = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in specs.items()]
    traced = tf.function(function, autograph=False).get_concrete_function(*named)
    (folder / "source.pb").write_bytes(traced.graph.as_graph_def().SerializeToString())
    return folder / "source.pb", ends(traced.inputs, traced.outputs)


def network(x):
    y = tf.nn.relu(tf.nn.conv2d(x, KERNEL, 1, "SAME") + KERNEL[0, 0, 0])
    return tf.nn.max_pool2d(x + tf.nn.conv2d(y, -KERNEL, 1, "SAME"), 2, 2, "SAME")


@pytest.fixture
def source(tmp_path):
    return graph_of(network, tmp_path, image=tf.TensorSpec([None, None, None, 4]))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_weights_are_variables_and_the_signature_has_the_shapes(source, tmp_path):
    saved = Saved(source[0], tmp_path, *source[1])
    loaded = tf.saved_model.load(saved.path)
    assert sorted(variable.numpy().sum() for variable in loaded.variables) == sorted(
        [KERNEL.sum(), -KERNEL.sum()]
    )
    assert len(tf.train.list_variables(str(saved.path / "variables/variables"))) == 2
    signature = loaded.signatures["serving_default"]
    assert signature.structured_input_signature[1]["image:0"].shape.as_list() == [None, None, None, 4]
    assert signature.structured_outputs["Identity:0"].shape.as_list() == [None, None, None, 4]
    assert "Transpose" not in saved.ops()


@pytest.mark.slow
def test_saved_model_cli_shows_and_runs_it(source, tmp_path):
    saved = Saved(source[0], tmp_path, *source[1], "--rename-inputs", "x", "--rename-outputs", "y")
    np.save(tmp_path / "x.npy", IMAGES)

    def cli(*args):
        command = [
            sys.executable,
            "-m",
            "tensorflow.python.tools.saved_model_cli",
            *args,
            "--dir",
            saved.path,
        ]
        return subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    shown = cli("show", "--all")
    assert "signature_def['serving_default']" in shown and "shape: (-1, -1, -1, 4)" in shown
    cli("run", "--tag_set=serve", "--signature_def=serving_default", "--inputs=x=x.npy", "--outdir=.")
    assert_same(np.load(tmp_path / "y.npy"), network(IMAGES).numpy())


def test_it_can_be_saved_again_and_converted_again(source, tmp_path):
    saved = Saved(source[0], tmp_path, *source[1], "--rename-inputs", "x")
    loaded = tf.saved_model.load(saved.path)
    tf.saved_model.save(loaded, tmp_path / "again", loaded.signatures)
    for model in (saved.path, tmp_path / "again"):
        assert_same(convert(model, tmp_path / "model.onnx")(IMAGES)[0], network(IMAGES).numpy())


def test_a_channels_first_model_is_transposed_only_at_its_ends(tmp_path):
    def channels_first(x):
        y = tf.nn.bias_add(tf.nn.conv2d(x, KERNEL, 1, "SAME", "NCHW"), KERNEL[0, 0, 0], "NCHW")
        y = tf.pad(tf.concat([tf.nn.relu(y)[:, :2], y[:, 2:]], 1), [[0, 0], [0, 0], [2, 0], [0, 1]])
        return tf.nn.conv2d(y, KERNEL, 2, "VALID", "NCHW")

    path, options = graph_of(channels_first, tmp_path, x=tf.TensorSpec([None, 4, 9, 8]))
    saved, images = Saved(path, tmp_path, *options), IMAGES.transpose(0, 3, 1, 2)
    assert saved.ops().count("Transpose") == 2
    assert_same(saved({"x:0": images})["Identity:0"], convert(path, tmp_path / "x.onnx", *options)(images)[0])


@pytest.mark.parametrize("length", [11, None])
def test_windows_over_one_axis_which_only_keras_gives(length, tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((length, 4)),
            keras.layers.Conv1D(4, 3, padding="causal", dilation_rate=2),
            keras.layers.DepthwiseConv1D(3, strides=2, padding="same", depth_multiplier=2),
            keras.layers.DepthwiseConv1D(2, dilation_rate=3, padding="same"),
            keras.layers.Conv1DTranspose(3, 3, strides=2, padding="same"),
            keras.layers.AveragePooling1D(3, 2, "same"),
            keras.layers.MaxPooling1D(2),
        ]
    )
    model.save(tmp_path / "line.keras")
    saved, lines = Saved(tmp_path / "line.keras", tmp_path), IMAGES.reshape(2, -1, 4)[:, :11]
    assert_same(saved({saved.inputs[0]: lines})[saved.outputs[0]], model(lines).numpy())
    assert "SpaceToBatchND" in saved.ops()


@pytest.mark.parametrize("draw", [tf.random.uniform, tf.random.normal])
def test_random_numbers_differ_from_step_to_step(draw, tmp_path):
    def rows(x):
        return tf.map_fn(lambda row: row + draw([2000]), x)

    path, options = graph_of(rows, tmp_path, x=tf.TensorSpec([2, 2000]))
    saved = Saved(path, tmp_path, *options)
    got, want = saved({"x:0": np.zeros((2, 2000))})["Identity:0"], draw([100_000], seed=0).numpy()
    assert "random-output" in saved.messages
    assert (got[0] != got[1]).mean() > 0.99
    np.testing.assert_allclose([got.mean(), got.std()], [want.mean(), want.std()], atol=0.1)


def test_inputs_that_python_cannot_tell_apart_are_renamed(tmp_path):
    scalar = tf.TensorSpec([])
    path, options = graph_of(lambda a, b, c: a * b - c, tmp_path, a=scalar, b=scalar, c=scalar)
    saved = Saved(path, tmp_path, *options, "--rename-inputs", "in,a/b,a:b", "--rename-outputs", "é y")
    assert saved.inputs == ["in_1", "a/b", "a_b_1"]
    assert "the input was renamed to 'in_1'" in saved.messages
    assert saved(dict(zip(saved.inputs, np.array([2, 3, 4]), strict=True))) == {"é y": 2}


def test_each_run_gives_the_same_bytes_and_replaces_a_saved_model(source, tmp_path):
    first = contents(Saved(source[0], tmp_path / "first", *source[1]).path)
    module = tf.Module()
    module.weight = tf.Variable(1.0)
    tf.saved_model.save(module, tmp_path / "second/model")
    (tmp_path / "third/model").mkdir(parents=True)
    for job in ("second", "third"):
        assert contents(Saved(source[0], tmp_path / job, *source[1]).path) == first
        assert [path.name for path in (tmp_path / job).iterdir()] == ["model"]


def test_an_empty_folder_is_filled_and_stays_the_same_folder(source, tmp_path):
    (folder := tmp_path / "out").mkdir()
    inode = folder.stat().st_ino
    assert unmoor("convert", source[0], "-o", ".", *SAVED_MODEL, *source[1], cwd=folder).returncode == 0
    assert sorted(path.name for path in folder.iterdir()) == ["saved_model.pb", "variables"]
    assert folder.stat().st_ino == inode


@pytest.mark.parametrize(
    "files", [["out"], ["out/notes.txt"], ["out/variables/a"], ["out/saved_model.pb", "out/train.py"]]
)
def test_anything_else_is_left_alone(files, source, tmp_path):
    for file in map(tmp_path.joinpath, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    before = contents(tmp_path)
    assert "cannot-write" in refusal(source[0], tmp_path / "out", *SAVED_MODEL, *source[1])
    assert contents(tmp_path) == before


def test_a_refusal_names_the_op_and_keeps_the_old_model(source, tmp_path):
    saved = Saved(source[0], tmp_path / "job", *source[1])
    before = contents(saved.job)
    path, options = graph_of(
        lambda x: tf.maximum(x, 3, name="floor"), tmp_path, x=tf.TensorSpec([2], tf.uint64)
    )
    messages = refusal(path, saved.path, *SAVED_MODEL, *options)
    assert "cannot run Maximum on uint64" in messages and "floor (Maximum)" in messages
    assert contents(saved.job) == before


def test_a_custom_op_is_refused(tmp_path):
    path, options = graph_of(tf.math.special.dawsn, tmp_path, x=tf.TensorSpec([2]))
    assert "custom-op" in refusal(path, tmp_path / "out", *SAVED_MODEL, *options, "--custom-ops", "Dawsn")


def run_frozen(path, feed, outputs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        return session.run(outputs, feed)


def test_the_frozen_graph_has_the_names_of_the_ports_and_leaves_the_onnx_as_it_was(tmp_path):
    class Model(tf.Module):
        def __init__(self):
            self.weights = tf.Variable(RANDOM.standard_normal((32, 32)).astype(np.float32) / 4)

        @tf.function(input_signature=[tf.TensorSpec([None, 9, 8, 4], name="image")])
        def __call__(self, image):
            rows = tf.reshape(image, [-1, 32])
            scanned = tf.scan(lambda h, x: tf.tanh(tf.linalg.matvec(self.weights, h) + x), rows)
            return {"pooled": network(image), "scanned": scanned}

    model = Model()
    tf.saved_model.save(model, tmp_path / "source", model.__call__)
    plain = convert(tmp_path / "source", tmp_path / "plain.onnx")
    beside = convert(
        tmp_path / "source", tmp_path / "beside.onnx", "--output_frozen_graph", tmp_path / "frozen.pb"
    )
    assert beside.ops == plain.ops
    results = run_frozen(
        tmp_path / "frozen.pb", {"image:0": IMAGES}, {"pooled": "pooled:0", "scanned": "scanned:0"}
    )
    for key, onnx_result in zip(beside.outputs, beside(IMAGES), strict=True):
        assert_same(results[key], model(IMAGES)[key].numpy())
        assert_same(onnx_result, results[key])


def test_a_tensor_that_cannot_keep_its_name_in_the_frozen_graph_is_reported(tmp_path):
    path, _ = graph_of(lambda x: tf.split(x, 2, name="halves"), tmp_path, x=tf.TensorSpec([4]))
    options = (
        "--inputs",
        "x:0",
        "--outputs",
        "halves:0,halves:1",
        "--output_frozen_graph",
        tmp_path / "frozen.pb",
    )
    assert "this tensor is called 'halves_1:0'" in convert(path, tmp_path / "model.onnx", *options).messages
    halves = run_frozen(tmp_path / "frozen.pb", {"x:0": [1, 2, 3, 4]}, ["halves:0", "halves_1:0"])
    assert np.array(halves).tolist() == [[1, 2], [3, 4]]


def test_a_frozen_graph_of_over_2_gb_is_refused(tmp_path):
    path = over_2_gb(tmp_path / "model.h5")
    messages = refusal(path, tmp_path / "model.onnx", "--output_frozen_graph", tmp_path / "frozen.pb")
    assert "too-large" in messages and "--to saved-model" in messages


@pytest.mark.environment("tf1")
def test_the_table_of_kernels_is_what_both_tensorflows_register():
    assert kernel_table.table() == kernel_table.TABLE.read_text()
