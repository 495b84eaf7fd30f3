"""A model that takes seconds to convert, for tests that step in meanwhile."""


def write_slow_graph(folder, length=60_000):
    nodes = ['node { name: "n0" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }']
    nodes += [f'node {{ name: "n{at + 1}" op: "Tanh" input: "n{at}" }}' for at in range(length)]
    path = folder / "slow.pbtxt"
    path.write_text("\n".join(nodes))
    return path
