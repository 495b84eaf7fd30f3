"""Small files that claim to hold a great deal, or that nest without end."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile

import h5py
import pytest
from hostile_files import converts, refused, zipped
from support import ROOT

MEGABYTE = bytes(1 << 20)
AGENT = ROOT / "examples/cartpole.zip"


def written(folder, data):
    (path := folder / "model").write_bytes(data)
    return path


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_stream_of_100_gigabytes(compress, tmp_path):
    assert "[too-large]" in refused(written(tmp_path, compress(MEGABYTE * 10) * 10_000))


def with_stated_size(path, size):
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, size)
    path.write_bytes(data)
    return path


def test_a_zip_is_held_to_the_sizes_that_it_states(tmp_path):
    path = zipped(tmp_path / "model", {"saved_model.pb": MEGABYTE})
    assert "[too-large]" in refused(with_stated_size(path, 4_000_000_000))
    assert "longer than the archive says" in refused(with_stated_size(path, 1000))


def test_archives_inside_an_archive_share_its_limit(tmp_path):
    inner = zipped(tmp_path / "inner", {"zeros": MEGABYTE * 20}).read_bytes()
    assert "[too-large]" in refused(zipped(tmp_path / "model", {f"{at}.zip": inner for at in range(400)}))


def test_archives_nest_up_to_the_limit(tmp_path):
    data = AGENT.read_bytes()
    for _ in range(20):
        data = gzip.compress(data)
    assert "[not-a-model]" in refused(written(tmp_path, data))
    converts(written(tmp_path, gzip.compress(gzip.compress(AGENT.read_bytes()))))


def test_an_archive_of_very_many_files(tmp_path):
    model = zipped(tmp_path / "model", {f"{at}": b"" for at in range(20_000)}, zipfile.ZIP_STORED)
    assert "too many files to search" in refused(model)


def test_a_tar_member_that_states_more_than_there_is(tmp_path):
    member = tarfile.TarInfo("saved_model.pb")
    member.size = 1 << 60
    assert "[damaged-file]" in refused(written(tmp_path, member.tobuf(tarfile.GNU_FORMAT) + bytes(1024)))


DEEP = 100_000


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"node { " + b"a { " * DEEP, "nest over 100 deep"),
        (b'{"class_name": "Sequential", "config": ' + b"[" * DEEP, "recursion limit"),
        (b"\x0a\x06\x0a\x01x\x12\x01A" + b"\x7b" * DEEP, "recursion limit"),
        (b"\x80\x04" + b"]" * DEEP + b"a" * (DEEP - 1) + b".", "holds a list"),
        (b"\x80\x04" + b"N" * 30_000_000, "[too-large]"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 1 << 60), "ends too soon"),
        (b"\x80\x04Nr\xff\xff\xff\xff.", "plain value"),
        (b"\x0a\xff\xff\xff\xff\xff\xff\xff\x7f\x0a\x01x\x12\x01A", "[damaged-file]"),
    ],
    ids=["text", "json", "groups", "lists", "objects", "bytes", "memo", "field"],
)
def test_nesting_and_stated_sizes(data, cause, tmp_path):
    assert cause in refused(written(tmp_path, data))


NODE = b"\x0a\x06\x0a\x01x\x12\x01A"


def nested(number, body):
    length = [len(body) >> shift & 127 | 128 for shift in (0, 7, 14, 21)]
    return bytes([number << 3 | 2, *length, 0]) + body


@pytest.mark.parametrize(
    ("flood", "cause"),
    [
        (lambda count: NODE + b"\x0a\0" * count, "nearly all empty"),
        (lambda count: NODE + nested(1, b"\x2a\0" * count), "nearly all empty"),
        (lambda count: NODE + nested(2, nested(1, b"\x1a\0" * count)), "nearly all empty"),
        (
            lambda count: b'{"class_name": "Model", "config": [' + b'{"":0},' * count + b"0]}",
            "one object for",
        ),
    ],
    ids=["nodes", "attributes", "function", "json"],
)
@pytest.mark.slow
def test_millions_of_empty_entries(flood, cause, tmp_path):
    assert cause in refused(written(tmp_path, gzip.compress(flood(8_000_000), 1)))


def test_a_pickle_that_doubles_at_each_level_or_holds_itself(tmp_path):
    doubled = []
    doubled.append(doubled)
    for _ in range(200):
        doubled = [doubled, doubled]
    assert "[not-a-model]" in refused(written(tmp_path, pickle.dumps(doubled)))


def test_an_array_of_an_agent_that_states_a_huge_shape(tmp_path):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1099511627776, 1099511627776)}"
    array = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header
    with zipfile.ZipFile(AGENT) as agent:
        members = {name: agent.read(name) for name in agent.namelist()}
    members["parameters"] = zipped(io.BytesIO(), {"w.npy": array}).getvalue()
    assert "do not fit its shape" in refused(zipped(tmp_path / "model", members))


@pytest.mark.parametrize("shape", [(1 << 36,), (1 << 30, 1 << 30)])
def test_an_hdf5_array_that_is_not_stored(shape, tmp_path):
    with h5py.File(model := tmp_path / "model", "w") as file:
        file.create_dataset("layers/dense/vars/0", shape, "f4", chunks=(1,) * len(shape))
    assert "[too-large]" in refused(model)


def test_hdf5_groups_that_hold_themselves(tmp_path):
    with h5py.File(model := tmp_path / "model", "w") as file:
        file["layers/again"] = file.create_group("layers")
    assert "form a loop" in refused(model)
