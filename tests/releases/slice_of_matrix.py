"""The recordings that are committed: for each way in which releases differ, one from either side."""

import shutil
import sys
from pathlib import Path

from record_releases import record_all
from releases import RELEASES

SLICE = {
    "keras-1.2": "plain-h5 recurrent-h5 classifier-yaml",
    "keras-2.0": "windows-h5",
    "keras-2.1": "masks-h5",
    "keras-2.2": "recurrent-h5 modes-h5",
    "keras-2.3": "windows-h5 recurrent-h5",
    "tensorflow-1.14": "recurrent-h5 tagger-session",
    "tensorflow-1.15": "modes-h5 windows-h5",
    "tensorflow-2.1": "recurrent-checkpoint",
    "tensorflow-2.3": "masks-h5 preprocessing-h5",
    "tensorflow-2.4": "masks-h5",
    "tensorflow-2.5": "masks-h5 tagger-saved_model",
    "tensorflow-2.8": "classifier-pickle",
    "tensorflow-2.9": "plain-h5",
    "tensorflow-2.13": "classifier-keras",
    "tensorflow-2.14": "classifier-keras nesting-keras",
    "keras-3.0": "masks-keras preprocessing-json",
    "keras-3.2": "nesting-keras",
    "keras-3.4": "augmentation-keras nesting-keras plain-keras",
    "keras-3.8": "attention-keras",
    "keras-3.10": "ops-h5 windows-keras",
    "keras-3.16": "attention-keras modes-keras recurrent-keras",
}


def main(root, *_):
    for folder in record_all([release for release in RELEASES if release.name in SLICE]):
        for case in SLICE[folder.name].split():
            shutil.copytree(folder / case, Path(root, f"{folder.name}_{case}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
