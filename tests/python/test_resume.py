"""A call goes back and forth between TensorFlow and compiled code, and each iteration commits."""

import numpy as np
import pytest
import xlalite
from support import (
    COMPILE_EVERYTHING,
    assert_all_compiled,
    assert_same,
    counting,
    is_compiling_thread,
    normal,
    outcome_of,
    replaced_clock,
    run_script,
)
from xlalite._core import plugin

import tensorflow as tf


def retraced(fn):
    return tf.function(lambda *arguments: fn(*arguments))


def native_loops_of(fn, *arguments):
    (cluster,) = xlalite.explain(fn, *arguments).clusters
    return sum("iterations" in kernel.description for kernel in cluster.kernels)


def write_then_read(table, count, ids):
    for i in tf.range(tf.size(ids)):
        count.assign_add(1)
        table.scatter_nd_add([[i % 7]], [table[i % 5] * 0.5 + 1.0])
        table.scatter_nd_add([[0]], [tf.gather(table, ids[i] + 0 * tf.cast(table[i % 7, 0], tf.int32))])


def write_in_a_branch(table, count, ids):
    for i in tf.range(tf.size(ids)):
        row = tf.gather(table, ids[i])
        if i % 3 == 0 and row[0] < 1e9:
            table[i % 7].assign(row + 1.0)
            count.assign_add(1)


def write_in_an_inner_loop(table, count, ids):
    for i in tf.range(tf.size(ids)):
        for j in tf.range(2 + 0 * tf.cast(tf.gather(table, ids[i])[0], tf.int32)):
            table[j, i % 2].assign(table[j + 1, 0] + 1.0)
            count.assign_add(j)


@pytest.mark.parametrize("flags", [COMPILE_EVERYTHING, {"auto_jit": 2}], ids=["compiled", "first call"])
@pytest.mark.parametrize("rows", [8, 50_000])
@pytest.mark.parametrize("loop", [write_then_read, write_in_a_branch, write_in_an_inner_loop])
def test_an_error_in_a_late_iteration_leaves_what_tensorflow_leaves(loop, rows, flags):
    def run():
        table, count = tf.Variable(tf.zeros([rows, 2])), tf.Variable(0)
        function = tf.function(lambda ids: loop(table, count, ids))
        outcomes = []
        for bad in (3, -4, 2):
            ids = np.arange(40, dtype=np.int32) % 7 + 1
            ids[33] = bad
            try:
                function(ids)
            except tf.errors.InvalidArgumentError as error:
                outcomes.append("[0," in error.message)
            outcomes += [table.numpy(), count.numpy()]
        return outcomes

    expected = run()
    with counting(**flags) as grown:
        assert_same(run(), expected, 1e-5)
    assert grown.fallback_runs >= 1
    assert grown.compiled_runs == 2 or flags != COMPILE_EVERYTHING


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_value_read_before_a_loop_stays_as_it_was(is_sparse):
    def run():
        w = tf.Variable(normal(64, 8))

        def fn(count):
            before = w.read_value()
            seen = tf.TensorArray(tf.float32, count)
            for i in tf.range(count):
                seen = seen.write(i, w.read_value())
                w.scatter_add(tf.IndexedSlices(tf.ones([1, 8]), [i % 64])) if is_sparse else w.assign(w * 0.99 + 1.0)
            return before, seen.stack()[::500], w.read_value()

        function = tf.function(fn)
        return [function(tf.constant(count)) for count in (3, 3000, 1)]

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected, 1e-4)
    assert_all_compiled(grown)


def scan_of(x):
    return tf.scan(lambda a, b: tf.sin(a) * 0.5 + b, x)


def gradient_of_a_scan(x):
    return tf.gradients(scan_of(x), x)[0]


def growing_list(x):
    rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    y = x[0]
    for i in tf.range(tf.shape(x)[0]):
        y = tf.cos(y) + x[i]
        if i % 3 != 1:
            rows = rows.write(rows.size(), y)
    return rows.stack()


