"""Models that are compressed, or that lie inside or beside something else."""

import shutil

import h5py
import numpy as np
import pytest
import support
from support import ROOT

import unmoor

TINY_CNN = ROOT / "examples/tiny_cnn"
CONFIG = """{"class_name": "Sequential", "config": {"name": "m", "layers": [{"class_name": "Conv2D", "config":
{"name": "c", "batch_input_shape": [null, 5, 5, 67], "filters": 41,
"kernel_size": [3, 5], "use_bias": false}}]}}"""
KERNEL = np.random.default_rng(0).normal(size=(3, 5, 67, 41)).astype("f4")


def converted(folder, name, written=np.s_[:], **storage):
    """The ONNX bytes of a model whose kernel is stored in this way, and is 7 where it is not written."""
    with h5py.File(folder / f"{name}.h5", "w") as file:
        file.attrs.update(model_config=CONFIG, keras_version="2.4.0", backend="tensorflow")
        file.create_group("model_weights").attrs["layer_names"] = [b"c"]
        file.create_group("model_weights/c").attrs["weight_names"] = [b"kernel"]
        kernel = file.create_dataset("model_weights/c/kernel", KERNEL.shape, "f4", fillvalue=7, **storage)
        if not storage:
            kernel[:] = 7
        kernel[written] = KERNEL[written]
    return unmoor.convert(folder / f"{name}.h5", folder / f"{name}.onnx").files[0].read_bytes()


@pytest.mark.parametrize("written", [np.s_[:], np.s_[:1], np.s_[:, 2:]])
@pytest.mark.parametrize("chunks", [True, (2, 2, 16, 7), (1, 5, 67, 41), (3, 1, 67, 1)])
def test_chunks_of_any_shape_give_the_same_weights(chunks, written, tmp_path):
    compressed = converted(tmp_path, "compressed", written, chunks=chunks, compression="gzip", shuffle=True)
    assert compressed == converted(tmp_path, "plain", written)


def test_a_large_compressed_array_goes_to_the_temporary_folder(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        file.create_dataset("layers/dense/vars/0", data=np.ones((3000, 3000), "f4"), compression="gzip")
    assert support.inspect(tmp_path / "m.weights.h5")["parameters"]["count"] == 3000 * 3000
    monkeypatch.setenv("TMPDIR", str(tmp_path / "missing"))
    assert f"at: {tmp_path / 'missing'}" in support.unmoor("inspect", tmp_path / "m.weights.h5").stderr


def test_the_folder_of_save_pretrained_means_its_saved_model(tmp_path):
    shutil.copytree(TINY_CNN, tmp_path / "saved_model/1")
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with h5py.File(tmp_path / "tf_model.h5", "w") as file:
        file.attrs["layer_names"] = [b"bert"]
        file.create_group("bert").attrs["weight_names"] = [b"kernel"]
        file["bert/kernel"] = np.ones(2, "f4")
    report = unmoor.inspect(tmp_path)
    assert (report.converts, report.file) == (True, str(tmp_path / "saved_model/1/saved_model.pb"))


def test_a_saved_model_in_a_pickle_or_an_archive_is_verified(tmp_path):
    archive = shutil.make_archive(tmp_path / "model", "zip", TINY_CNN.parent, TINY_CNN.name)
    for model in [ROOT / "tests/data/pickles/tf28_windows.pkl", archive]:
        unmoor.convert(model, tmp_path / "m.onnx")
        [error] = unmoor.verify(model, tmp_path / "m.onnx").values()
        assert error < 1e-5
