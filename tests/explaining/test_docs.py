"""Runs the commands that the docs show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import BINARY, ROOT

PATH = os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])


def test_the_walk_from_wrong_exports_to_a_right_file(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/tensorflow", tmp_path / "exports")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/fixing-an-export.md").read_text(), re.S)
    steps = [step.splitlines() for block in blocks for step in re.split(r"^\$ ", block, flags=re.M)[1:]]
    assert len(steps) >= 6
    for command, *shown in steps:
        environment = os.environ | {"PATH": PATH}
        result = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == int(any(line.startswith("error") for line in shown)), result.stderr
        for line in shown:
            assert line.strip(" …") in result.stdout + result.stderr, command


def test_the_commands_in_the_readme(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    commands = re.findall(r"^unmoor \w+ examples/.*", (ROOT / "README.md").read_text(), re.M)
    assert len(commands) == 3
    for command in commands:
        subprocess.run(command, shell=True, cwd=tmp_path, env=os.environ | {"PATH": PATH}, check=True)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
