"""Runs the unmoor command, and what it writes."""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
BINARY = Path(os.environ.get("UNMOOR", ROOT / "target/debug/unmoor"))

onnxruntime.set_default_logger_severity(3)


def python_of(name):
    """The interpreter of the environment that .ci/envs/NAME makes."""
    return Path(os.environ.get("UNMOOR_ENVS", ROOT / ".venvs")) / name / "bin/python"


def with_package(**more):
    """The variables under which any Python imports this checkout's package."""
    return os.environ | {"PYTHONPATH": str(ROOT / "python")} | more


def unmoor(*args, cwd=None):
    command = [BINARY, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=120, check=False)


def inspect(model, *args):
    result = unmoor("inspect", model, "--json", *args)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Converted:
    """A checked ONNX file, ready to run."""

    def __init__(self, path, messages=""):
        self.path, self.messages = path, messages
        self.proto = onnx.load(path)
        # The checker demands a rank for every input and output, which the format does not.
        if "warning[unknown-rank]" not in messages:
            onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.inputs = [value.name for value in self.proto.graph.input]
        self.outputs = [value.name for value in self.proto.graph.output]
        self.ops = Counter(node.op_type for node in all_nodes(self.proto.graph))

    def __call__(self, *arrays, **named):
        """The outputs in order, for inputs in order or by name."""
        feed = dict(zip(self.inputs, arrays, strict=False)) | named
        return self.session.run(None, {name: as_feed(array) for name, array in feed.items()})


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def as_feed(array):
    array = np.asarray(array)
    if array.dtype.kind not in "OSU":
        return array
    texts = [text.decode() if isinstance(text, bytes) else str(text) for text in array.flat]
    return np.array(texts, object).reshape(array.shape)


def convert(model, output, *args):
    result = unmoor("convert", model, "-o", output, *args)
    assert result.returncode == 0, result.stderr
    return Converted(output, result.stderr)


def refusal(model, output, *args):
    """The messages of a conversion that must fail cleanly."""
    before = set(output.parent.iterdir())
    result = unmoor("convert", model, "-o", output, *args)
    assert result.returncode == 1, result.stdout + result.stderr
    assert "internal-error" not in result.stderr
    assert set(output.parent.iterdir()) == before
    return result.stderr


def assert_same(got, want, rtol=1e-4, atol=1e-5):
    """Equal shapes and types; floats within a tolerance, everything else exactly."""
    got, want = as_feed(got), as_feed(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    if want.dtype == np.float16:
        np.testing.assert_allclose(got, want, rtol=1e-2, atol=1e-3)
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)
