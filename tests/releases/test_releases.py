"""The committed part of the matrix of releases. `scripts/releases` replays all of it."""

import pytest
from recordings import recorded
from replay import faults_in, replay, routes_of
from support import convert

RECORDINGS = {each.folder.name: each for case in recorded("releases").values() for each in case}
# What does not end in a match, with the words of its refusal or the probe that it warns of.
OTHERWISE = {
    ("keras-3.0_masks-keras", "load_model"): ("warned", "mask_of_Add"),
    ("keras-3.0_preprocessing-json", "load_model"): ("warned", "one_hot"),
    ("keras-3.4_plain-keras", "load_model"): ("warned", "unit_norm"),
    ("keras-3.16_attention-keras", "load_model"): ("warned", "dot_masked"),
    ("keras-3.16_modes-keras", "load_model"): ("warned", "training"),
    ("keras-3.16_recurrent-keras", "load_model"): ("warned", "simple"),
    ("tensorflow-2.1_recurrent-checkpoint", "onnx"): ("warned", "bidirectional"),
    ("tensorflow-2.1_recurrent-checkpoint", "saved-model"): ("warned", "bidirectional"),
    ("tensorflow-2.1_recurrent-checkpoint", "load_model"): ("warned", "bidirectional"),
    ("keras-3.2_nesting-keras", "onnx"): ("refused", "did not save which result goes where"),
    ("keras-3.2_nesting-keras", "saved-model"): ("refused", "did not save which result goes where"),
    ("keras-3.2_nesting-keras", "load_model"): ("refused", "did not save which result goes where"),
}
REPLAYS = [
    pytest.param(name, route, marks=[] if route == "onnx" else [pytest.mark.slow])
    for name, recording in RECORDINGS.items()
    for route in routes_of(recording)
]


@pytest.mark.parametrize(("name", "route"), REPLAYS)
def test_a_file_gives_what_its_release_gave(name, route):
    expected, words = OTHERWISE.get((name, route), ("match", ""))
    outcome, detail = replay(RECORDINGS[name], route)
    assert outcome == expected, detail
    assert words in detail


def test_the_option_that_a_warning_names_gives_the_other_release(tmp_path):
    recording = RECORDINGS["tensorflow-2.1_recurrent-checkpoint"]
    options = ["--weights", recording.folder / "weights", "--keras-version", "2.2.4-tf"]
    converted = convert(recording.model, tmp_path / "model.onnx", *options)
    assert faults_in(recording, converted(*recording.inputs), recording.outputs) == {}
