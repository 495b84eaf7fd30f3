"""Records the battery with each release, and packs the part that is committed. Usage: [RELEASE ...]"""

import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from releases import FOLDER, HERE, RECORDINGS, RELEASES
from variables import QUIET_AND_OFFLINE

BATTERY = sorted(HERE.glob("battery/*.py"))


def fingerprint():
    return hashlib.sha256("".join(path.read_text("utf-8") for path in BATTERY).encode()).hexdigest()


def record(release):
    """Gives the folder of a release's recordings. They are made again only if the battery has changed."""
    folder = RECORDINGS / release.name
    stamp = folder / "fingerprint"
    if stamp.exists() and stamp.read_text() == fingerprint():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    paths = [*release.install(), HERE.parent / "recording"]
    variables = os.environ | QUIET_AND_OFFLINE
    variables |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "KERAS_HOME": str(FOLDER / "home")}
    variables |= {"KERAS_MODULE": release.module, "KERAS_BACKEND": "tensorflow"}
    command = [release.tensorflow.interpreter, HERE / "battery/save_battery.py", folder]
    run = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise RuntimeError(f"{run.stderr}\n{release.name} could not be recorded.")
    stamp.write_text(fingerprint())
    print(f"{release.name}: {len(list(folder.glob('*/case.json')))} models", file=sys.stderr, flush=True)
    return folder


def record_all(releases):
    # Releases share environments, so those are made one at a time.
    for release in releases:
        release.install()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(record, releases))


if __name__ == "__main__":
    record_all([release for release in RELEASES if release.name in sys.argv[1:] or not sys.argv[1:]])
