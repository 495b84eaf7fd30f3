"""Each op that tf2onnx converts is in a model that a test converts and runs, or is refused with a reason."""

import re

import pytest
import test_cudnn
import test_inputs
import test_random
from recordings import recorded
from support import ROOT, SHARED


def recorded_ops():
    return {op for draws in recorded("ops_*").values() for draw in draws for op in draw.notes["ops"]}


def ops_without_an_answer_to_record():
    """Each of these tables gives its test the ops to convert."""
    return {
        *test_random.DRAWS,
        *test_cudnn.OPS,
        *(op for ops in test_inputs.PIPELINES for op in ops),
        *test_inputs.PLACEHOLDERS,
    }


def refused_ops():
    table = (ROOT / "docs/ops.md").read_text().split("## Refused")[1].split("\n## ")[0]
    first_column = [row.split("|")[1] for row in table.splitlines() if "|" in row]
    return set(re.findall(r"`(\w+)`", "".join(first_column)))


@pytest.mark.shared_cases
def test_each_op_of_tf2onnx_is_tested_or_refused_with_a_reason():
    wanted = set((SHARED / "coverage/ops_in_tf2onnx.txt").read_text().split())
    untested = wanted - recorded_ops() - ops_without_an_answer_to_record()
    assert untested - refused_ops() == set()
    assert len(wanted & refused_ops()) <= 15
