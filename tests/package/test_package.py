"""The package on files, and its command."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import ROOT, convert, inspect, with_package

import unmoor

TINY_CNN = ROOT / "examples/tiny_cnn"


def python(*args):
    return subprocess.run([sys.executable, *args], env=with_package(), capture_output=True, text=True)


def test_files_need_no_other_library(tmp_path):
    script = f"""
import sys, unmoor
unmoor.convert({str(TINY_CNN)!r}, {str(tmp_path / "m.onnx")!r})
[getattr(unmoor, name) for name in dir(unmoor)]
print({{"tensorflow", "keras", "ray", "flwr", "onnx", "onnxruntime"}} & set(sys.modules))
"""
    result = python("-c", script)
    assert result.stdout == "set()\n", result.stderr


def test_convert_writes_what_the_command_writes(tmp_path):
    result = unmoor.convert(
        TINY_CNN, tmp_path / "é a.onnx", opset=15, inputs={"image": [1, 12, 12, None]}, rename_outputs="y"
    )
    command = convert(
        TINY_CNN, tmp_path / "b.onnx", "--opset=15", "--inputs=image[1,12,12,-1]", "--rename-outputs=y"
    )
    assert result.files[0].read_bytes() == command.path.read_bytes()
    assert (result.opset, result.outputs) == (15, [unmoor.TensorInfo("y", "float32", [1, 3])])


def test_inspect_gives_the_commands_json():
    report = unmoor.inspect(TINY_CNN)
    assert report.json == inspect(TINY_CNN)
    assert (report.format, report.parameters, report.converts) == ("saved_model", 359, True)


def test_findings_are_exceptions_and_warnings_with_codes(tmp_path):
    with pytest.raises(unmoor.Error) as raised:
        unmoor.convert(TINY_CNN, tmp_path / "m.onnx", outputs=["scorse\x1b[2J"])
    assert pickle.loads(pickle.dumps(raised.value)).code == "unknown-name"
    assert "\x1b" not in str(raised.value)
    with pytest.warns(unmoor.ModelWarning) as caught:
        unmoor.convert(TINY_CNN, tmp_path / "m.onnx", external_data=True)
    assert [(warning.message.code, warning.filename) for warning in caught] == [("external-data", __file__)]


@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        (TINY_CNN, {"opsett": 13}, "opsett"),
        (TINY_CNN, {"opset": "13"}, "opset"),
        (TINY_CNN, {"to": "tflite"}, "saved-model"),
        (TINY_CNN, {"input_signature": []}, "input_signature"),
        (TINY_CNN, {"inputs": {"image": np.ones(2)}}, "samples"),
        (3, {}, "int"),
    ],
)
def test_wrong_arguments_are_named(source, options, named, tmp_path):
    with pytest.raises(TypeError, match=named):
        unmoor.convert(source, tmp_path / "m.onnx", **options)


def test_other_threads_run_during_a_conversion(tmp_path):
    # With this interval a thread gets a turn only when the running one gives the GIL up.
    interval, turns, go = sys.getswitchinterval(), [], threading.Event()
    watcher = threading.Thread(target=lambda: (go.wait(), turns.append(1)))
    watcher.start()
    arguments = str(TINY_CNN), str(tmp_path / "m.onnx"), {}
    unmoor._core.files.convert(*arguments)
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(100):
            if not turns:
                unmoor._core.files.convert(*arguments)
        assert turns
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


def test_the_module_is_the_command(tmp_path):
    assert python("-m", "unmoor", "convert", TINY_CNN, "-o", tmp_path / "m.onnx").returncode == 0
    assert python("-m", "unmoor", "convert", ROOT / "LICENSE", "-o", tmp_path / "m.onnx").returncode == 1
    assert python("-m", "unmoor", "convert").returncode == 2
