"""No output replaces a model, and a model that changes or a Ctrl-C leaves nothing wrong behind."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import support
from slow_graph import write_slow_graph
from support import BINARY, ROOT

import unmoor

TINY_CNN = ROOT / "examples/tiny_cnn"
H5 = ROOT / "tests/data/keras/old_h5_groups/model.h5"
KERAS = ROOT / "tests/data/keras/tf213_cnn_keras/model.keras"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's signals and /proc")


@pytest.mark.parametrize("through_folder", [False, True])
@pytest.mark.parametrize("command", ["run --random --save", "inspect --html", "convert -o"])
def test_no_command_writes_over_the_model(command, through_folder, tmp_path):
    model = Path(shutil.copy(KERAS, tmp_path))
    name, *flags = command.split()
    result = support.unmoor(name, tmp_path if through_folder else model, *flags, model)
    assert model.read_bytes() == KERAS.read_bytes()
    assert (result.returncode, "replace the model itself" in result.stderr) == (1, True), result.stderr


def test_a_file_that_an_option_names_is_part_of_the_model(tmp_path):
    statistics = tmp_path / "vec_normalize.pkl"
    statistics.write_bytes(b"kept")
    messages = support.refusal(ROOT / "examples/cartpole.zip", statistics, "--vec-normalize", statistics)
    assert "replace the model itself" in messages


def test_two_outputs_do_not_share_a_path(tmp_path):
    output = tmp_path / "m.onnx"
    assert "cannot-write" in support.refusal(TINY_CNN, output, "--output_frozen_graph", output)


@on_linux
@pytest.mark.parametrize("replaces", [False, True])
def test_a_frozen_graph_may_lie_in_the_saved_model(replaces, tmp_path):
    folder = tmp_path / "exported"
    if replaces:
        shutil.copytree(TINY_CNN, folder)
    unmoor.convert(TINY_CNN, folder, to="saved-model", frozen_graph=folder / "frozen.pb")
    assert {"frozen.pb", "saved_model.pb"} <= {path.name for path in folder.iterdir()}


def test_saved_outputs_are_not_compared_with_themselves(tmp_path):
    file = tmp_path / "outputs.npz"
    file.write_text('{"scores": [[9.0, 9.0, 9.0]]}')
    assert "mismatch" in support.unmoor("run", TINY_CNN, "--random", "--expect", file, "--save", file).stderr


@pytest.mark.parametrize(("name", "is_told"), [("m.tflite", True), ("m.PB", True), ("m.onnx", False)])
def test_a_name_that_promises_another_format(name, is_told, tmp_path):
    messages = support.convert(TINY_CNN, tmp_path / name).messages
    assert ("warning[misnamed-output]" in messages) == is_told


def cut_short(path):
    os.truncate(path, 100)


def overwrite_the_end(path):
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(b"    ")


@on_linux
@pytest.mark.parametrize("change", [cut_short, overwrite_the_end])
def test_a_change_between_two_calls(change, tmp_path):
    path = Path(shutil.copy2(H5, tmp_path))
    with unmoor.open_model(path) as model:
        change(path)
        with pytest.raises(unmoor.Error, match="changed-file"):
            model.convert(tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_takes_the_models_name_does_no_harm(tmp_path):
    path = Path(shutil.copy(H5, tmp_path))
    with unmoor.open_model(path) as model:
        Path(shutil.copy(KERAS, tmp_path)).replace(path)
        model.convert(tmp_path / "open.onnx")
    unmoor.convert(H5, tmp_path / "once.onnx")
    assert (tmp_path / "open.onnx").read_bytes() == (tmp_path / "once.onnx").read_bytes()


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.005)


def start(*args, **settings):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = [BINARY, "convert", *args]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c, **settings)


def rewrite_in_place(path):
    with path.open("r+b") as file:
        file.write(b"node")


@on_linux
@pytest.mark.parametrize("change", [cut_short, rewrite_in_place])
def test_a_change_during_the_command(change, tmp_path):
    graph = write_slow_graph(tmp_path, 15_000)
    os.utime(graph, (0, 0))
    with start(graph, "-o", tmp_path / "m.onnx") as process:
        wait_until(lambda: str(graph) in Path(f"/proc/{process.pid}/maps").read_text(), process)
        change(graph)
        messages = process.communicate()[1]
    assert (process.returncode, "error[changed-file]" in messages) == (1, True), messages
    assert list(tmp_path.iterdir()) == [graph]


@on_linux
def test_ctrl_c_leaves_no_temporary_folder(tmp_path):
    graph = write_slow_graph(tmp_path)
    with start(
        graph, "-o", tmp_path / "m.onnx", "--verify", env=os.environ | {"TMPDIR": tmp_path}
    ) as process:
        wait_until(lambda: len(list(tmp_path.iterdir())) > 1, process)
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert list(tmp_path.iterdir()) == [graph]
