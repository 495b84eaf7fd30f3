"""Storage servers, a slow link and a Ray cluster, all on loopback and with dummy keys."""

import base64
import hmac
import json
import os
import socket
import subprocess
import sys
import sysconfig
import threading
import time
import urllib.request
import venv
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate

import boto3
import botocore.config
import botocore.exceptions
import pytest
from support import ROOT, python_of, with_package

SECRET = "dummy-secret-3f9a"
LOOPBACK_RAY = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
    # Ray forks a server for each client, and gRPC's fork handlers crash that child about one time in ten.
    "GRPC_ENABLE_FORK_SUPPORT": "0",
}


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


def with_cases(**more):
    """The variables under which a script of a test imports the package and remote_cases."""
    return with_package(
        PYTHONPATH=os.pathsep.join([str(ROOT / "python"), str(ROOT / "tests/remote")]), **more
    )


def moto(folder):
    [port] = free_ports(1)
    return _s3([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port, folder)


def seaweedfs(folder):
    keys = {"accessKey": "dummy", "secretKey": SECRET}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [python_of("seaweedfs").with_name("weed"), "server", "-s3", "-s3.config=s3.json", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-s3.port.iceberg=0"]
    # By default it stops taking files when 1% of the disk is free, which may be gigabytes.
    command += ["-volume.minFreeSpace=0"]
    return _s3(
        command + [f"-{name}={port}" for name, port in zip(names, ports, strict=True)], ports[0], folder
    )


@contextmanager
def _s3(command, port, folder):
    """Meanwhile `s3://jobs` is on this server, here and in child processes. Yields a client for it."""
    endpoint = f"http://127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        variables = {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": SECRET}
        variables |= {"REGION": "us-east-1", "DEFAULT_REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
        variables |= {"CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
        for name, value in variables.items():
            patch.setenv(f"AWS_{name}", value)
        once = botocore.config.Config(retries={"total_max_attempts": 1})
        client = boto3.client("s3", endpoint_url=endpoint, config=once)
        # Its log goes to the captured output of the test that is running.
        server = subprocess.Popen(command, cwd=folder)

        def takes_files():
            assert server.poll() is None, "the server has ended"
            try:
                if not client.list_buckets().get("Buckets"):
                    client.create_bucket(Bucket="jobs")
                return client.put_object(Bucket="jobs", Key="ready", Body=b"yes")
            except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
                return False

        try:
            wait_for(takes_files)
            yield client
        finally:
            server.kill()
            server.wait()


@contextmanager
def azurite(folder):
    """Meanwhile `az://jobs` is on this server."""
    [port], tools = free_ports(1), python_of("azurite").parent
    key, endpoint = base64.b64encode(SECRET.encode()).decode(), f"http://127.0.0.1:{port}/dummy"
    command = [tools / "node", tools / "azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--silent"]

    def makes_container():
        assert server.poll() is None, "the server has ended"
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        lines = ["PUT", *[""] * 11, *map(":".join, headers.items()), "/dummy/dummy/jobs", "restype:container"]
        signature = base64.b64encode(hmac.digest(SECRET.encode(), "\n".join(lines).encode(), "sha256"))
        headers["Authorization"] = f"SharedKey dummy:{signature.decode()}"
        request = urllib.request.Request(f"{endpoint}/jobs?restype=container", None, headers, method="PUT")
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
                return True
        except urllib.error.HTTPError:
            raise
        except OSError:
            return False

    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"ACCOUNT_NAME": "dummy", "ACCOUNT_KEY": key, "ENDPOINT": endpoint}.items():
            patch.setenv(f"AZURE_STORAGE_{name}", value)
        server = subprocess.Popen(command, cwd=folder, env=os.environ | {"AZURITE_ACCOUNTS": f"dummy:{key}"})
        try:
            wait_for(makes_container)
            yield
        finally:
            server.kill()
            server.wait()


@contextmanager
def slow_link(port, bits_per_second):
    """Yields a port that leads to `port`. In each direction, all its connections share the rate."""
    up, down = threading.Lock(), threading.Lock()

    def carry(source, target, line):
        with suppress(OSError):
            while data := source.recv(bits_per_second // 200):
                with line:
                    time.sleep(len(data) * 8 / bits_per_second)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError), ExitStack() as sockets:
            while True:
                near = sockets.enter_context(listener.accept()[0])
                far = sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
                for way in ((near, far, up), (far, near, down)):
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


_CLUSTER = """
import json, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
try:
    for node in json.loads(sys.argv[1]):
        cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, **node)
    print("address", cluster.address, flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
"""


def _thin_python(folder):
    """An interpreter that borrows this one's packages. For `pip=`, Ray copies a node's whole environment."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n"
    )
    return folder / "bin/python"


def two_nodes(folder):
    return _cluster(folder, [{"resources": {"slot": 1}}] * 2)


@contextmanager
def client_server(folder):
    """Yields the `ray://` address of one node."""
    [port] = free_ports(1)

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _cluster(folder, [{"ray_client_server_port": port}]):
        wait_for(listens)
        yield f"ray://127.0.0.1:{port}"


@contextmanager
def _cluster(folder, nodes):
    """Yields the address of a cluster that has unmoor, and none of the tests' modules."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOOPBACK_RAY.items():
            patch.setenv(name, value)
        command = [_thin_python(folder / "env"), "-c", _CLUSTER, json.dumps(nodes)]
        with subprocess.Popen(command, cwd=folder, env=with_package(), **pipes) as host:
            yield next(line.split()[1] for line in host.stdout if line.startswith("address "))
