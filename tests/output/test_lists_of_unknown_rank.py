"""A list that does not state the rank of its elements, as the recurrent layers of standalone Keras make."""

import numpy as np
import pytest
import tensorflow as tf
from support import assert_same, convert
from tf_models import save, spec


def row_of_a_filled_list(x, position):
    def write(step, rows):
        return step + 1, tf.raw_ops.TensorListSetItem(input_handle=rows, index=2 - step, item=x[step])

    empty = tf.raw_ops.TensorListReserve(element_shape=-1, num_elements=3, element_dtype=tf.float32)
    _, rows = tf.while_loop(lambda step, _: step < 3, write, (0, empty))
    row = tf.raw_ops.TensorListGetItem(
        input_handle=rows, index=position, element_shape=-1, element_dtype=tf.float32
    )
    return tf.ensure_shape(row, [None, 4]) @ tf.reshape(tf.range(8.0), [4, 2]) + [1.0, 2.0]


@pytest.mark.parametrize("opset", [13, 17, 21])
def test_an_element_read_after_the_loop_passes_the_checker(opset, tmp_path):
    specs = spec("x", 3, None, 4), spec("position", dtype=tf.int32)
    model = save(tmp_path / "model", row_of_a_filled_list, *specs)
    x = np.random.default_rng(0).normal(size=(3, 5, 4)).astype("float32")
    [got] = convert(model, tmp_path / "model.onnx", "--opset", opset)(x=x, position=np.int32(2))
    assert_same(got, row_of_a_filled_list(x, 2).numpy())
