"""Tells Ray Train's workers of each other. Its own TensorFlow backend would also force Keras 2 on them."""

from __future__ import annotations

import json
import os
import socket
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


def _free_address() -> str:
    host = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
        probe.bind((host, 0))
        port = probe.getsockname()[1]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _introduce(addresses: list[str], index: int) -> None:
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    os.environ["TF_CONFIG"] = json.dumps(config)


class _Introductions(Backend):
    def on_start(self, worker_group: Any, backend_config: BackendConfig) -> None:
        addresses = worker_group.execute(_free_address)
        for index in range(len(addresses)):
            worker_group.execute_single(index, _introduce, addresses, index)


class Collectives(BackendConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Introductions
