"""Jobs on a real Ray: a local one, and a cluster of two nodes with S3 storage."""

import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import keras
import pytest
import remote_cases as cases
import remote_faults as faults
import remote_servers as servers
import tf_keras
from doc_blocks import runs_blocks
from remote_cases import KINDS, network, pair
from support import ROOT, python_of, with_package

import unmoor
from unmoor.remote import TrainingError, attach, fit

pytestmark = pytest.mark.xdist_group("remote-ray")
on_a_cluster = pytest.mark.environment("seaweedfs")

CALLER = """
import functools, os, pathlib, sys, time, keras, remote_cases as cases, unmoor.remote

class Wait(keras.callbacks.Callback):
    def __init__(self, gate):
        self.gate = gate

    def on_epoch_begin(self, epoch, logs=None):
        while not os.path.exists(self.gate):
            time.sleep(0.1)
        if epoch == 2 and cases.first_time(self.gate + ".killed"):
            cases.kill_self()

model, arguments = cases.seeded(keras, functools.partial(cases.KINDS["dataset"], dropout=0.3))
unmoor.remote.fit(model, *sys.argv[2:], callbacks=[Wait(sys.argv[1])], **arguments)
"""


def outlives_its_caller(gate, remote_dir, *address):
    """Training cannot begin until the caller has gone, and loses a worker on the way."""
    command = [sys.executable, "-c", CALLER, gate, remote_dir, *address]
    done = subprocess.run(command, env=servers.with_cases(), capture_output=True, text=True, timeout=600)
    job = attach(remote_dir)
    try:
        assert done.returncode == 0, done.stderr
        assert job.status() in ("pending", "running")
        gate.touch()
        got = job.result(timeout=600)
    finally:
        job.cancel()
    cases.assert_same_run(got, cases.fit_locally(keras, partial(KINDS["dataset"], dropout=0.3)))
    assert gate.with_suffix(".killed").exists()


def test_a_job_on_a_local_ray_outlives_its_caller(tmp_path):
    outlives_its_caller(tmp_path / "gate", tmp_path / "a job é")


def test_an_address_where_nothing_listens(tmp_path):
    with pytest.raises(unmoor.Error, match="no Ray answers"):
        fit(network(keras), tmp_path / "job", f"127.0.0.1:{servers.free_ports(1)[0]}", **pair())
    assert not (tmp_path / "job").exists()


