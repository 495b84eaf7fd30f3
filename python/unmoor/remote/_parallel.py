"""Data-parallel training on TensorFlow's collectives.

MultiWorkerMirroredStrategy connects the workers, but the model stays outside its scope. Inside, Keras 3's
`fit` fails, each worker clips its own gradient, and uneven parts of a batch count the same. Here every worker
runs the ordinary `fit` on the same global batches, and the optimiser gets the gradient of the whole batch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from .._protocols import Callback, DType, KerasModel, Optimiser, Variable
from ._flavour import Flavour
from ._state import optimisers
from ._team import Team, check_model

_GROUP = 7001
# From here on, the key of an exchange is its size, which changes from batch to batch.
_SPARSE_KEYS = 1 << 20
_PEER_FAILURES = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


class ParallelTeam(Team):
    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._size = rank, size
        self.is_chief = rank == 0
        self._strategy = tf.distribute.MultiWorkerMirroredStrategy()
        with tf.device("CPU:0"):
            self._order = tf.Variable(0)
        self._keys: dict[tuple[int, str], int] = {}
        self._share: Any = None
        self._model: KerasModel
        self._statistics: dict[int, Any] = {}

    def _sum(self, tensors: list[Any], dtype: DType) -> list[Any]:
        """Each tensor summed over the workers, in one exchange."""
        if not tensors:
            return []
        sizes = [tensor.shape.num_elements() for tensor in tensors]
        flat = tf.concat([tf.reshape(tf.cast(tensor, dtype), [-1]) for tensor in tensors], 0)
        # A key stands for one shape and type. All workers meet them in the same order.
        key = self._keys.setdefault((sum(sizes), dtype.name), _GROUP + len(self._keys))
        parts = zip(tf.split(self._all_reduce(flat, key), sizes), tensors)
        return [tf.cast(tf.reshape(part, tensor.shape), tensor.dtype) for part, tensor in parts]

    def _all_reduce(self, flat: Any, key: Any) -> Any:
        with tf.device("CPU:0"):
            return tf.raw_ops.CollectiveReduceV2(
                input=flat,
                group_size=self._size,
                group_key=_GROUP,
                instance_key=key,
                ordering_token=[self._order.handle],
                merge_op="Add",
                final_op="Id",
            )

    def _join(self, slices: Any, variable: Variable) -> Any:
        """All workers' rows of a sparse gradient, in order. Optimisers treat them unlike their sum."""
        width = math.prod(variable.shape[1:])
        values = tf.reshape(tf.cast(slices.values, tf.float64) * self._share, [-1, width])
        rows = tf.concat([tf.cast(slices.indices, tf.float64)[:, None], values], 1)
        [counts] = self._sum([tf.one_hot(self._rank, self._size, dtype=tf.int32) * _rows(rows)], tf.float64)
        around = [tf.reduce_sum(counts[: self._rank]), tf.reduce_sum(counts[self._rank + 1 :])]
        flat = tf.reshape(tf.pad(rows, [around, [0, 0]]), [-1])
        joined = tf.reshape(self._all_reduce(flat, _SPARSE_KEYS + tf.size(flat)), [-1, width + 1])
        values = tf.reshape(tf.cast(joined[:, 1:], slices.dtype), [-1, *variable.shape[1:]])
        return tf.IndexedSlices(values, tf.cast(joined[:, 0], slices.indices.dtype), slices.dense_shape)

    def _whole_batch(self, gradients: Any, variables: Sequence[Variable]) -> list[Any]:
        """The gradients of the whole batch, from those of this worker's rows."""
        result, dense = list(gradients), {}
        for index, (gradient, variable) in enumerate(zip(gradients, variables)):
            if isinstance(gradient, tf.IndexedSlices):
                result[index] = self._join(gradient, variable)
            elif gradient is not None:
                dense[index] = tf.ensure_shape(gradient, variable.shape) * tf.cast(
                    self._share, gradient.dtype
                )
        dtype = tf.float64 if any(one.dtype == tf.float64 for one in dense.values()) else tf.float32
        for index, total in zip(dense, self._sum(list(dense.values()), dtype)):
            result[index] = total
        return result

    def meet(self) -> None:
        self._sum([tf.constant(0.0)], tf.float32)

    def agree_to_stop(self) -> None:
        [votes] = self._sum([tf.constant(float(self._model.stop_training))], tf.float32)
        self._model.stop_training = bool(votes > 0)

    def batch_hooks(self, callbacks: list[Callback]) -> dict[str, Any]:
        hooks = [f"on_{what}_{when}" for what in ("batch", "train_batch") for when in ("begin", "end")]
        own = [one for one in callbacks if type(one).__name__ != "ProgbarLogger"]
        if all(getattr(getattr(one, hook), "_is_default", False) for one in own for hook in hooks):
            return {}
        return {"on_train_batch_end": lambda *_, **__: self.agree_to_stop()}

    def is_broken_by(self, failure: BaseException) -> bool:
        is_collective = isinstance(failure, tf.errors.OpError) and "collective" in str(failure).lower()
        return is_collective or isinstance(failure, _PEER_FAILURES)

    def average_statistics(self) -> None:
        # Changes are averaged, and not values, so that a frozen weight keeps its last bit.
        weights = [one for one in self._model.non_trainable_weights if "float" in str(one.dtype)]
        values = [tf.convert_to_tensor(weight) for weight in weights]
        before = [self._statistics.get(id(weight), 0 * value) for weight, value in zip(weights, values)]
        changes = self._sum([(value - old) / self._size for value, old in zip(values, before)], tf.float64)
        for weight, old, change in zip(weights, before, changes):
            weight.assign(old + change)
        self._note_statistics()

    def _note_statistics(self) -> None:
        weights = self._model.non_trainable_weights if self._model.built else []
        self._statistics = {id(weight): tf.convert_to_tensor(weight) for weight in weights}

    def part_ways(self) -> None:
        self._note_statistics()
        for layer in self._model._flatten_layers():
            for generator in getattr(layer, "_seed_generators", ()):
                generator.state.assign(generator.state + tf.cast([self._rank, 0], generator.state.dtype))

    @contextmanager
    def sharing(
        self, flavour: Flavour, model: KerasModel, arguments: dict[str, Any], setup: dict[str, Any]
    ) -> Iterator[None]:
        check_model(flavour, model)
        self._model = model
        if setup["random_state"]["tensorflow"] is None:
            _agree_on_order(flavour, arguments, setup)
        self.part_ways()
        # XLA cannot hold these collectives.
        jit_compile, vars(model)["_jit_compile"] = vars(model).get("_jit_compile"), False
        patches: list[tuple[object, str, object]] = [
            (model, name, self._sharing_step(getattr(model, name))) for name in ("train_step", "test_step")
        ]
        for optimiser in optimisers(model):
            name = "apply" if flavour.is_keras_3 else "apply_gradients"
            patches.append((optimiser, name, self._summing(optimiser, name)))
        for owner, name, patch in patches:
            vars(owner)[name] = patch
        yield
        self.meet()
        for owner, name, _ in patches:
            del vars(owner)[name]
        vars(model)["_jit_compile"] = jit_compile

    def _summing(self, optimiser: Optimiser, name: str) -> object:
        original = getattr(optimiser, name)

        def apply(grads: Any, trainable_variables: Any = None) -> Any:
            variables = trainable_variables or optimiser._trainable_variables
            return original(self._whole_batch(grads, variables), trainable_variables)

        def apply_gradients(grads_and_vars: Any, *more: Any, **named: Any) -> Any:
            gradients, variables = zip(*grads_and_vars)
            return original(list(zip(self._whole_batch(gradients, variables), variables)), *more, **named)

        return tf.autograph.experimental.do_not_convert(apply if name == "apply" else apply_gradients)

    def _sharing_step(self, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def shared(data: Any) -> Any:
            part, counts = self._my_rows(data)
            before = self._metric_values()
            return self._combine(step(part), before, counts)

        return shared

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def _my_rows(self, data: Any) -> tuple[Any, Any]:
        """This worker's rows, and whether they count. A batch too small to split is the chief's."""
        graph = tf.compat.v1.get_default_graph()
        if graph.seed is not None:
            # Keras 2 seeds its dropout from the graph.
            graph.seed += self._rank
        rows = _rows(next(leaf for leaf in tf.nest.flatten(data) if leaf is not None))
        splits = rows >= self._size
        start = tf.where(splits, rows * self._rank // self._size, 0)
        stop = tf.where(splits, rows * (self._rank + 1) // self._size, rows)
        self._share = tf.where(splits, (stop - start) / rows, float(self.is_chief))
        return tf.nest.map_structure(lambda leaf: _slice(leaf, start, stop), data), splits | self.is_chief

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def _metric_values(self) -> dict[int, tuple[Variable, Any]]:
        variables = [variable for metric in self._model.metrics for variable in metric.variables]
        return {id(one): (one, tf.identity(tf.convert_to_tensor(one))) for one in variables}

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def _combine(
        self, logs: dict[str, Any], before: dict[int, tuple[Variable, Any]], counts: Any
    ) -> dict[str, Any]:
        """Adds up what the step has added to each worker's metrics, and returns the whole batch's logs."""
        mine = self._model.get_metrics_result()
        after = self._metric_values()
        if after.keys() - before.keys():
            # The step has only now taken these metrics up. A new variable makes TensorFlow trace it again.
            self._retrace = tf.Variable(0.0)
        old = [before[key][1] if key in before else tf.zeros_like(new) for key, (_, new) in after.items()]
        changes = [(new - was) * tf.cast(counts, new.dtype) for (_, new), was in zip(after.values(), old)]
        values = {name: tf.convert_to_tensor(value) for name, value in logs.items()}
        sums = self._sum(
            [*changes, *(tf.cast(one, tf.float64) * self._share for one in values.values())], tf.float64
        )
        for (variable, _), was, change in zip(after.values(), old, sums):
            variable.assign(was + change)
        ours = self._model.get_metrics_result()
        combined = {}
        for (name, value), mean in zip(values.items(), sums[len(changes) :]):
            combined[name] = tf.cast(mean, value.dtype)
            if name in mine:
                # A step of the user's may log a plain number under a metric's name.
                is_metric = tf.cast(mine[name], value.dtype) == value
                combined[name] = tf.where(is_metric, tf.cast(ours[name], value.dtype), combined[name])
        return combined


def _rows(tensor: Any) -> Any:
    return tensor.nrows(tf.int32) if isinstance(tensor, tf.RaggedTensor) else tf.shape(tensor)[0]


def _slice(leaf: Any, start: Any, stop: Any) -> Any:
    if leaf is None or leaf.shape.rank == 0:
        return leaf
    if not isinstance(leaf, tf.SparseTensor):
        return leaf[start:stop]
    begin = tf.concat([[tf.cast(start, tf.int64)], tf.zeros_like(leaf.dense_shape[1:])], 0)
    part = tf.sparse.slice(
        leaf, begin, tf.concat([[tf.cast(stop - start, tf.int64)], leaf.dense_shape[1:]], 0)
    )
    part.set_shape([None, *leaf.shape[1:]])
    return part


def _agree_on_order(flavour: Flavour, arguments: dict[str, Any], setup: dict[str, Any]) -> None:
    """Gives an unseeded call one shuffle on all workers, and a new one for each epoch."""
    tf.random.set_seed(setup["seed"])
    if (
        not flavour.is_keras_3
        or setup["inputs"]["x"]["kind"] != "arrays"
        or not arguments.get("shuffle", True)
    ):
        return
    # With a seed, Keras 3 would repeat one order of the arrays in every epoch.
    from keras.src.trainers.data_adapters import array_slicing, get_data_adapter

    data = [arguments.pop(name, None) for name in ("x", "y", "sample_weight")]
    split = arguments.pop("validation_split", 0)
    if split and arguments.get("validation_data") is None:
        data, arguments["validation_data"] = array_slicing.train_validation_split(tuple(data), split)
    options = {name: arguments.get(name) for name in ("batch_size", "steps_per_epoch")}
    adapter = get_data_adapter(*data, class_weight=arguments.pop("class_weight", None), **options)
    rows = adapter.get_tf_dataset().unbatch().shuffle(adapter.num_batches * adapter.batch_size)
    batches = rows.batch(adapter.batch_size).apply(
        tf.data.experimental.assert_cardinality(adapter.num_batches)
    )
    arguments.update(x=batches.prefetch(2), shuffle=False)
