"""The data sets of many clients, each made when it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from .._fitting.lengths import is_dataset
from ._arguments import whole_number


class ClientData(Mapping[Hashable, Any]):
    """A mapping from each client's id to its `tf.data.Dataset`, like TensorFlow Federated's `ClientData`.

    Once its datasets are batched, for example with `preprocess`, you can pass it as `client_datasets`.

    Args:
        clients: A dict from each client's id to a dataset, or to arrays whose rows are the examples.
    """

    def __init__(self, clients: Mapping[Any, Any]) -> None:
        if not isinstance(clients, Mapping):
            raise TypeError(f"clients must be a dict of each client's data, not {type(clients).__name__}")
        held = dict(clients)
        self._ids = dict.fromkeys(held)
        self._dataset_fn: Callable[[Any], Any] = lambda client_id: _as_dataset(held[client_id])

    @classmethod
    def from_clients_and_tf_fn(
        cls, client_ids: Iterable[Hashable], serializable_dataset_fn: Callable[[Any], Any]
    ) -> ClientData:
        """Returns a `ClientData` that makes each dataset only when it is needed.

        `serializable_dataset_fn` is called with one of the `client_ids`, and returns that client's dataset.
        """
        if not callable(serializable_dataset_fn):
            raise TypeError("serializable_dataset_fn must be a function from a client's id to its dataset")
        made = cls(dict.fromkeys(client_ids))
        made._dataset_fn = serializable_dataset_fn
        return made

    @classmethod
    def train_test_client_split(
        cls, client_data: ClientData, num_test_clients: int, seed: int | None = None
    ) -> tuple[ClientData, ClientData]:
        """Splits the clients of `client_data` at random, and returns `(train, test)` as two `ClientData`.

        `test` has `num_test_clients` clients, each with at least one example, and `train` has the rest.
        `seed` makes the split repeatable. It raises `ValueError` if too few clients have data.
        """
        wanted = whole_number("num_test_clients", num_test_clients)
        train, empty = client_data._shuffled_ids(seed), []
        test: list[Hashable] = []
        while len(test) < wanted and len(train) > 1:
            client_id = train.pop()
            if next(iter(client_data[client_id]), None) is None:
                empty.append(client_id)
            else:
                test.append(client_id)
        if len(test) < wanted:
            raise ValueError(
                f"there are too few clients with data to set {wanted} aside for testing and keep one for "
                "training"
            )
        make = client_data._dataset_fn
        return cls.from_clients_and_tf_fn(train + empty, make), cls.from_clients_and_tf_fn(test, make)

    @property
    def client_ids(self) -> list[Any]:
        """The ids of all clients, as a list."""
        return list(self._ids)

    @property
    def element_type_structure(self) -> Any:
        """The `element_spec` of the clients' datasets."""
        if not self._ids:
            raise ValueError("there are no clients")
        return self[next(iter(self))].element_spec

    def create_tf_dataset_for_client(self, client_id: Hashable) -> Any:
        """Returns the dataset of the client `client_id`, or raises `ValueError` if there is none."""
        if client_id not in self:
            raise ValueError(f"there is no client {client_id!r}; client_ids lists them")
        return self[client_id]

    def create_tf_dataset_from_all_clients(self, seed: int | None = None) -> Any:
        """Returns all clients' datasets joined into one, in a random order of clients that `seed` fixes."""
        parts = list(self.datasets(seed=seed))
        if not parts:
            raise ValueError("there are no clients")
        # In pairs, since a chain of thousands would be too deep for TensorFlow.
        while len(parts) > 1:
            joined = [first.concatenate(second) for first, second in zip(parts[::2], parts[1::2])]
            parts = joined + parts[2 * len(joined) :]
        return parts[0]

    def datasets(self, limit_count: int | None = None, seed: int | None = None) -> Iterator[Any]:
        """Yields the clients' datasets in a random order that `seed` fixes, at most `limit_count` of them."""
        return (self[client_id] for client_id in self._shuffled_ids(seed)[:limit_count])

    def preprocess(self, preprocess_fn: Callable[[Any], Any]) -> ClientData:
        """Returns a new `ClientData` in which each client's dataset is `preprocess_fn(dataset)`."""
        return self.from_clients_and_tf_fn(self, lambda client_id: preprocess_fn(self[client_id]))

    def __getitem__(self, client_id: Hashable) -> Any:
        if client_id not in self:
            raise KeyError(client_id)
        return self._dataset_fn(client_id)

    def __contains__(self, client_id: object) -> bool:
        return client_id in self._ids

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)

    def _shuffled_ids(self, seed: int | None) -> list[Hashable]:
        """NumPy's old generator gives the order that TensorFlow Federated has for a seed."""
        ids = self.client_ids
        return [ids[at] for at in np.random.RandomState(seed).permutation(len(ids))]


def _as_dataset(data: object) -> Any:
    return data if is_dataset(data) else import_module("tensorflow").data.Dataset.from_tensor_slices(data)
