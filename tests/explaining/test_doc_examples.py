"""Runs the examples of the docs, and fails for a block that nothing runs.

A page's `python` blocks run in order, as one script. Its `console` blocks, and its `sh` blocks of unmoor's
commands, run among sample files. Any other block is given to a test of its own by `runs_blocks`.
"""

import gzip
import importlib
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import pytest
import tensorflow as tf
import tf_keras
from doc_blocks import BLOCKS, GIVEN_TO_A_TEST, PAGES, runs_blocks
from op_case import CASES, cases, write
from support import BINARY, ROOT, assert_same, convert, unmoor, with_package
from tiers import with_mark

# Commands that install, test, fuzz or measure the project are no examples. Nor is a block marked `text`.
SET_UP = re.compile(r"(\w+=\S+ )*(scripts/|pip install |cargo (install|fuzz) |(python )?fuzz/)")
OURS = re.compile(r"^(unmoor|cargo run --release --) ")


def way_of(example):
    """How a block runs or why it need not, if that is known."""
    if example.language == "rust":
        return "excerpt"
    if example.language in ("python", "console", "text"):
        return example.language
    if example.language == "sh" and all(
        OURS.match(line) or SET_UP.match(line) for line in example.commands()
    ):
        return "commands" if any(map(OURS.match, example.commands())) else "set-up"
    return None


def blocks_on(page, way):
    return [example for example in BLOCKS if example.page == page and way_of(example) == way]


def pages_with(way):
    return [page.name for page in PAGES if blocks_on(page.name, way)]


def by_page(way):
    pages = pages_with(way)
    return pytest.mark.parametrize("examples", [blocks_on(page, way) for page in pages], ids=pages)


def test_no_block_is_left_out(monkeypatch):
    # Importing a file of tests registers their blocks, whichever tests were chosen for this run.
    for file in sorted(ROOT.glob("tests/*/test_*.py")):
        monkeypatch.syspath_prepend(file.parent)
        importlib.import_module(file.stem)
    assert {example for example in BLOCKS if not way_of(example)} - GIVEN_TO_A_TEST == set()
    assert 2 * len(BLOCKS) == sum(len(re.findall(r"(?m)^\s*(```|~~~)", page.read_text())) for page in PAGES)


def copy_files_of_the_guides(folder):
    for path in ("examples", "tests/data/keras", "tests/data/lite"):
        shutil.copytree(ROOT / path, folder / path)


def run_script(text, folder, **variables):
    (folder / "page.py").write_text(text)
    command, env = [sys.executable, "page.py"], with_package(**variables)
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr


