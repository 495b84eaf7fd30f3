"""Each builtin op of TensorFlow Lite, against LiteRT."""

import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from builtin_cases import CASES, Draw
from lite_files import File, call, in_litert, open_in_litert, options
from support import ROOT, assert_same, convert, refusal

SEEDS = range(4)
BUILTINS = {name for name in vars(schema.BuiltinOperator) if name.isupper()}
RANDOM = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
# LiteRT's reference kernels lack these ops. Its reference LRN also leaves one channel out.
NOT_BY_REFERENCE = ("DILATE", "LOCAL_RESPONSE", "STABLEHLO", "BITWISE", "RIGHT_SHIFT")


def drawn(name, seed):
    file = File()
    CASES[name](Draw(file.main, seed))
    return file


@pytest.mark.parametrize("name", CASES)
def test_an_op_gives_what_litert_gives(name, tmp_path):
    kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if name.startswith(NOT_BY_REFERENCE) else "BUILTIN_REF"
    for seed in SEEDS:
        file = drawn(name, seed)
        wanted = in_litert(file, kernels)
        converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
        for got, want in zip(converted(*file.main.feeds)[: len(wanted)], wanted, strict=True):
            assert_same(got, want)


@pytest.mark.parametrize(
    "name", ["CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", "LSTM", "RNN", "SVDF"]
)
def test_state_goes_from_call_to_call(name, tmp_path):
    file = drawn(name, 0)
    interpreter = open_in_litert(file.bytes())
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert "state-inputs" in converted.messages
    state = {}
    for _ in range(3):
        output, *updated = converted(*file.main.feeds, **state)
        assert_same(output, call(interpreter, file.main.feeds)[0])
        state = dict(zip(converted.inputs[1:], updated, strict=True))


def test_a_sequence_starts_from_zeros_unless_its_state_is_asked_for(tmp_path):
    file = drawn("UNIDIRECTIONAL_SEQUENCE_LSTM time_major=False", 0)
    model = file.save(tmp_path / "m.tflite")
    advice = re.search(r"fresh-state.*--inputs '(\w+)'", convert(model, tmp_path / "m.onnx").messages, re.S)
    converted = convert(model, tmp_path / "m.onnx", "--inputs", advice[1])
    interpreter = open_in_litert(file.bytes())
    call(interpreter, file.main.feeds)
    _, *state = converted(*file.main.feeds)
    assert_same(converted(*file.main.feeds, *state)[0], call(interpreter, file.main.feeds)[0])


@pytest.mark.parametrize("name", sorted(RANDOM))
def test_a_random_op_has_the_mean_and_spread_of_litert(name, tmp_path):
    file = File()
    r = Draw(file.main, 0)
    is_choice = name == "MULTINOMIAL"
    inputs = [r.floats(1, 3), r.fixed(40_000)] if is_choice else [r.fixed([1, 40_000])]
    file.main.gives(
        file.main.op(name, inputs, ["int64" if is_choice else "float32"], options("Random", seed=1))
    )
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    [got], [want] = converted(*file.main.feeds), in_litert(file)
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    np.testing.assert_allclose([got.mean(), got.std()], [want.mean(), want.std()], atol=0.04)


def test_a_sparse_weight_is_made_dense(tmp_path):
    file = File()
    g = file.main
    sparse = g.tensor(shape=[2, 3], data=np.float32([1, 2, 3]))
    rows = schema.DimensionMetadataT(format=0, denseSize=2)
    columns = schema.DimensionMetadataT(format=1, arraySegmentsType=1, arrayIndicesType=1)
    columns.arraySegments = schema.Int32VectorT(values=[0, 2, 3])
    columns.arrayIndices = schema.Int32VectorT(values=[0, 2, 1])
    g.own.tensors[sparse].sparsity = schema.SparsityParametersT([0, 1], None, [rows, columns])
    g.gives(g.op("MUL", [*g.op("DENSIFY", [sparse]), Draw(g, 0).floats(3)]))
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert_same(converted(*g.feeds)[0], in_litert(file)[0])


def test_every_other_builtin_is_refused_and_stands_in_the_docs(tmp_path):
    codes = (code for name in CASES for code in drawn(name, 0).model.operatorCodes)
    numbers = {code.builtinCode for code in codes}
    tested = {name for name in BUILTINS if getattr(schema.BuiltinOperator, name) in numbers}
    documented = set(re.findall(r"`([A-Z_]+\*?)`", (ROOT / "docs/lite.md").read_text()))
    for name in sorted(BUILTINS - tested - RANDOM - {"DENSIFY"}):
        file = File()
        file.main.gives(file.main.op(name, [Draw(file.main, 0).floats(2)]))
        assert "unsupported-op" in refusal(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
        assert name in documented or (name.startswith("STABLEHLO_") and "STABLEHLO_*" in documented)
