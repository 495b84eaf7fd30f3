"""Converting and inspecting all models in a folder, and the options for CI."""

import json
import shutil
import zipfile

import pytest
from support import ROOT, Converted, refusal, unmoor

import unmoor as package

DATA = ROOT / "tests/data"
CNN = ROOT / "examples/tiny_cnn"
H5 = DATA / "keras/tf115_lstm_h5/model.h5"
RESULTS = {
    "agent.zip": "agent.onnx",
    "broken.h5": None,
    "serving/1": "serving/1.onnx",
    "serving/2": "serving/2.onnx",
    "équipe a/Model.tflite": "équipe a/Model.tflite.onnx",
    "équipe a/model.h5": "équipe a/model.h5.onnx",
    "web/model.json": "web/model.onnx",
}


@pytest.fixture
def registry(tmp_path):
    folder = tmp_path / "registry"
    for version in "12":
        shutil.copytree(CNN, folder / "serving" / version)
    shutil.copytree(DATA / "lite/tfjs-graph-uint8", folder / "web")
    (folder / "équipe a").mkdir()
    shutil.copy(H5, folder / "équipe a")
    shutil.copy(DATA / "lite/cnn-float16/model.tflite", folder / "équipe a/Model.tflite")
    shutil.copy(ROOT / "examples/cartpole.zip", folder / "agent.zip")
    (folder / "broken.h5").write_bytes(H5.read_bytes()[:3000])
    zipfile.ZipFile(folder / "empty.zip", "w").close()
    (folder / "notes.txt").write_text("These are our models.")
    (folder / "serving/again").symlink_to(folder)
    return folder


def test_every_model_is_converted_or_accounted_for(registry):
    # The results may lie inside the folder, and a second run does not take them for models.
    for _ in range(2):
        result = unmoor("convert", ".", "--all", "-o", "out", "--json", cwd=registry)
        models = {model["model"].removeprefix("./"): model for model in json.loads(result.stdout)["models"]}
        assert result.returncode == 1
        assert {name: model["files"] for name, model in models.items()} == {
            name: [f"out/{file}"] if file else [] for name, file in RESULTS.items()
        }
    assert models["broken.h5"]["findings"][0]["code"] == "damaged-file"
    assert Converted(registry / "out/serving/2.onnx").inputs == ["image"]
    assert sum(path.is_file() for path in (registry / "out").rglob("*")) == 6


def test_the_table_has_a_row_for_each_and_the_exit_code_says_whether_all_convert(registry, tmp_path):
    result = unmoor("inspect", registry, "--all-models")
    assert result.returncode == 1 and result.stdout.endswith("Models: 7. Refused: 1.\n")
    assert [line.split()[0] for line in result.stdout.splitlines()[:2]] == ["converts", "refused"]
    result = unmoor("convert", registry / "serving/1", H5, "-o", tmp_path / "out")
    assert result.returncode == 0 and result.stdout.endswith("Models: 2. Refused: 0.\n")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["1.onnx", "model.onnx"]


def test_a_path_without_a_model_is_a_refusal_and_leaves_nothing(tmp_path):
    (tmp_path / "empty").mkdir()
    assert "[not-a-model]" in refusal(tmp_path / "empty", tmp_path / "out", "--all")
    assert "[cannot-read]" in refusal(tmp_path / "missing", tmp_path / "out", "--all")


def test_each_model_of_an_archive_gets_a_file_inside_the_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "both.zip", "w") as archive:
        archive.write(H5, "a/model.h5")
        archive.write(H5, "b/model.h5")
    outcomes = package.convert_all(tmp_path / "both.zip", tmp_path / "out")
    assert [outcome.select for outcome in outcomes] == ["a/model.h5", "b/model.h5"]
    assert [outcome.result.files[0].name for outcome in outcomes] == [
        "both-a_model_h5.onnx",
        "both-b_model_h5.onnx",
    ]


def test_no_result_replaces_another_model(tmp_path):
    shutil.copy(H5, tmp_path / "a.h5")
    kept = shutil.copytree(CNN, tmp_path / "a/1")
    outcomes = package.convert_all(tmp_path, tmp_path, to="saved-model")
    assert [outcome.errors[0].code for outcome in outcomes] == ["cannot-write"] * 2
    assert (kept / "saved_model.pb").read_bytes() == (CNN / "saved_model.pb").read_bytes()


def test_python_gets_the_same_with_progress(registry, tmp_path):
    counts = []
    outcomes = package.convert_all(
        [registry], tmp_path / "out", opset=15, progress=lambda *now: counts.append(now)
    )
    assert {
        str(each.model.relative_to(registry)): each.result and each.result.opset for each in outcomes
    } == {name: file and 15 for name, file in RESULTS.items()}
    assert counts[-1] == (7, 7)
    reports = [outcome.result for outcome in package.inspect_all(registry)]
    assert [bool(report and report.converts) for report in reports] == [
        bool(each.result) for each in outcomes
    ]


def test_one_conversion_as_json_and_its_refusal_too(tmp_path):
    done = json.loads(unmoor("convert", CNN, "-o", tmp_path / "m.onnx", "--json").stdout)
    assert (done["converted"], done["files"], done["opset"]) == (True, [str(tmp_path / "m.onnx")], 17)
    result = unmoor("convert", CNN, "-o", tmp_path / "m.onnx", "--json", "--outputs", "nothing")
    refused = json.loads(result.stdout)
    assert (result.returncode, refused["converted"], refused["findings"][0]["code"]) == (
        1,
        False,
        "unknown-name",
    )
    assert refused.keys() == done.keys()


@pytest.mark.parametrize("target", ["onnx", "saved-model", "keras"])
def test_a_denied_warning_writes_nothing(target, tmp_path):
    message = refusal(H5, tmp_path / "out", "--to", target, "--deny-warnings", "--select", "nothing")
    assert "--select" in message and "[denied-warnings]" in message
    assert unmoor("convert", CNN, "-o", tmp_path / "m.onnx", "--deny-warnings").returncode == 0
