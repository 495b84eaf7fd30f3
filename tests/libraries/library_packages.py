"""The libraries whose layers are recorded. They are kept apart, since some need an older Keras."""

import sys

from releases import FOLDER, once

PACKAGES = {
    "keras2": """tensorflow-addons==0.23.0 typeguard==2.13.3 tensorflow-model-optimization==0.8.0
        dm-tree==0.1.8 keras-tcn==3.5.0 efficientnet==1.1.1 tensorflow-hub==0.16.1 setuptools==75.8.0""",
    "keras3": "keras-hub==0.32.0 keras-tcn==3.5.7 regex tokenizers sentencepiece",
}


def installed(generation):
    """The folder to import them from."""
    target = FOLDER / f"libraries-{generation}"
    command = ["uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable, "--target", target]
    return once(target, [*command, *PACKAGES[generation].split()])
