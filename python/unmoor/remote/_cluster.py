"""What runs on Ray: a detached supervisor, and the workers that it keeps going."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import ray

from .._findings import Error, Finding, error
from ._bundle import Bundle
from ._journal import BEAT_SECONDS, Journal
from ._order import Order
from ._run import run
from ._storage import open_store

_INSTALL = "Install 'unmoor[ray]' on every node of the cluster, or name it in pip=[...]."


def main() -> None:
    """Reads an order from stdin, and answers with a line of findings: none if Ray has the job."""
    order: Order = json.load(sys.stdin)
    # Ray's processes inherit stdout, and must neither write into the answer nor hold it open.
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    is_local = order["address"] is None
    if is_local:
        cpus = max(os.cpu_count() or 1, int(order["workers"] * order["num_cpus"] + 0.999))
        ray.init(
            "local",
            num_cpus=cpus,
            include_dashboard=False,
            object_store_memory=100 << 20,
            log_to_driver=False,
        )
    else:
        ray.init(order["address"], log_to_driver=False)
    try:
        with answer:
            try:
                if is_local:
                    _check_fits(order)
                supervisor = submit(order)
            except Error as failure:
                print(json.dumps([asdict(finding) for finding in failure.findings]), file=answer)
                return
            print("[]", file=answer)
        if is_local:
            with suppress(ray.exceptions.RayActorError):
                ray.get(supervisor.wait.remote())
    finally:
        ray.shutdown()


def _demand(order: Order) -> dict[str, float]:
    demand = {"CPU": order["num_cpus"], "GPU": order["num_gpus"], **order["resources"]}
    return {name: amount for name, amount in demand.items() if amount}


def _check_fits(order: Order) -> None:
    """A cluster may grow, but a job that a local Ray cannot hold would wait for ever."""
    for name, amount in _demand(order).items():
        needed, present = amount * order["workers"], ray.cluster_resources().get(name, 0)
        if needed > present:
            cause = f"the job needs {needed:g} of {name}, and this machine has {present:g}"
            raise error(
                "ray-failed",
                "local Ray",
                cause,
                "Ask for fewer workers or resources, or give the address of a cluster.",
            )


def submit(order: Order) -> Any:
    """Returns the supervisor, once it has read the bundle from within the cluster."""
    if order["num_gpus"] is None:
        order = {**order, "num_gpus": float(ray.cluster_resources().get("GPU", 0) >= order["workers"])}
    environment: dict[str, object] = {
        "env_vars": {"RAY_TRAIN_V2_ENABLED": "1", "TF_CONFIG": "{}", **order["env"]}
    }
    if order["pip"]:
        environment["pip"] = order["pip"]
    place = order["address"] or "Ray"

    # Defined here so that it travels by value, and runs where unmoor is missing.
    def has_unmoor() -> bool:
        import importlib.util

        return importlib.util.find_spec("unmoor") is not None

    try:
        if not ray.get(ray.remote(has_unmoor).options(num_cpus=0, runtime_env=environment).remote()):
            raise error("no-runtime", place, "the cluster's Python cannot import unmoor", _INSTALL)
        options = {"num_cpus": 0, "lifetime": "detached", "max_restarts": -1, "max_concurrency": 2}
        supervisor: Any = ray.remote(Supervisor).options(runtime_env=environment, **options).remote(order)
        refusal: Any = ray.get(supervisor.refusal.remote())
    except ray.exceptions.RayError as failure:
        advice = "Check pip=[...], and that the cluster has the same Ray, Python and unmoor as this machine."
        raise error("ray-failed", place, _last_lines(failure), advice) from None
    if refusal:
        ray.kill(supervisor)
        cause = f"the cluster cannot read the bundle: {refusal['cause']}"
        advice = (
            "Use a bucket or a folder that all nodes can reach. For a bucket, set the credentials on the "
            "nodes, or pass them in env={...}."
        )
        raise error(refusal["code"], order["remote_dir"], cause, advice)
    return supervisor


def _last_lines(failure: Exception) -> str:
    return " ".join(line.strip() for line in str(failure).strip().splitlines()[-4:])


class Supervisor:
    """Owns the job's tasks in place of the caller. If its node is lost, Ray starts it again on another."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._refusal = None
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._self = ray.get_runtime_context().current_actor
        self._heard = threading.Event()
        if ray.get_runtime_context().was_current_actor_reconstructed:
            self._heard.set()
        try:
            self._journal = Journal(Bundle(open_store(order["remote_dir"])).store)
            self._journal.beat("pending")
        except Error as failure:
            self._refusal = asdict(failure.findings[0])
        else:
            self._thread.start()

    def refusal(self) -> dict[str, str] | None:
        self._heard.set()
        return self._refusal

    def wait(self) -> None:
        self._thread.join()

    def _supervise(self) -> None:
        try:
            self._watch(self._start())
        except Exception as failure:
            # Without an outcome, the job would look as if it were still to be started.
            advice = "Check num_cpus, num_gpus and resources."
            self._journal.fail(Finding("ray-failed", "error", "Ray", _last_lines(failure), advice))
        finally:
            with suppress(Error):
                # If the job has no outcome, another process has taken it over, so its heartbeat must stay.
                self._journal.fall_silent("pending", *(["running"] if self._journal.outcome() else []))
            # A short job may end before its submitter has had an answer.
            self._heard.wait(60)
            time.sleep(1)
            ray.kill(self._self)

    def _start(self) -> Any:
        order = self._order
        if order["workers"] > 1:
            return ray.remote(max_calls=1)(_lead_team).options(num_cpus=0).remote(order)
        demand = _demand(order)
        options = {
            "num_cpus": demand.pop("CPU", 0),
            "num_gpus": demand.pop("GPU", 0),
            "memory": demand.pop("memory", None),
            "resources": demand,
            "max_retries": order["retries"],
            "retry_exceptions": True,
        }
        # A process of its own, since Keras's backend and seeds are global.
        task: Any = ray.remote(max_calls=1)(run)
        return task.options(**options).remote(order["remote_dir"], True)

    def _end(self, task: Any) -> None:
        if self._order["workers"] > 1:
            # Ray Train gives its workers' resources back when it is interrupted, and not when it is killed.
            ray.cancel(task, recursive=False)
            ray.wait([task], timeout=60)
        ray.cancel(task, force=True)
        ray.wait([task], timeout=30)

    def _watch(self, task: Any) -> None:
        while not ray.wait([task], timeout=BEAT_SECONDS)[0]:
            with suppress(Error):
                outcome = self._journal.outcome()
                if outcome == "finished" and ray.wait([task], timeout=30)[0]:
                    return
                if outcome:
                    self._end(task)
                    return
                self._journal.beat("pending")
        try:
            ray.get(task)
        except Exception as failure:
            retries = self._order["retries"]
            cause = f"training broke off, and {retries} retries did not help: {_last_lines(failure)}"
            advice = "Check the workers' memory. `python -m unmoor.remote remote_dir` resumes the job."
            if "No module named 'unmoor'" in str(failure):
                advice = _INSTALL
            self._journal.fail(Finding("job-lost", "error", self._order["remote_dir"], cause, advice))


def _lead_team(order: Order) -> None:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    from ._ray_train import Collectives

    remote_dir = order["remote_dir"]
    scaling = ScalingConfig(
        num_workers=order["workers"], use_gpu=bool(order["num_gpus"]), resources_per_worker=_demand(order)
    )
    # Ray Train wants a folder of its own, though the state is in the bundle.
    with tempfile.TemporaryDirectory(prefix="unmoor-") as unused:
        DataParallelTrainer(
            lambda: run(remote_dir, supervised=True),
            backend_config=Collectives(),
            scaling_config=scaling,
            run_config=RunConfig(storage_path=unused, failure_config=FailureConfig(order["retries"])),
        ).fit()
