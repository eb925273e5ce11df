"""Loops and branches inside a cluster, with their lists and their gradients."""

import concurrent.futures
import threading

import keras
import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal
from tensorflow.python.eager import cancellation

import tensorflow as tf


def repeat(count, step, *state, **options):
    def body(i, *rest):
        return i + 1, *step(i, *rest)

    return tf.while_loop(lambda i, *_: i < count, body, (0, *state), **options)[1:]


def nested(x, count):
    def inner(i, y):
        return repeat(i, lambda j, z: [tf.cond(j % 2 == 0, lambda: tf.tanh(z) + x, lambda: z * 0.5)], y)

    return repeat(count, inner, x)


def growing(x, count):
    open_rows = (tf.TensorShape([]), tf.TensorShape([None, 5]))
    return repeat(count, lambda i, y: [tf.concat([y, tf.sin(y[-2:])], 0)], x, shape_invariants=open_rows)


def with_a_tensor_array(x, count):
    def step(i, y, items):
        return tf.tanh(y + x[i % 3]), items.write(i, y * y)

    y, items = repeat(count, step, x[0], tf.TensorArray(tf.float32, size=count + 1, element_shape=[5]))
    return y, items.stack()


def switching(x, count):
    arms = [tf.sin, lambda y: y * x, lambda y: y[::-1] + 1]
    return repeat(count, lambda i, y: [tf.switch_case(i % 3, [lambda f=f: f(y) for f in arms])], x)


def rotating(x, count):
    return repeat(count, lambda i, a, b, c, last: [b, c, tf.tanh(a + b), a], x, x + 1, x * 2, x)


def converging(x, count):
    def is_far(y, steps):
        return tf.reduce_max(tf.abs(tf.cos(y) - y)) > 10.0 ** -tf.cast(count % 4, tf.float32)

    return tf.while_loop(is_far, lambda y, steps: (tf.cos(y), steps + 1), (x, 0.0))


def scattering(x, count):
    def step(i, y):
        table = tf.tensor_scatter_nd_add(x, [[1]], x[:1])
        return [tf.tanh(tf.tensor_scatter_nd_update(y, [[i % 3]], y[:1]) * tf.cumsum(tf.exp(table)) * 0.1)]

    return repeat(count, step, x)


LOOPS = [nested, growing, with_a_tensor_array, switching, rotating, converging, scattering]


def with_gradient(loop):
    def both(x, count):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = loop(x, count)
            total = sum(tf.reduce_sum(tf.sin(result)) for result in results)
        return results, tf.convert_to_tensor(tape.gradient(total, x))

    return both


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_is_one_run_of_one_cluster(loop, count):
    grown = compare(loop, normal(3, 5), np.int32(count))
    assert (grown.compiled_runs, grown.fallback_runs, grown.ops_left) == (1, 0, 0)


@pytest.mark.parametrize("loop", LOOPS)
def test_the_gradient_of_a_loop_is_compiled(loop):
    assert_all_compiled(compare(with_gradient(loop), normal(3, 5), np.int32(5), tolerance=1e-4))


def test_the_gradient_of_a_loop_with_a_reduction_takes_any_size():
    both = with_gradient(lambda x, count: repeat(count, lambda i, y: [tf.sin(y) - tf.reduce_mean(y, 0)], x))
    calls = [(normal(rows, 5), np.int32(3)) for rows in (4, 9)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(both, *calls[0], open_sizes=True)
        actual = [function(*call) for call in calls]
    assert_same(actual, [fresh(both, *call)(*call) for call in calls], 1e-5)
    assert (grown.compiled_runs, grown.fallback_runs, grown.ops_left) == (2, 0, 0)


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU, keras.layers.SimpleRNN])
def test_a_recurrent_layer_with_a_mask_takes_any_length(layer):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 6)), keras.layers.Masking(), keras.layers.Bidirectional(layer(20))])
    batches = [normal(*shape, 6) for shape in ((3, 9), (1, 4), (5, 12))]
    batches[0][1, 5:] = 0
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(model, input_signature=[tf.TensorSpec([None, None, 6])])
        actual = [function(x) for x in batches]
    assert_same(actual, [tf.function(model)(x) for x in batches], 1e-5)
    assert_all_compiled(grown)


def test_one_call_in_tensorflow_is_enough_to_compile_every_part():
    x, count = normal(3, 5), np.int32(5)
    with counting() as grown:
        function = fresh(nested, x, count)
        expected = function(x, count)
        xlalite.wait_for_compiles()
        assert_same(function(x, count), expected, 1e-5)
    assert (grown.fallback_runs, grown.compiled_runs, grown.compiles) == (1, 1, 1)


