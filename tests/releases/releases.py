"""The releases of Keras that the matrix holds, and how each is installed."""

import os
import subprocess
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
# It holds the environments and the whole matrix, which are too large to commit.
FOLDER = Path(os.environ.get("UNMOOR_RELEASES", HERE.parents[1] / ".venvs/releases"))
RECORDINGS = FOLDER / "recordings"


def once(folder, command):
    """Runs a command that fills a folder, unless the same one has filled it already."""
    command = [str(word) for word in command]
    recipe = folder / "recipe"
    if not recipe.exists() or recipe.read_text() != " ".join(command):
        subprocess.run(command, check=True)
        recipe.write_text(" ".join(command))
    return folder


def from_conda(prefix, *packages):
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
    return once(prefix, [*create, "--prefix", prefix, *packages])


def python_from_conda(version):
    """A bare interpreter. What the oldest ones depend on is no longer to be had."""
    return from_conda(FOLDER / f"bare-python-{version}", "--no-deps", f"python={version}") / "bin/python"


class TensorFlow(NamedTuple):
    version: str
    python: str
    # The last ones that it works with, where it does not say so itself.
    pins: str = ""

    @property
    def interpreter(self):
        return FOLDER / f"python-{self.python}/bin/python"

    def install_packages(self, name, *packages):
        target = FOLDER / name
        command = ["uv", "pip", "install", "--quiet", "--python", self.interpreter, "--target", target]
        return once(target, [*command, *packages])

    def install(self):
        from_conda(self.interpreter.parents[1], f"python={self.python}")
        package = "tensorflow" if self.version.startswith(("1.", "2.0.")) else "tensorflow-cpu"
        wanted = [f"{package}=={self.version}", *self.pins.split()]
        return self.install_packages(f"tensorflow-{self.version}", *wanted)


class Release(NamedTuple):
    name: str
    # The module that holds `layers` and `models`.
    module: str
    tensorflow: TensorFlow
    # A Keras that is installed apart, so that several can share one TensorFlow.
    package: str = ""

    def install(self):
        """The folders to import from, in order."""
        folders = [self.tensorflow.install()]
        if self.package:
            name = self.package.replace("==", "-")
            folders.insert(0, self.tensorflow.install_packages(name, "--no-deps", self.package))
        return folders


EARLY = "numpy==1.18.5 h5py==2.10.0 protobuf==3.20.3 pyyaml==3.13 scipy==1.4.1 setuptools==59.8.0"
MIDDLE = "protobuf==3.19.6 setuptools==59.8.0"


def tensorflows(versions, python, pins):
    return [TensorFlow(version, python, pins) for version in versions.split()]


WITH_KERAS_2 = [
    *tensorflows("1.14.0 1.15.5 2.0.4 2.1.4 2.2.3 2.3.4", "3.7", EARLY),
    *tensorflows("2.4.4 2.5.3 2.6.5", "3.7", MIDDLE),
    *tensorflows("2.7.4 2.8.4 2.9.3", "3.9", f"{MIDDLE} numpy==1.23.5"),
    *tensorflows("2.10.1 2.11.1 2.12.1", "3.9", "numpy==1.23.5"),
    *tensorflows("2.13.1 2.14.1 2.15.1", "3.9", "numpy==1.24.3"),
]
TF_1_14, TF_1_15, _, TF_2_1 = WITH_KERAS_2[:4]
TF_2_16 = TensorFlow("2.16.2", "3.11", "keras==3.3.3 dm-tree==0.1.8 scipy==1.13.1")
TF_2_21 = TensorFlow("2.21.0", "3.11", "keras==3.15.1 scipy==1.16.3")


def minor(version):
    return version.rpartition(".")[0]


def keras(tensorflow, versions):
    return [Release(f"keras-{minor(v)}", "keras", tensorflow, f"keras=={v}") for v in versions.split()]


RELEASES = [
    *keras(TF_1_14, "1.2.2 2.0.9 2.1.6"),
    *keras(TF_1_15, "2.2.4"),
    *keras(TF_2_1, "2.3.1"),
    *(Release(f"tensorflow-{minor(tf.version)}", "tensorflow.keras", tf) for tf in WITH_KERAS_2),
    Release("tf-keras-2.16", "tf_keras", TF_2_16, "tf-keras==2.16.0"),
    Release("tf-keras-2.21", "tf_keras", TF_2_21, "tf-keras==2.21.0"),
    *keras(TF_2_16, "3.0.5 3.1.1 3.2.1 3.3.3 3.4.1 3.5.0 3.6.0 3.7.0 3.8.0"),
    *keras(TF_2_21, "3.9.2 3.10.0 3.11.3 3.12.4 3.13.2 3.14.1 3.15.1 3.16.0"),
]
