"""Small graphs that stand for huge ones, and huge ones that must take no stack."""

import numpy as np
import pytest
from hostile_files import (
    architecture,
    capped,
    const,
    converts,
    function,
    functional,
    graph,
    ints,
    layer,
    node,
    placeholder,
    refused,
)
from support import Converted, assert_same, convert

X, AXIS = placeholder("x", 2), const("axis", 0, dtype="INT32")
DEEP = 100_000


def func(name):
    return f"func {{ name: '{name}' }}"


@pytest.mark.slow
@pytest.mark.parametrize("op", ["Identity", "Tanh"])
def test_functions_that_double_at_each_level(op, tmp_path):
    def model(depth):
        twice = (
            function(f"f{at + 1}", "x", [node("a", f"f{at}", "x"), node("b", f"f{at}", "a:r0:0")], "b:r0:0")
            for at in range(depth)
        )
        first = function("f0", "x", [node("y", op, "x")], "y:y:0")
        return graph(tmp_path, [X, node("y", f"f{depth}", "x")], [first, *twice])

    assert "[too-large]" in refused(model(60))
    assert Converted(converts(model(8))).ops[op] == {"Identity": 1, "Tanh": 256}[op]


def test_one_node_that_stands_for_many_ops(tmp_path):
    parts = [node(f"p{at}", "Split", "axis", f"x{at}", num_split="i: 65536") for at in range(1000)]
    inputs = [placeholder(f"x{at}", 65536) for at in range(1000)]
    model = graph(tmp_path, [AXIS, *inputs, *parts])
    assert "tensors that no node reads" in refused(model)
    assert "op expanded" in refused(model, "--outputs", ",".join(f"p{at}" for at in range(1000)))


@pytest.mark.slow
def test_one_node_whose_rule_loops_over_an_attribute(tmp_path):
    grams = node("y", "StringNGrams", "words", "splits", ngram_widths=f"list {{ i: {[64, 63] * 2000} }}")
    inputs = placeholder("words", -1, dtype="STRING"), placeholder("splits", -1, dtype="INT64")
    assert "op expanded" in refused(graph(tmp_path, [*inputs, grams]))


def test_a_large_constant_in_a_function_is_written_once(tmp_path):
    body = [const("c", list(range(1000)), [1000]), node("y", "Maximum", "x", "c:output:0")]
    calls = [node(f"y{at + 1}", "f", f"y{at}") for at in range(100)]
    model = graph(tmp_path, [placeholder("y0", 1000), *calls], [function("f", "x", body, "y:z:0")])
    assert len(Converted(converts(model)).proto.graph.initializer) == 1


def test_cycles_and_recursion(tmp_path):
    ring = [node(f"n{at}", "Neg", f"n{(at + 1) % DEEP}") for at in range(DEEP)]
    assert "depends on itself" in refused(graph(tmp_path, ring), "--outputs", "n0")
    each_other = [function(a, "x", [node("y", b, "x")], "y:r0:0") for a, b in ("fg", "gf")]
    assert "calls itself" in refused(graph(tmp_path, [X, node("y", "f", "x")], each_other))
    nested = [function(f"f{at}", "x", [node("y", f"f{at + 1}", "x")], "y:r0:0") for at in range(1000)]
    assert "calls nest over 100 deep" in refused(graph(tmp_path, [X, node("y", "f0", "x")], nested))
    model = functional("m", [layer("Add", "sum", [("x", 0), ("sum", 0)])], ("sum", 0))
    assert "takes its own output as an input" in refused(architecture(tmp_path, model))


def test_a_chain_of_nodes_takes_no_stack(tmp_path):
    ops = ["Identity"] * 7 + ["Neg"]
    chain = [node(f"n{at + 1}", ops[at % 8], f"n{at}") for at in range(DEEP)]
    converted = Converted(converts(graph(tmp_path, [placeholder("n0", 2), *reversed(chain)])))
    assert_same(converted(np.float32([1, -2]))[0], np.float32([1, -2]))


@pytest.mark.slow
def test_a_chain_of_layers_takes_no_stack(tmp_path):
    names = ["x", *(f"l{at}" for at in range(DEEP))]
    layers = [layer("Activation", names[at + 1], [(names[at], 0)], activation="tanh") for at in range(DEEP)]
    model = architecture(tmp_path, functional("m", layers, (names[-1], 0)))
    assert converts(model).read_bytes().count(b"Tanh") == DEEP


@pytest.mark.parametrize("target", ["onnx", "keras"])
@pytest.mark.slow
def test_keras_models_that_double_at_each_level(target, tmp_path):
    calls = [("x", 0)], [("inner", 0)]
    model = layer("Activation", "inner", *calls, activation="tanh")
    for _ in range(35):
        model = functional("inner", [model], ("inner", 1), *calls)
    assert "[too-large]" in refused(architecture(tmp_path, model), "--to", target)


