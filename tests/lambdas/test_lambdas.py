"""The bytecode of Lambda layers is read, and never run."""

import base64
import json
import marshal

import h5py
import keras
import numpy as np
import pytest
import support
import tensorflow as tf
import tf_keras
from keras_models import assert_converts, both_formats, both_libraries, functional, predictions, save
from recordings import recorded
from support import assert_same, convert, inspect, refusal
from tf_keras import backend as K
from upgraded import assert_close, assert_upgrades, outputs_of, recording

import unmoor

CASES = recorded("lambdas_*")
X = np.linspace(-2, 3, 24, dtype="float32").reshape(2, 3, 4)
GAIN = 2.5
MEANS = [0.5, 1.0, 1.5, 2.0]


def model_of(function, k=tf_keras, x=X, **options):
    return functional(k, k.layers.Lambda(function, name="own", **options), x)


def with_options(path, **options):
    """Changes the config of the last layer in an HDF5 file."""
    with h5py.File(path, "a") as file:
        architecture = json.loads(file.attrs["model_config"])
        architecture["config"]["layers"][-1]["config"] |= options
        file.attrs["model_config"] = json.dumps(architecture)
    return path


def words(messages):
    return " ".join(messages.split())


@pytest.mark.parametrize("name", CASES)
def test_the_bytecode_of_each_python_gives_what_keras_gave(name, tmp_path):
    (case,) = CASES[name]
    converted = convert(case.model, tmp_path / "model.onnx")
    assert not converted.messages
    for layer, got, want in zip(converted.outputs, converted(*case.inputs), case.outputs, strict=True):
        assert got.shape == want.shape, layer
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, err_msg=layer)


@pytest.mark.parametrize("name", CASES)
def test_the_bytecode_of_each_python_loads_as_ops(name):
    (case,) = CASES[name]
    model = unmoor.load_model(case.model)
    assert not any(isinstance(layer, keras.layers.Lambda) for layer in model.layers)
    assert_close(outputs_of(model, *case.inputs), case.outputs)


def test_there_are_over_60_functions_for_each_of_12_pythons():
    cases = recorded("lambdas_keras2")
    assert len(cases) == 12
    assert len(inspect(cases["keras2-python-2.7"][0].model)["lambdas"]) > 60


@both_libraries
@both_formats
def test_a_lambda_between_layers_takes_every_route(k, suffix, tmp_path):
    layers = [
        k.layers.Lambda(lambda x: x / 255 - 0.5),
        k.layers.Dense(2),
        k.layers.Lambda(lambda x: x[:, -1]),
    ]
    model = k.Sequential([k.Input(X.shape[1:]), *layers])
    path = save(model, tmp_path / f"model{suffix}")
    assert_converts(model, path, X)
    loaded, _ = assert_upgrades(model, path, X)
    assert loaded.output_names == [layers[-1].name]
    unmoor.convert(path, tmp_path / "exported", to="saved-model")
    (got,) = tf.saved_model.load(tmp_path / "exported").signatures["serving_default"](tf.constant(X)).values()
    assert_same(got.numpy(), predictions(model, X)[0])


def test_a_lambda_that_is_shared_or_runs_on_each_step_is_upgraded(tmp_path):
    shared = tf_keras.layers.Lambda(lambda x: K.sum(x, axis=-1))
    on_steps = tf_keras.layers.TimeDistributed(tf_keras.layers.Lambda(lambda x: x[:, :2] * K.ndim(x)))
    model = functional(tf_keras, lambda x: [shared(shared(x)), on_steps(x)], X)
    assert_converts(model, tmp_path / "model.h5", X)
    assert_upgrades(model, tmp_path / "model.h5", X)


def test_a_function_of_a_library_is_known_by_its_name(tmp_path):
    x = X.reshape(1, 2, 4, 3)
    model = model_of(tf_keras.applications.vgg16.preprocess_input, tf_keras, x)
    assert_converts(model, tmp_path / "model.h5", x)
    assert_upgrades(model, tmp_path / "model.h5", x)


