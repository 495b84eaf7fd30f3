"""The command, the Python bindings and the Rust tests share what Cargo compiles."""

import subprocess

import pytest
from support import ROOT


def crates_with_features(*selection):
    command = ["cargo", "tree", "--locked", "--prefix=none", "--format={p} {f}", *selection]
    tree = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    return {line.removesuffix(" (*)") for line in tree.splitlines()}


@pytest.mark.parametrize("selection", [["--package=unmoor-py", "--edges=no-dev"], ["--workspace"]])
def test_a_larger_build_uses_the_commands_crates_with_the_same_features(selection):
    built_for_the_command = crates_with_features("--edges=no-dev") - {""}
    assert built_for_the_command - crates_with_features(*selection) == set()


def test_cargo_test_covers_every_crate_but_the_bindings_and_the_test_helpers():
    left_out = crates_with_features("--workspace", "--depth=0") - crates_with_features("--depth=0")
    assert {crate.split()[0] for crate in left_out} == {"unmoor-py", "unmoor-testing"}
