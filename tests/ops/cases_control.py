"""Each of these runs twice: with TensorFlow 2's functions and lists, and with 1's frames and arrays."""

import numpy as np
import tensorflow as tf
from op_case import by_position, case, cases
from op_nodes import lacks

v1 = tf.compat.v1


def both(build=None, **settings):
    if build is None:
        return lambda build: both(build, **settings)
    case(build, **{"draws": 3} | settings)
    case(build, name=f"{build.__name__}_v1", style="v1", **{"draws": 3} | settings)


@both(draws=4)
def cond(r):
    def function(x, p):
        a, b = tf.cond(p, lambda: (x + 1, tf.constant(1)), lambda: (x[1:] * 2, tf.size(x)))
        # The second uses the first on the same condition, and holds a third.
        inner = lambda: tf.cond(tf.reduce_sum(a) > 0, lambda: -a, lambda: a * a)  # noqa: E731
        return b, tf.cond(p, inner, lambda: a)

    return function, r.floats(3, 2), r.bools()


@both(draws=4)
def a_branch_that_would_fail_does_not_run(r):
    return lambda x, i: tf.cond(i < 3, lambda: tf.gather(x, i), lambda: 0.0), r.floats(3), r.ints(1, 5)


@both(nodes=lacks("If"), draws=1)
def a_defaulted_condition_folds_away(r):
    def function(x):
        training = v1.placeholder_with_default(False, [])
        return tf.cond(training, lambda: tf.numpy_function(np.sort, [x], x.dtype), lambda: x + 1)

    return function, r.floats(3)


@case(draws=8, shapes=("open",))
def switch_case(r):
    return lambda x, i: tf.switch_case(i, [lambda k=k: x * k for k in range(4)]), r.floats(2), r.ints(-1, 5)


@both
def while_loop(r):
    def function(x, n):
        def body(i, total, grown):
            return i + 1, total * 0.5 + x, tf.concat([grown, total[None]], 0)

        shapes = [tf.TensorShape([]), x.shape, tf.TensorShape([None, None])]
        return tf.while_loop(lambda i, *_: i < n, body, [1, x, x[None]], shapes)

    return function, r.floats(3), r.ints(0, 4)


@both(draws=1)
def a_constant_that_the_loop_only_hands_on_stays_constant(r):
    def function(x):
        def body(i, y, axis):
            return i + 1, tf.cumsum(y, axis), axis

        return tf.while_loop(lambda i, *_: i < 3, body, (0, x, tf.constant(1)))

    return function, r.floats(2, 3)


@both
def loops_and_branches_nest(r):
    def function(x, n):
        def outer(i, y):
            def inner():
                return tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z + x), [0, y])[1]

            return [i + 1, tf.cond(tf.equal(i % 2, 0), inner, lambda: y * 0.5)]

        return tf.while_loop(lambda i, y: tf.reduce_sum(y) < 9, outer, [0, x], maximum_iterations=n)

    return function, r.between(0, 1, 3), r.ints(2, 9)


@both(nodes=lacks("SequenceInsert", "SequenceAt"))
def map_and_scan_need_no_list(r):
    return lambda x: (tf.map_fn(tf.cumsum, x), tf.scan(tf.maximum, x, x[0])), r.floats(r.int(1, 4), 3)


@both
def a_loop_that_ends_early_leaves_zeros(r):
    def function(x, n):
        array = tf.TensorArray(tf.float32, 5, element_shape=[3])
        body = lambda i, array: (i + 1, array.write(i, x * tf.cast(i, tf.float32)))  # noqa: E731
        return tf.while_loop(lambda i, _: i * i < n, body, [0, array])[1].stack()

    return function, r.floats(3), r.ints(0, 9)


@both
def an_array_read_and_written_in_a_loop(r):
    def function(x, n):
        array = tf.TensorArray(tf.float32, 1, dynamic_size=True, clear_after_read=False).write(0, x)
        body = lambda i, array: (i + 1, array.write(i + 1, array.read(i) + array.read(i // 2)))  # noqa: E731
        array = tf.while_loop(lambda i, _: i < n, body, [0, array])[1]
        return array.stack(), array.size(), array.gather([n, 0]), array.concat()

    return function, r.floats(2), r.ints(0, 4)


@both
def elements_of_different_lengths(r):
    def function(x):
        array = tf.TensorArray(tf.float32, tf.size(x), infer_shape=False, element_shape=[None])
        body = lambda i, array: (i + 1, array.write(i, x[: i + 1]))  # noqa: E731
        return tf.while_loop(lambda i, _: i < tf.size(x), body, [0, array])[1].concat()

    return function, r.floats(r.int(1, 4))


@both
def arrays_outside_loops(r):
    def function(x, order):
        def new():
            return tf.TensorArray(tf.float32, 3, clear_after_read=False, infer_shape=False)

        fixed = new().write(2, x[0]).write(0, x[1]).write(1, x[1])
        parts = new().split(x, [1, 0, 2])
        return fixed.stack(), new().scatter(order, x).stack(), new().unstack(x).read(order[0]), parts.read(2)

    return function, r.floats(3, 2), r.permutation(3).astype(np.int32)


@case(draws=4)
def lists(r):
    def function(x, n):
        shape, kind = tf.shape(x)[1:], {"element_dtype": tf.float32}
        items = by_position("TensorListPushBack")(by_position("TensorListFromTensor")(x, shape), x[0] * 2)
        shorter, last = by_position("TensorListPopBack", **kind)(items, shape)
        resized = by_position("TensorListResize")(shorter, n)
        return (
            last,
            by_position("TensorListLength")(items),
            by_position("TensorListStack", **kind)(resized, shape),
        )

    return function, r.floats(3, 2), r.ints(1, 5)


@case(draws=3, shapes=("open",))
def branches_with_effects(r):
    def function(x, p):
        def checked():
            tf.debugging.assert_greater(tf.size(x), 0)
            return x + 1

        def step(i, y):
            return i + 1, tf.cond(p, checked, lambda: y * 2)

        return tf.while_loop(lambda i, _: i < 2, step, [0, x])

    return function, r.floats(2), r.bools()


def old_variables(r):
    table = v1.get_variable("table", initializer=r.floats(6, 3), use_resource=False)
    kernel = tf.Variable(r.floats(3, 3))

    def function(ids):
        body = lambda i, y: (i + 1, y @ kernel + table[0])  # noqa: E731
        return tf.while_loop(
            lambda i, _: i < 2, body, [0, tf.gather(table, ids) + tf.gather(kernel, ids % 3)]
        )

    return function, r.ints(0, 5, 4)


cases({"style": "v1", "draws": 1}, old_variables=old_variables)
