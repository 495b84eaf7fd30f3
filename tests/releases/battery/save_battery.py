"""Runs the battery in the installed release, and saves it in each way. Usage: FOLDER [PACK ...]"""

import json
import shutil
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf
from library import IS_EAGER, IS_KERAS_1, IS_KERAS_3, keras
from packs import ARRAYS, arrays_of, floats
from save_recording import save_recording
from ways import FOR_MODELS, FOR_PACKS

if IS_KERAS_1:
    from probes_keras_1 import MODELS, PACKS
else:
    from probes import MODELS, PACKS

# What this release could not build, run or save, with its reason.
LEFT_OUT = {}
# These take their weights from data, or compute them.
NOT_DRAWN = ("Normalization", "STFTSpectrogram", "TextVectorization", "Discretization")


def attempt(what, action, *args):
    try:
        return action(*args)
    except Exception as error:
        LEFT_OUT[what] = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return None


def draw_weights(model):
    seen, pairs = Counter(), {}
    for layer in model.layers:
        for weight in [] if type(layer).__name__ in NOT_DRAWN else layer.weights:
            if "float" in str(getattr(weight, "dtype", "")):
                shape = tuple(int(size) for size in weight.shape)
                seen[shape] += 1
                values = floats(f"{shape} {seen[shape]}", *shape) / 2
                is_variance = "variance" in weight.name or "running_std" in weight.name
                pairs[id(weight)] = weight, np.abs(values) + 0.25 if is_variance else values
    if IS_EAGER:
        for weight, values in pairs.values():
            weight.assign(values)
    else:
        keras.backend.batch_set_value(list(pairs.values()))


def as_list(tensors):
    return list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]


def alone_or_listed(tensors):
    return tensors if len(tensors) > 1 else tensors[0]


def predict(model, arrays):
    if not IS_EAGER:
        return as_list(model.predict(alone_or_listed(arrays)))
    outputs = model(alone_or_listed([tf.constant(array) for array in arrays]), training=False)
    return [np.asarray(output) for output in as_list(outputs)]


def predict_rows(model, arrays):
    rows = [predict(model, [array[at : at + 1] for array in arrays]) for at in range(len(arrays[0]))]
    return [np.concatenate(parts) for parts in zip(*rows)]


def placeholder(name):
    dtype = "string" if ARRAYS[name].dtype == object else ARRAYS[name].dtype.name
    return keras.layers.Input(ARRAYS[name].shape[1:], dtype=dtype, name=name)


class Pack:
    def __init__(self, name):
        self.name, self.probes = name, PACKS[name]
        self.inputs = {array: placeholder(array) for array in self.arrays_for(self.probes)}
        built = {probe: attempt(f"{name}/{probe}", self.build, probe) for probe in self.probes}
        self.outputs = {probe: tensors for probe, tensors in built.items() if tensors}

    def arrays_for(self, probes):
        return sorted({array for probe in probes for array in arrays_of(self.probes[probe])})

    def build(self, probe):
        function = self.probes[probe]
        return as_list(function(*(self.inputs[array] for array in arrays_of(function))))

    def run(self, probes):
        """The model of these probes, with its inputs and its results."""
        names = self.arrays_for(probes)
        inputs = [self.inputs[name] for name in names]
        outputs = [tensor for probe in probes for tensor in self.outputs[probe]]
        model = keras.models.Model(alone_or_listed(inputs), alone_or_listed(outputs))
        draw_weights(model)
        arrays = [ARRAYS[name] for name in names]
        # Before Keras 3.12, Attention takes a mask only for a batch of one.
        by_rows = IS_KERAS_3 and self.name == "attention"
        return model, arrays, (predict_rows if by_rows else predict)(model, arrays)

    def record(self, root):
        probes = list(self.outputs)
        ran = probes and attempt(self.name, self.run, probes)
        if probes and not ran:
            del LEFT_OUT[self.name]
            probes = [probe for probe in probes if attempt(f"{self.name}/{probe}", self.run, [probe])]
            ran = probes and self.run(probes)
        if ran:
            names = [f"{probe}[{at}]" for probe in probes for at in range(len(self.outputs[probe]))]
            save(root, self.name, FOR_PACKS, names, *ran)


def record_model(root, name):
    build, array = MODELS[name]
    model, arrays = build(), [ARRAYS[array]]
    draw_weights(model)
    if name == "classifier":
        model.compile(optimizer="adam", loss="categorical_crossentropy", metrics=["accuracy"])
        model.train_on_batch(arrays[0], np.eye(2, dtype="float32")[[0, 1, 1]])
    save(root, name, FOR_MODELS, [name], model, arrays, predict(model, arrays))


def save(root, case, ways, names, model, arrays, results):
    for way, write in ways.items():
        folder = root / f"{case}-{way}"
        folder.mkdir()
        saved = attempt(folder.name, write, model, folder)
        if saved:
            save_recording(saved[0], case, [tf], arrays, results, saved[1], way=way, names=names)
        else:
            shutil.rmtree(folder)


def main(root, *chosen):
    warnings.simplefilter("ignore")
    tf.get_logger().setLevel("ERROR")
    for name in chosen or [*PACKS, *MODELS]:
        keras.backend.clear_session()
        if name in PACKS:
            Pack(name).record(Path(root))
        elif name in MODELS:
            record_model(Path(root), name)
    Path(root, "left_out.json").write_text(json.dumps(LEFT_OUT, indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