@pytest.mark.parametrize("fn", [scan_of, gradient_of_a_scan, growing_list])
def test_a_long_first_call_enters_its_code(fn):
    def wait_for_the_compiler():  # The loop reads the clock in each iteration that TensorFlow runs.
        if not is_compiling_thread():
            plugin.library().xlalite_wait(20)

    x = normal(20_000, 3)
    with counting() as grown, replaced_clock(1e-2, wait_for_the_compiler):
        actual = retraced(fn)(x)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 1)
    assert_same(actual, retraced(fn)(x), 1e-4)


def test_a_short_first_call_gets_one_program_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    with counting(clustering_debug=True) as grown, replaced_clock(1e-6):
        function = retraced(gradient_of_a_scan)
        for _ in range(2):
            function(normal(3, 2))
            xlalite.wait_for_compiles()
    assert (grown.compiled_runs, grown.fallback_runs, len(list(tmp_path.glob("*_lower.txt")))) == (1, 1, 1)


def test_the_first_call_shows_the_shapes_of_every_segment():
    def fn(x):
        def step(i, y):
            return i + 1, tf.concat([tf.tanh(y), y[:1] * 2.0], 0)

        y = tf.while_loop(lambda i, _: i < 6, step, (0, tf.exp(x)), (tf.TensorShape([]), tf.TensorShape([None])))[1]
        return tf.nn.softmax(y * 3.0)

    with counting(auto_jit=2) as grown:
        function = retraced(fn)
        function(normal(4))
        xlalite.wait_for_compiles()
        actual = function(normal(4))
    assert_same(actual, fn(normal(4)), 1e-5)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 1)


def test_lists_that_grow_without_a_bound_are_native():
    def until_large(x):
        y = tf.while_loop(lambda y: y[0] < 9000.0, lambda y: [y + 1.0 + tf.sin(y) * 1e-4], [x])[0]
        return y, tf.gradients(y, x)[0]

    for fn, x in (growing_list, normal(20_000, 3)), (until_large, normal(3)):
        expected = retraced(fn)(x)
        with counting(**COMPILE_EVERYTHING) as grown:
            assert_same(retraced(fn)(x), expected, 1e-3)
        assert_all_compiled(grown)
        assert native_loops_of(retraced(fn), x) > 0


def test_compiled_code_goes_on_after_an_iteration_that_tensorflow_ran():
    def fn(places):
        rows = tf.TensorArray(tf.float32, 2, dynamic_size=True, element_shape=[2]).unstack(tf.ones([2, 2]))
        for i in tf.range(tf.size(places)):
            rows = rows.write(places[i], rows.read(1) + tf.cast(i, tf.float32))
        return rows.stack()

    places = np.int32([0, 1, 0, 5, 1, 40_000, 2, 1] * 50)
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = outcome_of(retraced(fn), places)
    assert actual == outcome_of(retraced(fn), places)
    assert_all_compiled(grown)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_write_in_a_branch_copies_no_table(in_a_loop):
    printed = run_script(f"""
        import resource
        from support import *

        table = tf.Variable(tf.zeros([500_000, 128]))

        def write(i, ids):
            def add():
                table.scatter_nd_add([[ids[i]]], [tf.tanh(table[ids[i] + 1]) + 1.0])
                return ids

            ids = tf.cond(ids[i] % 2 == 0, add, lambda: ids)
            return tf.gather(ids, ids[i] % 4)

        def write_all(i, ids):
            return tf.while_loop(lambda k, _: k < 4, lambda k, j: (k + 1, j + write(k, ids)), (0, i))

        table.scatter_nd_add([[1]], tf.zeros([1, 128]))
        with counting(auto_jit=2) as grown:
            function = tf.function(write_all if {in_a_loop} else write, autograph=False)
            function(tf.constant(0), tf.range(4) * 2)
            xlalite.wait_for_compiles()
            before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            for _ in range(3):
                function(tf.constant(0), tf.range(4) * 2)
        after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print((after - before) >> 10, grown.compiled_runs, table[0, 0].numpy())
    """)
    megabytes, compiled_runs, value = map(float, printed.split())
    assert (megabytes < 50, compiled_runs >= 3, value) == (True, True, 4)
