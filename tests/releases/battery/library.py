"""The Keras that is being recorded, which the variable KERAS_MODULE names."""

import importlib
import os
import re

import tensorflow as tf


def numbers(version):
    return tuple(int(number) for number in re.findall("[0-9]+", version)[:2])


MODULE = os.environ["KERAS_MODULE"]
keras = tf.keras if MODULE == "tensorflow.keras" else importlib.import_module(MODULE)
TENSORFLOW = numbers(tf.__version__)
VERSION = TENSORFLOW if MODULE == "tensorflow.keras" else numbers(keras.__version__)
IS_KERAS_3 = VERSION >= (3, 0)
IS_STANDALONE = MODULE == "keras" and not IS_KERAS_3
IS_KERAS_1 = IS_STANDALONE and VERSION < (2, 0)
IS_EAGER = TENSORFLOW >= (2, 0) and not IS_STANDALONE


def layer(name):
    """A class of layer, also while it was experimental."""
    experimental = getattr(keras.layers, "experimental", None)
    for module in (experimental, getattr(experimental, "preprocessing", None)):
        if not hasattr(keras.layers, name) and hasattr(module, name):
            return getattr(module, name)
    return getattr(keras.layers, name)
