"""The ways in which a release saves a model.

Each takes the model and an empty folder. It gives the path to convert, and the options that this needs.
"""

import pickle

import tensorflow as tf
from library import IS_EAGER, IS_KERAS_3, IS_STANDALONE, TENSORFLOW, VERSION, keras

IS_TF_KERAS = not IS_STANDALONE and not IS_KERAS_3


def whole(file, **options):
    def save(model, folder):
        model.save(str(folder / file), **options)
        return folder / file, []

    return save


def in_halves(language, weights, **options):
    def save(model, folder):
        path = folder / f"model.{language}"
        path.write_text(getattr(model, f"to_{language}")())
        model.save_weights(str(folder / weights), **options)
        return path, ["--weights", weights]

    return save


def pickled(model, folder):
    (folder / "model.pkl").write_bytes(pickle.dumps(model))
    return folder / "model.pkl", []


def exported(model, folder):
    model.export(str(folder / "model"))
    return folder / "model", []


def numbered(side, tensors):
    return {f"{side}_{at:03}": tensor for at, tensor in enumerate(tensors)}


def from_session(model, folder):
    ends = numbered("in", model.inputs), numbered("out", model.outputs)
    tf.compat.v1.saved_model.simple_save(keras.backend.get_session(), str(folder / "model"), *ends)
    return folder / "model", []


def traced_once(model, folder):
    """Keras 2 would trace each layer several times, which takes minutes for a pack."""
    path = folder / "model"
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in numbered("in", model.inputs).items()]

    def serve(*inputs):
        outputs = model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)
        return numbered("out", tf.nest.flatten(outputs))

    if IS_KERAS_3:
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint("serving_default", serve, specs)
        archive.write_out(str(path))
        return path, []
    signature = tf.function(serve, specs, autograph=False)
    if TENSORFLOW >= (2, 4):
        model.save(str(path), signatures=signature, save_traces=False)
    else:
        module = tf.Module()
        module.weights = [weight for weight in model.weights if isinstance(weight, tf.Variable)]
        tf.saved_model.save(module, str(path), signature)
    return path, []


def available(ways):
    return {name: way for name, (is_there, way) in ways.items() if is_there}


ZIP_OPTIONS = {"save_format": "keras_v3"} if VERSION == (2, 12) else {}
FOR_PACKS = available(
    {
        "h5": (True, whole("model.h5")),
        "json": (True, in_halves("json", "model.weights.h5" if IS_KERAS_3 else "weights.h5")),
        "checkpoint": (IS_TF_KERAS, in_halves("json", "weights", save_format="tf")),
        "keras": (VERSION >= (2, 12), whole("model.keras", **ZIP_OPTIONS)),
        "session": (TENSORFLOW < (2, 0), from_session),
        "signature": (IS_EAGER, traced_once),
    }
)
FOR_MODELS = dict(
    FOR_PACKS,
    **available(
        {
            "yaml": (VERSION < (2, 4), in_halves("yaml", "weights.h5")),
            "saved_model": (IS_TF_KERAS and VERSION >= (1, 15), whole("model", save_format="tf")),
            "pickle": (VERSION >= (2, 7), pickled),
            "export": (VERSION >= (2, 13), exported),
            "folder": (VERSION >= (3, 5), whole("model", zipped=False)),
            "shards": (VERSION >= (3, 10), in_halves("json", "model.weights.json", max_shard_size=2e-7)),
        }
    ),
)
FOR_MODELS.pop("signature", None)
