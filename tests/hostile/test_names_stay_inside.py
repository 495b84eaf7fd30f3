"""A name inside a file leads neither out of the model's folder nor out of the output. The user's links do."""

import io
import json
import shutil
import tarfile
import zipfile

import h5py
import numpy as np
import pytest
from hostile_files import (
    capped,
    const,
    converts,
    functional,
    graph,
    layer,
    node,
    placeholder,
    refused,
    zipped,
)
from support import ROOT, Converted

EXAMPLE = ROOT / "examples/tiny_cnn"
CHECKPOINT = ROOT / "tests/data/tensorflow/tf1_sharded_checkpoint"
KERNEL = np.float32([[1, 2], [3, 4]])
DENSE = functional("m", [layer("Dense", "dense", [("x", 0)], units=2, use_bias=False)], ("dense", 0))


@pytest.fixture
def folder(tmp_path):
    """The model's folder. What it must not reach lies beside it."""
    (tmp_path / "model").mkdir()
    return tmp_path / "model"


def ways_out(target):
    return [f"../{target.name}", f"..\\{target.name}", f"assets/../../{target.name}", str(target)]


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def vocabulary_graph(folder, name):
    table = node("table", "HashTableV2", key_dtype="type: DT_STRING", value_dtype="type: DT_INT64")
    fill = node(
        "fill", "InitializeTableFromTextFileV2", "table", "name", key_index="i: -2", value_index="i: -1"
    )
    nodes = [placeholder("x", 1, dtype="STRING"), const("name", name, dtype="STRING"), table, fill]
    nodes += [const("unknown", -1, dtype="INT64"), node("y", "LookupTableFindV2", "table", "x", "unknown")]
    return graph(folder, nodes)


def test_the_name_of_an_asset(folder):
    (secret := folder.parent / "words.txt").write_text("secret\n")
    (folder / "assets").mkdir()
    for name in ways_out(secret):
        assert "'words.txt' is missing" in refused(vocabulary_graph(folder, name))
    (folder / "assets/words.txt").write_text("harmless\n")
    for name in ways_out(secret):
        written = converts(vocabulary_graph(folder, name)).read_bytes()
        assert b"harmless" in written and b"secret" not in written


def test_the_prefix_in_a_checkpoint_file(folder):
    outside = shutil.copytree(CHECKPOINT, folder.parent, dirs_exist_ok=True) / "model.ckpt-100"
    shutil.copy(CHECKPOINT / "model.ckpt-100.meta", folder / "graph.meta")
    for name in ways_out(outside):
        (folder / "checkpoint").write_text(f"model_checkpoint_path: {json.dumps(name)}")
        assert "[missing-weights]" in refused(folder)


def keras_folder(folder):
    (folder / "metadata.json").write_text('{"keras_version": "2.15.0"}')
    (folder / "config.json").write_text(json.dumps(DENSE))
    return folder


def weights_file(path):
    with h5py.File(path, "w") as file:
        file["layers/dense/vars/0"] = KERNEL
    return path


def test_the_name_of_a_shard(folder):
    def with_shard(name):
        (folder / "model.weights.json").write_text(json.dumps({"weight_map": {"/layers/dense/vars": name}}))
        return keras_folder(folder)

    for name in ways_out(weights_file(folder.parent / "shard.h5")):
        assert "[missing-weights]" in refused(with_shard(name))
    converts(with_shard(weights_file(folder / "shard.h5").name))


def external_link(file, outside):
    file["layers/dense/vars/0"] = h5py.ExternalLink(str(outside), "layers/dense/vars/0")


def external_storage(file, outside):
    KERNEL.tofile(raw := outside.with_suffix(".bin"))
    file.create_dataset("layers/dense/vars/0", (2, 2), "f4", external=[(str(raw), 0, 16)])


def virtual_dataset(file, outside):
    layout = h5py.VirtualLayout((2, 2), "f4")
    layout[:] = h5py.VirtualSource(str(outside), "layers/dense/vars/0", (2, 2))
    file.create_virtual_dataset("layers/dense/vars/0", layout)


