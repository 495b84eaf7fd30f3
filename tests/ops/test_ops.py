"""Every case, in onnxruntime at each opset, against TensorFlow."""

import re

import pytest
from all_cases import CASES
from op_case import OPSETS, write
from support import ROOT, SHARED, assert_same, convert, refusal, unmoor

# Ops whose results cannot be compared, or which need files, have their tests elsewhere.
TESTED_IN = {
    "test_random.py": "Multinomial RandomShuffle RandomStandardNormal RandomUniform RandomUniformInt",
    "test_cudnn.py": "CudnnRNN",
    "test_inputs.py": "FIFOQueueV2 IteratorGetNext IteratorV2 QueueDequeueManyV2 QueueDequeueUpToV2 "
    "QueueDequeueV2 PlaceholderV2",
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_matches_tensorflow(case, tmp_path):
    for seed in range(case.draws):
        for shapes in case.shapes:
            written = write(case, seed, shapes, tmp_path)
            for opset in OPSETS:
                print(f"seed {seed}, {shapes} shapes, opset {opset}:", [x.shape for x in written.arrays])
                args = (written.path, tmp_path / "model.onnx", *written.options, "--opset", opset)
                if opset < case.opset:
                    assert "needs-opset" in refusal(*args)
                    continue
                converted = convert(*args)
                for got, want in zip(converted(*written.arrays), written.results, strict=True):
                    assert_same(got, want, atol=case.atol)
                if case.check:
                    case.check(converted)


def test_the_page_of_ops_is_current():
    assert unmoor("ops").stdout in (ROOT / "docs/ops.md").read_text(), "paste `unmoor ops` into docs/ops.md"


@pytest.mark.shared
def test_each_op_of_tf2onnx_is_tested_or_refused_with_a_reason(tmp_path):
    tested = set().union(*(write(case, 0, case.shapes[-1], tmp_path).ops for case in CASES.values()))
    for name, ops in TESTED_IN.items():
        source = next((ROOT / "tests").rglob(name)).read_text()
        assert [op for op in ops.split() if op not in source] == []
        tested |= set(ops.split())
    table = (ROOT / "docs/ops.md").read_text().split("## Refused")[1].split("\n## ")[0]
    refused = set(
        re.findall(r"`(\w+)`", "".join(row.split("|")[1] for row in table.splitlines() if "|" in row))
    )
    wanted = set((SHARED / "coverage/ops_in_tf2onnx.txt").read_text().split())
    assert wanted - tested - refused == set()
    assert len(wanted & refused) <= 15
