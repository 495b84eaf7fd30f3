"""The Rust aggregator, as Python sees it."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import with_package

import unmoor
from unmoor.federated import WeightedMean


def test_any_real_arrays_in_any_memory_order_from_many_threads():
    random = np.random.default_rng(0)

    def update():
        unaligned = np.frombuffer(b"\0" + random.random(5, "float32").tobytes(), "float32", offset=1)
        grid = random.normal(size=(3, 4))
        others = [
            grid.astype(">f4")[:, ::2],
            grid.astype("float16"),
            random.integers(9, size=2),
            np.zeros((0, 2)),
        ]
        return [grid.T, unaligned, np.float32(random.random()), *others]

    updates, weights = [update() for _ in range(20)], random.integers(1, 100, 20)
    mean = WeightedMean(updates[0])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(mean.add, updates, weights))
    for got, arrays in zip(mean.finish(), zip(*updates, strict=True), strict=True):
        np.testing.assert_allclose(got, np.average(np.array(arrays, float), 0, weights), rtol=1e-7)
        assert got.shape == arrays[0].shape
    with pytest.raises(ValueError, match="finished"):
        mean.add(updates[0])


def test_a_bad_update_is_dropped_whole():
    good = [np.ones((2, 3), "float32"), np.ones(1, "float32")]
    mean = WeightedMean(good)
    for words, update, weight in [
        ("array 1 holds NaN", [good[0] * 9, [np.inf]], 1),
        ("array 1 holds NaN or infinity", [good[0], [1e300]], 1),
        (r"array 0 has shape \[3, 2\]", [good[0].T * 9, [9]], 1),
        ("1 arrays instead of 2", good[:1], 1),
        ("not real numbers", [good[0], ["9"]], 1),
        ("not real numbers", [good[0], [9j]], 1),
        ("weight", good, -1),
    ]:
        with pytest.raises(unmoor.Error, match=words):
            mean.add(update, weight)
    assert mean.finish() is None


def test_other_threads_run_while_it_adds():
    update = [np.ones(4_000_000, "float32")]
    mean, go, seen = WeightedMean(update), threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and seen.append(True))
    interval = sys.getswitchinterval()
    # From here on, only a call that releases the GIL lets the other thread in.
    sys.setswitchinterval(1000)
    try:
        thread.start()
        go.set()
        ran_meanwhile = any(mean.add(update) or seen for _ in range(200))
    finally:
        sys.setswitchinterval(interval)
    thread.join()
    assert ran_meanwhile


PEAK = """
import numpy as np
from unmoor.federated import WeightedMean

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024

before, update = peak(), [np.ones(5_000_000, "float32")]
mean = WeightedMean(update)
for _ in range(8):
    mean.add(update)
assert mean.finish()[0][-1] == 1
print((peak() - before) / update[0].nbytes)
"""


@pytest.mark.slow
def test_memory_stays_within_four_models_with_the_update_and_the_result():
    assert 2 < float(subprocess.check_output([sys.executable, "-c", PEAK], env=with_package())) < 4
