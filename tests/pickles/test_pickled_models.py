"""Models are found in pickles however they were written, and nothing in a pickle runs."""

import collections
import io
import os
import pickle
import types
import zipfile

import cloudpickle
import dill
import joblib
import keras
import numpy as np
import pytest
from support import ROOT, assert_same, convert, refusal, unmoor

DATA = ROOT / "tests/data/pickles"
WINDOWS = DATA / "tf28_windows.pkl"
X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def dense(seed):
    keras.utils.set_random_seed(seed)
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(5, "tanh"), keras.layers.Dense(2)])


@pytest.fixture(scope="module")
def model():
    return dense(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.bin"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


def assert_converts(path, output, model, *options):
    assert_same(convert(path, output, *options)(X)[0], model(X).numpy())


class Call:
    """Pickles as a call."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def clutter():
    """What people keep beside a model."""
    cycle = []
    cycle.append(cycle)
    arrays = [
        np.asfortranarray(np.ones((3, 5), ">f8")),
        np.array(["né", "words"]),
        np.array([{"a": np.ones(2)}, None], object),
        np.zeros(3, [("left", "i8"), ("cut", "f4")]),
        np.zeros(3, [("left", "i8"), ("name", "O")]),
        np.array(["2020-01-01"], "M8[D]"),
        np.zeros((0, 2), np.complex64),
    ]
    plain = [
        -(2**70),
        1e-3,
        None,
        True,
        "\\u\n€" * 200,
        bytearray(b"ab"),
        {1, 2},
        frozenset("a"),
        np.float32(1),
    ]
    return [cycle, arrays, plain, collections.OrderedDict(a=collections.deque([1])), np.random.default_rng(0)]


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("writer", [pickle, cloudpickle, dill])
def test_every_protocol_is_read(writer, protocol, model, path, output):
    # Before protocol 2, Python cannot pickle the BytesIO in which Keras keeps its archive.
    payload = model if protocol >= 2 else model.__reduce__()[1][0].getvalue()
    path.write_bytes(writer.dumps({"before": clutter(), "net": [payload]}, protocol))
    assert_converts(path, output, model)


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz", "lzma", "lz4"])
def test_joblib_is_read_past_its_raw_arrays(compress, model, path, output):
    joblib.dump([clutter(), types.SimpleNamespace(model_=model)], path, compress=compress)
    assert_converts(path, output, model)


@pytest.mark.parametrize("compress", ["zlib", "gzip", "bz2", "xz", "lzma", "lz4"])
def test_a_compressed_pickle_cut_short_is_damaged(compress, model, path, output):
    joblib.dump(model, path, compress=compress)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "damaged-file" in refusal(path, output)


def test_the_pickle_that_windows_cannot_load_converts(output):
    recorded = np.load(DATA / "tf28_windows.npz")
    assert_same(convert(WINDOWS, output)(recorded["in_0"])[0], recorded["out_0"])


def test_several_models_are_listed_and_one_selected(model, path, output):
    critic = dense(1)
    holder = types.SimpleNamespace(net=critic)
    path.write_bytes(pickle.dumps({"actor": model, "critics": [None, holder], "again": model}))
    messages = refusal(path, output)
    assert "several-models" in messages
    assert "one of: actor, critics.1.net." in messages
    assert "Did you mean 'actor'" in refusal(path, output, "--select", "acter")
    assert_converts(path, output, model, "--select", "actor")
    for spelling in ("critics.1.net", "['critics'][1].net", "critics"):
        assert_converts(path, output, critic, "--select", spelling)


def test_an_archive_of_other_things_is_no_second_model(model, path, output):
    arrays = io.BytesIO()
    np.savez(arrays, x=X)
    path.write_bytes(pickle.dumps([arrays.getvalue(), model]))
    assert_converts(path, output, model)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_would_create_a_file_does_not(protocol, model, path, output, tmp_path):
    marker = tmp_path / "marker"
    trap = Call(os.open, str(marker), os.O_CREAT)
    path.write_bytes(pickle.dumps(trap, protocol))
    assert "not-a-model" in refusal(path, output)
    assert unmoor("inspect", path).returncode == 1
    agent = ROOT / "examples/cartpole.zip"
    assert "invalid-option" in refusal(agent, output, "--vec-normalize", path)

    (tmp_path / "both.pkl").write_bytes(pickle.dumps([trap, model]))
    assert_converts(tmp_path / "both.pkl", output, model)
    assert not marker.exists()
    # Python does create it.
    os.close(pickle.loads(path.read_bytes()))
    assert marker.exists()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\x80\x02csklearn.svm._classes\nSVC\n)\x81.", ["sklearn.svm._classes.SVC", "skl2onnx"]),
        (b"\x80\x02}U\x01wctorch._utils\n_rebuild_tensor_v2\nNQ\x85Rs.", ["a dict", "torch.onnx.export"]),
        (pickle.dumps(X), ["a NumPy array", "model.save()"]),
    ],
)
def test_a_pickle_without_a_model_says_what_it_holds(content, expected, path, output):
    path.write_bytes(content)
    messages = refusal(path, output)
    assert all(words in messages for words in ["not-a-model", *expected]), messages


def test_a_pytorch_zip_is_told_by_its_pickle(path, output):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("archive/data.pkl", b"\x80\x02ctorch.nn.modules.linear\nLinear\n)\x81.")
        archive.writestr("archive/data/0", bytes(16))
    assert "torch.onnx.export" in refusal(path, output)


def test_a_pickle_cut_short_is_damaged(model, path, output):
    content = pickle.dumps(model)
    for length in (5, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:length])
        messages = refusal(path, output)
        assert all(words in messages for words in ("damaged-file", "breaks at byte", path.name)), messages


def test_a_damaged_zip_in_a_pickle_names_its_member(model, path, output):
    content = bytearray(pickle.dumps({"net": model}))
    content[content.index(b"\x89HDF") + 2000] ^= 1
    path.write_bytes(content)
    messages = refusal(path, output)
    assert "model.weights.h5 fails its CRC-32" in messages
    assert "model.bin/net" in messages


def test_a_damaged_tar_in_a_pickle_is_told(path, output):
    content = WINDOWS.read_bytes()
    path.write_bytes(content.replace(b"saved_model.pb", b"saved_mode1.pb"))
    assert "checksum" in refusal(path, output)

    tar = content[content.index(b"ustar") - 257 :]
    path.write_bytes(pickle.dumps(tar[: tar.index(b"saved_model.pb") + 4000]))
    messages = refusal(path, output)
    assert "damaged-file" in messages
    assert "saved_model.pb is cut short" in messages
