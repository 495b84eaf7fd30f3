"""Runs the Python examples of each page, in order, in an empty folder."""

import re
import subprocess
import sys

import pytest
from support import ROOT, with_package


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "page.py").write_text("\n".join(examples(page)))
    command = [sys.executable, "page.py"]
    result = subprocess.run(
        command, cwd=tmp_path, env=with_package(), capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
