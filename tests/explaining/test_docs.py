"""Runs the commands that the docs show."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import BINARY, ROOT


def test_the_walk_from_wrong_exports_to_a_right_file(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/tensorflow", tmp_path / "exports")
    path = os.pathsep.join([str(BINARY.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/fixing-an-export.md").read_text(), re.S)
    steps = [step.splitlines() for block in blocks for step in re.split(r"^\$ ", block, flags=re.M)[1:]]
    assert len(steps) >= 6
    for command, *shown in steps:
        environment = os.environ | {"PATH": path}
        result = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert result.returncode == int(any(line.startswith("error") for line in shown)), result.stderr
        for line in shown:
            assert line.strip(" …") in result.stdout + result.stderr, command


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
