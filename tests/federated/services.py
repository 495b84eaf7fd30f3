"""Servers that a test starts on loopback, and ends."""

import contextlib
import os
import signal
import socket
import subprocess
import time


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Services(contextlib.AbstractContextManager):
    """Each runs in a process group of its own, and logs to a file that a failing test shows."""

    def __init__(self, folder, env):
        self.folder, self.env, self.running = folder, env, {}

    def start(self, name, *command, cwd=None, **env):
        with (self.folder / f"{name}.log").open("a") as log:
            self.running[name] = subprocess.Popen(
                list(map(str, command)),
                cwd=cwd or self.folder,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self.running[name]

    def kill(self, name):
        process = self.running.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def wait_until(self, condition, seconds=400):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.1)

    def wait_for_port(self, name, port):
        self.wait_until(lambda: is_listening(port) or self.running[name].poll() is not None)
        assert is_listening(port)

    def __exit__(self, failure, *_):
        for name in list(self.running):
            self.kill(name)
        for log in sorted(self.folder.glob("*.log")) if failure else ():
            print(f"--- {log.name}\n{self.log(log.stem)[-5000:]}")
