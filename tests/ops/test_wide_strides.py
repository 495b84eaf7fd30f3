"""3D windows far below their stride. TensorFlow's own CPU kernels shift them, so XLA is the oracle."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert
from tf_models import save, spec

SIZE, STRIDES = [1, 2, 1], [3, 4, 2]
KERNEL = np.random.default_rng(0).normal(size=(*SIZE, 2, 3)).astype("float32")
OPS = {
    "max_pool": lambda x: tf.nn.max_pool3d(x, SIZE, STRIDES, "SAME"),
    "average_pool": lambda x: tf.nn.avg_pool3d(x, SIZE, STRIDES, "SAME"),
    "convolution": lambda x: tf.nn.conv3d(x, KERNEL, [1, *STRIDES, 1], "SAME"),
}


@pytest.mark.parametrize("name", OPS)
def test_the_first_window_starts_at_the_first_element(name, tmp_path):
    x = np.random.default_rng(1).normal(size=(1, 9, 8, 4, 2)).astype("float32")
    model = save(tmp_path / "model", OPS[name], spec("x", *x.shape))
    [got] = convert(model, tmp_path / "model.onnx")(x)
    assert_same(got, tf.function(OPS[name], jit_compile=True)(x).numpy())
