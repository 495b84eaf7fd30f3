"""Takes a model to Keras 3 by both routes, and compares it with the original."""

import warnings

import keras
import numpy as np
import support
import tensorflow as tf

import unmoor


def recording(action, *args, **kwargs):
    """The result of a call, and the codes of unmoor's warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action(*args, **kwargs)
    return result, {each.message.code for each in caught if isinstance(each.message, unmoor.ModelWarning)}


def through_file(path, folder, custom_objects=None, args=(), needs_unmoor=False):
    """What Keras alone loads from the command's output, unless the command is expected to say otherwise."""
    output = folder / "new.keras"
    result = support.unmoor("convert", path, "-o", output, *args)
    assert result.returncode == 0, result.stderr
    assert needs_unmoor is None or ("needs-unmoor" in result.stderr) == needs_unmoor, result.stderr
    load = unmoor.load_model if "needs-unmoor" in result.stderr else keras.saving.load_model
    return recording(load, output, custom_objects)[0]


def both_routes(path, custom_objects=None, needs_unmoor=False, folder=None):
    yield recording(unmoor.load_model, path, custom_objects)[0]
    yield through_file(path, folder or path.parent, custom_objects, needs_unmoor=needs_unmoor)


def outputs_of(model, *arrays):
    tensors = [tf.constant(array) for array in arrays]
    outputs = model(tensors if len(tensors) > 1 else tensors[0], training=False)
    return [np.asarray(output) for output in tf.nest.flatten(outputs)]


def assert_close(got, want, rtol=1e-4, atol=2e-5):
    """Equal lists of arrays. Keras 3 gives some results in other types of the same kind."""
    for ours, theirs in zip(got, want, strict=True):
        assert ours.shape == theirs.shape
        if theirs.dtype.kind in "OSU":
            np.testing.assert_array_equal(support.as_feed(ours), support.as_feed(theirs))
        else:
            np.testing.assert_allclose(ours.astype("float64"), theirs.astype("float64"), rtol, atol)


def save(model, folder, form):
    path = folder / {"h5": "old.h5", "keras": "old.keras", "tf": "old"}[form]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model.save(str(path), **({"save_traces": False} if form == "tf" else {}))
    return path


def assert_upgrades(model, path, *arrays, custom_objects=None, needs_unmoor=False):
    want = outputs_of(model, *arrays)
    upgraded = list(both_routes(path, custom_objects, needs_unmoor))
    for new in upgraded:
        assert isinstance(new, keras.Model)
        assert_close(outputs_of(new, *arrays), want)
    return upgraded
