"""TensorFlow.js models, as users have them."""

import json
import shutil

import numpy as np
import pytest
from lite_samples import Sample
from support import convert, refusal

import unmoor

BOTH_KINDS = pytest.mark.parametrize("name", ["tfjs-graph-uint8", "tfjs-layers-uint8"])
SHARD = "group1-shard1of1.bin"


def with_shards(sample, folder, paths):
    description = json.loads(sample.model.read_text())
    description["weightsManifest"][0]["paths"] = paths
    folder.mkdir(exist_ok=True)
    (folder / "model.json").write_text(json.dumps(description, indent=1), newline="\r\n")
    return folder


@BOTH_KINDS
def test_a_folder_or_its_zip_is_enough_and_shards_may_split_a_weight(name, tmp_path):
    sample = Sample(name)
    folder = with_shards(sample, tmp_path / "modèle web", ["./part 1", "part 2"])
    weights = (sample.folder / SHARD).read_bytes()
    (folder / "part 1").write_bytes(weights[:1001])
    (folder / "part 2").write_bytes(weights[1001:])
    for source in (folder, shutil.make_archive(tmp_path / "download", "zip", folder)):
        sample.check(convert(source, tmp_path / "m.onnx"))


@BOTH_KINDS
def test_a_shard_that_is_missing_short_or_elsewhere_is_named(name, tmp_path):
    sample, folder, output = Sample(name), tmp_path / "model", tmp_path / "m.onnx"
    outside = shutil.copy(sample.folder / SHARD, tmp_path)
    for path in (f"../{SHARD}", outside):
        assert "does not lie in the model's folder" in refusal(with_shards(sample, folder, [path]), output)
    message = refusal(with_shards(sample, folder, [SHARD]), output)
    assert "[missing-weights]" in message and SHARD in message
    (folder / SHARD).write_bytes((sample.folder / SHARD).read_bytes()[:-8])
    assert "the weights files end before" in refusal(folder, output)


@pytest.mark.parametrize("name", ["tfjs-layers-uint8", "tfjs-layers-javascript-rnn"])
def test_a_layers_model_loads_in_keras_and_trains(name):
    sample = Sample(name)
    model = unmoor.load_model(sample.folder)
    outputs = model(sample.inputs[0])
    outputs = outputs if isinstance(outputs, list) else [outputs]
    sample.check_values(map(np.asarray, outputs))
    model.compile("sgd", ["mse"] * len(outputs))
    targets = [np.zeros_like(output) for output in sample.outputs]
    losses = model.fit(sample.inputs[0], targets, epochs=2, verbose=0).history["loss"]
    assert losses[1] < losses[0]
