"""ClientData, from a dict and from a function."""

import keras
import numpy as np
import pytest
from federation import CLIENTS, assert_weights, build, datasets

from unmoor.federated import ClientData, Driver


def test_only_the_clients_that_are_drawn_are_made():
    made, ready = [], datasets()

    def make(client_id):
        made.append(client_id)
        return ready[client_id % 4]

    process, data = build(keras, clients_per_round=2), ClientData.from_clients_and_tf_fn(range(1000), make)
    state = process.next(process.initialize(), data).state
    # The first is looked at, to tell clients from bare arrays.
    assert len(made) == 3
    assert_weights(state, process.next(process.initialize(), [ready[at % 4] for at in made[1:]]).state)

    batched = ClientData(dict(enumerate(CLIENTS))).preprocess(lambda dataset: dataset.batch(8))
    assert_weights(Driver(process).run(batched, 1).state, process.next(process.initialize(), ready).state)


def test_pooling_and_splitting():
    data = ClientData({f"c{size}": np.full(size, size) for size in range(5)})
    pooled = list(data.create_tf_dataset_from_all_clients(seed=3).as_numpy_iterator())
    assert sorted(pooled) == [1, 2, 2, 3, 3, 3, 4, 4, 4, 4] != pooled
    assert pooled == [row for dataset in data.datasets(seed=3) for row in dataset.as_numpy_iterator()]
    assert len(list(data.datasets(limit_count=2))) == 2

    for seed in range(5):
        train, test = ClientData.train_test_client_split(data, 3, seed)
        assert sorted(train.client_ids + test.client_ids) == data.client_ids
        assert len(test) == 3 and "c0" in train
    with pytest.raises(ValueError, match="too few clients"):
        ClientData.train_test_client_split(data, 5)
    with pytest.raises(ValueError, match="no client 'c9'"):
        data.create_tf_dataset_for_client("c9")
