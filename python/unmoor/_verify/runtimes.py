"""The runtimes other than onnxruntime in which an ONNX file can be checked."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from .._extras import require
from .._findings import error
from .compare import Array


class Runtime(Protocol):
    def run(self, path: Path, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        """Loads a file, and gives the outputs of these names, which are all that it has."""

    def close(self) -> None: ...


class OpenVino:
    def __init__(self) -> None:
        self.library = require("openvino", None, "running an ONNX file in OpenVINO")

    def run(self, path: Path, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        # On a processor that has bfloat16, OpenVINO would otherwise compute in that.
        model = self.library.Core().compile_model(str(path), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        taken = {name for port in model.inputs for name in port.get_names()}
        results = model({name: value for name, value in inputs.items() if name in taken})
        return [np.array(results[position]) for position in range(len(outputs))]

    def close(self) -> None:
        pass


class OpenCv:
    def __init__(self) -> None:
        self.library = require("cv2", None, "running an ONNX file in OpenCV", "opencv-python-headless")

    def run(self, path: Path, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        network = self.library.dnn.readNetFromONNX(str(path))
        for name, value in inputs.items():
            # Otherwise OpenCV takes the last of three axes for the channels of a picture.
            network.setInput(self.library.Mat(np.ascontiguousarray(value), wrap_channels=False), name)
        return [np.array(result) for result in network.forward(list(outputs))]

    def close(self) -> None:
        pass


class OnnxRuntimeWeb:
    """Runs the WebAssembly build in Node.js, which finds the package by NODE_PATH."""

    def __init__(self) -> None:
        node = shutil.which("node")
        script = Path(__file__).with_name("web.cjs")
        if node is not None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                [node, str(script)], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, encoding="utf-8"
            )
        if node is None or self._answer() is None:
            advice = (
                "Install Node.js, run `npm install onnxruntime-web`, and set NODE_PATH to the node_modules "
                "folder that it makes."
            )
            raise error(
                "no-runtime",
                "onnxruntime-web",
                "Node.js or the npm package onnxruntime-web was not found",
                advice,
            )

    def _answer(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or "null")

    def run(self, path: Path, inputs: Mapping[str, Array], outputs: Sequence[str]) -> list[Array]:
        with tempfile.TemporaryDirectory() as folder:
            described = {
                name: _to_web(value, Path(folder, f"in{position}"))
                for position, (name, value) in enumerate(inputs.items())
            }
            job = {"model": str(path), "inputs": described, "outputs": list(outputs), "folder": folder}
            print(json.dumps(job), file=self.process.stdin, flush=True)
            answer = self._answer() or {"error": "Node.js exited without giving a result"}
            if "error" in answer:
                raise RuntimeError(answer["error"])
            return [_from_web(tensor) for tensor in answer["outputs"]]

    def close(self) -> None:
        self.process.communicate()


def _to_web(value: Array, file: Path) -> dict[str, object]:
    if value.dtype.kind in "OU":
        return {"type": "string", "dims": value.shape, "texts": value.ravel().tolist()}
    value.tofile(file)
    return {"type": value.dtype.name, "dims": value.shape, "file": str(file)}


def _from_web(tensor: Mapping[str, Any]) -> Array:
    if "texts" in tensor:
        return np.array(tensor["texts"], object).reshape(tensor["dims"])
    return np.fromfile(tensor["file"], tensor["type"]).reshape(tensor["dims"])


RUNTIMES: dict[str, type[Runtime]] = {
    "openvino": OpenVino,
    "opencv": OpenCv,
    "onnxruntime-web": OnnxRuntimeWeb,
}
