"""Every way to store a model, and to point at one."""

import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from support import assert_same, convert, inspect, refusal, unmoor
from tf_models import DATA, EXAMPLE, graph_file, recorded, save, spec, v1

OLD_FILES = (
    "partitioned sharded_checkpoint v1_checkpoint saved_model_pbtxt cond_is_training estimator_example"
)


@pytest.mark.parametrize("name", [f"tf1_{name}" for name in OLD_FILES.split()])
def test_files_of_tensorflow_1(name, tmp_path):
    model, options, check = recorded(name)
    check(convert(model, tmp_path / "m.onnx", *options))


def test_the_example_matches_tensorflow(tmp_path):
    image = np.random.default_rng(0).standard_normal((3, 12, 12, 1), np.float32)
    loaded = tf.saved_model.load(EXAMPLE)
    converted = convert(EXAMPLE, tmp_path / "m.onnx")
    assert_same(converted(image)[0], loaded.signatures["serving_default"](image=image)["scores"].numpy())
    assert converted.messages == ""


def bytes_of(model, folder, *options, cwd=None):
    result = unmoor("convert", model, "-o", folder / "m.onnx", *options, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return (folder / "m.onnx").read_bytes()


def test_any_way_to_a_saved_model_gives_the_same_bytes(tmp_path):
    serving = tmp_path / "mödel ü"
    shutil.copytree(EXAMPLE, serving / "10")
    save(serving / "9", lambda x: x, spec("x"))
    files = [path for path in EXAMPLE.rglob("*") if path.is_file()]
    with zipfile.ZipFile(tmp_path / "no extension", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in files:
            name = file.relative_to(EXAMPLE)
            archive.write(file, f"top/{name}")
            archive.writestr(f"__MACOSX/top/{name.with_name('._' + name.name)}", "clutter")
        archive.writestr("top/._saved_model.pb", "clutter")
    with tarfile.open(tmp_path / "m.TGZ", "w:gz") as archive:
        archive.add(serving, "./export")
    (tmp_path / "link").symlink_to(serving)
    shouting = shutil.copytree(EXAMPLE, tmp_path / "upper")
    (shouting / "saved_model.pb").rename(shouting / "SAVED_MODEL.PB")
    (shouting / "variables").rename(shouting / "Variables")

    wanted = bytes_of(EXAMPLE, tmp_path)
    places = [serving, tmp_path / "no extension", tmp_path / "m.TGZ", tmp_path / "link", shouting]
    for place in [*files, EXAMPLE / "variables", EXAMPLE / "variables/variables", *places]:
        assert bytes_of(place, tmp_path) == wanted, place
    assert bytes_of(".", tmp_path, cwd=EXAMPLE) == wanted
    assert bytes_of("variables.index", tmp_path, cwd=EXAMPLE / "variables") == wanted


@pytest.mark.parametrize(("name", "prefix"), [("sharded", "model.ckpt-100"), ("v1", "model.ckpt")])
def test_any_way_to_a_checkpoint_gives_the_same_bytes(name, prefix, tmp_path):
    folder = DATA / f"tf1_{name}_checkpoint"
    wanted = bytes_of(folder, tmp_path)
    for place in [folder / prefix, folder / "checkpoint", *folder.glob("model.*")]:
        assert bytes_of(place, tmp_path) == wanted, place


def test_of_a_series_the_latest_checkpoint_wins_unless_one_is_named(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        weight = tf.Variable(0.0)
        tf.multiply(v1.placeholder(tf.float32, [], "x"), weight, "y")
        saver = v1.train.Saver()
        for step in (9, 10):
            session.run(weight.initializer, {weight.initializer.inputs[1]: step})
            saver.save(session, str(tmp_path / "run/m"), step, write_meta_graph=step == 9)
    (tmp_path / "run").rename(tmp_path / "moved")
    for place, weight in [("moved", 10), ("moved/m-9", 9), ("moved/m-10.index", 10)]:
        assert convert(tmp_path / place, tmp_path / "m.onnx")(np.float32(1)) == [weight]


def test_a_text_graph_as_windows_saves_it(tmp_path):
    with graph_file(tmp_path / "m.pb") as graph:
        tf.add(v1.placeholder(tf.float32, [None, 2], "x"), [[0.5, -np.inf]], "y")
    text = "\ufeff# exported\n" + text_format.MessageToString(graph.as_graph_def())
    (tmp_path / "graph.txt").write_text(text, newline="\r\n")
    assert bytes_of(tmp_path / "graph.txt", tmp_path) == bytes_of(tmp_path / "m.pb", tmp_path)


def test_many_slices_and_types_of_variables(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        table = v1.get_variable("table", [9000, 2], partitioner=v1.fixed_size_partitioner(70))
        others = [
            tf.Variable(value) for value in (["a", "bc"], np.float16([1.5]), [True], np.complex64([2j]))
        ]
        outputs = [tf.identity(table), *map(tf.identity, others[:3]), tf.math.imag(others[3])]
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "m"))
        wanted = session.run(outputs)
    converted = convert(tmp_path / "m", tmp_path / "m.onnx", "--outputs", ",".join(y.name for y in outputs))
    for got, want in zip(converted(), wanted, strict=True):
        assert_same(got, want)


@pytest.fixture
def two_graphs(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    for tags, factor in [(["train"], 2.0), (["serve", "gpu"], 3.0)]:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [])
            outputs = {"up": x * factor, "down": x / factor}
            signatures = {
                key: v1.saved_model.predict_signature_def({"x": x}, {"y": y}) for key, y in outputs.items()
            }
            if factor == 2:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    return builder.save().decode()


def test_a_real_choice_lists_the_candidates(two_graphs, tmp_path):
    output = tmp_path / "m.onnx"
    assert "'train', 'serve,gpu'" in refusal(two_graphs, output).replace("gpu,serve", "serve,gpu")
    assert "down, up" in refusal(two_graphs, output, "--tag", "train")
    assert "Did you mean 'down'" in refusal(two_graphs, output, "--tag", "train", "--signature_def", "dwon")
    assert convert(two_graphs, output, "--tag", "gpu, serve", "--signature_def", "up")(np.float32(1)) == [3]
    assert len(inspect(two_graphs)["signatures"]) == 4


def test_several_models_in_a_folder_are_listed(tmp_path):
    for name in ("a", "b"):
        shutil.copytree(EXAMPLE, tmp_path / "models" / name)
    message = refusal(tmp_path / "models", tmp_path / "m.onnx")
    assert "several-models" in message and "a/saved_model.pb" in message and "b/saved_model.pb" in message


def test_inspect_tells_what_a_model_is():
    report = inspect(EXAMPLE)
    assert (report["format"], report["converts"], report["findings"]) == ("saved_model", True, [])
    assert report["producer"].startswith("TensorFlow 2.")
    assert report["inputs"] == [{"name": "image", "dtype": "float32", "shape": ["batch", 12, 12, 1]}]
    assert report["outputs"] == [{"name": "scores", "dtype": "float32", "shape": ["batch", 3]}]
    assert report["parameters"] == {"count": 359, "bytes": 4 * 359}
    assert report["ops"]["Conv2D"] == 1
    assert "scores: float32 [batch, 3]" in unmoor("inspect", EXAMPLE).stdout
