"""Whatever goes wrong while writing, what was there stays and nothing is left behind."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import pytest
from support import BINARY, refusal, unmoor

TARGETS = {"model.onnx": "onnx", "exported": "saved-model", "model.keras": "keras"}
each_target = pytest.mark.parametrize("name", TARGETS)
each_state = pytest.mark.parametrize("exists", [False, True], ids=["new", "replacing"])
NOBODY = 65534


def saved(units, folder):
    keras.Sequential([keras.Input((units,)), keras.layers.Dense(units)]).save(folder / "source.keras")
    return folder / "source.keras"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return saved(2, tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return saved(1024, tmp_path_factory.mktemp("large"))


def command(source, output):
    return [BINARY, "convert", source, "-o", output, "--to", TARGETS[output.name]]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def fails_and_changes_nothing(source, output, small, exists, prepare=lambda: None, **settings):
    if exists:
        subprocess.run(command(small, output), check=True, capture_output=True)
    before = contents(output.parent)
    prepare()
    result = subprocess.run(command(source, output), capture_output=True, text=True, **settings)
    assert contents(output.parent) == before
    return result


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@each_target
@each_state
def test_a_write_that_fails(name, exists, small, large, tmp_path):
    # Python ignores the signal for a file that is too large, and so then does its child.
    settings = {"preexec_fn": limit_file_size, "restore_signals": False}
    result = fails_and_changes_nothing(large, tmp_path / name, small, exists, **settings)
    assert (result.returncode, "cannot-write" in result.stderr) == (1, True), result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has files without a name")
@each_target
@each_state
def test_a_kill_in_mid_write(name, exists, small, large, tmp_path):
    # Here the signal ends the process, with no chance to clean up.
    result = fails_and_changes_nothing(large, tmp_path / name, small, exists, preexec_fn=limit_file_size)
    assert result.returncode < 0


@pytest.mark.root
@each_target
@each_state
def test_a_full_disk(name, exists, small, large, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], check=True)
    try:
        result = fails_and_changes_nothing(large, tmp_path / name, small, exists)
    finally:
        subprocess.run(["umount", tmp_path], check=True)
    assert (result.returncode, "No space left" in result.stderr) == (1, True), result.stderr


@each_target
@each_state
def test_a_folder_that_may_not_be_written(name, exists, small, monkeypatch):
    # Root may write anywhere, so another user converts, and must be able to reach everything.
    with tempfile.TemporaryDirectory() as home:
        (folder := Path(home) / "out").mkdir()
        Path(home).chmod(0o755)
        monkeypatch.setitem(globals(), "BINARY", shutil.copy(BINARY, home))
        user = NOBODY if os.geteuid() == 0 else None
        source = shutil.copy(small, home)
        result = fails_and_changes_nothing(
            source, folder / name, small, exists, lambda: folder.chmod(0o555), user=user
        )
    assert (result.returncode, "Permission denied" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("to", TARGETS.values())
def test_the_output_is_the_input_under_any_name(to, small, tmp_path):
    source = Path(shutil.copy(small, tmp_path))
    (tmp_path / "link").symlink_to(source)
    for output in [source, tmp_path / "link", tmp_path / ".." / tmp_path.name / source.name]:
        assert "cannot-write" in refusal(source, output, "--to", to)
    assert source.read_bytes() == small.read_bytes()


def test_the_weights_file_of_the_output_is_not_the_input(small, tmp_path):
    source = Path(shutil.copy(small, tmp_path / "model.onnx.data"))
    assert unmoor("convert", source, "-o", tmp_path / "model.onnx", "--large_model").returncode == 1
    assert source.read_bytes() == small.read_bytes()
