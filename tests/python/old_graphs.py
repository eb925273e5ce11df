"""Graphs as TensorFlow 1 builds them. Each takes `x` of shape [batch, 5, 4], `lengths` of shape [batch], and `on`."""

import contextlib

import numpy as np
from support import normal
from tensorflow.python.ops import control_flow_ops

import tensorflow as tf

v1 = tf.compat.v1
FEEDS = [
    {"x": normal(3, 5, 4), "lengths": np.int32([4, 0, 2]), "on": True},
    {"x": normal(2, 5, 4), "lengths": np.int32([1, 5]), "on": False},
]


@contextlib.contextmanager
def old_session():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            yield session
    finally:
        v1.enable_control_flow_v2()


def placeholders():
    shapes = {"x": (tf.float32, [None, 5, 4]), "lengths": (tf.int32, [None]), "on": (tf.bool, [])}
    return {name: v1.placeholder(dtype, shape, name) for name, (dtype, shape) in shapes.items()}


class Cell:
    state_size, output_size = (4, 4), 4

    def __init__(self, weights):
        self.weights = weights

    def zero_state(self, batch, dtype):
        return tf.zeros([batch, 4], dtype), tf.zeros([batch, 4], dtype)

    def __call__(self, step, state):
        gate, new = tf.split(tf.concat([step, state[1]], 1) @ self.weights, 2, 1)
        memory = tf.sigmoid(gate) * state[0] + tf.tanh(new)
        return tf.tanh(memory), (memory, tf.tanh(memory))


def rnn(x, lengths, on):
    return v1.nn.dynamic_rnn(Cell(tf.constant(normal(8, 8))), x, lengths, dtype=tf.float32)


def bidirectional_rnn(x, lengths, on):
    cells = [Cell(tf.constant(normal(8, 8, seed=seed))) for seed in (0, 1)]
    return v1.nn.bidirectional_dynamic_rnn(*cells, x, lengths, dtype=tf.float32)


def map_scan_and_fold(x, lengths, on):
    rows = tf.transpose(x, [1, 0, 2])
    mapped = tf.map_fn(lambda row: tf.scan(lambda a, b: a * 0.5 + b, row), x)
    return mapped, tf.scan(tf.maximum, rows, reverse=True), tf.foldl(tf.subtract, rows), tf.foldr(tf.subtract, rows)


def conds_and_loops_in_each_other(x, lengths, on):
    def repeat(count, step, start):
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(i, y)), (0, start))[1]

    def step(i, y):
        return tf.cond(tf.equal(i % 2, 0), lambda: repeat(i, lambda _, z: tf.sin(z) + x, y), lambda: y * 0.5)

    return tf.cond(on, lambda: repeat(lengths[0], step, x), lambda: repeat(lengths[0] - 1, step, -x))


def batch_norm(x, lengths, on):
    """The second conditional needs the first, and the third is inside one on the same predicate."""
    scale, offset, mean, variance = (tf.constant(abs(normal(4, seed=seed))) for seed in range(4))
    image = x[:, None]
    y, used_mean, _ = tf.cond(
        on,
        lambda: v1.nn.fused_batch_norm(image, scale, offset),
        lambda: v1.nn.fused_batch_norm(image, scale, offset, mean, variance, is_training=False),
    )
    y = tf.cond(on, lambda: y * 2, lambda: y)
    return tf.cond(on, lambda: tf.cond(on, lambda: y + 1, lambda: y - 1), lambda: tf.zeros_like(y)), used_mean


def dropout_that_is_off_by_default(x, lengths, on):
    training = v1.placeholder_with_default(False, [], "training")

    def drop(y):
        return tf.cond(training, lambda: tf.nn.dropout(y, 0.5), lambda: y)

    return tf.map_fn(lambda row: drop(tf.tanh(row)), drop(x))


def bare_switch_and_merge(x, lengths, on):
    off_side, on_side = control_flow_ops.switch(x, on)
    return control_flow_ops.merge([tf.exp(on_side), off_side])[0] + 1


def guarded(x, lengths, on):
    def step(i, y):
        with tf.control_dependencies([tf.Assert(i < 6, [y], name="inner")]):
            return i + 1, y + 1

    with tf.control_dependencies([tf.Assert(lengths[0] >= 0, [x], name="outer")]):
        return tf.while_loop(lambda i, _: i < lengths[0], step, (0, x))[1] * 2


