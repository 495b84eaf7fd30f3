"""Random ops cannot give TensorFlow's numbers, so their distributions are compared."""

import numpy as np
import pytest
import tensorflow as tf
from support import convert, refusal
from tf_models import ops_in, save, spec

raw = tf.raw_ops
DRAWS = {
    "RandomUniform": lambda n: raw.RandomUniform(shape=[n], dtype=tf.float32),
    "RandomStandardNormal": lambda n: raw.RandomStandardNormal(shape=[n], dtype=tf.float32),
    "RandomUniformInt": lambda n: raw.RandomUniformInt(shape=[n], minval=-2, maxval=3),
    "Multinomial": lambda n: raw.Multinomial(logits=[[0.0, 1.5, -1.0]], num_samples=n)[0],
    "RandomShuffle": lambda n: raw.RandomShuffle(value=tf.range(2 * n) % 7 * (tf.range(2 * n) // n))[:n],
}


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("op", DRAWS)
def test_the_distribution_is_tensorflows(op, opset, tmp_path):
    model = save(tmp_path / "model", lambda n: DRAWS[op](n), spec("n", dtype=tf.int32))
    assert op in ops_in(model)
    converted = convert(model, tmp_path / "m.onnx", "--opset", opset)
    assert "[random-output]" in converted.messages
    got, want = converted(np.int32(50_000))[0], DRAWS[op](50_000).numpy()
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    # Over six standard errors, so chance alone never fails it.
    for level in np.quantile(want, [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]):
        assert abs((got <= level).mean() - (want <= level).mean()) < 0.02


def test_two_draws_stay_two_and_a_fixed_seed_is_refused(tmp_path):
    model = save(tmp_path / "two", lambda x: tf.random.normal([9]) - tf.random.normal([9]) + x, spec("x"))
    assert convert(model, tmp_path / "m.onnx")(np.float32(0))[0].any()
    model = save(tmp_path / "fixed", lambda x: x + tf.random.stateless_normal([2], [1, 2]), spec("x"))
    assert "seed" in refusal(model, tmp_path / "m.onnx")
