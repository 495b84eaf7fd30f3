"""Spreads the variants of one test over the tiers."""

import pytest


def with_mark(mark, names, *, but):
    """Parameters that all carry this mark, except the few that stand for them in an earlier tier."""
    assert set(but) <= set(names)
    return [pytest.param(name, marks=[] if name in but else [mark]) for name in names]
