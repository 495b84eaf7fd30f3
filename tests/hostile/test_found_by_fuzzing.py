"""The smallest form of each input that crashed or hung a fuzz target."""

from hostile_files import const, converts, graph, node, placeholder, refused


def test_an_axis_that_is_a_huge_repeated_constant(tmp_path):
    nodes = [placeholder("x", 2), const("axis", 0, [1 << 40], "INT32"), node("y", "ArgMax", "x", "axis")]
    assert "must be known before the model runs" in refused(graph(tmp_path, nodes))


def test_a_huge_repeated_constant_is_not_searched_for_zeros(tmp_path):
    nodes = [placeholder("x", 1), const("zeros", 0, [1 << 40]), node("y", "AddV2", "x", "zeros")]
    assert converts(graph(tmp_path, nodes)).stat().st_size < 1000
