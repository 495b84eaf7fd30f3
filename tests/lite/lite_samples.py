"""The small models in tests/data/lite, with the outputs of LiteRT or TensorFlow.js."""

import json

import numpy as np
from support import ROOT, assert_same

DATA = ROOT / "tests/data/lite"


class Sample:
    def __init__(self, name):
        self.folder = DATA / name
        self.case = json.loads((self.folder / "case.json").read_text())
        self.model = self.folder / self.case["model"]
        arrays = np.load(self.folder / "io.npz")
        first_call = (lambda array: array[0]) if "runs" in self.case else (lambda array: array)
        self.inputs = [first_call(arrays[f"in_{i}"]) for i in range(len(self.case["inputs"]))]
        self.outputs = [first_call(arrays[f"out_{i}"]) for i in range(len(self.case["outputs"]))]

    def check_values(self, values):
        limits = self.case.get("tolerance", [None] * len(self.outputs))
        for got, want, limit in zip(values, self.outputs, limits, strict=True):
            if limit:
                assert got.dtype == want.dtype
                np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=limit["max"])
            else:
                assert_same(got, want, atol=1e-4)

    def check(self, converted):
        if self.case["format"] == "tfjs_layers":
            return self.check_values(converted(*self.inputs))
        names = self.case if set(self.case["inputs"]) == set(converted.inputs) else self.case["other_names"]
        results = converted(**dict(zip(names["inputs"], self.inputs, strict=True)))
        return self.check_values([results[converted.outputs.index(name)] for name in names["outputs"]])
