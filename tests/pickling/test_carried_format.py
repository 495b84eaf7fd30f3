"""The stored format: its samples, its damage, other versions of Keras, and the command line."""

import copy
import pickle
import struct
import sys
import tracemalloc
import types

import joblib
import numpy as np
import pytest
from carrying import X, Y, array, assert_same_model, keras, layers, round_trip, small, trained
from support import ROOT, assert_same, convert, inspect, refusal
from support import unmoor as command

import unmoor
from unmoor import _pickling

SAMPLES = ROOT / "tests/data/pickle_v1"
MAGIC = b"\x89UNMOOR\n"


@pytest.fixture(scope="module")
def model():
    return trained(small(layers.Dense(1100), layers.BatchNormalization()))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pkl"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.filterwarnings("ignore:.*rebuilt-model")
@pytest.mark.parametrize(
    ("name", "package"), [("keras3", "keras"), ("tf_keras", "tf_keras"), ("tf27", "keras"), ("tf28", "keras")]
)
def test_samples_load_train_on_and_convert(name, package, output):
    want = np.load(SAMPLES / f"{name}.npz")
    assert_same(convert(SAMPLES / f"{name}.pkl", output)(X)[0], want["before"])
    got = pickle.loads((SAMPLES / f"{name}.pkl").read_bytes())
    assert type(got).__module__.split(".")[0] == package
    assert list(got.classes) == ["cat", "dog"]
    assert_same(np.array(got(X)), want["before"])
    got.train_on_batch(X, Y)
    assert_same(np.array(got(X)), want["after"], atol=1e-4)


@pytest.mark.parametrize(("name", "package"), [("tf_keras", "keras"), ("tf28", "tf_keras")])
def test_the_keras_at_hand_is_used(name, package, monkeypatch):
    if package == "keras":
        monkeypatch.setitem(sys.modules, "tf_keras", None)
    else:
        monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    with pytest.warns(unmoor.ModelWarning, match="rebuilt-model"):
        got = pickle.loads((SAMPLES / f"{name}.pkl").read_bytes())
    assert type(got).__module__.split(".")[0] == package
    got.train_on_batch(X, Y)
    assert_same(np.array(got(X)), np.load(SAMPLES / f"{name}.npz")["after"], atol=1e-4)


def from_another_version(obj, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keras, "__version__", "3.0.0")
        return pickle.dumps(obj)


class Doubled(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.parts = [layers.Dense(2), layers.Dropout(0.5)]

    def call(self, x, training=False):
        return self.parts[1](self.parts[0](x), training=training) * 2


def attending():
    x = keras.Input((4,))
    shared = layers.Dense(2)
    steps = layers.Bidirectional(layers.GRU(1, return_sequences=True))(layers.Reshape((2, 2))(x))
    steps = layers.Dropout(0.5)(layers.MultiHeadAttention(1, 2)(shared(steps), shared(steps)))
    return keras.Model(x, keras.Sequential([layers.Flatten(), layers.Dense(2)])(steps * 2))


@pytest.mark.parametrize("make", [attending, Doubled])
def test_another_version_builds_it_from_the_description(make, monkeypatch):
    model = trained(make())
    model.settings = types.SimpleNamespace(model=model)
    data = from_another_version(model, monkeypatch)
    with pytest.warns(unmoor.ModelWarning, match=r"pickled with keras 3\.0\.0"):
        got = pickle.loads(data)
    assert got.settings.model is got
    for each in (got, model):
        each.train_on_batch(X, Y)
    np.testing.assert_array_equal(got(X), model(X))


def test_without_a_config_it_needs_its_version(monkeypatch, path, output):
    class Secretive(layers.Dense):
        def get_config(self):
            raise NotImplementedError("no")

    path.write_bytes(from_another_version(small(Secretive(3)), monkeypatch))
    with pytest.raises(unmoor.Error, match=r"other-version.*3\.0\.0.*cannot give its config"):
        pickle.loads(path.read_bytes())
    assert "custom-code" in refusal(path, output)


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5, "joblib"])
def test_convert_reads_it(protocol, model, path, output):
    held = types.SimpleNamespace(optimizer=model.optimizer, model=model, layer=model.layers[0])
    if protocol == "joblib":
        joblib.dump(held, path, compress=1)
    else:
        path.write_bytes(pickle.dumps(held, protocol))
    assert_same(convert(path, output)(X)[0], array(model(X)))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_models_that_share_are_each_whole(protocol, model, path, output):
    outer = keras.Sequential([keras.Input((4,)), model, layers.Dense(3)])
    path.write_bytes(pickle.dumps({"outer": outer, "inner": [model]}, protocol))
    assert "inner.0" in refusal(path, output)
    assert_same(convert(path, output, "--select", "outer")(X)[0], array(outer(X)))
    assert_same(convert(path, output, "--select", "inner")(X)[0], array(model(X)))


