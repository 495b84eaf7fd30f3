"""The fenced blocks of the README and the docs."""

import re
from textwrap import dedent
from typing import NamedTuple

from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def block(page, start):
    """The one block of a page that starts so."""
    [found] = [each for each in BLOCKS if each.page == page and each.text.startswith(start)]
    return found
