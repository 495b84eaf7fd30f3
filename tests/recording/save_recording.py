"""Writes what a library computed for a model. It needs only NumPy, so that old releases can use it."""

import json

import numpy as np


def storable(array):
    """Strings are stored as text, since NumPy would pickle an array of objects."""
    array = np.asarray(array)
    if array.dtype.kind not in "OS":
        return array
    texts = [text.decode() if isinstance(text, bytes) else text for text in array.flat]
    return np.array(texts, str).reshape(array.shape)


def save_recording(model, case, libraries, inputs, outputs, options=(), **notes):
    """Puts `io.npz` and `case.json` beside a saved model, which must have its folder to itself.

    `case` names what is tested, and is shared by all its draws. `notes` reach the test unchanged.
    """
    arrays = {f"in_{at}": storable(array) for at, array in enumerate(inputs)}
    arrays.update({f"out_{at}": storable(array) for at, array in enumerate(outputs)})
    np.savez(str(model.with_name("io.npz")), **arrays)
    description = {
        "case": case,
        "model": model.name,
        "args": list(options),
        "libraries": {library.__name__: library.__version__ for library in libraries},
        "notes": notes,
    }
    model.with_name("case.json").write_text(json.dumps(description))
