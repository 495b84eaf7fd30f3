"""What the caller tells Ray of a job. It travels as JSON."""

from __future__ import annotations

from typing import TypedDict


class Order(TypedDict):
    remote_dir: str
    address: str | None
    workers: int
    num_cpus: float
    # None until the cluster is known.
    num_gpus: float | None
    resources: dict[str, float]
    pip: list[str]
    env: dict[str, str]
    retries: int
