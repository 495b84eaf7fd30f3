"""What the benchmarks share: times, memory and Markdown tables. It needs Linux, and no package."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

# A child starts with its parent's peak memory on its account, so a small process starts and times it.
_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, status)
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    succeeded: bool

    def beside(self, ours: "Cost") -> str:
        ratio = f"{self.seconds:.3g} s ({self.seconds / ours.seconds:.1f}x)"
        return ratio if self.succeeded else f"fails after {ratio}"


def measure(command: Sequence[str | Path], runs: int = 1, output: Path | None = None) -> Cost:
    """The median run, with the highest peak of memory. The folder of `output` is emptied before each run."""
    costs = []
    for _ in range(runs):
        if output:
            shutil.rmtree(output.parent, ignore_errors=True)
            output.parent.mkdir()
        launcher = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
        seconds, cpu_seconds, megabytes, status = map(float, subprocess.check_output(launcher).split())
        costs.append(Cost(seconds, cpu_seconds, megabytes, status == 0))
    return _median(costs)


def measure_in_turns(commands: Sequence[Sequence[str | Path]], runs: int, output: Path) -> list[Cost]:
    """The median run of each command. They take turns, so that a slow minute of the machine falls on all."""
    rounds = [[measure(command, output=output) for command in commands] for _ in range(runs)]
    return [_median(costs) for costs in zip(*rounds, strict=True)]


def _median(costs: Sequence[Cost]) -> Cost:
    median = sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]
    peak = max(cost.megabytes for cost in costs)
    return Cost(median.seconds, median.cpu_seconds, peak, all(cost.succeeded for cost in costs))


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result of a call, and its seconds."""
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    return _status("VmHWM")


def restart_peak() -> int:
    """Sets the peak back to the bytes that are resident now, and returns those."""
    Path("/proc/self/clear_refs").write_text("5")
    return _status("VmRSS")


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def header(*cells: str, flush_right: bool = False) -> str:
    """The start of a table, after an empty line. The first column is always flush left."""
    return f"\n{row(*cells)}\n|---|" + ("--:|" if flush_right else "---|") * (len(cells) - 1)