@pytest.mark.parametrize(("protocol", "copies"), [(4, 2), (5, 1)])
def test_shared_weights_are_not_stored_for_each_model(protocol, copies):
    base = small(layers.Dense(1000), layers.Dense(1000))
    models = [keras.Sequential([keras.Input((4,)), base, layers.Dense(3)]) for _ in range(5)]
    assert len(pickle.dumps(models, protocol)) // len(pickle.dumps(base, protocol)) == copies


def test_convert_finds_every_kind_of_weight(path, output):
    model = attending()
    path.write_bytes(pickle.dumps(model))
    assert_same(convert(path, output)(X)[0], array(model(X)))
    assert inspect(path)["format"] == "keras"
    assert command("convert", path, "-o", path.with_suffix(".keras")).returncode == 0
    np.testing.assert_array_equal(keras.saving.load_model(path.with_suffix(".keras"))(X), model(X))


def test_an_adapted_vocabulary_is_in_the_description(path, output, monkeypatch):
    words = np.array([["b"], ["a"], ["b"], ["z"]], object)
    lookup = layers.StringLookup()
    lookup.adapt(words[:3])
    model = keras.Sequential([keras.Input((1,), dtype="string"), lookup, layers.Embedding(4, 2)])
    path.write_bytes(from_another_version(model, monkeypatch))
    want = array(model(keras.ops.convert_to_tensor(words, "string")))
    assert_same(convert(path, output)(words)[0], want)
    with pytest.warns(unmoor.ModelWarning):
        assert pickle.loads(path.read_bytes()).layers[0].get_vocabulary() == lookup.get_vocabulary()


def test_damage_anywhere_is_told(model, path, output):
    buffers = []
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    random = np.random.default_rng(0)
    places = [(0, at) for at in (*range(8), *range(12, 40))]
    places += [(piece, random.integers(len(buffer.raw()))) for piece, buffer in enumerate(buffers)]
    for piece, at in places:
        broken = [bytearray(buffer) for buffer in buffers]
        broken[piece][at] ^= 1
        with pytest.raises(pickle.UnpicklingError, match="damaged-file"):
            pickle.loads(data, buffers=broken)
    for piece in (0, len(buffers) - 1):
        with pytest.raises(unmoor.Error, match="damaged-file"):
            pickle.loads(
                data, buffers=[b.raw()[: 5 if at == piece else None] for at, b in enumerate(buffers)]
            )

    whole = bytearray(pickle.dumps(model))
    whole[whole.index(array(model.layers[1].kernel).tobytes()) + 9] ^= 1
    path.write_bytes(whole)
    assert "its checksum is wrong" in refusal(path, output)
    path.write_bytes(data)
    assert "buffer_callback" in refusal(path, output)


def test_a_later_version_is_refused(model, path, output):
    path.write_bytes(pickle.dumps(model).replace(MAGIC + struct.pack("<I", 1), MAGIC + struct.pack("<I", 2)))
    with pytest.raises(unmoor.Error, match=r"newer-format.*Upgrade unmoor"):
        pickle.loads(path.read_bytes())
    assert "newer-format" in refusal(path, output)


def test_out_of_band_copies_no_weights_and_keeps_their_values():
    model = trained(small(layers.Dense(1000), layers.Dense(1000)))
    want, buffers = copy.deepcopy(model), []
    pickle.dumps(model, 5, buffer_callback=[].append)
    tracemalloc.start()
    data = pickle.dumps(model, 5, buffer_callback=buffers.append)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(len(buffer.raw()) for buffer in buffers) / 5
    model.train_on_batch(X, Y)
    assert_same_model(pickle.loads(data, buffers=buffers), want)


def test_switching_on_and_off(model):
    unmoor.uninstall()
    before = dict(vars(keras.Layer)), list(sys.meta_path)
    assert MAGIC not in pickle.dumps(model)
    assert_same_model(_pickling.loads(_pickling.dumps(model)), model)
    assert MAGIC not in pickle.dumps(model)
    unmoor.install()
    unmoor.install()
    data = pickle.dumps(model)
    unmoor.uninstall()
    assert (dict(vars(keras.Layer)), sys.meta_path) == before
    assert MAGIC in pickle.dumps(round_trip(pickle.loads(data)))
