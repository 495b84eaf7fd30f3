import numpy as np
import tensorflow as tf
from op_case import ANY_RANK, by_position, case, cases, raw


def subscript(r, shape):
    def entry(size):
        def bound():
            return r.pick(None, r.int(-size - 2, size + 2))

        return (
            r.int(-size, size - 1)
            if r.random() < 0.3
            else slice(bound(), bound(), r.pick(None, 1, 2, -1, -2))
        )

    entries = [entry(size) for size in shape]
    start = r.int(0, len(shape))
    entries[start : r.int(start, len(shape))] = [...]
    for _ in range(r.int(0, 2)):
        entries.insert(r.int(0, len(entries)), None)
    return tuple(entries)


@case(draws=4, **ANY_RANK)
def strided_slice(r):
    shape = r.shape(r.int(1, 4), 2, 5)
    subscripts = [subscript(r, shape) for _ in range(20)]
    return lambda x: [x[entries] for entries in subscripts], r.floats(*shape)


@case(draws=12, shapes=("open",))
def slice_by_fed_bounds(r):
    bounds = r.ints(-7, 7), r.ints(-7, 7), np.int32(r.pick(1, 2, -1, -3))
    return (
        lambda x, i, j, k: (x[i:j:k], x[:j:k], x[i::k], x[i % 5], x[None, ..., i:]),
        r.floats(5, 4),
        *bounds,
    )


@case(draws=6)
def pad(r):
    paddings, shape = r.ints(0, 2, 3, 2), r.shape(3, 3, 5)
    modes = ("CONSTANT", "REFLECT", "SYMMETRIC")

    def function(x, fed):
        return [tf.pad(x, p, mode) for p in (paddings, tf.reshape(fed, [3, 2])) for mode in modes]

    return function, r.floats(*shape), paddings[::-1]


@case(draws=8)
def gather(r):
    shape, batch = r.shape(4, 2, 4), r.int(0, 2)
    axis = r.int(batch, 3)
    indices = r.ints(0, shape[axis] - 1, *shape[:batch], *r.shape(r.int(0, 2)))
    return raw("GatherV2", "params", "indices", axis=axis, batch_dims=batch), r.floats(*shape), indices


@case(draws=4)
def blocks_of_space(r):
    block, paddings = [r.int(1, 3), r.int(1, 3)], r.ints(0, 2, 2, 2)
    sizes = [(r.int(4, 5)) * b - p.sum() % b for b, p in zip(block, paddings, strict=True)]
    x = r.floats(2, *sizes, 3)
    return lambda x: (
        y := tf.space_to_batch(x, block, paddings),
        tf.batch_to_space(y + 1, block, paddings),
    ), x


def scattering(r, op):
    shape, depth = r.shape(3, 2, 4), r.int(1, 3)
    indices = np.stack([r.ints(0, size - 1, 2, 3) for size in shape[:depth]], -1)

    def function(x, indices, updates):
        return op(x, tf.ensure_shape(indices, [None, None, depth]), updates)

    return function, r.floats(*shape), indices, r.floats(2, 3, *shape[depth:])


def segments(r, op):
    return op, r.floats(7, *r.shape(r.int(0, 2))), np.sort(r.ints(0, 5, 7))


def unsorted(r, op):
    return op, r.floats(2, 4, 3), r.ints(-1, 3, 2, 4), np.int32(6)


def sparse_segments(r, op):
    arrays = r.floats(5, 3), r.ints(0, 4, 6), np.sort(r.ints(0, 3, 6))
    return lambda *args: (op(*args), op(*args, num_segments=6)), *arrays


def sparse(r, function, shape=(5, 4)):
    """A function of a sparse tensor, with a dense one to make it from."""
    dense = r.floats(*shape) * (r.random(shape) < 0.3)

    def call(x):
        indices = tf.where(x != 0)
        return function(tf.SparseTensor(indices, tf.gather_nd(x, indices), tf.shape(x, tf.int64)))

    return call, dense


def ragged(r, function, inner=()):
    lengths = r.ints(0, 3, 5, dtype=np.int64)

    def call(values, lengths):
        return function(tf.RaggedTensor.from_row_lengths(values, lengths, validate=False))

    return call, r.floats(lengths.sum(), *inner), lengths


