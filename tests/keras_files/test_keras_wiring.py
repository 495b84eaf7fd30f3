"""Models as wholes: nesting, sharing, masks, states, op layers, names and options."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras_models import Draw, assert_converts, both_formats, both_libraries, functional, predictions, save
from support import assert_same, convert, refusal


@pytest.fixture
def d(request):
    return Draw(request.node.name)


@both_libraries
@both_formats
def test_nested_shared_and_frozen_layers(k, suffix, d, tmp_path):
    layers, x, y = k.layers, d.floats(2, 4), d.floats(2, 4)
    shared = layers.Dense(4)
    block = k.Sequential(
        [
            k.Input((4,)),
            layers.BatchNormalization(),
            layers.Dense(4),
            layers.BatchNormalization(),
            layers.Dense(4),
        ]
    )
    block.layers[1].trainable = False
    inner = functional(k, lambda a, b: [block(shared(a)), layers.Dense(4)(shared(b))], x, y)

    def build(a, b):
        # Keras 2 garbles the wiring in HDF5 if a layer is shared across models.
        first, second = inner([a if (k, suffix) == (tf_keras, ".h5") else shared(a), b])
        third, fourth = inner([second, first])
        return [layers.Dense(4)(third), fourth, first]

    assert_converts(d.randomise(functional(k, build, x, y)), tmp_path / f"model{suffix}", x, y)


@both_libraries
@both_formats
def test_a_frozen_base_with_its_top_thawed(k, suffix, d, tmp_path):
    layers, x = k.layers, d.floats(2, 4)
    base = k.Sequential(
        [k.Input((4,)), *(cls() for cls in [layers.BatchNormalization, lambda: layers.Dense(4)] * 2)]
    )
    base.trainable = False
    base.layers[-1].trainable = True
    assert_converts(d.randomise(functional(k, base, x)), tmp_path / f"model{suffix}", x)


@both_libraries
@both_formats
def test_a_sequential_that_was_built_by_its_first_call(k, suffix, d, tmp_path):
    model, x = k.Sequential([k.layers.Dense(3), k.layers.Dense(2)]), d.floats(2, 4)
    model(x)
    assert_converts(d.randomise(model), tmp_path / f"model{suffix}", x)


@both_libraries
@both_formats
def test_masks_travel_as_in_keras(k, suffix, d, tmp_path):
    layers, tokens, others = k.layers, d.tokens(4, 5)[1:], d.tokens(4, 5)[1:]

    def build(a, b):
        embed = layers.Embedding(6, 4, mask_zero=True)
        x, y, bare = embed(a), embed(b), layers.Embedding(6, 4)(a)
        merges = [layers.Add, layers.Multiply, layers.Maximum, layers.Average, layers.Concatenate]
        sequences = [merge()([x, other]) for merge in merges for other in (y, bare)]
        sequences += [
            layer(x)
            for layer in (
                layers.Dense(3),
                layers.Conv1D(3, 1),
                layers.LayerNormalization(),
                layers.Dropout(0.5),
                layers.TimeDistributed(layers.Dense(3)),
                layers.GRU(3, return_sequences=True),
                layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
                k.Sequential([layers.Dense(2)]),
            )
        ]
        return [layers.GlobalAveragePooling1D()(sequence) for sequence in [*sequences, x * 2]]

    model = d.randomise(functional(k, build, tokens, others, open_axes=(0, 1)))
    assert_converts(model, tmp_path / f"model{suffix}", tokens, others)


@both_libraries
@both_formats
def test_an_encoder_hands_its_states_to_a_decoder(k, suffix, d, tmp_path):
    layers, x, y = k.layers, d.floats(2, 5, 3), d.floats(2, 4, 3)

    def build(source, target):
        _, *states = layers.Bidirectional(layers.LSTM(2, return_state=True))(source)
        decoder = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
        return [decoder(target, initial_state=states), layers.GRU(2)(target, initial_state=states[0])]

    model = d.randomise(functional(k, build, x, y, open_axes=(0, 1)))
    converted = assert_converts(model, tmp_path / f"model{suffix}", x, y)
    assert "Loop" not in converted.ops


@both_libraries
@both_formats
def test_states_become_inputs_and_outputs(k, suffix, d, tmp_path):
    model = k.Sequential(
        [k.Input((3, 4), batch_size=2, name="x"), k.layers.LSTM(5, stateful=True, name="memory")]
    )
    converted = convert(save(d.randomise(model), tmp_path / f"model{suffix}"), tmp_path / "model.onnx")
    assert converted.inputs == ["x", "memory/state_0", "memory/state_1"]
    assert converted.outputs == ["memory", "memory/state_0/updated", "memory/state_1/updated"]
    assert "state-inputs" in converted.messages
    states = [np.array(state) for state in model.layers[0].states]
    for x in d.floats(3, 2, 3, 4):
        y, *states = converted(x, *states)
        assert_same(y, predictions(model, x)[0])


@both_libraries
def test_channels_first_is_channels_last_transposed(k, d, tmp_path):
    """TensorFlow cannot run most of these channels-first on a CPU."""

    def network(data_format, shape):
        layers, options = k.layers, {"data_format": data_format}
        return k.Sequential(
            [
                k.Input(shape),
                layers.ConvLSTM2D(3, 2, padding="same", **options),
                layers.Conv2D(4, 3, strides=2, padding="same", **options),
                layers.SeparableConv2D(3, 2, **options),
                layers.Conv2DTranspose(2, 3, strides=2, padding="same", **options),
                layers.AveragePooling2D(2, **options),
                layers.Flatten(**options),
            ]
        )

    last, first = (
        d.randomise(network("channels_last", (None, 7, 9, 3))),
        network("channels_first", (None, 3, 7, 9)),
    )
    first.set_weights(last.get_weights())
    x = d.floats(2, 2, 7, 9, 3)
    converted = convert(save(first, tmp_path / "model.keras"), tmp_path / "model.onnx")
    assert_same(converted(np.moveaxis(x, -1, 2))[0], predictions(last, x)[0])


@both_libraries
def test_attention_over_images_and_under_a_given_mask(k, d, tmp_path):
    x, mask = d.floats(2, 3, 4, 5), d.floats(2, 3, 3) > 0

    def build(x, mask):
        attend, rows = k.layers.MultiHeadAttention, k.layers.Reshape((3, 20))(x)
        return [
            attend(2, 3)(x, x),
            attend(2, 3, attention_axes=2)(x, x),
            attend(2, 3)(rows, rows, rows * 2, attention_mask=mask),
        ]

    assert_converts(d.randomise(functional(k, build, x, mask)), tmp_path / "model.keras", x, mask, atol=1e-4)


@both_libraries
@pytest.mark.parametrize("policy", ["mixed_float16", "float16", "bfloat16"])
def test_half_precision_is_computed_in_float32(k, policy, d, tmp_path):
    model, x = d.randomise(k.Sequential([k.Input((4,)), k.layers.Dense(3, dtype=policy)])), d.floats(2, 4)
    converted = convert(save(model, tmp_path / "model.keras"), tmp_path / "model.onnx")
    kernel, bias = (weight.astype("float32") for weight in model.get_weights())
    assert_same(converted(x)[0], x @ kernel + bias)
    assert "precision" in converted.messages


@both_libraries
def test_double_precision_is_kept(k, d, tmp_path):
    x = d.floats(2, 3, 4).astype("float64")
    model = functional(
        k, lambda x: k.layers.Dense(2, dtype="float64")(k.layers.GRU(3, dtype="float64")(x)), x
    )
    assert_converts(d.randomise(model), tmp_path / "model.keras", x)


@both_libraries
def test_adapted_vocabularies(k, tmp_path):
    words = np.array([["a", "b", "b"], ["c", "b", "c"]], object)
    lookups = [k.layers.StringLookup(mask_token=""), k.layers.StringLookup(output_mode="tf_idf")]
    for lookup in lookups:
        lookup.adapt(tf.constant(words))
    words[0, 0] = "new"
    assert_converts(
        functional(k, lambda x: [lookup(x) for lookup in lookups], words), tmp_path / "model.keras", words
    )


@both_formats
def test_tensorflow_functions_as_layers(suffix, d, tmp_path):
    def build(x):
        size = tf.shape(x)
        return [
            1 - x / 2 + x**2, -tf.abs(x) % 3, x[:, 1:, ::-1],
            x[..., None, 0] if suffix == ".h5" else x[:, None, 0], x[:, : size[1] - 1],
            tf.reshape(x, [size[0], -1]), tf.concat([x, x * 2], 1), tf.stack([x, x], axis=-1),
            tf.transpose(x, [0, 2, 1]), *tf.split(x, 2, axis=2), *tf.split(x, [1, -1], 1),
            *tf.unstack(x, axis=1), tf.squeeze(tf.expand_dims(x, 1), 1),
            tf.reduce_sum(x, [1, 2], keepdims=True), tf.reduce_max(x, axis=1), tf.math.reduce_std(x, -1),
            tf.argmax(x, -1), tf.matmul(x, x, transpose_b=True), tf.where(x > 0, x, 0.5),
            tf.clip_by_value(x, -0.5, 1), tf.cast(x, tf.int32), tf.nn.relu6(x), tf.nn.leaky_relu(x, 0.1),
            tf.nn.gelu(x, approximate=True), tf.nn.softmax(x, 1), tf.sigmoid(x),
            tf.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2), tf.tile(x, [1, 2, 1]),
            tf.gather(x, [2, 0], axis=1), tf.math.l2_normalize(x, -1), tf.cumsum(x, 1, reverse=True),
            tf.ones_like(x), tf.math.log1p(tf.exp(x)), tf.image.resize(tf.expand_dims(x, 3), (5, 7)),
            tf.add_n([x, x, x]), tf.norm(x, axis=-1), tf.range(size[0]), tf.slice(x, [0, 1, 0], [-1, 2, 3]),
            tf.compat.v1.image.resize_bilinear(tf.expand_dims(x, 3), (5, 7), True),
            x + np.arange(4, dtype="float32"),
        ]  # fmt: skip

    x = d.floats(2, 3, 4)
    assert_converts(functional(tf_keras, build, x), tmp_path / f"model{suffix}", x)


@both_formats
def test_keras_ops_as_layers(suffix, d, tmp_path):
    def build(x):
        ops = keras.ops
        return [
            1 - x / 2 + x**2, -ops.abs(x) % 3, x[:, 1:, ::-1], x[..., None, 0], ops.reshape(x, (-1, 12)),
            ops.concatenate([x, x * 2], 1), ops.stack([x, x], -1), ops.transpose(x, (0, 2, 1)),
            ops.swapaxes(x, 1, 2), *ops.split(x, 2, axis=2), *ops.split(x, [1], 1),
            ops.squeeze(ops.expand_dims(x, 1), 1), ops.flip(x, 1), ops.sum(x, (1, 2), keepdims=True),
            ops.max(x, axis=1), ops.std(x, -1), ops.argmax(x, -1), ops.any(x > 1, -1),
            x @ ops.moveaxis(x, 1, 2), ops.where(x > 0, x, 0.5), ops.clip(x, -0.5, 1),
            ops.cast(x, "int32") * 0.5, ops.relu6(x), ops.leaky_relu(x, 0.1), ops.gelu(x), ops.softmax(x, 1),
            ops.hard_sigmoid(x), ops.silu(x), ops.pad(x, [[0, 0], [1, 0], [0, 2]], constant_values=2),
            ops.tile(x, [2, 1]), ops.repeat(x, 2, 1), ops.take(x, [2, 0], axis=1), ops.normalize(x),
            ops.cumsum(x, 1), ops.ones_like(x), ops.logsumexp(x, 1), ops.norm(x, axis=1),
            ops.einsum("bij,bkj->bik", x, x), ops.image.resize(x[..., None], (5, 7)),
            x + np.arange(4, dtype="float32"),
        ]  # fmt: skip

    x = d.floats(2, 3, 4)
    assert_converts(functional(keras, build, x), tmp_path / f"model{suffix}", x)


def test_keras_ops_on_narrow_integers(d, tmp_path):
    def build(x):
        ops, is_high = keras.ops, x > 197
        return [
            ops.sum(x, 1), ops.prod(x, 1), ops.sum(is_high), ops.prod(is_high, 1), ops.cumsum(is_high, 1),
            ops.square(is_high), x * -ops.cast(is_high, "int8"),
        ]  # fmt: skip

    x = (200 - d.tokens(2, 3, 4)).astype("uint8")
    assert_converts(functional(keras, build, x), tmp_path / "model.keras", x)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: keras.ops.select([x > 0], [x], [1.0]), "applies Select"),
        (lambda x: keras.ops.image.resize(keras.ops.cast(x, "uint8"), (5, 7)), "resizes integers"),
    ],
    ids=["select", "resize"],
)
def test_keras_ops_that_differ_from_tensorflows(build, words, d, tmp_path):
    path = save(functional(keras, build, d.floats(2, 3, 4, 1)), tmp_path / "model.keras")
    assert words in refusal(path, tmp_path / "model.onnx")


def test_a_cast_to_half_precision_is_told_of(d, tmp_path):
    model = functional(tf_keras, lambda x: tf.cast(tf.cast(x, "float16"), "float32") + 1, d.floats(2, 3))
    assert "precision" in convert(save(model, tmp_path / "model.h5"), tmp_path / "model.onnx").messages


def test_training_mode_that_keras_2_keeps_when_it_predicts(d, tmp_path):
    x = d.floats(5, 3)
    model = d.randomise(
        functional(tf_keras, lambda x: tf_keras.layers.BatchNormalization()(x, training=True), x)
    )
    assert "training-mode" in assert_converts(model, tmp_path / "norm.h5", x).messages
    model = functional(tf_keras, lambda x: tf_keras.layers.Dropout(0.5)(x, training=True), x)
    assert "training-mode" in refusal(save(model, tmp_path / "dropout.h5"), tmp_path / "dropout.onnx")


@pytest.fixture
def two_headed(d, tmp_path):
    b, a = keras.Input((None, 3), name="b"), keras.Input((3,), name="a")
    hidden = keras.layers.Dense(2, name="hidden")(b)
    model = keras.Model([b, a], [keras.layers.Dense(1, name="z")(hidden), keras.layers.Dense(1, name="y")(a)])
    return d.randomise(model), save(model, tmp_path / "model.keras")


def test_names_and_their_order_are_kept(two_headed, tmp_path):
    converted = convert(two_headed[1], tmp_path / "model.onnx")
    assert (converted.inputs, converted.outputs) == (["b", "a"], ["z", "y"])
    assert "hidden/kernel" in {weight.name for weight in converted.proto.graph.initializer}


def test_a_layer_can_be_the_output_and_an_input_can_be_given_a_shape(two_headed, d, tmp_path):
    model, path = two_headed
    converted = convert(path, tmp_path / "model.onnx", "--outputs", "hidden", "--inputs", "b[1,5,3]")
    assert (converted.inputs, converted.outputs) == (["b"], ["hidden"])
    assert [dim.dim_value for dim in converted.proto.graph.input[0].type.tensor_type.shape.dim] == [1, 5, 3]
    x = d.floats(1, 5, 3)
    assert_same(converted(x)[0], model.get_layer("hidden")(x))


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["--outputs", "hiden"], "'hidden'?"),
        (["--inputs", "c"], "unknown-name"),
        (["--inputs", "a[1,2,3]"], "invalid-option"),
        (["--inputs", "a[1,7]"], "invalid-option"),
        (["--signature_def", "serving_default"], "--signature_def"),
        (["--activation", "relu"], "unsupported-option"),
    ],
)
def test_options_that_cannot_apply(two_headed, args, expected, tmp_path):
    assert expected in refusal(two_headed[1], tmp_path / "model.onnx", *args)


@both_libraries
def test_images_of_any_size(k, d, tmp_path):
    layers = k.layers
    stages = [
        layers.Conv2D(2, 3, 2, "same"),
        layers.Conv2D(2, 1, 3, "same"),
        layers.Conv2DTranspose(2, 3, 2, "same"),
        layers.Conv2DTranspose(2, 2, 3),
        layers.MaxPooling2D(3, 2, "same"),
        layers.AveragePooling2D(2, 3, "same"),
        layers.UpSampling2D(3),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.Cropping2D(1),
        layers.Resizing(5, 4, crop_to_aspect_ratio=True),
        layers.CenterCrop(4, 5),
        layers.GroupNormalization(2),
        layers.Flatten(),
        layers.Reshape((-1, 2)),
        layers.TimeDistributed(layers.Conv1D(2, 2)),
    ]
    x = d.floats(2, 7, 8, 4)
    model = d.randomise(functional(k, lambda x: [stage(x) for stage in stages], x, open_axes=(0, 1, 2)))
    for images in (x, d.floats(1, 10, 5, 4)):
        assert_converts(model, tmp_path / "model.keras", images)
