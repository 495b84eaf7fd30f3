"""The example app on a real SuperLink and SuperNodes, started with the commands of docs/flower.md."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from doc_blocks import runs_blocks
from federation import assert_weights, weights_of
from services import Services, free_port
from support import ROOT, python_of, with_package

from unmoor.federated import Driver

APP = ROOT / "examples/flower_app"


class Deployment(Services):
    """Runs each command as a service of its own, so that it can be killed, and on a free port."""

    def __init__(self, folder, commands):
        tools = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        super().__init__(folder, with_package(PATH=tools, PYTHONUNBUFFERED="1"))
        self.port, self.checkpoint = free_port(), folder / "checkpoint"
        self.commands = commands
        # The test itself loops over the sites.
        self.unused = set(commands) - {"for k in 0 1; do", "done"}

    def documented(self, words):
        [command] = [command for command in self.commands if words in command]
        self.unused.discard(command)
        return command.removesuffix(" &").replace("8000", str(self.port)).replace("910$k", str(free_port()))

    def shell(self, name, words, more="", **variables):
        script = f"{self.documented('export ')}; {self.documented(words)} {more}"
        return self.start(name, "bash", "-c", script, **variables)

    def prepare(self, examples=ROOT / "examples"):
        (self.folder.parent / "examples").symlink_to(examples)
        command = self.documented("prepare_trial.py").replace(" && ", f" --port {self.port} && ")
        subprocess.run(command, shell=True, cwd=self.folder.parent, env=self.env, check=True)

    def start_superlink(self):
        self.shell("superlink", "flower-superlink")
        self.wait_for_port("superlink", self.port)

    def start_supernode(self, number):
        return self.shell(f"site{number}", "flower-supernode", k=str(number))

    def submit(self, rounds):
        self.shell("run", "flwr run", f"--run-config 'rounds={rounds} checkpoint=\"{self.checkpoint}\"'")

    def finished_rounds(self):
        if not (path := self.checkpoint / "federation.npz").exists():
            return 0
        with np.load(path) as checkpoint:
            return json.loads(checkpoint["header"].tobytes())["round"]

    def wait_for_task(self, site, number):
        self.wait_until(lambda: f"ROUND {number}]" in self.log(site))


@pytest.mark.servers
@runs_blocks("flower.md", "python examples/", "for k in")
def test_two_sites_over_tls_through_a_restart_and_a_death(blocks, tmp_path):
    folder = tmp_path / "trial"
    flower = Deployment(folder, [command for block in blocks for command in block.commands()])
    flower.prepare()
    # The key of a third site is never registered.
    runpy.run_path(str(APP / "prepare_trial.py"))["write_site_key"](folder / "site2.key")

    with flower:
        flower.start_superlink()
        for number in range(2):
            assert flower.shell("register", "supernode register", k=str(number)).wait(400) == 0
            flower.start_supernode(number)
        assert flower.start_supernode(2).wait(400) != 0
        assert "Failed to activate SuperNode" in flower.log("site2")

        flower.submit(rounds=2)
        flower.wait_until(lambda: flower.finished_rounds() == 1)
        flower.kill("superlink")
        flower.kill("run")
        assert flower.finished_rounds() == 1

        flower.start_superlink()
        flower.submit(rounds=3)
        flower.wait_for_task("site1", 3)
        flower.kill("site1")
        flower.wait_until(lambda: flower.finished_rounds() == 3)
        assert flower.log("site0").count("ROUND 1]") == 4, "one task and one reply, to train and to evaluate"
    assert not flower.unused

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


@pytest.mark.slow
@runs_blocks("flower.md", "from digits_app")
def test_the_guide_reads_the_servers_checkpoint(blocks, tmp_path):
    process = runpy.run_path(str(APP / "digits_app/app.py"))["build_process"]()
    sites = [(np.ones((4, 64), "float32"), np.arange(4))]
    driver = Driver(process, tmp_path / "digits-federation").run(sites, 1, sites, monitor="accuracy")
    command = [sys.executable, "-B", "-c", blocks[0].text]
    shown = subprocess.check_output(command, cwd=APP, env=with_package(HOME=str(tmp_path)), text=True)
    assert str(driver.history[-1]["validation"]["loss"]) in shown
    assert "Total params" in shown


PRIVATE = "model_aggregator=gaussian_aggregator(2.0, 2, clip=0.01, delta=1e-5),"


@pytest.mark.servers
@pytest.mark.environment("addons")
@pytest.mark.exhaustive
@runs_blocks("flower.md", "python examples/", "for k in")
def test_a_private_run(blocks, tmp_path, monkeypatch):
    app = shutil.copytree(APP, tmp_path / "changed/flower_app") / "digits_app/app.py"
    text = app.read_text().replace("_avg, flower", "_avg, flower, gaussian_aggregator")
    app.write_text(text.replace("shuffle=True,", PRIVATE))
    addons = python_of("addons").parent.parent
    flower = Deployment(tmp_path / "trial", [command for block in blocks for command in block.commands()])
    flower.env["PYTHONPATH"] += f"{os.pathsep}{addons}"
    flower.prepare(tmp_path / "changed")
    with flower:
        flower.start_superlink()
        for number in range(2):
            assert flower.shell("register", "supernode register", k=str(number)).wait(400) == 0
            flower.start_supernode(number)
        flower.submit(rounds=1)
        flower.wait_until(lambda: "'epsilon': " in flower.log("run"))

    monkeypatch.syspath_prepend(addons)
    process = runpy.run_path(str(app))["build_process"]()
    remote = Driver(process, flower.checkpoint)
    measured = remote.history[0]["aggregator"]
    assert measured["num_clients"] == 2 and 1.99 < measured["epsilon"] < 2.2
    # The noise of 2 * 0.01 / 2 in each of 4,810 weights dwarfs the clipped updates.
    pairs = zip(weights_of(remote.state), weights_of(process.initialize()), strict=True)
    assert np.concatenate([(new - old).ravel() for new, old in pairs]).std() == pytest.approx(0.01, rel=0.1)