cases(
    ANY_RANK,
    shape_of=lambda r: (
        lambda x: (tf.shape(x), tf.size(x, tf.int64), tf.rank(x), tf.shape_n([x, x])),
        r.floats(*r.shape()),
    ),
    reshape=lambda r: (
        lambda x: (tf.reshape(x, [-1, 6]), tf.reshape(x, [tf.shape(x)[0], -1, 2])),
        r.floats(3, 2, 4),
    ),
    expand_and_squeeze=lambda r: (
        lambda x: (tf.expand_dims(x, -2), tf.squeeze(x), tf.squeeze(x, -1)),
        r.floats(1, 3, 1),
    ),
    transpose=lambda r: (raw("Transpose", "x", perm=r.permutation(4)), r.floats(2, 3, 4, 5)),
    concat=lambda r: (
        lambda x, y: (tf.concat([x, y, x], -1), tf.raw_ops.Concat(concat_dim=1, values=[x, y])),
        r.floats(2, 3),
        r.floats(2, r.int(0, 2)),
    ),
    stack=lambda r: (lambda x, y: tf.unstack(tf.stack([x, y], -2), 3, -1), r.floats(2, 3), r.floats(2, 3)),
    split=lambda r: (lambda x: (tf.split(x, 3, -1), tf.split(x, [1, -1, 2], 0)), r.floats(5, 6)),
    tile=lambda r: (tf.tile, r.floats(2, 3), r.ints(0, 3, 2)),
    broadcast_to=lambda r: (tf.broadcast_to, r.floats(3, 1), np.int32([2, 3, 4])),
    fill=lambda r: (
        lambda x, v: (tf.fill(tf.shape(x), v), by_position("ZerosLike")(x), by_position("OnesLike")(x)),
        r.floats(2, 3),
        r.floats(),
    ),
    slice=lambda r: (
        lambda x, i: (tf.slice(x, [1, 0], [-1, 2]), tf.slice(x, [i, 1], [2, i - 2])),
        r.floats(4, 5),
        np.int32(1),
    ),
    reverse=lambda r: (lambda x: tf.reverse(x, [0, -1]), r.floats(2, 3, 4)),
    roll=lambda r: (lambda x, s: tf.roll(x, [s, 2], [0, -1]), r.floats(4, 3), r.ints(-9, 9)),
    pad_with_a_value=lambda r: (lambda x: tf.pad(x, [[1, 0], [2, 1]], constant_values=4), r.ints(0, 3, 2, 2)),
    gather_rows=lambda r: (by_position("Gather"), r.floats(5, 2), r.ints(0, 4, 2, 3)),
    gather_nd=lambda r: (tf.gather_nd, r.floats(3, 4, 2), r.ints(0, 2, 5, r.int(1, 2))),
    where=lambda r: (tf.where, r.ints(0, 1, *r.shape())),
    one_hot=lambda r: (lambda x: (tf.one_hot(x, 4), tf.one_hot(x, 3, 5, -1)), r.ints(-1, 4, 2, 3)),
    partition=lambda r: (lambda x, p: tf.dynamic_partition(x, p, 3), r.floats(2, 3, 4), r.ints(0, 2, 2, 3)),
    ensure_shape=lambda r: (lambda x: tf.ensure_shape(x, [None, 3])[:, 1], r.floats(2, 3)),
    passing_on=lambda r: (
        lambda x: tf.identity_n([tf.stop_gradient(x), tf.debugging.check_numerics(x, "")]),
        r.floats(2),
    ),
)
cases(
    empty_tensors=lambda r: (
        lambda x: (tf.reshape(x, [3, 0]), tf.concat([x, x], 1), x[::-1], x + 1),
        r.floats(0, 3),
    ),
    one_hot_inside=lambda r: (lambda x: tf.one_hot(x, 4, axis=1), r.ints(0, 3, 2, 3)),
    range=lambda r: (
        lambda i, x: (tf.range(i), tf.range(9, i, -2), tf.range(0.0, x, 0.3)),
        r.ints(0, 6),
        r.between(1, 4),
    ),
    linspace=lambda r: (by_position("LinSpace"), r.floats(), r.floats(), r.ints(1, 6)),
    invert_permutation=lambda r: (tf.math.invert_permutation, r.permutation(6)),
    broadcast_shapes=lambda r: (tf.broadcast_dynamic_shape, *map(np.int32, r.broadcasting())),
    reverse_sequence=lambda r: (
        lambda x, n: tf.reverse_sequence(x, n, 2, 1),
        r.floats(2, 3, 4),
        r.ints(0, 4, 3),
    ),
    depth_and_space=lambda r: (
        lambda x: (tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 3)),
        r.floats(2, 3, 6, 8),
    ),
    stitch=lambda r: (
        lambda i, x: [
            op(indices=[i[:2], i[2:]], data=[x[:2], x[2:]])
            for op in (tf.raw_ops.DynamicStitch, tf.raw_ops.ParallelDynamicStitch)
        ],
        r.permutation(5).astype(np.int32),
        r.floats(5, 2),
    ),
    scatter_update=lambda r: scattering(r, tf.tensor_scatter_nd_update),
    sparse_to_dense=lambda r: sparse(r, lambda s: tf.sparse.to_dense(s, 7.0)),
    sparse_reshape=lambda r: sparse(r, lambda s: tf.sparse.reshape(s, [2, -1, 5])),
    sparse_fill_empty_rows=lambda r: sparse(
        r,
        lambda s: tf.raw_ops.SparseFillEmptyRows(
            indices=s.indices, values=s.values, dense_shape=s.dense_shape, default_value=9.0
        ),
        (7, 2),
    ),
    ragged_range=lambda r: (
        lambda a, b: (tf.ragged.range(a, b), tf.ragged.range(b, 0, -2)),
        r.ints(0, 3, 4),
        r.ints(0, 6, 4),
    ),
    ragged_gather=lambda r: ragged(
        r, lambda x: (tf.gather(x, [3, 0, 3]), tf.gather(x, [[1, 2], [4, 0]])), [2]
    ),
    ragged_to_sparse=lambda r: ragged(r, lambda x: x.to_sparse(), r.shape(r.int(0, 1))),
    ragged_to_tensor=lambda r: ragged(r, lambda x: (x.to_tensor(5.0), x.to_tensor(shape=[4, 2, None])), [2]),
)
cases(
    {"opset": 16, "draws": 3},
    scatter_nd=lambda r: scattering(
        r, lambda x, indices, updates: tf.scatter_nd(indices, updates, tf.shape(x))
    ),
    scatter_add=lambda r: scattering(r, tf.tensor_scatter_nd_add),
    scatter_sub=lambda r: scattering(r, tf.tensor_scatter_nd_sub),
    segment_sum=lambda r: segments(r, tf.math.segment_sum),
    segment_mean=lambda r: segments(r, tf.math.segment_mean),
    segment_prod=lambda r: segments(r, tf.math.segment_prod),
    unsorted_segment_sum=lambda r: unsorted(r, tf.math.unsorted_segment_sum),
    unsorted_segment_prod=lambda r: unsorted(r, tf.math.unsorted_segment_prod),
    sparse_segment_sum=lambda r: sparse_segments(r, tf.sparse.segment_sum),
    sparse_segment_mean=lambda r: sparse_segments(r, tf.sparse.segment_mean),
    sparse_segment_sqrt_n=lambda r: sparse_segments(r, tf.sparse.segment_sqrt_n),
    sparse_matmul=lambda r: sparse(
        r, lambda s: tf.sparse.sparse_dense_matmul(s, np.float32([[1, 2]] * 5), True)
    ),
    sparse_add=lambda r: sparse(r, lambda s: tf.sparse.add(s, tf.ones([5, 4]))),
    ragged_by_row_ids=lambda r: (
        lambda x, i: tf.RaggedTensor.from_value_rowids(x, i, 6, validate=False).to_tensor(),
        r.floats(7),
        np.sort(r.ints(0, 4, 7)),
    ),
)
cases(
    {"opset": 18, "draws": 3},
    scatter_min=lambda r: scattering(r, tf.tensor_scatter_nd_min),
    scatter_max=lambda r: scattering(r, tf.tensor_scatter_nd_max),
    segment_min=lambda r: segments(r, tf.math.segment_min),
    segment_max=lambda r: segments(r, tf.math.segment_max),
    unsorted_segment_min=lambda r: unsorted(r, tf.math.unsorted_segment_min),
    unsorted_segment_max=lambda r: unsorted(r, tf.math.unsorted_segment_max),
)
