"""Whole models of KerasHub and transformers, as small as they can be made."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from doc_blocks import runs_blocks
from support import Converted, assert_same, python_of, with_package

pytestmark = pytest.mark.environment("libraries")


def run(*arguments, folder):
    command = [python_of("libraries"), *arguments]
    variables = with_package(HF_HUB_OFFLINE="1")
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def assert_gives_the_outputs(converted, folder):
    with np.load(folder / "inputs.npz") as inputs, np.load(folder / "outputs.npz") as outputs:
        for got, want in zip(converted(**inputs), outputs.values(), strict=True):
            assert_same(got, want, atol=2e-5)


def test_a_backbone_of_keras_hub_converts_with_one_command(tmp_path):
    run(Path(__file__).with_name("make_models.py"), "backbone", tmp_path, folder=tmp_path)
    run("-m", "unmoor", "convert", "model.keras", "-o", "model.onnx", "--code", "keras_hub", folder=tmp_path)
    assert_gives_the_outputs(Converted(tmp_path / "model.onnx"), tmp_path)


@runs_blocks("transformers.md", "import onnxruntime")
def test_generate_of_transformers_gives_the_same_tokens(blocks, tmp_path):
    run(Path(__file__).with_name("make_models.py"), "gpt2", tmp_path, folder=tmp_path)
    (tmp_path / "guide.py").write_text(blocks[0].text + "assert len(set(tokens[0, -8:])) > 1")
    run("guide.py", folder=tmp_path)
