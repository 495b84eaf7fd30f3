"""The fenced blocks of the README and the docs."""

import re
from textwrap import dedent
from typing import NamedTuple

import pytest
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
GIVEN_TO_A_TEST = set()


class Block(NamedTuple):
    page: str
    language: str
    text: str

    def commands(self):
        """Those of a shell, each on one line."""
        lines = (line.strip() for line in re.sub(r"\\\n *", "", self.text).splitlines())
        return [line for line in lines if line and not line.startswith("#")]


BLOCKS = [
    Block(page.name, language, dedent(text))
    for page in PAGES
    for _, language, text in re.findall(r"^( *)```(\S*)\n(.*?)^\1```$", page.read_text(), re.S | re.M)
]


def runs_blocks(page, *starts):
    """Gives a test, as its argument `blocks`, the one block of a page that starts in each of these ways."""
    blocks = []
    for start in starts:
        [found] = [each for each in BLOCKS if each.page == page and each.text.startswith(start)]
        blocks.append(found)
    GIVEN_TO_A_TEST.update(blocks)
    return pytest.mark.parametrize("blocks", [blocks], ids=[page])
