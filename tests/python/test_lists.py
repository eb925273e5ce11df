"""Lists that know little or nothing of their items' shape."""

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal, outcome_of

import tensorflow as tf

ops = tf.raw_ops
FLOATS = {"element_dtype": tf.float32}
ROWS = normal(4, 3)


def reserved(shape):
    return ops.TensorListReserve(element_shape=shape, num_elements=3, **FLOATS)


def partly_written(shape):
    return ops.TensorListSetItem(input_handle=reserved(shape), index=1, item=ROWS[0])


LISTS = {
    "empty": lambda shape: ops.EmptyTensorList(element_shape=shape, max_num_elements=-1, **FLOATS),
    "unwritten": reserved,
    "partly written": partly_written,
    "full": lambda shape: ops.TensorListFromTensor(tensor=ROWS, element_shape=shape),
    "split": lambda shape: ops.TensorListSplit(tensor=ROWS[:, 0], element_shape=-1, lengths=[1, 3, 0]),
    "tiled": lambda shape: tf.tile(partly_written(shape)[None], [2]),
}


def gather(places):
    return lambda items: ops.TensorListGather(input_handle=items, indices=np.int32(places), element_shape=-1, **FLOATS)


def stack(items):
    return ops.TensorListStack(input_handle=items, element_shape=-1, **FLOATS)


USES = {
    "stack": stack,
    "gather nothing": gather([]),
    "gather": gather([0, 2]),
    "gather past the end": gather([1, 9]),
    "read": lambda items: ops.TensorListGetItem(input_handle=items, index=0, element_shape=-1, **FLOATS),
    "pop": lambda items: ops.TensorListPopBack(input_handle=items, element_shape=-1, **FLOATS).tensor,
    "shape": lambda items: ops.TensorListElementShape(input_handle=items, shape_type=tf.int32),
    "resize": lambda items: stack(ops.TensorListResize(input_handle=items, size=2)),
    "push": lambda items: stack(ops.TensorListPushBack(input_handle=items, tensor=ROWS[1])),
    "add": lambda items: stack(ops.AddN(inputs=[items, ops.ZerosLike(x=partly_written(-1))])),
}


@pytest.mark.parametrize("use", USES)
def test_a_list_from_outside_gives_the_value_or_the_error_of_tensorflow(use):
    lists = [make(shape) for make in LISTS.values() for shape in (-1, [-1], [3])]

    def outcomes():
        function = tf.function(lambda items: USES[use](items), input_signature=[tf.TensorSpec(None, tf.variant)])
        return [outcome_of(function, items) for items in lists]

    expected = outcomes()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcomes() == expected
    assert grown.compiled_runs == sum(not isinstance(outcome, type) for outcome in expected)


def test_a_list_passes_from_a_loop_of_tensorflow_to_a_compiled_one():
    def sampled_then_summed(x, steps):
        rewards = tf.TensorArray(tf.float32, steps, clear_after_read=False)
        _, rewards = tf.while_loop(
            lambda t, _: t < steps, lambda t, r: (t + 1, r.write(t, tf.math.special.bessel_j0(x))), (0, rewards)
        )
        return tf.while_loop(lambda t, _: t < steps, lambda t, y: (t + 1, 0.9 * y + rewards.read(t)), (0, x))[1]

    expected = sampled_then_summed(ROWS, 5)
    with counting(**COMPILE_EVERYTHING | {"min_cluster_size": 4}) as grown:
        assert_same(fresh(sampled_then_summed, ROWS, np.int32(5))(ROWS, 5), expected, 1e-6)
    assert grown.compiled_runs > 0


def test_a_scan_under_vectorized_map():
    def scanned(rows):
        return tf.vectorized_map(lambda row: tf.scan(lambda total, x: tf.tanh(total + x) * 2, row), rows)

    expected = fresh(scanned, ROWS, open_sizes=True)(ROWS)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(fresh(scanned, ROWS, open_sizes=True)(ROWS), expected, 1e-6)
    assert grown.compiled_runs > 0