def case(x, lengths, on):
    choices = [(lengths[0] > 3, lambda: x + 1), (tf.equal(lengths[0], 1), lambda: tf.ones_like(x))]
    return [tf.case(choices, lambda: -x, exclusive=exclusive) for exclusive in (False, True)]


def array_ops(x, lengths, on):
    rows = tf.TensorArray(tf.float32, 6, clear_after_read=False).scatter([4, 0, 2, 1, 3], x[0])
    rows = tf.cond(on, lambda: rows.write(5, rows.read(0) * 2), lambda: rows.write(5, x[1, 0]))
    return (
        rows.gather([5, 1]),
        rows.size(),
        rows.stack(),
        tf.TensorArray(tf.float32, tf.shape(x)[0]).unstack(x).concat(),
    )


def loop_that_reads_its_own_array(x, lengths, on):
    def step(i, rows):
        return i + 1, rows.write(i, tf.tanh(rows.read(i - 1)) + x[:, i])

    start = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, x[:, 0])
    return tf.while_loop(lambda i, _: i < 5, step, (1, start))[1].stack()


def body_that_uses_the_conditions_value(x, lengths, on):
    seen = []

    def goes_on(y):
        seen.append(tf.reduce_sum(y * y))
        return seen[0] > 1

    return tf.while_loop(goes_on, lambda y: [y / tf.sqrt(seen[0] + 1)], [x])[0] + 1


def growing_array(x, lengths, on):
    start = 0, tf.TensorArray(tf.float32, 0, dynamic_size=True)
    rows = tf.while_loop(lambda i, _: i < lengths[0], lambda i, rows: (i + 1, rows.write(i, x[:, i])), start)[1]
    return rows.stack(), rows.size()


def array_that_grows_by_unstacking(x, lengths, on):
    return tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x).stack()


def growing_tensor(x, lengths, on):
    shapes = tf.TensorShape([]), tf.TensorShape([None])
    start = 0, tf.zeros([1])
    y = tf.while_loop(lambda i, _: i < lengths[0], lambda i, y: (i + 1, tf.concat([y, x[0, i]], 0)), start, shapes)[1]
    return y * 2, tf.shape(y)


def items_of_different_shapes(x, lengths, on):
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x[0], [2, 3])
    return tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, parts.read(1)).write(1, parts.read(0)).concat()


def gradient_of_a_loop(x, lengths, on):
    return tf.gradients(tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, y * y), (0, x))[1], x)


def gradient_of_an_array(x, lengths, on):
    return tf.gradients(tf.TensorArray(tf.float32, 1).write(0, x * x).read(0), x)


def write_behind_the_flows_back(x, lengths, on):
    rows = tf.TensorArray(tf.float32, 1, element_shape=[4])
    with tf.control_dependencies([rows.write(0, x[0, 0]).flow]):
        return rows.read(0)


def loop_that_drops_the_flow(x, lengths, on):
    rows = tf.TensorArray(tf.float32, 5, element_shape=[4])

    def step(i):
        with tf.control_dependencies([rows.write(i, x[0, i]).flow]):
            return [i + 1]

    with tf.control_dependencies(tf.nest.flatten(tf.while_loop(lambda i: i < 5, step, [0]))):
        return rows.stack()


def merge_of_two_conditions(x, lengths, on):
    first, second = control_flow_ops.switch(x, on)[1], control_flow_ops.switch(-x, tf.logical_not(on))[1]
    return control_flow_ops.merge([first, second])[0] + 1


def merge_that_tells_its_input(x, lengths, on):
    return control_flow_ops.merge(control_flow_ops.switch(x, on))[1] + 1


EXPORTED = [
    rnn,
    bidirectional_rnn,
    map_scan_and_fold,
    conds_and_loops_in_each_other,
    batch_norm,
    dropout_that_is_off_by_default,
    bare_switch_and_merge,
    guarded,
    case,
    array_ops,
    array_that_grows_by_unstacking,
    loop_that_reads_its_own_array,
    body_that_uses_the_conditions_value,
]
GROWING = [growing_array, growing_tensor, items_of_different_shapes]
# Each with a part of the note that says why.
UNSAFE = {
    gradient_of_a_loop: "keeps the values of a loop for its gradient",
    gradient_of_an_array: "TensorArrayGradV3",
    write_behind_the_flows_back: "before a write that it would see",
    loop_that_drops_the_flow: "drops the flow",
    merge_of_two_conditions: "no plain choice",
    merge_that_tells_its_input: "tells which input",
}
