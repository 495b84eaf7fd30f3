"""An Envoy's data."""

import numpy as np
from openfl.interface.interactive_api.shard_descriptor import ShardDescriptor


class Shard(ShardDescriptor):
    sample_shape, target_shape = ("4",), ("2",)

    def __init__(self, path, client):
        with np.load(path) as inputs:
            self.data = inputs[f"client{client}_x"], inputs[f"client{client}_y"]

    def get_dataset(self, dataset_type="train"):
        return self.data
