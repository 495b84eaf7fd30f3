"""Which input or output of an ONNX file stands for which of its source."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from .._findings import error
from .._options import Options
from .._results import TensorInfo
from .compare import Array


class Ends:
    """The source's inputs or outputs, each paired with the ONNX file's."""

    def __init__(
        self,
        side: str,
        own: list[TensorInfo],
        theirs: list[TensorInfo],
        options: Options,
        path: Path,
    ) -> None:
        self.own, by_name = own, {end.name: end for end in theirs}
        names = options[f"rename_{side}"] or [end.name for end in own]
        if by_name.keys() >= set(names):
            theirs = [by_name[name] for name in names]
        if len(theirs) != len(own):
            cause = f"the ONNX file's {side} are {list(by_name)}, but the model's are {names}"
            raise error("mismatch", path, cause, "Pass the same options as when you converted the model.")
        self.theirs = theirs
        turned = {name.removesuffix(":0") for name in options[f"{side}_as_nchw"]}
        self.is_turned = [
            bool({end.name.removesuffix(":0") for end in pair} & turned) for pair in zip(own, theirs)
        ]

    def as_in_onnx(self, values: Sequence[Array]) -> dict[str, Array]:
        ends = zip(self.theirs, values, self.is_turned)
        return {end.name: value.transpose(0, 3, 1, 2) if turn else value for end, value, turn in ends}

    def with_fixed_sizes(self) -> list[TensorInfo]:
        """Returns the source's inputs or outputs, with the open sizes that the ONNX file fixes filled in."""

        def merged(own: TensorInfo, theirs: TensorInfo, is_turned: bool) -> TensorInfo:
            shape = (
                [theirs.shape[axis] for axis in (0, 2, 3, 1)] if is_turned and theirs.shape else theirs.shape
            )
            if own.shape is not None and shape is not None and len(shape) == len(own.shape):
                pairs = zip(own.shape, shape)
                shape = [b if isinstance(b, int) and not isinstance(a, int) else a for a, b in pairs]
            elif own.shape is not None:
                shape = own.shape
            return TensorInfo(own.name, own.dtype, shape)

        return list(map(merged, self.own, self.theirs, self.is_turned))
