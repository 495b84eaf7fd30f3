"""For each finding about an export, a model that raises it and a close one that must not."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from support import ROOT, inspect, unmoor
from tf_models import DATA, EXAMPLE, graph_file, save, spec, v1


def two_inputs(folder, *options):
    with graph_file(folder / "m.pb"):
        tf.add(v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.float32, [], "other"), "y")
    return folder / "m.pb", *options


def weighted(folder, value):
    weight = tf.Variable(np.full([700, 700], 0.5, np.float32), name="kernel")
    weight[650, 3].assign(value)
    return (save(folder / "model", lambda x: x @ weight, spec("x", 1, 700), kept=weight),)


def layered(folder, layer, training):
    layer.build((None, 4))
    kept = [v if isinstance(v, tf.Variable) else v.value for v in layer.variables]
    return (save(folder / "model", lambda x: layer(x, training=training), spec("x", None, 4), kept=kept),)


def function(body):
    return lambda folder: (save(folder / "model", body, spec("x", 4)),)


def with_lambda(folder, layer):
    tf_keras.Sequential([tf_keras.Input([2]), layer]).save(folder / "model")
    return (folder / "model",)


def logging(x):
    tf.numpy_function(print, [x], [])
    return -x


def given(*args):
    return lambda _: args


POLICY = ("--inputs", "input/Ob", "--outputs", "output/Softmax")
MASK = np.triu(np.full([4, 4], -np.inf, np.float32), 1)
PAIRS = [
    ("empty-graph", given(DATA / "cartpole_outside_graph/model"), given(EXAMPLE)),
    (
        "output-is-placeholder",
        given(DATA / "cartpole_action_ph/model"),
        given(DATA / "cartpole_action_ph/model", "--outputs", "output/Softmax"),
    ),
    ("unfed-input", lambda folder: two_inputs(folder, "--inputs", "x"), two_inputs),
    ("constant-output", function(lambda x: tf.zeros_like(x) + 1), function(lambda x: tf.map_fn(tf.abs, x))),
    (
        "missing-weights",
        given(DATA / "cartpole_meta_only", *POLICY),
        given(DATA / "cartpole_checkpoint", *POLICY),
    ),
    (
        "untrained-weights",
        given(DATA / "cartpole_checkpoint_reinitialised", *POLICY),
        given(DATA / "cartpole_checkpoint", *POLICY),
    ),
    ("non-finite-weights", lambda folder: weighted(folder, np.nan), lambda folder: weighted(folder, 3e38)),
    ("non-finite-weights", lambda folder: weighted(folder, -np.inf), function(lambda x: x + MASK)),
    ("random-output", function(lambda x: x + tf.random.normal([4])), function(lambda x: x + 1)),
    (
        "training-mode",
        function(lambda x: tf.nn.dropout(x, 0.2)),
        function(lambda x: x + tf.random.uniform([4])),
    ),
    ("embedded-code", function(logging), function(lambda x: -x)),
    (
        "embedded-code",
        lambda folder: with_lambda(folder, tf_keras.layers.Lambda(lambda x: -x)),
        lambda folder: with_lambda(folder, tf_keras.layers.ReLU()),
    ),
    *(
        (
            "training-mode",
            lambda folder, make=make: layered(folder, make(), True),
            lambda folder, make=make: layered(folder, make(), False),
        )
        for k in (keras, tf_keras)
        for make in (k.layers.BatchNormalization, lambda k=k: k.layers.Dropout(0.3))
    ),
]


@pytest.mark.parametrize(("code", "faulty", "sound"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_inspect_and_convert_tell_the_fault_and_only_the_fault(code, faulty, sound, tmp_path):
    for make, is_told in [(faulty, True), (sound, False)]:
        (folder := tmp_path / str(is_told)).mkdir()
        args = make(folder)
        findings = [finding for finding in inspect(*args, "--check")["findings"] if finding["code"] == code]
        assert bool(findings) == is_told
        assert all(finding["place"] and finding["cause"] and finding["advice"] for finding in findings)
        assert (f"[{code}]" in unmoor("convert", *args, "-o", folder / "m.onnx").stderr) == is_told


def test_inspect_reads_the_weights_only_when_asked(tmp_path):
    (model,) = weighted(tmp_path, np.nan)
    assert inspect(model)["findings"] == []
    assert inspect(model, "--check")["findings"][0]["place"] == "kernel"


def test_the_page_of_findings_lists_every_code():
    sources = "".join(file.read_text() for file in (ROOT / "crates/unmoor-cli").rglob("*.rs"))
    table = (ROOT / "crates/unmoor-model/src/finding.rs").read_text().split("codes! {")[1].split("}")[0]
    codes = {*re.findall(r'"([a-z-]+)"', table), *re.findall(r'Message::error\(\s*"([a-z-]+)"', sources)}
    python = "".join(file.read_text() for file in (ROOT / "python").rglob("*.py"))
    codes |= set(
        re.findall(r'(?:(?:error|warn|Finding|cannot_load)\(\s*|_FAILED = )"([a-z-]+)"[,\n]', python)
    )
    assert set(re.findall(r"^\| `([a-z-]+)`", (ROOT / "docs/findings.md").read_text(), re.M)) == codes


@pytest.mark.parametrize("typed", ["needs-opset", "error[needs-opset]:", " NEEDS_OPSET "])
def test_a_code_is_explained_however_it_is_pasted(typed):
    assert unmoor("explain", typed).stdout.splitlines()[::2] == [
        "needs-opset (error)",
        "What to do: Pass the `--opset` that the message names.",
    ]


def test_a_link_is_explained_as_its_words_and_then_its_page():
    lines = unmoor("explain", "too-large").stdout.splitlines()
    assert lines[1].endswith("one of unmoor's limits.")
    assert lines[3:] == ["More in unmoor's manual: limits.md"]


def test_an_unknown_code_gets_the_list():
    result = unmoor("explain", "needs")
    assert result.returncode == 1 and "needs-opset" in result.stderr
