"""Whole TensorFlow Lite files: what surrounds the ops, and what is wrong with some."""

import io
import shutil
import zipfile

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from builtin_cases import Draw
from flatbuffers import flexbuffers
from lite_files import File, in_litert, options
from lite_samples import DATA, Sample
from support import assert_same, convert, inspect, refusal, unmoor

import unmoor as package

CONVERTIBLE = sorted(path.name for path in DATA.iterdir() if path.name != "task-bundle")


def of_one_op(name, **more):
    file = File()
    file.main.gives(file.main.op(name, [Draw(file.main, 0).floats(2, 3)], **more))
    return file


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_a_model_gives_what_its_own_runtime_gave(name, tmp_path):
    sample = Sample(name)
    sample.check(convert(sample.model, tmp_path / "m.onnx", *sample.case["args"]))


def test_a_file_is_told_by_its_content_and_taken_by_the_option_of_tf2onnx(tmp_path):
    sample = Sample("cnn-float16")
    renamed = shutil.copy(sample.model, tmp_path / "mon modèle.BIN")
    assert inspect(renamed)["format"] == "tflite"
    sample.check(convert(shutil.make_archive(tmp_path / "a", "zip", sample.folder), tmp_path / "m.onnx"))
    assert unmoor("convert", "--tflite", renamed, "--output", tmp_path / "m.onnx").returncode == 0


def test_one_model_of_a_task_bundle_is_chosen_with_select(tmp_path):
    bundle = DATA / "task-bundle/model.task"
    member = zipfile.ZipFile(bundle).namelist()[0]
    assert member in refusal(bundle, tmp_path / "m.onnx")
    convert(bundle, tmp_path / "m.onnx", "--select", member)
    assert package.verify(bundle, tmp_path / "m.onnx", select=member)


def test_a_quantised_model_becomes_a_saved_model_in_floats(tmp_path):
    sample = Sample("cnn-int8-io-int8")
    assert unmoor("convert", sample.model, "--to", "saved-model", "-o", tmp_path / "out").returncode == 0
    function = tf.saved_model.load(tmp_path / "out").signatures["serving_default"]
    results = function(tf.constant(sample.inputs[0]))
    sample.check_values([results[name].numpy() for name in sample.case["outputs"]])


def metadata_with_labels():
    """The second flatbuffer, with one input that is normalised and one output that has labels."""
    b = flatbuffers.Builder()

    def table(offsets, numbers=()):
        b.StartObject(8)
        for slot, offset in offsets.items():
            b.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, number in numbers:
            b.PrependUint8Slot(slot, number, 0)
        return b.EndObject()

    def listed(offset):
        b.StartVector(4, 1, 4)
        b.PrependUOffsetTRelative(offset)
        return b.EndVector()

    moments = table({0: b.CreateNumpyVector(np.float32([127.5])), 1: b.CreateNumpyVector(np.float32([64]))})
    image = table({4: listed(table({1: moments}, [(0, 1)]))})
    scores = table({6: listed(table({0: b.CreateString("labels.txt")}, [(2, 2)]))})
    b.Finish(table({3: listed(table({2: listed(image), 3: listed(scores)}))}), b"M001")
    return np.frombuffer(b.Output(), np.uint8)


def test_labels_and_normalisation_are_shown_and_carried_over(tmp_path):
    file = of_one_op("TANH")
    file.model.metadata = [schema.MetadataT(name="TFLITE_METADATA", buffer=len(file.model.buffers))]
    file.model.buffers.append(schema.BufferT(data=metadata_with_labels()))
    content = io.BytesIO(file.bytes())
    with zipfile.ZipFile(content, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\nbird")
    (model := tmp_path / "m.tflite").write_bytes(content.getvalue())
    carried = {entry.key: entry.value for entry in convert(model, tmp_path / "m.onnx").proto.metadata_props}
    assert carried == {"input0.mean": "[127.5]", "input0.std": "[64.0]", "output0.labels": "cat\ndog\nbird"}
    assert inspect(model)["metadata"] == carried
    assert "cat" in unmoor("inspect", model).stdout


def test_the_audio_ops_give_what_litert_gives(tmp_path):
    file = File()
    g, r = file.main, Draw(file.main, 0)
    frames = {"window_size": 64, "stride": 32, "magnitude_squared": True}
    bands = {"upper_frequency_limit": 4000.5, "lower_frequency_limit": 20}
    bands |= {"filterbank_channel_count": 8, "dct_coefficient_count": 5}
    powers = g.op("AudioSpectrogram", [r.floats(200, 1)], custom=list(flexbuffers.Dumps(frames)))
    g.gives(g.op("Mfcc", [*powers, r.fixed([8000])], custom=list(flexbuffers.Dumps(bands))))
    converted = convert(file.save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert_same(converted(*g.feeds)[0], in_litert(file, "BUILTIN")[0], atol=1e-4)


@pytest.mark.parametrize(
    "name", ["cnn-float16", "cnn-int8-io-int8", "signatures-encode", "tfjs-layers-uint8"]
)
def test_verify_accepts_the_conversion(name, tmp_path):
    sample = Sample(name)
    chosen = {"signature": "encode"} if name.startswith("signatures") else {}
    package.convert(sample.model, tmp_path / "m.onnx", **chosen)
    assert len(package.verify(sample.model, tmp_path / "m.onnx", **chosen)) == len(sample.outputs)


@pytest.mark.parametrize("grid", [None, (0.01, 0)])
def test_verify_finds_another_model(grid, tmp_path):
    def model_of(name):
        file = of_one_op(name)
        if grid:
            g = file.main
            g.gives(g.op("QUANTIZE", g.own.outputs, [g.tensor("int8", grid=grid)]))
        return file.save(tmp_path / f"{name}.tflite")

    package.convert(model_of("SIN"), tmp_path / "m.onnx")
    with pytest.raises(package.Error, match="mismatch"):
        package.verify(model_of("COS"), tmp_path / "m.onnx")


def compiled():
    file = of_one_op("ethos-u")
    file.main.own.operators[0].inputs.append(file.main.tensor("uint8", [64]))
    return file


def with_an_empty_variable():
    file = File()
    handle = file.main.op("VAR_HANDLE", [], ["resource"], options("VarHandle", sharedName="kernel"))
    file.main.gives(file.main.op("READ_VARIABLE", handle))
    return file


def calling_itself():
    return of_one_op("STABLEHLO_COMPOSITE", options=options("StableHLOComposite"))


def with_a_cycle():
    file = of_one_op("ADD")
    file.main.own.operators[0].inputs += file.main.own.outputs
    return file


def with_a_tensor_that_is_not_there():
    file = of_one_op("TANH")
    file.main.own.operators[0].inputs = [99]
    return file


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (compiled, "given to the compiler"),
        (with_an_empty_variable, "[missing-weights]"),
        (calling_itself, "calls itself"),
        (with_a_cycle, "[invalid-graph]"),
        (with_a_tensor_that_is_not_there, "[damaged-file]"),
    ],
)
def test_a_file_that_cannot_be_converted_has_one_true_reason(make, words, tmp_path):
    message = refusal(make().save(tmp_path / "m.tflite"), tmp_path / "m.onnx")
    assert words in message and message.count("error[") == 1


def test_a_truncated_file_is_damaged(tmp_path):
    content = Sample("cnn-float16").model.read_bytes()
    for length in (12, 200, len(content) // 2, len(content) - 40):
        (tmp_path / "m.tflite").write_bytes(content[:length])
        assert "[damaged-file]" in refusal(tmp_path / "m.tflite", tmp_path / "m.onnx")
