"""Fills fuzz/corpus with the small files under the folders that are its arguments."""

import base64
import gzip
import hashlib
import io
import pickle
import re
import struct
import sys
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

CORPUS = Path(__file__).resolve().parent / "corpus"
MAX_BYTES = 128_000


def bundle(files: dict[str, bytes]) -> bytes:
    """The layout that src/bundle.rs reads."""
    return b"".join(b"\n--FILE " + name.encode() + b"\n" + data for name, data in files.items())


def checkpoint_files(prefix: Path, name: str) -> dict[str, bytes]:
    files = [
        prefix,
        *prefix.parent.glob(prefix.name + ".index"),
        *prefix.parent.glob(prefix.name + ".data-*"),
    ]
    small = [file for file in files if file.is_file() and file.stat().st_size <= MAX_BYTES]
    return {name + file.name.removeprefix(prefix.name): file.read_bytes() for file in small}


def seeds_of(file: Path) -> Iterator[tuple[str, bytes]]:
    """Each seed that a file gives, with its target."""
    data = file.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        yield "containers", data
        data = gzip.decompress(data)
    if file.suffix in (".pb", ".pbtxt", ".meta"):
        yield "protobuf", data
        if file.stem == "saved_model":
            weights = checkpoint_files(file.parent / "variables/variables", "variables/variables")
            yield "graph", bundle({file.name: data} | weights)
            if (metadata := file.with_name("keras_metadata.pb")).exists():
                yield "convert", bundle({metadata.name: metadata.read_bytes(), file.name: data} | weights)
        else:
            yield "graph", bundle({"m" + file.suffix: data} | checkpoint_files(file.with_suffix(""), "m"))
    elif data[4:8] == b"TFL3":
        yield "lite", data
    elif b'"modelTopology"' in data:
        yield (
            "web",
            bundle(
                {file.name: data} | {shard.name: shard.read_bytes() for shard in file.parent.glob("*.bin")}
            ),
        )
    elif file.suffix in (".index", ".ckpt"):
        yield "checkpoint", bundle(checkpoint_files(file.with_name(file.name.removesuffix(".index")), "m"))
    elif data.startswith(b"\x89HDF"):
        yield "containers", data
        yield "convert", data
        with h5py.File(file) as opened:
            if config := opened.attrs.get("model_config"):
                text = config.encode() if isinstance(config, str) else bytes(config)
                yield "convert", bundle({"m.json": text, "weights.h5": data})
                codes = re.findall(rb'"function": \["([^"]+)"', text)
                yield from (("bytecode", base64.b64decode(code.replace(b"\\n", b""))) for code in codes)
    elif zipfile.is_zipfile(io.BytesIO(data)) and data.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(data))
        if file.suffix != ".npz":
            yield "containers", data
            yield "convert", bundle({name: archive.read(name) for name in archive.namelist()})
    elif ".pkl" in file.suffixes:
        yield "pickle", data
        yield "convert", data
        if (start := data.find(b"\x89UNMOOR\n")) >= 0:
            header, rest = struct.unpack_from("<QQ", data, start + 16)
            body = data[start + 32 :]
            yield "convert", bundle({"carried.json": body[:header], "data.bin": body[header : header + rest]})


def made_up() -> Iterator[tuple[str, bytes]]:
    """Seeds for the formats of which the tests keep no file."""
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array(["a", "bc"]), np.array([b"a"], object)]
    for protocol in range(6):
        yield "pickle", pickle.dumps({"arrays": arrays, "number": np.float32(2), 3: {4}}, protocol)
    for array in arrays:
        np.save(single := io.BytesIO(), array)
        np.savez_compressed(several := io.BytesIO(), array)
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            member = tarfile.TarInfo("folder/" * 20 + "a.npy")
            member.size = single.tell()
            tar.addfile(member, io.BytesIO(single.getvalue()))
        yield from (("containers", made.getvalue()) for made in (single, several, packed))


def main() -> None:
    files = (file for folder in sys.argv[1:] for file in Path(folder).rglob("*") if file.is_file())
    found = (seed for file in files if file.stat().st_size <= 4 * MAX_BYTES for seed in seeds_of(file))
    for target, data in (*found, *made_up()):
        if len(data) <= MAX_BYTES:
            (CORPUS / target).mkdir(parents=True, exist_ok=True)
            (CORPUS / target / hashlib.sha1(data).hexdigest()).write_bytes(data)


if __name__ == "__main__":
    main()
