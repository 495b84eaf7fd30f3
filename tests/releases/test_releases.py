"""The committed part of the matrix of releases. `scripts/releases` replays all of it."""

import pytest
from recordings import recorded
from replay import replay, routes_of

RECORDINGS = {each.folder.name: each for case in recorded("releases").values() for each in case}
# What does not end in a match, with the words of its refusal or the probe that it warns of.
OTHERWISE = {
    ("keras-3.0_masks-keras", "load_model"): ("warned", "mask_of_Add"),
    ("keras-3.0_preprocessing-json", "load_model"): ("warned", "one_hot"),
    ("keras-3.4_plain-keras", "load_model"): ("warned", "unit_norm"),
    ("keras-3.16_recurrent-keras", "load_model"): ("warned", "simple"),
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
