"""Small graphs for the tests of the page, in protobuf's text form."""

from hostile_files import const, function, graph, node, placeholder

FLOAT = "type: DT_FLOAT"
X = placeholder("x", -1, 6)


def func(name):
    return f"func {{ name: '{name}' }}"


def dense(scope, source, size=6):
    return [
        const(f"{scope}/kernel", [0.5, 0.25], [size, size]),
        node(f"{scope}/MatMul", "MatMul", source, f"{scope}/kernel", transpose_a="b: false"),
        node(f"{scope}/Relu", "Relu", f"{scope}/MatMul"),
    ]


def chain(folder, count):
    """So many scopes that look alike."""
    sources = ["x", *(f"block{at}/Relu" for at in range(count))]
    return graph(folder, [X, *(own for at in range(count) for own in dense(f"block{at}", sources[at]))])


def split(folder):
    """A node with three outputs, and two scopes with data, sizes and a computed constant between them."""
    nodes = [
        X,
        placeholder("offset", -1, 2),
        const("axis", 1, dtype="INT32"),
        node("split", "Split", "axis", "x", num_split="i: 3", T=FLOAT),
        node("first/sum", "AddV2", "split:2", "offset"),
        node("first/sizes", "Shape", "first/sum"),
        const("first/half", 0.5),
        node("first/rate", "Neg", "first/half"),
        node("second/shaped", "Reshape", "first/sum", "first/sizes"),
        node("second/scaled", "Mul", "second/shaped", "first/rate"),
        node("y", "Sub", "second/scaled", "split"),
    ]
    return graph(folder, nodes)


def loop(folder):
    """A loop that doubles `x`, by way of a branch, until it is large."""
    test = [
        const("limit", 9),
        const("axes", [0, 1], [2], "INT32"),
        node("total", "Sum", "v", "axes:output:0"),
        node("goes_on", "Less", "total:output:0", "limit:output:0"),
    ]
    choice = node("choice", "If", "p", "v", then_branch=func("then"), else_branch=func("otherwise"))
    functions = [
        function("test", "vp", test, "goes_on:z:0"),
        function("body", "vp", [choice], "choice:output:0", "p"),
        function("then", "v", [node("doubled", "AddV2", "v", "v")], "doubled:z:0"),
        function("otherwise", "v", [node("grown", "Exp", "v")], "grown:y:0"),
    ]
    nodes = [
        X,
        placeholder("p", dtype="BOOL"),
        node("start", "Abs", "x"),
        node(
            "repeat",
            "While",
            "start",
            "p",
            cond=func("test"),
            body=func("body"),
            T="list { type: [DT_FLOAT, DT_BOOL] }",
        ),
        node("y", "Neg", "repeat"),
    ]
    return graph(folder, nodes, functions)


def refused(folder, count=1):
    """A row of unknown ops between two layers."""
    sources = ["before/Relu", *(f"odd{at}" for at in range(count))]
    unknown = [node(f"odd{at}", "Unheard", sources[at], T=FLOAT) for at in range(count)]
    return graph(folder, [X, *dense("before", "x"), *unknown, *dense("after", sources[-1])])
