"""TextVectorization."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_models import assert_converts, both_libraries, functional, predictions, save
from support import assert_same, convert, refusal, unmoor

CORPUS = ["The oak, the elm; the ASH!", "It's a café\tin L'Été", "a well-known (old) oak", "the oak"]
TEXTS = np.array(
    [*CORPUS, "", " ?! ", "an  unknown\nOak... the_oak", "t!h\"e# $o%a&k'()*+,-./:;<=>?@[\\]^_`{|}~ É"],
    object,
)
SETTINGS = [
    {},
    {"output_sequence_length": 4, "max_tokens": 7},
    {"output_sequence_length": 20, "ngrams": (3, 1), "standardize": "lower"},
    {"standardize": None, "vocabulary": ["oak", "The", "ASH!"]},
    {"output_mode": "multi_hot", "ngrams": 2, "standardize": "strip_punctuation"},
    {"output_mode": "count", "max_tokens": 30, "pad_to_max_tokens": True},
    {"output_mode": "tf_idf", "ngrams": 2},
    {"output_mode": "tf_idf", "vocabulary": ["oak", "the"], "idf_weights": [0.5, 2.0]},
    {"split": None},
]


def adapted(k, **settings):
    layer = k.layers.TextVectorization(**settings)
    if "vocabulary" not in settings:
        layer.adapt(tf.constant(CORPUS))
    return layer


@both_libraries
@pytest.mark.parametrize(
    "shape", [(-1,), pytest.param((-1, 1), marks=pytest.mark.slow)], ids=["vector", "column"]
)
def test_settings(k, shape, tmp_path):
    texts = TEXTS.reshape(shape)
    model = functional(k, lambda x: [adapted(k, **settings)(x) for settings in SETTINGS], texts)
    for batch in (texts, texts[4:6], texts[3:4]):
        assert_converts(model, tmp_path / "model.keras", batch)


@both_libraries
def test_text_that_is_split_already(k, tmp_path):
    texts, settings = TEXTS.reshape(2, 4), [{"output_sequence_length": 6}, {"output_mode": "count"}]
    model = functional(k, lambda x: [adapted(k, split=None, **more)(x) for more in settings], texts)
    assert_converts(model, tmp_path / "model.keras", texts)


def test_a_classifier_in_every_format(tmp_path):
    layers = keras.layers
    stages = [adapted(keras), layers.Embedding(20, 3, mask_zero=True), layers.GlobalAveragePooling1D()]
    model, texts = keras.Sequential([keras.Input((), dtype="string", name="text"), *stages]), TEXTS[:4]
    (want,) = predictions(model, texts)
    assert_converts(model, tmp_path / "model.keras", texts)
    model.export(tmp_path / "exported", verbose=False)
    assert_same(convert(tmp_path / "exported", tmp_path / "exported.onnx")(texts)[0], want)
    result = unmoor("convert", tmp_path / "model.keras", "-o", tmp_path / "saved", "--to", "saved-model")
    assert result.returncode == 0, result.stderr
    saved = tf.saved_model.load(tmp_path / "saved")
    (got,) = saved.signatures["serving_default"](text=tf.constant(texts)).values()
    assert_same(got, want)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"standardize": lambda text: text}, "the standardize of 'text_vectorization"),
        ({"split": "character"}, "into characters"),
        ({"split": None, "ngrams": 2}, "n-grams"),
        ({"ragged": True}, "ragged=true"),
    ],
    ids=["function", "characters", "unsplit n-grams", "ragged"],
)
def test_refused_settings(settings, words, tmp_path):
    model = functional(keras, adapted(keras, vocabulary=["a"], **settings), TEXTS[:, None])
    assert words in refusal(save(model, tmp_path / "model.keras"), tmp_path / "model.onnx")
