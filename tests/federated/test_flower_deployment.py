"""The example app on a real SuperLink and SuperNodes, set up as docs/flower.md says."""

import json
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from federation import assert_weights
from services import Services, free_port
from support import ROOT, with_package

from unmoor.federated import Driver

APP = ROOT / "examples/flower_app"


class Deployment(Services):
    def __init__(self, folder):
        tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        super().__init__(folder, with_package(PATH=tools, FLWR_HOME=str(folder), PYTHONUNBUFFERED="1"))
        self.port, self.checkpoint = free_port(), folder / "checkpoint"

    def start_superlink(self):
        tls = "--ssl-ca-certfile ca.crt --ssl-certfile server.crt --ssl-keyfile server.key"
        options = (
            f"{tls} --enable-supernode-auth --database link.db --disable-runtime-dependency-installation"
        )
        self.start(
            "superlink", "flower-superlink", "--host", "127.0.0.1", "--port", self.port, *options.split()
        )
        self.wait_for_port("superlink", self.port)

    def start_supernode(self, name, number):
        return self.start(
            name,
            *f"flower-supernode --superlink 127.0.0.1:{self.port} --root-certificates ca.crt".split(),
            *f"--auth-supernode-private-key {name}.key --host 127.0.0.1 --port {free_port()}".split(),
            *("--node-config", f'data="{self.folder / name}.npz" partition-id={number}'),
            FLWR_HOME=str(self.folder / name),
        )

    def flwr(self, *arguments):
        assert self.start("flwr", "flwr", *arguments).wait(400) == 0

    def submit(self, rounds):
        self.flwr("run", APP, "--run-config", f'rounds={rounds} checkpoint="{self.checkpoint}"')

    def finished_rounds(self):
        if not (path := self.checkpoint / "federation.npz").exists():
            return 0
        with np.load(path) as checkpoint:
            return json.loads(checkpoint["header"].tobytes())["round"]

    def wait_for_task(self, site, number):
        self.wait_until(lambda: f"ROUND {number}]" in self.log(site))


@pytest.mark.shared
def test_two_sites_over_tls_through_a_restart_and_a_death(tmp_path):
    folder = tmp_path / "trial"
    trial, flower = runpy.run_path(str(APP / "prepare_trial.py")), Deployment(folder)
    trial["prepare"](folder, flower.port)
    trial["write_site_key"](folder / "stranger.key")

    with flower:
        flower.start_superlink()
        for number in range(2):
            flower.flwr("supernode", "register", f"site{number}.pub")
            flower.start_supernode(f"site{number}", number)
        assert flower.start_supernode("stranger", 2).wait(400) != 0
        assert "Failed to activate SuperNode" in flower.log("stranger")

        flower.submit(rounds=2)
        flower.wait_until(lambda: flower.finished_rounds() == 1)
        flower.kill("superlink")
        assert flower.finished_rounds() == 1

        flower.start_superlink()
        flower.submit(rounds=3)
        flower.wait_for_task("site1", 3)
        flower.kill("site1")
        flower.wait_until(lambda: flower.finished_rounds() == 3)
        assert flower.log("site0").count("ROUND 1]") == 4, "one task and one reply, to train and to evaluate"

    process = runpy.run_path(str(APP / "digits_app/app.py"))["build_process"]()
    sites = [np.load(folder / f"site{number}.npz") for number in range(2)]
    training, validation = ([(site[f"x{part}"], site[f"y{part}"]) for site in sites] for part in ("", "_val"))
    local = Driver(process).run(training, 2, validation, monitor="accuracy")
    local.run(training[:1], 3, validation[:1], monitor="accuracy")

    remote = Driver(process, flower.checkpoint)
    assert_weights(remote.state, local.state)
    assert_weights(remote.get_best_model().get_weights(), local.get_best_model().get_weights())
    assert [len(entry["dropped"]) for entry in remote.history] == [0, 0, 1]
    for got, want in zip(remote.history, local.history, strict=True):
        assert got["train"] == pytest.approx(want["train"])
        assert got["validation"] == pytest.approx(want["validation"])
