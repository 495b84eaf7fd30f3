"""What survives a pickle and a copy. scripts/test-pickling runs this on each Keras and backend."""

import copy
import dataclasses
import enum
import functools
import io
import pickle
import threading
import types

import cloudpickle
import dill
import joblib
import numpy as np
import pytest
from carrying import (
    BACKEND,
    KERAS_3,
    WAYS,
    X,
    Y,
    array,
    assert_same_model,
    assert_same_state,
    compiled,
    keras,
    layers,
    round_trip,
    small,
    trained,
)

import unmoor
from unmoor import _pickling

pytestmark = pytest.mark.filterwarnings("error::unmoor.ModelWarning")
each_way = pytest.mark.parametrize("carry", WAYS.values(), ids=WAYS)


class Scale(layers.Layer):
    """Not registered, and without a config."""

    def __init__(self, start):
        super().__init__()
        self.start = np.float32(start)

    def build(self, shape):
        self.factor = self.add_weight(name="factor", shape=(shape[-1],), initializer="ones")

    def call(self, x):
        return x * self.factor * self.start


class Twice(keras.Model):
    def __init__(self, units):
        super().__init__()
        self.blocks = {"first": [layers.Dense(units), layers.BatchNormalization()]}
        self.last = layers.Dense(2)
        self.finish = lambda x: self.last(x) * 2

    def call(self, x, training=False):
        dense, normalise = self.blocks["first"]
        return self.finish(normalise(dense(x), training=training))


class Largest(keras.metrics.Mean):
    def update_state(self, truth, guess, sample_weight=None):
        return super().update_state(abs(guess - (keras.ops.array(truth) if KERAS_3 else truth)))


class Halving(keras.optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 / (1 + (keras.ops.cast(step, "float32") if KERAS_3 else float(step)))


def quartic(truth, guess):
    return (guess - (keras.ops.array(truth) if KERAS_3 else truth)) ** 4


def functional():
    x = keras.Input((4,))
    shared = layers.Dense(4, kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.5))
    inner = keras.Sequential([layers.Dense(4, activity_regularizer="l1"), layers.BatchNormalization()])
    return keras.Model(x, layers.Dense(2)(layers.Add()([shared(inner(shared(x))), x]) * 2 + x[:, :1]))


def frozen():
    model = small(layers.Dense(3), layers.BatchNormalization())
    model.layers[1].trainable = False
    return trained(model)


def local_classes():
    shift = 3.0

    class Mode(enum.Enum):
        UP = 1

    @dataclasses.dataclass
    class Settings:
        mode: Mode = Mode.UP
        sizes: list = dataclasses.field(default_factory=list)

    class Shift(layers.Layer):
        def call(self, x):
            return x + shift * self.settings.mode.value

    layer = Shift()
    layer.settings = Settings()
    return trained(small(layer), loss=lambda truth, guess: abs(truth - guess) * shift)


def mixed():
    dense = [layers.Dense(5, dtype="mixed_float16"), layers.Dense(2, dtype="float32")]
    optimizer = keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(), initial_scale=4.0)
    return trained(keras.Sequential([keras.Input((4,)), *dense]), optimizer=optimizer)


def adapted():
    normalise = layers.Normalization()
    normalise.adapt(X * 3 + 1)
    return trained(keras.Sequential([keras.Input((4,)), normalise, layers.Dense(2)]))


def sequences():
    recurrent = layers.Bidirectional(layers.LSTM(2, return_sequences=True))
    x = keras.Input((4,))
    steps = recurrent(layers.Reshape((2, 2))(x))
    return trained(keras.Model(x, layers.GRU(2)(layers.MultiHeadAttention(1, 2)(steps, steps))))


MODELS = {
    "sequential": lambda: trained(small(layers.BatchNormalization()), metrics=["mae"]),
    "uncompiled": small,
    "compiled_only": lambda: compiled(small(), "rmsprop"),
    "functional": lambda: trained(functional()),
    "frozen": frozen,
    "custom": lambda: trained(small(Scale(2)), loss=quartic, metrics=[Largest(), quartic]),
    "schedule": lambda: trained(small(), optimizer=keras.optimizers.SGD(Halving(), momentum=0.9)),
    "subclassed": lambda: trained(Twice(3)),
    "lambda": lambda: trained(small(layers.Lambda(lambda x: x * X[0, 0]))),
    "local_classes": local_classes,
    "float16": mixed,
    "adapted": adapted,
    "sequences": sequences,
}
if KERAS_3:
    MODELS["dropout"] = lambda: trained(small(layers.Dropout(0.5, seed=1), layers.GaussianNoise(0.1)))
    MODELS["bfloat16"] = lambda: trained(small(layers.Dense(3, dtype="bfloat16")))
    MODELS["averaged"] = lambda: trained(small(), optimizer=keras.optimizers.AdamW(use_ema=True))


