"""`unmoor inspect` describes a bundle, and `unmoor convert` takes its trained model."""

import json

import keras
import pytest
import remote_cases as cases
import support

from unmoor.remote import pack


@pytest.fixture
def bundle(tmp_path):
    def diverge(epoch, logs):
        logs["odd"] = float("nan")

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=diverge)]
    pack(cases.network(keras), tmp_path / "job", **cases.pair(epochs=2, verbose=0, callbacks=callbacks))
    return tmp_path / "job"


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def test_before_and_after_training(bundle, tmp_path):
    report = support.inspect(bundle)
    assert (report["format"], report["parameters"]["count"]) == ("bundle", 37)
    assert codes(report) == ["untrained-weights"]
    call = report["bundle"]
    assert (call["status"], call["data"]["x"], call["arguments"]["epochs"]) == (
        "packed",
        "ndarray[37, 4]",
        "2",
    )
    assert (call["libraries"]["keras"], call["callbacks"]) == (keras.__version__, ["LambdaCallback"])

    model, _ = cases.run_here(bundle)
    assert "finished; epochs done: 2" in support.unmoor("inspect", bundle).stdout
    converted, x = support.convert(bundle, tmp_path / "model.onnx"), cases.arrays()[0]
    support.assert_same(converted(x)[0], model(x).numpy())
    assert "untrained-weights" not in converted.messages


def test_damage(bundle, tmp_path):
    data = bundle / "call/x.pkl"
    data.write_bytes(data.read_bytes()[::-1])
    assert codes(support.inspect(bundle, "--check")) == ["damaged-file"]
    data.unlink()
    assert codes(support.inspect(bundle)) == ["damaged-file"]

    manifest = bundle / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    assert "newer-format" in support.refusal(bundle, tmp_path / "model.onnx")
    manifest.rename(bundle / "unmoor-packing")
    assert "half written" in support.refusal(bundle, tmp_path / "model.onnx")