@pytest.mark.parametrize("point", [external_link, external_storage, virtual_dataset])
def test_hdf5_that_points_to_another_file(point, folder):
    with h5py.File(folder / "model.weights.h5", "w") as file:
        point(file, weights_file(folder.parent / "outside.h5"))
    with h5py.File(folder / "model.weights.h5") as file:
        np.testing.assert_array_equal(file["layers/dense/vars/0"], KERNEL)
    refused(keras_folder(folder))


def example_files():
    return {name: (EXAMPLE / name).read_bytes() for name in files_under(EXAMPLE)}


@pytest.mark.parametrize("start", ["../", "..\\", "{outside}/", "C:\\"])
def test_archive_members_are_never_written(start, folder):
    start = start.format(outside=folder.parent)
    converts(zipped(folder / "m.zip", {start + name: data for name, data in example_files().items()}))
    assert files_under(folder.parent) == {"model/m.zip", "model/out.onnx"}


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE, "zip"])
def test_links_in_an_archive_are_not_followed(kind, folder):
    files, name = example_files(), "variables/variables.data-00000-of-00001"
    del files[name]
    if kind == "zip":
        link = zipfile.ZipInfo(name)
        link.external_attr = 0o120777 << 16
        zipped(folder / "archive", files | {link: str(EXAMPLE / name)})
    else:
        with tarfile.open(folder / "archive", "w") as archive:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, str(EXAMPLE / name)
            archive.addfile(link)
            for other, data in files.items():
                member = tarfile.TarInfo(other)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    assert name in refused(folder / "archive")


@pytest.mark.parametrize(
    ("options", "written"),
    [
        (["--large_model"], {"out", "out.data"}),
        (
            ["--to", "saved-model"],
            {
                "out/saved_model.pb",
                "out/variables/variables.index",
                "out/variables/variables.data-00000-of-00001",
            },
        ),
    ],
)
def test_the_names_of_tensors_name_no_file(options, written, folder):
    name = "../../escaped"
    model = graph(
        folder, [placeholder("x", 500), const(name, list(range(500)), [500]), node("../y", "Mul", "x", name)]
    )
    assert capped("convert", model, "-o", folder / "out", *options).returncode == 0
    assert files_under(folder.parent) == {f"model/{file}" for file in {model.name, *written}}


def cached(source, cache):
    """A folder as Hugging Face keeps it: each file is a link to one of another name, outside it."""
    (cache / "blobs").mkdir(parents=True)
    for number, name in enumerate(files_under(source)):
        shutil.copy(source / name, blob := cache / f"blobs/{number}")
        (link := cache / "snapshots/main" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("../" * (2 + name.count("/")) + f"blobs/{blob.name}")
    return cache / "snapshots/main"


@pytest.mark.parametrize("part", ["", "saved_model.pb", "variables/variables.index"])
def test_a_saved_model_in_a_cache_of_links(part, tmp_path):
    expected = converts(shutil.copytree(EXAMPLE, tmp_path / "plain")).read_bytes()
    assert converts(cached(EXAMPLE, tmp_path / "cache") / part).read_bytes() == expected


def test_assets_and_keras_files_in_a_cache_of_links(folder):
    weights_file(keras_folder(folder) / "model.weights.h5")
    keras = Converted(converts(cached(folder, folder.parent / "keras")))
    np.testing.assert_array_equal(keras(np.eye(2, dtype=np.float32))[0], KERNEL)
    (folder / "assets").mkdir()
    (folder / "assets/words.txt").write_text("a\nb\n")
    name = vocabulary_graph(folder, "words.txt").name
    assert Converted(converts(cached(folder, folder.parent / "graph") / name))(["b"])[0] == [1]


def test_links_that_form_a_loop(folder):
    for name in "abc":
        (folder / name).symlink_to(folder)
    assert "[not-a-model]" in refused(folder)
