"""A ragged input becomes its values and its row splits."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_same, convert, refusal
from tf_keras import layers

ROWS = tf.ragged.constant([[3, 1, 4], [0], [5, 0, 2, 6, 5]], tf.int32)
ENDINGS = {
    "mean": lambda: [layers.Dense(3, "tanh"), layers.Dropout(0.5), layers.GlobalAveragePooling1D()],
    "stacked": lambda: [layers.GRU(3, return_sequences=True), layers.LSTM(2)],
    "both ways": lambda: [layers.Bidirectional(layers.LSTM(2, return_sequences=True)), layers.SimpleRNN(2)],
    "backwards": lambda: [layers.Bidirectional(layers.GRU(2)), layers.Dense(1)],
}


def saved(ending, folder):
    tf_keras.utils.set_random_seed(0)
    words = tf_keras.Input([None], dtype="int32", ragged=True, name="words")
    model = tf_keras.Sequential([words, layers.Embedding(8, 4, "random_normal"), *ending])
    model.save(folder / "m.h5")
    return model, folder / "m.h5"


@pytest.mark.parametrize("name", ENDINGS)
def test_rows_of_several_lengths(name, tmp_path):
    model, path = saved(ENDINGS[name](), tmp_path)
    converted = convert(path, tmp_path / "m.onnx")
    assert converted.inputs == ["words", "words_1"]
    assert_same(converted(ROWS.values, ROWS.row_splits)[0], np.asarray(model(ROWS)))


@pytest.mark.parametrize(
    ("ending", "words"),
    [(layers.GlobalMaxPooling1D, "on a ragged tensor"), (lambda: layers.Dense(2), "this output is ragged")],
)
def test_what_padding_would_change_is_refused(ending, words, tmp_path):
    assert words in refusal(saved([ending()], tmp_path)[1], tmp_path / "m.onnx")