@pytest.mark.servers
@runs_blocks("remote.md", "import keras")
def test_the_example_in_the_docs(blocks, tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", blocks[0].text],
        cwd=tmp_path,
        env=with_package(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Epoch 3/3 - " in done.stdout
    assert (tmp_path / "jobs/first/files/best.keras").exists()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with servers.seaweedfs(folder), servers.two_nodes(folder) as address:
        yield address


@on_a_cluster
def test_a_job_on_a_cluster_outlives_its_caller(address, tmp_path):
    outlives_its_caller(tmp_path / "gate", "s3://jobs/outlives", address)


@on_a_cluster
@pytest.mark.parametrize(
    ("library", "kind"),
    [
        (keras, "dicts"),
        (keras, "dataset-from-generator"),
        (keras, "generator"),
        (tf_keras, "frames"),
        (tf_keras, "sequence"),
    ],
)
@pytest.mark.exhaustive
def test_a_remote_run_matches_the_local_one(library, kind, address):
    make = partial(KINDS[kind], dropout=0.3)
    model, arguments = cases.seeded(library, make)
    job = fit(model, f"s3://jobs/{kind}", address, **arguments)
    cases.assert_same_run(job.result(timeout=600), cases.fit_locally(library, make))


@on_a_cluster
@pytest.mark.exhaustive
def test_killed_workers_end_with_the_uninterrupted_weights(address, tmp_path):
    make = partial(KINDS["dataset"], dropout=0.3)
    model, arguments = cases.seeded(keras, make)
    job = fit(
        model,
        "s3://jobs/killed",
        address,
        resources={"slot": 1},
        callbacks=[faults.assassin(tmp_path)],
        **arguments,
    )
    cases.assert_same_run(job.result(timeout=600), cases.fit_locally(keras, make))
    assert (tmp_path / "epochs").read_text() == "0 1 1 2 2 3 "


@on_a_cluster
def test_two_workers_match_one_though_one_is_killed(address, tmp_path):
    make = partial(KINDS["dataset"], dropout=0.0)
    model, arguments = cases.seeded(keras, make)
    job = fit(
        model, "s3://jobs/two", address, workers=2, callbacks=[faults.assassin(tmp_path, False)], **arguments
    )
    cases.assert_same_run(job.result(timeout=600), cases.fit_locally(keras, make), tolerance=1e-5)
    assert sorted((tmp_path / "epochs").read_text().split()) == list("0011112233")


@on_a_cluster
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.exhaustive
def test_an_exception_is_not_retried(workers, address, tmp_path):
    callbacks = [faults.stumbler(tmp_path / "stumbled")]
    job = fit(
        network(keras), f"s3://jobs/raises-{workers}", address, workers=workers, **pair(callbacks=callbacks)
    )
    with pytest.raises(TrainingError, match=r"in stumble(.|\n)*KeyError: 'no such thing'"):
        job.result(timeout=600)
    job.cancel()
    assert job.status() == "failed"
    assert list(job.progress()) == []


@on_a_cluster
@pytest.mark.exhaustive
def test_retries_run_out(address):
    callbacks = [faults.doomed()]
    job = fit(network(keras), "s3://jobs/doomed", address, retries=0, **pair(callbacks=callbacks))
    with pytest.raises(unmoor.Error, match="job-lost"):
        job.result(timeout=600)


@on_a_cluster
@pytest.mark.exhaustive
def test_cancel_ends_a_worker_that_hangs_and_pip_installs(address, tmp_path):
    wheel = tmp_path / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "WORD = 'installed'")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr(
            "tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr("tiny-1.dist-info/RECORD", "")
    note = tmp_path / "note"
    callbacks = [faults.sleeper(note)]
    options = {"pip": ["--no-index", str(wheel)], "env": {"GIVEN": "hush"}}
    job = fit(network(keras), tmp_path / "job", address, **options, **pair(callbacks=callbacks))
    servers.wait_for(lambda: job.status() == "failed" or (note.exists() and note.read_text()))
    job.cancel()
    assert job.status() == "cancelled"
    pid, *words = note.read_text().split()
    assert words == ["installed", "hush"]
    servers.wait_for(lambda: not Path(f"/proc/{pid}").exists())
    assert not any(b"hush" in path.read_bytes() for path in (tmp_path / "job").rglob("*") if path.is_file())


@on_a_cluster
def test_a_job_waits_for_its_resources(address):
    job = fit(network(keras), "s3://jobs/waits", address, resources={"slot": 5}, **pair())
    assert job.status() == "pending"
    job.cancel()
    assert job.status() == "cancelled"


@on_a_cluster
def test_a_cluster_that_cannot_run_the_job_says_why(address, tmp_path):
    model = network(keras)
    with pytest.raises(unmoor.Error, match="the cluster cannot read the bundle"):
        fit(model, "s3://jobs/denied", address, env={"AWS_SECRET_ACCESS_KEY": "another"}, **pair())
    with pytest.raises(unmoor.Error, match="no-bundle"):
        attach("s3://jobs/denied")


@pytest.mark.servers
def test_a_job_goes_through_ray_s_client(tmp_path, capsys):
    make = partial(KINDS["arrays"], dropout=0.3)
    model, arguments = cases.seeded(keras, make)
    with servers.client_server(tmp_path) as address:
        got = fit(model, tmp_path / "job", address, **arguments | {"verbose": 2}).result(timeout=600)
    assert "Handing the job to Ray" in capsys.readouterr().err
    cases.assert_same_run(got, cases.fit_locally(keras, make))


ON_OLDEST_RAY = """
import functools, sys, keras, ray, remote_cases as cases, unmoor.remote

make = functools.partial(cases.KINDS["arrays"], dropout=0.0)
model, arguments = cases.seeded(keras, make)
job = unmoor.remote.fit(model, "job", workers=int(sys.argv[1]), **arguments)
try:
    cases.assert_same_run(job.result(timeout=600), cases.fit_locally(keras, make), tolerance=1e-5)
finally:
    job.cancel()
print(ray.__version__)
"""


@pytest.mark.environment("oldest-ray")
@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_the_oldest_ray_that_the_extra_allows(workers, tmp_path):
    command = [python_of("oldest-ray"), "-c", ON_OLDEST_RAY, str(workers)]
    done = subprocess.run(command, cwd=tmp_path, env=servers.with_cases(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    version = done.stdout.split()[-1].removesuffix(".0")
    assert f'"ray[client,train]>={version}"' in (ROOT / "pyproject.toml").read_text()