def test_keras_3_stores_no_module_of_a_function_so_the_user_names_it(tmp_path):
    x = X.reshape(1, 2, 4, 3)
    model = model_of(keras.applications.densenet.preprocess_input, keras, x)
    path = save(model, tmp_path / "model.keras")
    assert "--define preprocess_input=" in refusal(path, tmp_path / "model.onnx")
    definition = "preprocess_input=tf.keras.applications.densenet.preprocess_input"
    assert_same(convert(path, tmp_path / "model.onnx", "--define", definition)(x)[0], model(x))


def test_a_function_that_was_saved_as_its_wrapper_is_refused_as_such(tmp_path):
    path = save(model_of(K.abs), tmp_path / "model.h5")
    assert "only TensorFlow's wrapper" in words(refusal(path, tmp_path / "model.onnx"))


def test_the_sampling_of_an_autoencoder_stays_random(tmp_path):
    def sampling(mean):
        return mean + 2 * K.random_normal((K.shape(mean)[0], K.int_shape(mean)[1]))

    x = np.full((50, 100), 7, "float32")
    path = save(model_of(sampling, x=x), tmp_path / "model.h5")
    converted = convert(path, tmp_path / "model.onnx")
    assert "random-output" in converted.messages
    for (drawn,) in (converted(x), outputs_of(unmoor.load_model(path), x)):
        assert (drawn.mean(), drawn.std()) == pytest.approx((7, 2), abs=0.2)


def test_a_global_name_is_refused_until_it_is_defined(tmp_path):
    model = model_of(lambda x: (x - MEANS) * GAIN)
    path = save(model, tmp_path / "model.h5")
    message = words(refusal(path, tmp_path / "model.onnx"))
    assert "uses 'MEANS', 'GAIN'" in message
    assert "--define 'MEANS=…,GAIN=…'" in message
    assert_converts(model, path, X, args=["--define", "GAIN=2.5,MEANS=[0.5,1,1.5,2]"])
    loaded = unmoor.load_model(path, define={"GAIN": np.float32(GAIN), "MEANS": np.array(MEANS)})
    assert_close(outputs_of(loaded, X), predictions(model, X))


def test_a_module_can_be_defined(tmp_path):
    model = model_of(eval("lambda x: F.relu(x)", {"F": tf.nn}))
    assert_converts(model, tmp_path / "model.h5", X, args=["--define", "F=tf.nn"])
    unmoor.convert(tmp_path / "model.h5", tmp_path / "other.onnx", define={"F": tf.nn})


def test_inspect_shows_each_function(tmp_path):
    path = save(model_of(lambda x, by=2: K.sum(x[:, 1:] / 255, axis=-1) * by), tmp_path / "model.h5")
    shown = "K.sum(x[:, 1:] / 255, axis=-1) * by"
    (described,) = inspect(path)["lambdas"]
    assert described["name"] == "own"
    assert described["function"].endswith(shown)
    assert shown in support.unmoor("inspect", path).stdout


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("lambda x: open({path!r}, 'w').close() or x", "open"),
        ("lambda x: __import__('os').system('touch ' + {path!r}) and x", "__import__, system"),
        ("lambda x: eval('open(%r, \"w\")' % {path!r}) and x", "eval"),
        ("lambda x: (tf.io.write_file({path!r}, 'text'), x)[1]", "write_file"),
    ],
)
def test_a_function_that_would_create_a_file_does_not(source, named, tmp_path):
    marker = tmp_path / "marker"
    function = eval(source.format(path=str(marker)), {"tf": tf})
    function(1)
    assert marker.exists()
    marker.unlink()

    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    path = with_options(save(model_of(lambda x: x), tmp_path / "model.h5"), function=[code, None, None])
    message = words(refusal(path, tmp_path / "model.onnx"))
    assert f"uses {named}, by which it could reach files" in message
    refusal(path, tmp_path / "model.keras")
    assert not inspect(path)["converts"]
    for action in (
        unmoor.load_model,
        lambda path: unmoor.convert(path, tmp_path / "x.onnx", custom_objects={}),
    ):
        with pytest.raises(unmoor.Error, match="Do not load this file"):
            action(path)
    assert not marker.exists()


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n    while True:\n        pass",
        "def f(x):\n    def g():\n        return g()\n    return g()",
        "def f(x):\n    a = [0]\n    for _ in range(99):\n        a = a + a\n    return x",
        "def f(x):\n    return [x] * 10**12",
    ],
)
def test_a_function_without_end_runs_out_of_its_budget(source, tmp_path):
    names = {}
    exec(source, names)
    code = base64.b64encode(marshal.dumps(names["f"].__code__)).decode()
    path = with_options(save(model_of(lambda x: x), tmp_path / "model.h5"), function=[code, None, None])
    assert "own (Lambda)" in refusal(path, tmp_path / "model.onnx")


