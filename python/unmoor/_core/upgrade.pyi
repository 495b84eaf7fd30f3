from os import PathLike
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

class Parts(TypedDict):
    members: dict[str, bytes]
    config: str
    arrays: list[tuple[str, str, list[int], NDArray[np.uint8]]]
    owners: list[int | None]
    warnings: str

def read(
    path: str | PathLike[str],
    data: bytes | None,
    options: dict[str, object],
    supplied: dict[str, bool],
    release: tuple[int, int],
    rewrites: bool,
) -> Parts: ...
def definitions(items: list[str]) -> str: ...
def is_stateless_function(name: str) -> bool: ...
