"""Opening a model once, and watching and stopping a call."""

import gc
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from slow_graph import write_slow_graph
from support import ROOT

import unmoor

TINY_CNN = ROOT / "examples/tiny_cnn"
H5 = ROOT / "tests/data/keras/old_h5_groups/model.h5"


def test_an_open_model_writes_what_convert_writes(tmp_path):
    with unmoor.open_model(TINY_CNN, opset=15) as model:
        assert model.inspect() == unmoor.inspect(TINY_CNN, opset=15)
        for options in [{}, {"rename_outputs": "y"}, {"inputs": {"image": [1, 12, 12, 1]}}, {}]:
            model.convert(tmp_path / "open.onnx", **options)
            unmoor.convert(TINY_CNN, tmp_path / "once.onnx", opset=15, **options)
            assert (tmp_path / "open.onnx").read_bytes() == (tmp_path / "once.onnx").read_bytes()
    with pytest.raises(ValueError, match="closed"):
        model.inspect()


def test_bytes_are_read_as_their_file_is(tmp_path):
    archive = shutil.make_archive(tmp_path / "model", "zip", TINY_CNN)
    for path in [H5, tmp_path / archive]:
        with unmoor.open_model(path.read_bytes()) as model:
            model.convert(tmp_path / "bytes.onnx")
        unmoor.convert(path, tmp_path / "path.onnx")
        assert (tmp_path / "bytes.onnx").read_bytes() == (tmp_path / "path.onnx").read_bytes()
    with pytest.raises(unmoor.Error, match="not-a-model"):
        unmoor.open_model(b"nothing")


def test_the_file_is_read_only_once(tmp_path):
    with unmoor.open_model(shutil.copy(H5, tmp_path / "m.h5")) as model:
        (tmp_path / "m.h5").unlink()
        assert model.convert(tmp_path / "m.onnx").outputs == unmoor.inspect(H5).outputs


def test_a_call_cannot_choose_another_model():
    with unmoor.open_model(H5) as model, pytest.raises(unmoor.Error, match=r"invalid-option\] weights"):
        model.inspect(weights=H5)


def test_calls_at_once_each_have_their_own_progress(tmp_path):
    def convert(opset):
        seen = []
        output = tmp_path / f"{opset}.onnx"
        model.convert(output, opset=opset, progress=lambda *counts: seen.append(counts))
        assert (seen[0], seen[-1]) == ((0, 0), (output.stat().st_size,) * 2)

    with unmoor.open_model(TINY_CNN) as model, ThreadPoolExecutor(4) as pool:
        list(pool.map(convert, range(13, 21)))


def test_a_callback_that_raises_cancels(tmp_path):
    graph = write_slow_graph(tmp_path)
    calls = iter([None])
    with pytest.raises(StopIteration):
        unmoor.convert(graph, tmp_path / "m.onnx", progress=lambda *_: next(calls))
    assert list(tmp_path.iterdir()) == [graph]


def test_ctrl_c_stops_a_call(tmp_path):
    graph = write_slow_graph(tmp_path)
    press = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # JAX runs Python in each collection, where the interrupt would be lost.
    gc.disable()
    try:
        with pytest.raises(KeyboardInterrupt):
            press.start()
            unmoor.convert(graph, tmp_path / "m.onnx")
    finally:
        press.cancel()
        gc.enable()
        signal.signal(signal.SIGINT, previous)
    assert list(tmp_path.iterdir()) == [graph]