@pytest.mark.parametrize("encoding", ["text", "bare"])
def test_the_encodings_of_keras_1_and_2_0_are_read(encoding, tmp_path):
    model = model_of(lambda x: x / 127.5 - 1.0)
    text = marshal.dumps(model.layers[-1].function.__code__).decode("raw_unicode_escape")
    function = [text, None, None] if encoding == "text" else text
    assert_converts(model, with_options(save(model, tmp_path / "model.h5"), function=function), X)


def as_saved_on_windows(function, folder):
    code = function.__code__.replace(co_filename="C:\\Users\\train.py")
    stored = base64.b64encode(marshal.dumps(code).replace(b"\\", b"/")).decode()
    return with_options(save(model_of(function), folder / "model.h5"), function=[stored, None, None])


def test_an_instruction_that_keras_changed_on_windows_is_repaired(tmp_path):
    def first_and_last(x):
        first, _, last = tf.unstack(x, axis=1)
        return first - last

    assert 92 in first_and_last.__code__.co_code
    assert_converts(model_of(first_and_last), as_saved_on_windows(first_and_last, tmp_path), X)


def test_a_constant_that_keras_may_have_changed_on_windows_is_refused(tmp_path):
    path = as_saved_on_windows(lambda x: x * 92, tmp_path)
    assert "changes each backslash byte (92)" in words(refusal(path, tmp_path / "model.onnx"))


def test_a_result_that_contradicts_the_stored_shape_draws_a_warning(tmp_path):
    path = with_options(save(model_of(lambda x: x[:, 0]), tmp_path / "model.h5"), output_shape=[5])
    assert "[unexpected-shape]" in convert(path, tmp_path / "model.onnx").messages


def test_a_function_of_the_mask_converts_and_is_refused_in_keras_3(tmp_path):
    def masked_sum(x, mask=None):
        return K.sum(x * K.expand_dims(K.cast(mask, "float32")), 1)

    layers = [tf_keras.layers.Embedding(5, 2, mask_zero=True), tf_keras.layers.Lambda(masked_sum)]
    model = tf_keras.Sequential([tf_keras.Input((3,), dtype="int32"), *layers])
    assert_converts(model, tmp_path / "model.h5", np.array([[1, 0, 4], [0, 2, 0]], "int32"))
    with pytest.raises(unmoor.Error, match="reads a mask"):
        unmoor.load_model(tmp_path / "model.h5")


def test_a_function_of_the_phase_keeps_its_prediction_and_says_so(tmp_path):
    model = model_of(lambda x: K.in_train_phase(x * 0, x + 1))
    assert_converts(model, tmp_path / "model.h5", X)
    loaded, codes = recording(unmoor.load_model, tmp_path / "model.h5")
    assert_close(outputs_of(loaded, X), [X + 1])
    assert codes == {"training-state"}
