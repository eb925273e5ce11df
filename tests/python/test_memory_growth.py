"""A call takes about the memory that it takes in TensorFlow, whatever sizes the calls before it had."""

import json

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, ROOT, counting, outcome_of, run_python, run_script

import tensorflow as tf


@pytest.mark.parametrize(
    ("name", "in_tensorflow"), [("last_state", 20), ("partly_written_list", 0), ("lstm_gradient", 390)]
)
def test_a_long_call_after_short_ones(name, in_tensorflow):
    result = run_python(ROOT / "tests/python/loop_memory.py", name, "xlalite")
    assert result.returncode == 0, result.stderr
    measured = json.loads(result.stdout)
    assert measured["growth"] < 1.25 * in_tensorflow + measured["packed"] + 64
    assert measured["runs"] >= 5


@pytest.mark.parametrize("array", ["0, dynamic_size=True", "200", "200, infer_shape=False", "50_000"])
@pytest.mark.parametrize("writes_a_variable", [False, True])
def test_a_result_that_is_one_item_keeps_no_other(array, writes_a_variable):
    printed = run_script(f"""
        from loop_memory import megabytes
        from support import *

        count = tf.Variable(0)

        def step(i, x, states):
            if {writes_a_variable}:
                count.assign_add(1)
            return i + 1, tf.tanh(x + 1), states.write(i, x)

        def last(x):
            return tf.while_loop(lambda i, *_: i < 200, step, (0, x, tf.TensorArray(tf.float32, {array})))[2].read(199)

        with counting(**COMPILE_EVERYTHING) as grown:
            function = tf.function(last, autograph=False)
            function(tf.ones([4]))
            before = megabytes("VmHWM")
            results = [function(tf.ones([4096])) for _ in range(60)]
        print(round(megabytes("VmHWM") - before), grown.compiled_runs, grown.fallback_runs)
    """)
    megabytes, compiled_runs, fallback_runs = map(int, printed.split())
    assert (megabytes < 64, compiled_runs, fallback_runs) == (True, 61, 0)


@pytest.mark.parametrize("size", [8, 0], ids=["reserved", "growing"])
@pytest.mark.parametrize("places", [[0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 2, 3, 4], [7, 5, 6], [0, 1, 2, 4, 5, 6, 7]])
def test_an_item_that_no_iteration_writes_stays_unset(size, places):
    def in_chunks(x, places):
        chunks = tf.TensorArray(tf.float32, size, dynamic_size=not size, infer_shape=False, element_shape=[None, 4])
        for i in tf.range(tf.size(places)):
            chunks = chunks.write(places[i], x[3 * i : 3 * i + 3] * 2)
        return chunks.concat()

    arguments = np.arange(96, dtype=np.float32).reshape(24, 4) // 12, np.int32(places)  # The first item is zeros.
    signature = [tf.TensorSpec([None, 4]), tf.TensorSpec([None], tf.int32)]
    expected = outcome_of(tf.function(lambda *a: in_chunks(*a), input_signature=signature), *arguments)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcome_of(tf.function(lambda *a: in_chunks(*a), input_signature=signature), *arguments) == expected
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


@pytest.mark.parametrize(
    "write",
    [
        "items.write(i % 2, x)",
        "items.write(i & 1, x)",
        "items.write(1, x)",
        "items.write(given, x)",
        "items.write(kept, x)",
        "items.write(i % 2, inner_loop(x, given))",
        "items.write(inner_loop(i, given) // 2 % 2, x)",
        "tf.cond(i < 3, lambda: items.write(i, x), lambda: items)",
    ],
)
def test_a_list_with_a_row_for_each_step_takes_only_the_rows_that_are_written(write):
    printed = run_script(f"""
        import tensorflow as tf
        from loop_memory import megabytes
        from support import *

        def inner_loop(x, times):
            return tf.while_loop(lambda j, _: j < times, lambda j, x: (j + 1, x * 2), (0, x))[1]

        def second(steps):
            def step(i, kept, x, items):
                return i + 1, kept + tf.cast(i < 3, tf.int32), tf.tanh(x + 1), {write}

            count, given = tf.shape(steps)[0], tf.cast(steps[0], tf.int32)
            start = 0, 0, tf.ones([8192]), tf.TensorArray(tf.float32, count, element_shape=[8192])
            return tf.while_loop(lambda i, *_: i < count, step, start)[3].read(1)

        with counting(**COMPILE_EVERYTHING) as grown:
            function = tf.function(second, input_signature=[tf.TensorSpec([None])], autograph=False)
            for count in 4, 5, 6:
                function(tf.ones([count]))
            before = megabytes("VmHWM")
            result = function(tf.ones([8000]))
        print(round(megabytes("VmHWM") - before), grown.compiled_runs, grown.fallback_runs)
        assert_same(result, tf.function(second, autograph=False)(tf.ones([8000])), 1e-5)
    """)
    megabytes, compiled_runs, fallback_runs = map(int, printed.split())
    assert megabytes < 64
    assert (compiled_runs, fallback_runs) == (4, 0)
