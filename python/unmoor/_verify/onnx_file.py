"""An ONNX file, in onnxruntime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

import numpy as np

from .._extras import require
from .._findings import error
from .._protocols import RuntimeSession
from .._results import TensorInfo
from .compare import Array
from .runtimes import RUNTIMES


class OnnxFile:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise error("cannot-read", path, "there is no such file", "Pass the ONNX file to check.")
        self.path = path
        # The runtime that `run` uses, if it is not onnxruntime.
        self.runtime: str | None = None
        self.session = self._open(str(path))
        self.inputs, self.outputs = (
            [TensorInfo(end.name, end.type, end.shape or None) for end in ends]
            for ends in (self.session.get_inputs(), self.session.get_outputs())
        )

    @contextmanager
    def _as_finding(self, runtime: str = "onnxruntime") -> Iterator[None]:
        try:
            yield
        except Exception as failure:  # onnxruntime's errors have no common base.
            cause = f"{runtime} rejects it: {failure}"
            raise error(
                "run-failed",
                self.path,
                cause,
                "Check that this is a complete ONNX file, and that any samples fit its inputs.",
            ) from failure

    def _open(self, model: str | bytes) -> RuntimeSession:
        runtime = require("onnxruntime", "verify", "running an ONNX file")
        runtime.disable_telemetry_events()
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.path.absolute().parent)
        )
        with self._as_finding():
            session = runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return cast(RuntimeSession, session)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = [end.name for end in self.outputs]
        if self.runtime is None:
            with self._as_finding():
                return dict(zip(names, self.session.run(None, inputs)))
        with closing(RUNTIMES[self.runtime]()) as runtime, self._as_finding(self.runtime):
            return dict(zip(names, runtime.run(self.path, inputs, names)))

    def all_values(self, inputs: Mapping[str, Array]) -> list[Array]:
        """The inputs, and the float tensors that the nodes outside loops and branches give."""
        model = require("onnx", "verify", "finding where the results start to differ").load(
            self.path, load_external_data=False
        )
        names = {name for node in model.graph.node for name in node.output if name}
        for name in sorted(names - {end.name for end in self.outputs}):
            model.graph.output.add(name=name)
        values = [*inputs.values(), *self._open(model.SerializeToString()).run(None, inputs)]
        return [value for value in values if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
