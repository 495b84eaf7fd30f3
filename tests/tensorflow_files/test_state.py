"""Variables that a call changes."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import assert_same, convert, refusal
from tf_models import save, spec


def follow(model, converted, feeds):
    """Calls both several times, handing the state back as the notice says."""
    loaded = tf.saved_model.load(model)
    zeros = {v.name: np.zeros(v.shape, np.float32) for v in converted.session.get_inputs() if v.name != "x"}
    state = zeros
    for x in feeds:
        results = dict(zip(converted.outputs, converted(x=x, **state), strict=True))
        state = {name: results[f"{name}/updated"] for name in converted.inputs[1:]}
        for name, wanted in loaded.signatures["serving_default"](x=x).items():
            assert_same(results[name], wanted.numpy())
    return list(state)


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
def test_a_stateful_lstm_takes_and_gives_its_state(k, tmp_path):
    k.utils.set_random_seed(0)
    x = k.Input(batch_shape=(2, 3, 4), name="x")
    model = k.Model(x, k.layers.LSTM(5, stateful=True)(x))
    model.export(str(tmp_path / "model"))
    converted = convert(tmp_path / "model", tmp_path / "m.onnx")
    assert "[state-inputs]" in converted.messages and converted.ops["LSTM"] == 1
    feeds = np.random.default_rng(0).standard_normal((3, 2, 3, 4), np.float32)
    assert len(follow(tmp_path / "model", converted, feeds)) == 2


def test_updates_in_branches_and_loops_start_from_the_saved_value(tmp_path):
    total, calls, log = (
        tf.Variable([1.0, 2.0], name="total"),
        tf.Variable(0.0, name="calls"),
        tf.Variable(0.0),
    )

    def function(x):
        log.assign_add(1)
        for _ in tf.range(tf.cast(calls, tf.int32)):
            total.assign_add(x)
        if x[0] > 0:
            calls.assign_add(1)
        return {"y": total * x}

    model = save(tmp_path / "model", function, spec("x", 2), kept=[total, calls, log])
    feeds = np.float32([[1, 2], [-1, 3], [2, 1], [3, 3]])
    assert follow(model, convert(model, tmp_path / "m.onnx"), feeds) == ["calls", "total"]


def test_a_change_that_cannot_be_converted_is_not_dropped(tmp_path):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)

    def function(x):
        seen = table.lookup(x)
        table.insert(x, x)
        return seen

    model = save(tmp_path / "model", function, spec("x", 2, dtype=tf.int64), kept=table)
    assert "LookupTableInsertV2" in refusal(model, tmp_path / "m.onnx")


def test_batch_norm_in_training_mode_warns_and_layer_norm_does_not(tmp_path):
    for layer, warns in [
        (tf_keras.layers.BatchNormalization(), True),
        (tf_keras.layers.LayerNormalization(), False),
    ]:
        layer.build([None, 2, 2, 3])
        model = save(
            tmp_path / "model", lambda x, f=layer: f(x, training=True), spec("x", None, 2, 2, 3), kept=layer
        )
        converted = convert(model, tmp_path / "m.onnx")
        assert (converted.inputs, "[training-mode]" in converted.messages) == (["x"], warns)
