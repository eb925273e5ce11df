"""Calls with valid values of which only TensorFlow's kernel knows the result. test_op_limits.py has each such op."""

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, normal

import tensorflow as tf


def largest(a):
    return tf.abs(tf.math.top_k(a * a + 1).values)


def with_nan(array):
    broken = array.copy()
    broken[-1, 3] = np.nan
    return broken


@pytest.mark.parametrize("host_calls", [True, False])
def test_they_do_not_retire_the_code(host_calls):
    sound, broken = tf.constant(normal(200, 256)), tf.constant(with_nan(normal(200, 256)))
    with counting(host_calls=host_calls):
        function = tf.function(largest)
        for _ in range(4):
            function(broken)
            xlalite.wait_for_compiles()
    with counting(host_calls=host_calls) as on_broken:
        for _ in range(100):
            assert_same(function(broken), largest(broken))
        for _ in range(32):
            function(sound)
    with counting(host_calls=host_calls) as on_sound:
        for _ in range(10):
            assert_same(function(sound), largest(sound))
    assert on_broken.clusters_returned == 0
    assert (on_broken.compiled_runs > 50) == host_calls
    assert on_sound.compiled_runs >= 5  # The speed check may ask for some.


def test_a_variable_is_written_once_at_any_size():
    def run():
        total = tf.Variable(0.0)

        @tf.function(input_signature=[tf.TensorSpec([None, 9])])
        def step(a):
            total.assign_add(1.0)
            return largest(a) + total

        return [step(change(normal(rows, 9))) for rows in (3, 40, 7, 3) for change in (np.copy, with_nan)]

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected)
    assert (grown.compiled_runs, grown.fallback_runs) == (8, 0)


def test_in_some_iterations_of_a_loop():
    def loop(rows):
        return tf.scan(lambda before, row: largest(row) + 1, rows, tf.zeros([1]))

    rows = with_nan(normal(6, 21))
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = tf.function(loop)(rows)
    assert_same(actual, tf.function(loop)(rows))
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


def test_a_bad_index_beside_them_still_raises():
    function = tf.function(lambda a, at: tf.gather(largest(a), at))
    with counting(**COMPILE_EVERYTHING), pytest.raises(tf.errors.InvalidArgumentError, match="is not in"):
        function(with_nan(normal(5, 9)), tf.constant([7]))
