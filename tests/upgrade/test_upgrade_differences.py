"""What has one name in Keras 2 and Keras 3, and two meanings."""

import pytest
import support
import tensorflow as tf
import tf_keras
from keras_models import Draw, functional
from upgraded import assert_close, outputs_of, save, through_file

layers = tf_keras.layers
WORDS = Draw("words").tokens(4, 5, 3)[1:]


def assert_file_is_alike(build, x, folder, **options):
    model = Draw("weights").randomise(functional(tf_keras, build, x))
    new = through_file(save(model, folder, "h5"), folder, **options)
    assert_close(outputs_of(new, x), outputs_of(model, x))


def sentences(words):
    return layers.TimeDistributed(layers.GRU(2))(layers.Embedding(6, 2, mask_zero=True)(words))


def embedded_by_step(words):
    return layers.TimeDistributed(layers.Embedding(6, 2, mask_zero=True))(words)


@pytest.mark.parametrize(
    "build",
    [
        lambda words: layers.GRU(2, name="reader")(sentences(words)),
        lambda words: layers.TimeDistributed(layers.GRU(2, name="reader"))(embedded_by_step(words)),
        lambda words: layers.GroupNormalization(1, name="reader")(words * 1, mask=words > 0),
    ],
    ids=["reduced by step", "made by step", "group norm"],
)
def test_a_mask_that_keras_3_would_lose_is_refused(build, tmp_path):
    path = save(functional(tf_keras, build, WORDS.astype("float32")), tmp_path, "h5")
    message = support.refusal(path, tmp_path / "new.keras")
    assert "mask" in message
    assert "reader" in message


def test_such_a_mask_does_no_harm_if_nothing_reads_it(tmp_path):
    assert_file_is_alike(lambda x: [layers.Dense(2)(sentences(x)), embedded_by_step(x)], WORDS, tmp_path)


def test_integer_images_are_not_rounded(tmp_path):
    def build(x):
        return [
            layers.Resizing(7, 3)(x),
            layers.Resizing(7, 3)(x[:, 1:]),
            layers.UpSampling2D(interpolation="bilinear")(x),
            tf.image.resize(x, (7, 3)),
        ]

    assert_file_is_alike(build, Draw("images").numpy.integers(0, 256, (2, 5, 6, 3), "uint8"), tmp_path)


def test_the_mean_of_integers_is_an_integer(tmp_path):
    assert_file_is_alike(lambda x: [tf.reduce_mean(x, 1), tf.reduce_mean(2 - x, 1)], WORDS, tmp_path)


def test_a_cast_that_changes_nothing_keeps_the_mask(tmp_path):
    def build(tokens):
        masked, bare = (layers.Embedding(6, 2, mask_zero=masks)(tokens) for masks in (True, False))
        sequences = [layers.Add()([tf.cast(masked, "float32"), bare]), tf.convert_to_tensor(masked)]
        return [layers.GRU(2)(sequence) for sequence in sequences]

    assert_file_is_alike(build, WORDS[..., 0], tmp_path, needs_unmoor=True)


def test_boundaries_that_only_keras_2_can_work_out(tmp_path):
    x, layer = Draw("bins").floats(9, 2), layers.Discretization(num_bins=3)
    layer.adapt(x)
    path = save(functional(tf_keras, layer, x), tmp_path, "keras")
    assert "learnt with adapt()" in support.refusal(path, tmp_path / "new.keras")


def test_an_activation_with_a_name_that_keras_3_has_taken(tmp_path):
    def hard_swish(x):
        return x * tf_keras.activations.hard_sigmoid(x)

    x = Draw("own").floats(2, 3)
    model = functional(tf_keras, layers.Dense(2, activation=hard_swish), x)
    path = save(model, tmp_path, "h5")
    assert "custom-code" in support.refusal(path, tmp_path / "model.onnx")
    assert "custom-code" in support.unmoor("convert", path, "-o", tmp_path / "new.keras").stderr