def shell(command, folder):
    path = os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path}
    return subprocess.run(
        command, shell=True, cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("page", with_mark(pytest.mark.slow, pages_with("python"), but=["README.md"]))
def test_python(page, tmp_path):
    copy_files_of_the_guides(tmp_path)
    run_script("\n".join(example.text for example in blocks_on(page, "python")), tmp_path)


@by_page("console")
def test_a_session_prints_what_is_shown(examples, tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/tensorflow", tmp_path / "exports")
    for example in examples:
        before, *steps = re.split(r"^\$ ", example.text, flags=re.M)
        assert steps and not before
        for command, *shown in map(str.splitlines, steps):
            result = shell(command, folder)
            assert result.returncode == int(any(line.startswith("error") for line in shown)), result.stderr
            for line in shown:
                assert line.strip(" …") in result.stdout + result.stderr, command


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """A file for each name that the commands read."""

    def network(library):
        image = library.Input((None, None, 3), name="image")
        pooled = library.layers.GlobalAveragePooling2D(name="avg_pool")(library.layers.Conv2D(2, 3)(image))
        return library.Model(image, library.layers.Dense(2)(pooled))

    folder, new, old = tmp_path_factory.mktemp("samples"), network(keras), network(tf_keras)
    copy_files_of_the_guides(folder)
    shutil.copy(ROOT / "examples/cartpole.zip", folder / "agent.zip")
    (folder / "own_policy.zip").write_bytes(
        gzip.decompress((ROOT / "tests/data/agents/own_policy.zip.gz").read_bytes())
    )
    new.save(folder / "model.keras")
    new.save_weights(folder / "model.weights.h5")
    (folder / "model.json").write_text(new.to_json())
    (folder / "model.pkl").write_bytes(pickle.dumps(new))
    agent = {"actor": new, "critics": [network(keras), network(keras)]}
    (folder / "agent.pkl").write_bytes(pickle.dumps(agent))
    for name in ("model.h5", "old.h5", "saved_model"):
        old.save(str(folder / name))
    return folder


@by_page("commands")
@pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")
def test_commands(examples, samples, tmp_path):
    folder = shutil.copytree(samples, tmp_path / "samples")
    for command in filter(OURS.match, (line for example in examples for line in example.commands())):
        result = shell(OURS.sub("unmoor ", command), folder)
        assert result.returncode == 0, (command, result.stderr)
        for output in re.findall(r" (?:-o|--output|--output_frozen_graph|--html) (\S+)", command):
            assert (folder / output).exists(), command


def follow_guide(script, folder):
    """Runs a page's commands among the files of a clone, and then a script that reads what they wrote."""
    copy_files_of_the_guides(folder)
    for example in blocks_on(script.page, "commands"):
        for command in filter(OURS.match, example.commands()):
            result = shell(command, folder)
            assert result.returncode == 0, (command, result.stderr)
    run_script(script.text, folder)


@pytest.mark.slow
@runs_blocks("first-conversion.md", "import numpy")
def test_the_first_conversion_loads_in_onnxruntime(blocks, tmp_path):
    follow_guide(*blocks, tmp_path)


@pytest.mark.slow
@runs_blocks("keras-3.md", "import keras")
def test_the_old_model_gives_its_outputs_in_keras_3(blocks, tmp_path):
    follow_guide(*blocks, tmp_path)
    with pytest.raises(TypeError):
        keras.saving.load_model(tmp_path / "tests/data/keras/tf115_lstm_h5/model.h5")


@by_page("excerpt")
def test_an_excerpt_is_code_that_compiles(examples):
    """Rust in the docs quotes the crates, so the compiler checks it for as long as the quotation is true."""
    code = "".join("".join(path.read_text().split()) for path in ROOT.glob("crates/**/*.rs"))
    for example in examples:
        assert "".join(example.text.split()) in code, example.text


@runs_blocks("CONTRIBUTING.md", "cases(")
def test_the_recipe_for_an_op(blocks, tmp_path):
    with mock.patch.dict(CASES, clear=True):
        exec(blocks[0].text, {"cases": cases, "tf": tf})
        [case] = CASES.values()
    written = write(case, 0, "open", tmp_path)
    [got] = convert(written.path, tmp_path / "model.onnx", *written.options)(*written.arrays)
    assert_same(got, *written.results)


@pytest.mark.servers
@runs_blocks("pickling.md", "ray.init(")
def test_the_hook_switches_unmoor_on_in_a_ray_worker(blocks, tmp_path):
    check = """
@ray.remote
def pickled():
    import pickle, keras
    return pickle.dumps(keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]))

assert b"unmoor._pickling" in ray.get(pickled.remote(), timeout=600)
"""
    script = "import ray\n" + blocks[0].text + check
    run_script(script, tmp_path, RAY_ADDRESS="local", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)


def test_links_to_sections_lead_to_a_heading():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
            text = (page.parent / (target or page.name)).read_text()
            headings = re.findall(r"(?m)^#+ (.+)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page.name, target, anchor)


def test_the_pages_that_are_generated_are_current():
    assert (ROOT / "docs/command.md").read_text() == unmoor("reference").stdout
    python_reference = runpy.run_path(ROOT / "scripts/python_reference.py")
    assert (ROOT / "docs/python-reference.md").read_text() == python_reference["page"]()


def test_the_readme_shows_what_the_command_prints(tmp_path):
    [shown] = blocks_on("README.md", "text")
    command, output = shown.text.removeprefix("$ ").split("\n", 1)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert shell(command, tmp_path).stdout == output
