import json
import os
import pty
import re
import shlex
import shutil
import subprocess

import pytest
from support import BINARY, ROOT, SHARED, convert, inspect, unmoor
from tf_models import DATA, EXAMPLE


def test_layers_have_shapes_and_parameters():
    layers = {layer["name"]: (layer["shape"], layer["parameters"]) for layer in inspect(EXAMPLE)["layers"]}
    assert layers["conv2d_1"] == ([None, 10, 10, 4], 40)
    assert layers["batch_normalization_1"] == ([None, 10, 10, 4], 16)
    assert layers["dense_1"] == ([None, 3], 303)


def test_a_training_graph_gets_a_short_ranked_list_and_a_command_that_works(tmp_path):
    folder = shutil.copytree(DATA / "cartpole_checkpoint", tmp_path / "it's $HOME")
    report = inspect(folder)
    inputs, outputs = ([end["name"] for end in report[f"likely_{side}"]] for side in ("inputs", "outputs"))
    assert (inputs[0], outputs[0], len(outputs)) == ("input/Ob:0", "output/Softmax:0", 5)
    assert "Adam" in report["training"]
    screen = unmoor("inspect", folder).stdout.splitlines()
    assert len(screen) <= 40
    assert unmoor(*shlex.split(screen[-1])[1:], cwd=tmp_path).stdout.endswith(
        "output/Softmax:0: float32 [batch, 2]\n"
    )


def test_a_bare_checkpoint_lists_its_tensors_and_all_shows_every_one(tmp_path):
    for file in (DATA / "cartpole_checkpoint").glob("*.ckpt.[di]*"):
        shutil.copy(file, tmp_path)
    tensors = {tensor["name"]: tensor["shape"] for tensor in inspect(tmp_path)["tensors"]}
    assert (len(tensors), tensors["model/pi/w"]) == (40, [64, 2])
    assert [unmoor("inspect", tmp_path, *more).stdout.count("float32") for more in ([], ["--all"])] == [
        11,
        40,
    ]


def test_a_tensor_inside_a_function_can_be_an_output(tmp_path):
    converted = convert(EXAMPLE, tmp_path / "m.onnx", "--outputs", "functional_1/re_lu_1/Relu:0")
    assert converted.session.get_outputs()[0].shape == ["batch", 10, 10, 4]


def test_the_json_has_the_documented_fields():
    page = (ROOT / "docs/inspect.md").read_text()
    assert list(inspect(EXAMPLE)) == re.findall(
        r"^\| `(\w+)` \|", page.split("## JSON")[1].split("\n## ")[0], re.M
    )


def on_a_terminal(*args, **environment):
    ours, theirs = pty.openpty()
    plain = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    subprocess.run([BINARY, *args], stdout=theirs, env=plain | {"TERM": "xterm"} | environment, check=True)
    shown = os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    return shown


def test_colour_only_on_a_terminal():
    assert b"\x1b[" in on_a_terminal("inspect", EXAMPLE)
    assert b"\x1b[" not in on_a_terminal("inspect", EXAMPLE, NO_COLOR="1")
    assert "\x1b[" not in unmoor("inspect", EXAMPLE).stdout


@pytest.mark.parametrize(
    "args", [["inspect", EXAMPLE], ["inspect", EXAMPLE, "--json"], ["completions", "bash"]]
)
def test_a_closed_pipe_ends_quietly(args):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([BINARY, *args], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")


def test_quiet_keeps_only_errors(tmp_path):
    result = unmoor(
        "convert", DATA / "cartpole_checkpoint_reinitialised", "-o", tmp_path / "m.onnx", "--quiet"
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert "cannot-read" in unmoor("-q", "inspect", tmp_path / "nothing").stderr


def test_completions_and_examples():
    assert (
        subprocess.run(
            ["bash", "-n"], input=unmoor("completions", "bash").stdout, text=True, check=False
        ).returncode
        == 0
    )
    assert all("Examples:" in unmoor(command, "--help").stdout for command in ("convert", "inspect", "run"))


@pytest.mark.shared_cases
def test_inspect_works_on_every_shared_case():
    paths = sorted(SHARED.glob("cases/*/*/case.json"))
    assert len(paths) > 600
    for path in paths:
        case = json.loads(path.read_text())
        result = unmoor("inspect", case["model"], *case["args"], "--json", cwd=path.parent)
        assert result.returncode == 0, (path, result.stderr)
        report = json.loads(result.stdout)
        assert report["converts"] == (case["expect"] == "match"), path
        assert case.get("finding") in [None, *(finding["code"] for finding in report["findings"])], path
        if "-conv2d-t" in path.parent.name:
            assert ("theano-kernels" in result.stdout) == ("theano" in path.parent.name), path
        assert unmoor("inspect", case["model"], cwd=path.parent).returncode == 0, path