def nested_loops(folder, depth):
    """Each loop runs once. It doubles a vector of its own, and the innermost counts in a variable."""
    zero, one, axis = const("zero", 0), const("one", 1), const("axis", 0, dtype="INT32")
    functions = [function("cond", "ivhx", [one, node("go", "Less", "i", "one:output:0")], "go:z:0")]

    def loop(level, handle, x, out=""):
        return node(
            "loop", "While", f"zero{out}", f"seed{out}", handle, x, cond=func("cond"), body=func(f"b{level}")
        )

    seed = const("seed", 1, [1])
    for level in range(depth):
        body = [zero, one, axis, seed, node("next", "AddV2", "i", "one:output:0")]
        body += [node("longer", "ConcatV2", "v", "v", "axis:output:0")]
        if level + 1 < depth:
            body += [
                loop(level + 1, "h", "x", ":output:0"),
                node("y", "AddV2", "loop:output:3", "one:output:0"),
            ]
        else:
            body += [
                node("count", "AssignAddVariableOp", "h", "one:output:0"),
                node("y", "AddV2", "x", "one:output:0"),
            ]
        results = "next:z:0", "longer:output:0", "h", "y:z:0"
        functions.append(function(f"b{level}", "ivhx", body, *results, effects=["count"]))
    variable = [node("h", "VarHandleOp"), node("set", "AssignVariableOp", "h", "zero")]
    top = [X, zero, seed, *variable, loop(0, "h", "x") + " input: '^set'"]
    top += [node("count", "ReadVariableOp", "h", "^loop"), node("y", "Mul", "loop:3", "count")]
    return graph(folder, top, functions)


def test_loops_nest_up_to_the_limit(tmp_path):
    assert "nest over 30 deep" in refused(nested_loops(tmp_path, 31), "--outputs", "y")
    assert converts(nested_loops(tmp_path, 30), "--outputs", "y").read_bytes().count(b"\x04Loop") == 30


def test_deep_loops_compute_the_same_as_shallow_ones(tmp_path):
    converted = convert(nested_loops(tmp_path, 8), tmp_path / "m.onnx", "--outputs", "y")
    assert_same(converted(np.float32([1, 2]))[0], np.float32([9, 10]))


def test_old_style_branches_that_nest_too_deep(tmp_path):
    nodes = [placeholder("s0", 2)]
    for at in range(1000):
        nodes += [placeholder(f"p{at}", dtype="BOOL"), node(f"s{at + 1}", "Switch", f"s{at}", f"p{at}")]
    assert "nest over 30 deep" in refused(graph(tmp_path, nodes), "--outputs", "s1000")


def test_old_style_branches_whose_sides_share_a_branch(tmp_path):
    nodes, depth = [placeholder("s0", 2)], 29
    for at in range(depth):
        nodes += [placeholder(f"p{at}", dtype="BOOL"), node(f"s{at + 1}", "Switch", f"s{at}", f"p{at}")]
        inner = f"m{at + 1}" if at + 1 < depth else f"s{depth}"
        nodes += [
            node(f"a{at}", "AddV2", f"s{at + 1}:1", inner),
            node(f"b{at}", "AddV2", f"s{at + 1}", inner),
        ]
        nodes += [node(f"m{at}", "Merge", f"a{at}", f"b{at}")]
    assert "not properly nested" in refused(graph(tmp_path, nodes), "--outputs", "m0")


HUGE = 1 << 40
SWELLING = {
    "repeated": [const("c", 1, [HUGE])],
    "repeated after a few": [const("c", [1, 2, 3], [1 << 20, 1 << 20])],
    "repeated strings": [const("c", "text", [HUGE], "STRING")],
    "fill": [ints("shape", HUGE), const("one", 1), node("c", "Fill", "shape", "one")],
    "tile": [ints("times", HUGE), const("one", 1, [1]), node("c", "Tile", "one", "times")],
    "range": [const("one", 1), const("end", HUGE), node("c", "Range", "one", "end", "one")],
    "joined to itself": [
        AXIS,
        const("c0", [1, 2], [2]),
        *(node(f"c{at + 1}", "ConcatV2", f"c{at}", f"c{at}", "axis") for at in range(40)),
        node("c", "Identity", "c40"),
    ],
    "strings joined to themselves": [
        const("c0", "text", dtype="STRING"),
        *(node(f"c{at + 1}", "StringJoin", f"c{at}", f"c{at}") for at in range(40)),
        node("c", "Identity", "c40"),
    ],
}


@pytest.mark.parametrize("name", SWELLING)
def test_huge_constants_are_left_to_the_runtime(name, tmp_path):
    model = graph(tmp_path, SWELLING[name])
    assert converts(model, "--outputs", "c").stat().st_size < 20_000_000


def test_a_long_repetition_keeps_its_values(tmp_path):
    model = graph(tmp_path, [const("c", [1, 2, 3], [100, 100]), const("d", 7, [2, 5000], "INT32")])
    c, d = Converted(converts(model, "--outputs", "c,d"))()
    assert_same(c, np.float32([1, 2] + [3] * 9998).reshape(100, 100))
    assert_same(d, np.full((2, 5000), 7, np.int32))


@pytest.mark.slow
def test_folding_stops_at_its_budget(tmp_path):
    doubled = [node(f"d{at + 1}", "ConcatV2", f"d{at}", f"d{at}", "axis") for at in range(17)]
    chain = [node(f"d{at + 1}", "Neg", f"d{at}") for at in range(17, 2017)]
    converted = Converted(converts(graph(tmp_path, [AXIS, const("d0", [1, 2], [2]), *doubled, *chain])))
    assert 1000 < converted.ops["Neg"] < 2000


@pytest.mark.parametrize("shape", [[1 << 62, 4], [1 << 32, 1 << 32], [(1 << 63) - 1], [1] * 65])
def test_shapes_that_overflow(shape, tmp_path):
    reshaped = [placeholder("x", -1), ints("shape", *shape), node("y", "Reshape", "x", "shape")]
    for nodes in ([placeholder("x", *shape), node("y", "Neg", "x")], [const("y", 1, shape)]):
        assert "[invalid-graph]" in refused(graph(tmp_path, nodes))
    capped("inspect", graph(tmp_path, reshaped))
    model = functional("m", [layer("Flatten", "y", [("x", 0)])], ("y", 0), shape=[None, *shape])
    assert "[invalid-graph]" in refused(architecture(tmp_path, model))