@each_way
@pytest.mark.parametrize("name", MODELS)
def test_one_more_step_is_the_same(name, carry):
    model = MODELS[name]()
    assert_same_model(carry(model), model)


@pytest.mark.parametrize("name", MODELS)
def test_the_same_model_gives_the_same_bytes(name):
    model = MODELS[name]()
    data = pickle.dumps(model)
    assert pickle.dumps(model) == data
    assert pickle.dumps(pickle.loads(data)) == data


def through_joblib(obj):
    file = io.BytesIO()
    joblib.dump(obj, file)
    file.seek(0)
    return joblib.load(file)


def out_of_band(obj):
    buffers = []
    data = pickle.dumps(obj, protocol=5, buffer_callback=buffers.append)
    assert len(data) < 2000
    return pickle.loads(data, buffers=[bytearray(buffer) for buffer in buffers])


PICKLERS = {
    **{f"protocol_{n}": lambda obj, n=n: pickle.loads(pickle.dumps(obj, n)) for n in range(6)},
    "cloudpickle": lambda obj: cloudpickle.loads(cloudpickle.dumps(obj)),
    "dill": lambda obj: dill.loads(dill.dumps(obj)),
    "dill_5": lambda obj: dill.loads(dill.dumps(obj, 5)),
    "joblib": through_joblib,
    "out_of_band": out_of_band,
    "copy": copy.copy,
    "clone": _pickling.clone,
    "dumps": lambda obj: _pickling.loads(_pickling.dumps(obj)),
}


@pytest.mark.parametrize("carry", PICKLERS.values(), ids=PICKLERS)
def test_each_pickler(carry):
    model = trained(small(layers.Dense(1200), Scale(2)))
    assert_same_model(carry(model), model)


@each_way
def test_after_a_traced_fit(carry):
    model = compiled(small(), run_eagerly=False, metrics=["mae"])
    model.fit(X, Y, batch_size=4, validation_data=(X, Y), verbose=0)
    model.predict(X, verbose=0)
    got = carry(model)
    assert got.history.history == model.history.history
    assert got.history.model is got
    logs = [each.fit(X, Y, batch_size=4, shuffle=False, verbose=0).history for each in (got, model)]
    assert logs[0] == logs[1]
    assert_same_state(got, model)


@each_way
@pytest.mark.parametrize("make", [lambda: keras.Sequential([layers.Dense(2)]), lambda: Twice(3)])
def test_an_unbuilt_model_builds_its_own_weights(make, carry):
    model = compiled(make())
    got = carry(model)
    assert not got.built
    got.train_on_batch(X, Y)
    assert got.weights
    assert not model.built
    assert not any(layer.weights for layer in model.layers)


@each_way
def test_the_copy_is_a_whole_model(carry, tmp_path):
    got = carry(functional())
    got.summary(print_fn=lambda *_, **__: None)
    cut = keras.Model(got.input, got.layers[2].get_output_at(-1) if not KERAS_3 else got.layers[1].output)
    assert array(cut(X)).shape == (8, 4)
    again = keras.Model.from_config(got.get_config())
    got.save_weights(str(tmp_path / "model.weights.h5"))
    again.load_weights(str(tmp_path / "model.weights.h5"))
    np.testing.assert_array_equal(array(again(X)), array(got(X)))
    grown = carry(small())
    grown.add(layers.Dense(7))
    assert array(grown(X)).shape == (8, 7)
    assert len(grown.weights) == 6


def two_heads():
    x = keras.Input((4,))
    trunk = layers.Dense(5, name="trunk")
    actor = keras.Model(x, layers.Dense(2)(trunk(x)))
    critic = keras.Sequential([keras.Input((4,)), trunk, layers.Dense(5000, name="wide"), layers.Dense(2)])
    return trained(actor), trained(critic)


@each_way
def test_models_keep_sharing_their_layers(carry):
    actor, critic = two_heads()
    got = carry({"optimizer": critic.optimizer, "actor": actor, "critic": critic, "trunk": actor.layers[1]})
    assert got["trunk"] is got["actor"].get_layer("trunk") is got["critic"].get_layer("trunk")
    assert got["optimizer"] is got["critic"].optimizer
    assert_same_model(got["actor"], actor)
    assert_same_model(got["critic"], critic)
    assert got["critic"].get_config()["layers"] == critic.get_config()["layers"]


def test_a_model_leaves_behind_those_that_it_shares_with():
    actor, critic = two_heads()
    assert b"wide" not in pickle.dumps(actor)
    assert_same_model(round_trip(critic), critic)


def test_separate_pickles_share_nothing():
    actor, critic = two_heads()
    files = io.BytesIO(), io.BytesIO()
    first, second = map(pickle.Pickler, files)
    for pickler, model in [(first, actor), (second, critic), (first, critic), (second, actor)]:
        pickler.dump(model)
    for file, order in zip(files, [(actor, critic), (critic, actor)]):
        unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
        for model in order:
            assert_same_state(unpickler.load(), model)


