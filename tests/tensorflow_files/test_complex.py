"""Complex numbers at the ends of their range."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert
from tf_models import graph_file, v1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_magnitude_and_quotient_neither_overflow_nor_vanish(dtype, tmp_path):
    large, small = np.finfo(dtype).max / 8, np.finfo(dtype).tiny * 8
    real = dtype([3 * large, -3 * small, 3, large, 0, np.inf, np.nan, 1])
    imaginary = dtype([4 * large, 4 * small, -4, 1, 0, 1, 1, np.nan])
    with graph_file(tmp_path / "m.pb") as graph:
        parts = [v1.placeholder(dtype, [None]) for _ in range(2)]
        z = tf.complex(*parts)
        outputs = [tf.abs(z), tf.math.real(tf.math.conj(z[:4]) / z[:4])]
    wanted = v1.Session(graph=graph).run(outputs, dict(zip(parts, (real, imaginary), strict=True)))
    converted = convert(tmp_path / "m.pb", tmp_path / "m.onnx")
    for got, want in zip(converted(real, imaginary), wanted, strict=True):
        assert_same(got, want, atol=0)
