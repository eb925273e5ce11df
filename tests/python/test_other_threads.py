"""A loop sees what other threads write to its variables, and lets them read, as it does in TensorFlow."""

import concurrent.futures
import threading

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, counting, meanwhile, normal, replaced_clock

import tensorflow as tf

STEPS = 400_000  # Native code looks at the clock some hundred times.
MODES = pytest.mark.parametrize("flags", [COMPILE_EVERYTHING, {"auto_jit": 2}], ids=["waiting", "lazy"])


def ready(fn, wrap=tf.function):
    function = wrap(lambda count: fn(count))
    for _ in range(2):
        function(tf.constant(3))
        xlalite.wait_for_compiles()
    return function


def sum_of(read, count):
    """Each iteration adds what it reads."""
    step = lambda i, total: (i + 1, total + tf.cast(read(), tf.float64))  # noqa: E731
    return tf.while_loop(lambda i, _: i < count, step, (0, tf.constant(0, tf.float64)))[1]


def nested_sum_of(read, count):
    return sum_of(lambda: sum_of(read, count // 2), 2)


def nested_sum_with_a_write(read, count, rounds):
    return sum_of(lambda: sum_of(read, count // 2) + 0 * rounds.assign_add(1), 2)


@MODES
@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("form", ["flat", "nested", "nested with a write"])
def test_a_write_shows_from_the_iteration_in_which_it_falls(form, is_sparse, wrap, flags):
    gain, rounds = tf.Variable([0.0, 0.0]), tf.Variable(0.0, dtype=tf.float64)
    loops = {
        "flat": sum_of,
        "nested": nested_sum_of,
        "nested with a write": lambda *a: nested_sum_with_a_write(*a, rounds),
    }

    def fn(count):
        before = gain.read_value()[1]
        total = loops[form](lambda: tf.gather(gain, 1) if is_sparse else gain[1], count)
        with tf.control_dependencies([total]):
            return before, total, gain.read_value()[1]

    with counting(**flags) as grown:
        function = ready(fn, wrap)
        with meanwhile(lambda: gain.scatter_nd_add([[1]], [1.0]) if is_sparse else gain.assign([1.0, 1.0])):
            before, total, after = function(tf.constant(STEPS))
    assert (float(before), float(after)) == (0, 1)
    assert 0 < total < 0.995 * STEPS
    assert rounds.numpy() == (6 if form == "nested with a write" else 0)
    assert grown.compiled_runs >= 2


@MODES
@pytest.mark.parametrize("loop_waits_for_the_write", [False, True])
def test_a_write_before_a_loop_shows_during_it(loop_waits_for_the_write, flags):
    busy = tf.Variable(0)

    def fn(count):
        written = busy.assign(1)
        with tf.control_dependencies([written] if loop_waits_for_the_write else []):
            count = tf.identity(count)
        total = sum_of(lambda: 1.0, count)
        with tf.control_dependencies([total]):
            busy.assign(0)
        return total

    with counting(**flags) as grown:
        function = ready(fn)
        with meanwhile(busy.numpy) as seen:
            assert function(tf.constant(STEPS)) == STEPS
    assert (seen.result(), busy.numpy()) == (1, 0)
    assert grown.compiled_runs >= 2


@MODES
@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_write_to_a_variable_that_the_call_has_reset_spares_the_earlier_iterations(is_sparse, flags):
    gain = tf.Variable([5.0])
    set_to = lambda value: gain.scatter_nd_update([[0]], [value]) if is_sparse else gain.assign([value])  # noqa: E731

    def fn(count):
        set_to(1.0)
        return sum_of(lambda: gain[0], count)

    with counting(**flags) as grown:
        function = ready(fn)
        with meanwhile(lambda: set_to(0.0)):
            total = function(tf.constant(STEPS))
    assert 0.005 * STEPS < total < STEPS
    assert gain.numpy() == [0]
    assert grown.compiled_runs >= 2


@MODES
def test_a_loop_whose_gradient_is_taken_shows_its_writes(flags):
    progress = tf.Variable(0)

    def fn(count):
        def step(i, y):
            progress.assign_add(1)
            return i + 1, y + 1e-6 * tf.sin(y)

        x = tf.constant(1.0, tf.float64) + tf.cast(0 * count, tf.float64)
        return tf.gradients(tf.while_loop(lambda i, _: i < count, step, (0, x))[1], x)[0]

    with counting(**flags) as grown:
        function = ready(fn)
        expected = function(tf.constant(STEPS))
        progress.assign(0)
        with meanwhile(progress.numpy) as seen:
            assert_same(function(tf.constant(STEPS)), expected, 1e-9)
    assert 0 < seen.result() < STEPS == progress.numpy()
    assert grown.compiled_runs >= 3


@pytest.mark.parametrize("changes_shape", [False, True], ids=["native", "steps"])
def test_a_loop_that_writes_loses_no_update(changes_shape):
    total, rate, count = tf.Variable(0.0, dtype=tf.float64), tf.Variable(0.0, dtype=tf.float64), tf.Variable(0)
    steps = 2_000 if changes_shape else STEPS

    def step(i, x):
        total.assign_add(rate + tf.cast(0 * x[0], tf.float64))
        count.assign_add(1)
        return i + 1, tf.zeros([i % 3 + 1]) if changes_shape else tf.sin(x)

    def interfere():
        rate.assign(1.0)
        return count.assign_add(-6).numpy()

    shapes = tf.TensorShape([]), tf.TensorShape([None])
    with counting(**COMPILE_EVERYTHING) as grown:
        function = ready(lambda n: tf.while_loop(lambda i, _: i < n, step, (0, tf.ones([3])), shapes)[0])
        with meanwhile(interfere) as seen:
            function(tf.constant(steps))
    assert 0 < seen.result() <= steps == count.numpy()
    assert 0 < total.numpy() < steps
    assert_all_compiled(grown)


def test_a_loop_that_no_thread_disturbs_stays_one_program():
    gain = tf.Variable(1.0)
    with counting(auto_jit=2) as grown:
        function = ready(lambda count: sum_of(gain.read_value, count))
        with meanwhile(gain.numpy):
            assert function(tf.constant(STEPS)) == STEPS
    assert (grown.compiles, grown.fallback_runs) == (1, 1)


def test_a_loop_multiplies_by_the_rows_that_a_callback_has_written():
    def run():
        w = tf.Variable(tf.zeros([256, 256]))

        def learn(step):
            w.scatter_update(tf.IndexedSlices(tf.ones([1, 256]), [step]))
            return 0.0

        def step(i, y):
            with tf.control_dependencies([y]):
                done = tf.py_function(learn, [i], tf.float32)
            with tf.control_dependencies([done]):
                return i + 1, tf.nn.relu(tf.ones([64, 256]) * tf.cast(i, tf.float32) @ w)

        return tf.function(lambda: tf.while_loop(lambda i, _: i < 12, step, (0, tf.zeros([64, 256])))[1])()

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected)
    assert_all_compiled(grown)


def test_no_sparse_write_falls_between_two_uses_of_one_read():
    counts = tf.Variable(tf.ones([64]))
    add_one = lambda: tf.raw_ops.ResourceScatterAdd(resource=counts.handle, indices=[5], updates=1.0)  # noqa: E731

    def fn(count):
        read = counts.read_value()
        first = tf.reduce_max(read)
        return tf.reduce_max(read + tf.cast(0 * sum_of(lambda: first, count), tf.float32)) - first

    add_one()
    with counting(**COMPILE_EVERYTHING) as grown:
        function = ready(fn)
        with meanwhile(add_one):
            assert function(tf.constant(STEPS)) == 0
    assert counts[5] == 3
    assert_all_compiled(grown)


def test_calls_that_read_one_table_run_side_by_side():
    table = tf.Variable(normal(100, 4))
    with counting(**COMPILE_EVERYTHING):
        function = ready(lambda count: sum_of(lambda: tf.gather(table, 3)[0], count), xlalite.function)
        is_running = threading.Event()

        def short_call():
            function(tf.constant(3))
            return is_running.is_set()

        is_running.set()
        with counting(**COMPILE_EVERYTHING) as grown, meanwhile(short_call) as overlapped:
            function(tf.constant(STEPS))
            is_running.clear()
    assert overlapped.result()
    assert (grown.direct_calls, grown.compiles) == (2, 0)


def test_readers_and_writers_of_tables_all_end():
    tables = [tf.Variable(tf.zeros([1000, 8])) for _ in range(2)]

    def read(order):
        return [
            tf.reduce_max(rows - tf.reduce_max(rows))
            for rows in (tf.gather(tables[at], tf.range(1000)) for at in order)
        ]

    def write(count):
        for _ in range(count):
            for table in tables:
                table.scatter_nd_add([[0], [999]], tf.ones([2, 8]))
                tf.raw_ops.ResourceScatterAdd(resource=table.handle, indices=[500], updates=2.0)

    with counting(**COMPILE_EVERYTHING) as grown, concurrent.futures.ThreadPoolExecutor(5) as threads:
        functions = [tf.function(lambda order=order: tf.add_n(read(order))) for order in ([0, 1], [1, 0]) * 2]
        reads = [threads.submit(lambda f=f: {float(f()) for _ in range(300)}) for f in functions]
        threads.submit(write, 200).result()
        assert set.union(*(future.result() for future in reads)) == {0.0}
    assert_same(tables[1][500], np.full(8, 400, np.float32))
    assert grown.compiled_runs >= 1200


def test_an_array_is_copied_before_its_call_waits_for_a_variable():
    total, x = tf.Variable(np.zeros(1000, np.float32)), np.ones(1000, np.float32)
    xlalite.enable(auto_jit=2)
    add = xlalite.function(lambda x: total.assign_add(x) * 1)

    def spin(count):
        for _ in tf.range(count):
            total.assign(total * 1.0 + 0 * tf.sin(total))

    with replaced_clock(1e-6):  # The call is short, and the copy a large part of it.
        for _ in range(5):
            add(x)
            xlalite.wait_for_compiles()
    spinning = ready(spin)
    total.assign(np.zeros(1000, np.float32))
    before = xlalite.stats().direct_calls
    with meanwhile(lambda: add(x), then=lambda: x.fill(100)) as waiting:
        spinning(tf.constant(STEPS))
    xlalite.disable()
    assert set(waiting.result().numpy()) == {1}
    assert xlalite.stats().direct_calls == before + 2