@each_way
def test_attributes_and_cycles(carry):
    model, other = small(), small()
    env = types.SimpleNamespace(model=model, layer=model.layers[0], other=other, log=types.SimpleNamespace())
    model.env, model.log, other.env = env, env.log, env
    model.notes = {
        "classes": ["cat", "dog"],
        "mean": X,
        "seen": {1, 2},
        "nan": float("inf"),
        "raw": b"\xff" * 2000,
    }
    model.layers[0].tag = ("first", np.int64(1))
    for got in (carry(env), carry(model).env):
        assert got.model.env is got.other.env is got
        assert got.model.log is got.log is not env.log
        assert got.layer is got.model.layers[0]
        assert tuple(got.layer.tag) == ("first", 1)
        np.testing.assert_equal(dict(got.model.notes), dict(model.notes))
        assert_same_model(got.model, model)


@each_way
def test_a_deep_model_needs_no_deep_recursion(carry):
    x = y = keras.Input((4,))
    for _ in range(200):
        y = layers.ReLU()(y)
    np.testing.assert_array_equal(array(carry(keras.Model(x, y))(X)), np.maximum(X, 0))


@each_way
@pytest.mark.parametrize(
    ("value", "place"),
    [
        (threading.Lock(), r"Dense\('inner'\)\.extra: this is a _thread.lock"),
        ({"rows": [1, (n for n in ())]}, r"\.extra\['rows'\]\[1\]: this is a generator"),
        (types.SimpleNamespace(guard=threading.Lock()), r"\.extra\.guard"),
    ],
)
def test_what_cannot_be_carried_is_named(value, place, carry):
    model = small(layers.Dense(3, name="inner"))
    model.layers[1].extra = value
    with pytest.raises(unmoor.Error, match=place) as raised:
        carry(model)
    assert raised.value.code == "cannot-carry"


@each_way
def test_rare_values_keep_their_types(carry):
    model = small(layers.Dense(3))
    atoms = [float("nan"), -float("inf"), -0.0, 1e22, 5e-324, 2**63, -(2**200), True, 1, 1.0, None]
    texts = ["", 'a"\\\n\0\x7f', "größe 🙂", "\udc80"]
    model.extra = types.SimpleNamespace(
        atoms=atoms, texts=texts * 2, keys={1: (), (2, "b"): {3}, "é": b"\xff"}
    )
    model.extra.deep = functools.reduce(lambda inner, _: {"in": [inner]}, range(100), texts)
    assert repr(carry(model).extra) == repr(model.extra)


@each_way
def test_a_value_nested_without_end_is_refused(carry):
    model = small(layers.Dense(3))
    vars(model)["extra"] = functools.reduce(lambda inner, _: [inner], range(100_000), [])
    with pytest.raises(unmoor.Error, match=r"cannot-carry.*nested too deeply"):
        carry(model)


class Guarded(layers.Layer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.guard = threading.Lock()


class Counting(layers.Layer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.numbers = (n for n in range(9))


class Forgetful(layers.Layer):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "numbers"}

    def __setstate__(self, state):
        vars(self).update(state, numbers="made again")


Guarded.call = Counting.call = Forgetful.call = lambda self, x: x


@each_way
def test_a_lock_of_the_class_is_made_anew(carry):
    model = trained(small(Guarded()))
    with model.layers[1].guard:
        got = carry(model)
    assert not got.layers[1].guard.locked()
    assert_same_model(got, model)


@each_way
def test_what_the_constructor_makes_is_made_again(carry):
    model = trained(small(Counting(name="counting")))
    model.threshold = 0.7
    with pytest.warns(unmoor.ModelWarning, match=r"rebuilt-model.*Counting\('counting'\)\.numbers"):
        got = carry(model)
    assert (next(got.layers[1].numbers), got.threshold) == (0, 0.7)
    assert_same_state(got, model)


@each_way
def test_getstate_is_followed(carry):
    model = small(Forgetful())
    model.layers[1].numbers = (n for n in ())
    got = carry(model)
    assert got.layers[1].numbers == "made again"
    assert_same_model(got, model)


@each_way
def test_a_class_that_pickles_itself_is_left_alone(carry):
    class Own(keras.Model):
        def __reduce__(self):
            return str, ("own",)

    assert carry(Own()) == "own"


def test_buffers_and_copies_do_not_alias():
    model = trained(small(layers.Dense(5000)))
    buffers = []
    data = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    # TensorFlow and JAX would adopt memory that is aligned like this.
    blocks = [np.zeros(len(buffer.raw()) + 64, np.uint8) for buffer in buffers]
    views = [block[-block.ctypes.data % 64 :][: len(block) - 64] for block in blocks]
    for view, buffer in zip(views, buffers):
        view[:] = buffer.raw()
    got = pickle.loads(data, buffers=views)
    for view in views:
        view[:] = 0
    assert_same_model(got, model)


if BACKEND == "tensorflow":
    from carried_tensorflow import *  # noqa: F403
