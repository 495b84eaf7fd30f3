"""Packs a call and hands it to Ray, through a process of its own so that the caller's Ray is left alone."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._extras import require
from .._findings import Error, error, error_from_json
from ._arguments import check, check_count
from ._flavour import Flavour, checked_model
from ._job import Job, job_of
from ._order import Order
from ._pack import withdraw, write_bundle
from ._progress import telling
from ._storage import Location, check_location, open_store
from ._team import check_model

_QUIET = {"RAY_USAGE_STATS_ENABLED": "0"}
_LOCAL_RAY = {
    # Ray's switch for clusters of several machines. Without them, it binds to loopback on every system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Training gets the share of a busy machine that a local fit would.
    "RAY_worker_niceness": "0",
}


def fit(
    model: object,
    remote_dir: Location,
    address: str | None = None,
    *,
    workers: int = 1,
    num_cpus: float = 1,
    num_gpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    pip: Sequence[str] | Location | None = None,
    env: Mapping[str, str] | None = None,
    retries: int = 3,
    overwrite: bool = False,
    **fit_kwargs: Any,
) -> Job:
    """Starts `model.fit(**fit_kwargs)` on Ray, as a job that keeps running if this process exits.

    The call is first written to `remote_dir` as a bundle, as by `pack`. The model that you pass is not
    changed: `Job.result` returns a trained copy.

    Args:
        model: A compiled Keras model.
        remote_dir: A folder, or an `s3://`, `gs://` or `az://` address, that all of Ray's nodes can reach.
        address: The Ray cluster, as `"HOST:PORT"`, `"ray://HOST:PORT"` or `"auto"`. By default the job runs
            on the Ray that this process is connected to, or else on a new local Ray.
        workers: The number of workers. Each batch is split between them.
        num_cpus: The CPUs that each worker reserves.
        num_gpus: The GPUs that each worker reserves. The default is 1 if the cluster has a GPU for every
            worker, and otherwise 0.
        resources: Other Ray resources that each worker reserves, as amounts by name.
        pip: A list of requirements to install for the job, or the path of a requirements file.
        env: Environment variables for the workers. They are not written to the bundle.
        retries: How many times training resumes after a worker is lost.
        overwrite: Whether to replace a bundle that is already in `remote_dir`, and cancel its job.
        **fit_kwargs: The arguments of `model.fit`, such as `x`, `y`, `epochs` and `callbacks`.

    Returns:
        A `Job`, as soon as Ray has accepted it.

    Raises:
        Error: Ray cannot be reached or cannot run the job, or the bundle cannot be written, as for `pack`.
        TypeError, ValueError: An argument is wrong, or the model is not compiled.
    """
    model = checked_model(model)
    check_location(remote_dir)
    flavour = Flavour.of(model)
    check(flavour, model, fit_kwargs)
    check_count("workers", workers, 1)
    check_count("retries", retries, 0)
    amounts = {"num_cpus": num_cpus, "num_gpus": num_gpus or 0, **(resources or {})}
    for name, amount in amounts.items():
        if not isinstance(amount, Real) or not float(amount) >= 0:
            raise ValueError(f"{name} must be a number that is not negative, not {amount!r}")
    if not all(isinstance(text, str) for pair in (env or {}).items() for text in pair):
        raise TypeError("env must map strings to strings")
    if workers > 1:
        check_model(flavour, model)
    store = open_store(remote_dir)
    order: Order = {
        "remote_dir": store.location,
        "address": address,
        "workers": int(workers),
        "num_cpus": float(num_cpus),
        "num_gpus": None if num_gpus is None else float(num_gpus),
        "resources": {name: float(amount) for name, amount in (resources or {}).items()},
        "pip": _requirements(pip),
        "env": {**flavour.environment(), **(env or {})},
        "retries": int(retries),
    }
    ray = require("ray", "ray", "unmoor.remote.fit")
    if address is not None:
        _check_listens(address)
        if address.startswith("ray://"):
            require("grpc", "ray", "an address with ray://")

    files = write_bundle(model, store, overwrite, fit_kwargs)
    is_joined = address is None and ray.is_initialized()
    step = "Handing the job to Ray" if address or is_joined else "Starting a local Ray"
    try:
        with telling(step, fit_kwargs):
            if is_joined:
                from ._cluster import submit

                submit(order)
            else:
                _submit_apart(order)
    except Error:
        # Nothing has run, and the corrected call should not find a bundle in its way.
        withdraw(store, files)
        raise
    return job_of(remote_dir, files)


def _requirements(pip: Sequence[str] | Location | None) -> list[str]:
    if isinstance(pip, (str, os.PathLike)):
        if not Path(pip).is_file():
            raise ValueError(f"pip must be a list of requirements or the path of a file of them, not {pip!r}")
        lines = [line.strip() for line in Path(pip).read_text("utf-8").splitlines()]
        return [line for line in lines if line and not line.startswith("#")]
    if not all(isinstance(requirement, str) for requirement in pip or ()):
        raise TypeError("pip must be a list of strings")
    return list(pip or ())


def _check_listens(address: str) -> None:
    """Ray would try a wrong address for minutes, and only after the data has been packed."""
    if not isinstance(address, str):
        raise TypeError(f"address must be a string, not {type(address).__name__}. Pass the data as x= and y=")
    if address == "auto":
        return
    parts = urlsplit(address if "://" in address else f"//{address}")
    if parts.scheme not in ("", "ray") or not parts.hostname or not (parts.port or parts.scheme):
        raise ValueError(f"address must be 'HOST:PORT', 'ray://HOST:PORT' or 'auto', not {address!r}")
    try:
        socket.create_connection((parts.hostname, parts.port or 10001), timeout=20).close()
    except OSError as failure:
        advice = "Give the address that `ray start --head` printed, or leave it out to start Ray locally."
        raise error("ray-failed", address, f"no Ray answers there: {failure}", advice) from None


def _submit_apart(order: Order) -> None:
    """For a local Ray, the process stays until the job ends, even if the caller does not."""
    path = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    local = {**_LOCAL_RAY, "PYTHONPATH": path} if order["address"] is None else {}
    with tempfile.TemporaryFile() as messages:
        process = subprocess.Popen(
            [sys.executable, "-c", "from unmoor.remote._cluster import main; main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=messages,
            env={**os.environ, **_QUIET, **local},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdin and process.stdout
        threading.Thread(target=process.wait, daemon=True).start()
        with process.stdout:
            try:
                # Not on the command line, since `env` may hold secrets.
                with suppress(BrokenPipeError), process.stdin:
                    process.stdin.write(json.dumps(order).encode())
                answer = process.stdout.readline()
            except KeyboardInterrupt:
                process.terminate()
                raise
        if not answer:
            messages.seek(0)
            last_line = messages.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line.rstrip(".")
            advice = "Check that the cluster is running, with the same versions of Ray and Python as here."
            if order["address"] is None:
                advice = "Check that ray.init() works on this machine, or give the address of a cluster."
            raise error("ray-failed", order["address"] or "local Ray", cause, advice)
    if json.loads(answer):
        raise error_from_json(answer.decode())
