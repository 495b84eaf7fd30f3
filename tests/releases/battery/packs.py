"""How the battery is declared. Like all that a release runs, it is written for Python 3.7.

A probe is a function that applies a few layers. Its parameters name the arrays that it is fed. A pack
is one model with many probes side by side, since it is building and saving a model that takes time.
"""

import inspect
import zlib

import numpy as np


def floats(name, *shape):
    """The same in every release. They are short fractions, so that the recordings compress well."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return ((np.floor(random.normal(size=shape) * 32) + 0.5) / 32).astype("float32")


SHAPES = {
    "rows": (3, 4),
    "steps": (3, 5, 4),
    "other": (3, 5, 4),
    "images": (3, 5, 6, 2),
    "colours": (3, 4, 5, 3),
    "volumes": (3, 4, 3, 4, 2),
    "sound": (3, 40),
}
ARRAYS = {name: floats(name, *shape) for name, shape in SHAPES.items()}
ARRAYS["tiny"] = ARRAYS["rows"] * np.float32(1e-8)
ARRAYS["gaps"] = ARRAYS["steps"] * np.array([1, 0, 1, 1, 0], "float32")[:, None]
ARRAYS["ids"] = np.array([[1], [4], [2]], "int32")
ARRAYS["counts"] = np.arange(24, dtype="int32").reshape(3, 4, 2) ** 2 % 7
# Padding comes first, last and in between. Both have some word at one step of each row.
ARRAYS["tokens"] = np.array([[0, 0, 3, 1, 2], [1, 0, 2, 5, 0], [3, 4, 1, 0, 0]], "int32")
ARRAYS["replies"] = np.array([[2, 0, 1, 0, 4], [0, 3, 2, 0, 0], [5, 1, 1, 2, 3]], "int32")
ARRAYS["blanks"] = np.array([[0, 0, 0, 0], [1, 0, 2, 0], [3, 4, 1, 2]], "int32")
ARRAYS["texts"] = np.array([["The oak, the elm"], ["elm"], ["an ash"]], object)


def arrays_of(probe):
    """The names of the arrays that a probe is fed."""
    parameters = inspect.signature(probe).parameters.values()
    return [parameter.name for parameter in parameters if parameter.default is parameter.empty]
