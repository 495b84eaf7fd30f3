"""Records what TensorFlow computes for each draw of the cases in one file."""

import importlib
import sys
from dataclasses import asdict
from pathlib import Path

import tensorflow as tf
from op_case import CASES, write
from save_recording import save_recording


def record(case, seed, shapes, root):
    folder = root / f"{case.name}-{seed}-{shapes}"
    folder.mkdir()
    written = write(case, seed, shapes, folder)
    save_recording(
        written.path,
        case.name,
        [tf],
        written.arrays,
        written.results,
        written.options,
        shapes=shapes,
        ops=sorted(written.ops),
        opset=case.opset,
        atol=case.atol,
        nodes=case.nodes and asdict(case.nodes),
    )


root, first_seed, module = sys.argv[1:]
importlib.import_module(module)
for case in CASES.values():
    for draw in range(case.draws):
        for shapes in case.shapes:
            record(case, int(first_seed) + draw, shapes, Path(root))
