"""One model of each family in keras.applications."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_models import Draw, save
from support import convert
from tiers import with_mark

# With the side of the images that each is given.
MODELS = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "VGG16": 32,
    "VGG19": 32,
    "Xception": 71,
}


def test_each_family_has_a_model():
    def families(names):
        return {getattr(keras.applications, name).__module__ for name in names}

    assert families(MODELS) == families(name for name in dir(keras.applications) if name[0].isupper())


def calibrate(model, images):
    """With fresh weights the signal dies out. Batch norm takes the statistics of these images instead."""
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
        elif type(layer).__name__ == "LayerScale":
            layer.gamma.assign(tf.fill(layer.gamma.shape, 0.5))
    model(images, training=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", with_mark(pytest.mark.exhaustive, MODELS, but=["MobileNetV3Small"]))
def test_application(name, tmp_path):
    side = MODELS[name]
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(side, side, 3))
    images = Draw(name).numpy.uniform(0, 255, (16, side, side, 3)).astype("float32")
    calibrate(model, images)
    path = save(model, tmp_path / "model.keras")
    got, want = (
        convert(path, tmp_path / "model.onnx")(images[:2])[0],
        np.asarray(model(images[:2], training=False)),
    )
    for file in tmp_path.iterdir():
        file.unlink()
    spread = np.abs(want[0] - want[1]).max()
    assert spread > 0.01 * np.abs(want).max()
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3 * spread)