def test_a_branch_whose_folded_constants_wait_for_each_other():
    def masked(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.cond(x[0, 0] < 9, lambda: tf.minimum(x * (x % 3 - 1), 8), lambda: x)
        return tape.gradient(y, x)

    x = normal(4, 16)
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = tf.function(masked, input_signature=[tf.TensorSpec([None, 16])])(x)
    assert_same(actual, masked(tf.constant(x)), 1e-6)
    assert_all_compiled(grown)


def test_a_list_crosses_the_border_between_two_clusters():
    def parted(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(tf.linalg.inv(repeat(4, lambda i, y: [tf.tanh(y * x) + y], x)[0]))
        return tape.gradient(total, x)

    grown = compare(parted, normal(4, 4), tolerance=1e-3, cluster_exclude_ops="MatrixInverse")
    assert (grown.compiled_runs, grown.fallback_runs) == (2, 0)


def test_the_body_of_a_loop_that_stays_with_tensorflow_is_clustered():
    def step(i, y):
        return [tf.linalg.inv(tf.tanh(y * y + y) * 0.1 + tf.eye(4))]

    grown = compare(lambda x: repeat(6, step, x), normal(4, 4), min_cluster_size=4, cluster_exclude_ops="MatrixInverse")
    assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, 6, 0)


def collatz(start):
    def step(n, steps):
        return tf.where(n % 2 == 0, n // 2, 3 * n + 1), steps + 1

    return tf.while_loop(lambda n, _: n != 1, step, (start, 0))


def test_a_loop_with_a_small_body_is_one_native_function():
    assert_all_compiled(compare(collatz, np.int64(837799)))
    (cluster,) = xlalite.explain(collatz, np.int64(837799)).clusters
    assert [kernel.seconds > 0 for kernel in cluster.kernels if "iterations" in kernel.description] == [True]


def test_a_small_loop_updates_a_variable_with_any_size():
    total = tf.Variable(normal(7), shape=[None])

    def accumulate(x):
        def step(i, y):
            total.assign_add(y)
            return [tf.cos(y + total)]

        return repeat(30, step, x, shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])))

    def results(function):
        return [(total.assign(normal(n)).numpy(), function(normal(n, seed=1)), total.numpy()) for n in (7, 40, 1, 9000)]

    expected = results(fresh(accumulate, normal(1), open_sizes=True))
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(results(fresh(accumulate, normal(1), open_sizes=True)), expected, 1e-2)
    assert_all_compiled(grown)


def test_a_loop_that_fails_late_leaves_what_tensorflow_leaves():
    total = tf.Variable(0)

    def countdown(start):
        def step(i):
            total.assign_add(100 // (start - i))
            return []

        return repeat(10, step, parallel_iterations=1)

    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(countdown, np.int32(0))
        with pytest.raises(tf.errors.InvalidArgumentError, match="division by zero"):
            function(np.int32(4))
        assert total.numpy() == 25 + 33 + 50 + 100
        function(np.int32(100))
    assert total.numpy() == 208 + 10
    assert (grown.fallback_runs, grown.compiled_runs) == (1, 1)


@pytest.mark.parametrize("size", [3, 100_000])
def test_an_endless_loop_can_be_cancelled(size):
    def spin(x, limit):
        return tf.while_loop(lambda y: y[0] < limit, lambda y: [tf.tanh(y * y + 0.5)], [x])

    x = tf.zeros([size])
    manager = cancellation.CancellationManager()
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(spin).get_concrete_function(x, tf.constant(0.0))
        function(x, tf.constant(0.1))
        threading.Timer(0.3, manager.start_cancel).start()
        with pytest.raises(tf.errors.CancelledError):
            manager.get_cancelable_function(function)(x, tf.constant(2.0))
    assert grown.compiled_runs == 1


def test_a_loop_sees_what_another_thread_assigns():
    stop = tf.Variable(False)
    with counting(**COMPILE_EVERYTHING), concurrent.futures.ThreadPoolExecutor(1) as thread:
        function = fresh(lambda x: tf.while_loop(lambda _: ~stop, lambda y: [tf.cos(y) * 0.5 + 0.1], [x]))
        running = thread.submit(function, tf.zeros([]))
        threading.Timer(0.5, stop.assign, [True]).start()
        assert 0 <= running.result(timeout=60)[0] < 1
