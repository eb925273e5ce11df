"""Programs, guards, handing back, and living in the user's process."""

import concurrent.futures
import shutil
from pathlib import Path

import numpy as np
import pytest
import random_graphs
import xlalite
from support import (
    COMPILE_EVERYTHING,
    ROOT,
    assert_all_compiled,
    assert_same,
    compare,
    counting,
    fresh,
    normal,
    run_python,
    run_script,
)

import tensorflow as tf


def normalized(x, bias):
    y = tf.nn.softmax(x + bias)
    return y / tf.reduce_max(y, -1, keepdims=True)


def test_two_programs_serve_every_size():
    shapes = [(rows, columns) for rows in (3, 1, 70) for columns in (5, 1, 16, 1000)]
    calls = [(normal(rows, columns), normal(columns)) for rows, columns in shapes]
    expected = [normalized(*call) for call in calls]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(normalized, *calls[0], open_sizes=True)
        assert_same([function(*call) for call in calls], expected, 1e-6)
    assert_all_compiled(grown)
    assert grown.compiles == 2


def test_a_cluster_compiles_four_programs_at_most():
    inputs = [normal(*[2] * rank) for rank in range(1, 8)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(lambda x: tf.exp(x) * x, input_signature=[tf.TensorSpec(None)])
        assert_same([function(x) for x in inputs], [np.exp(x) * x for x in inputs], 1e-6)
    assert (grown.compiles, grown.compiled_runs, grown.fallback_runs) == (4, 4, 3)


def test_bad_calls_get_tensorflows_error_and_use_up_nothing():
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda a, b: tf.exp(tf.add(a, b, name="mine")), normal(2), normal(2), open_sizes=True)
        for size in range(3, 30):
            with pytest.raises(
                tf.errors.InvalidArgumentError, match=rf"(?s)Incompatible shapes: \[2\] vs. \[{size}\].*mine"
            ):
                function(normal(2), normal(size))
        assert_same(function(normal(5), normal(5)), np.exp(2 * normal(5)), 1e-6)
    assert (grown.compiles, grown.compiled_runs) == (1, 1)


def test_a_failed_check_hands_back_that_call_alone():
    numbers = np.int32([7, 8, 9])
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda a, b: (a + 1) // b, numbers, numbers)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Integer division by zero"):
            function(numbers, np.int32([1, 0, 1]))
        assert function(numbers, np.int32([2, -2, 3])).numpy().tolist() == [4, -5, 3]
    assert (grown.compiles, grown.fallback_runs, grown.compiled_runs) == (1, 1, 1)


@pytest.mark.parametrize("source", [tf.bfloat16, tf.half, tf.float32, tf.float64], ids=str)
def test_floats_that_an_integer_cannot_hold_are_cast_as_tensorflow_does(source):
    def narrow(x):
        return [tf.cast(x * 2, to) for to in (tf.int8, tf.uint8, tf.int16, tf.uint16)]

    def ramp(low, high, count):
        return np.linspace(low, high, count).astype(source.as_numpy_dtype)

    for count in (5, 37, 8191):
        assert_all_compiled(compare(narrow, ramp(-16_000, 16_000, count)))
        assert_all_compiled(compare(lambda x: narrow(x)[2:], ramp(-32_000, 32_000, count)))
    # Where TensorFlow may use several threads, only its kernel knows the answer.
    assert_all_compiled(compare(narrow, ramp(0, 63, 9000)))
    assert_all_compiled(compare(narrow, ramp(-90, 300, 9000)))


def test_pooling_that_only_tensorflow_can_answer_is_handed_back():
    def gradient(dy):
        window = {"ksize": [1, 11, 1, 1], "strides": [1] * 4, "padding": "SAME"}
        return tf.raw_ops.AvgPoolGrad(orig_input_shape=dy.shape, grad=dy, **window)

    assert compare(gradient, normal(1, 8, 2, 3)).fallback_runs == 1


def test_an_output_too_large_for_memory_is_tensorflows_error():
    with counting(**COMPILE_EVERYTHING), pytest.raises(tf.errors.ResourceExhaustedError):
        fresh(lambda x, n: tf.exp(tf.fill([n, n], x)))(tf.constant(1.0), tf.constant(2**26))


def test_a_result_keeps_its_values_while_later_calls_reuse_memory():
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(lambda x: x * x + x)
        kept = [function(tf.fill([300, 300], float(i))) for i in range(4)]
        function(kept[0])
    assert_all_compiled(grown)
    assert [np.unique(result).tolist() for result in kept] == [[0], [2], [6], [12]]


def test_many_threads_call_one_function():
    calls = [(normal(size, 300), normal(300)) for size in range(200, 232)]
    expected = [normalized(*call) for call in calls]
    with counting(**COMPILE_EVERYTHING) as grown, concurrent.futures.ThreadPoolExecutor(8) as threads:
        function = fresh(normalized, *calls[0], open_sizes=True).get_concrete_function()
        assert_same(list(threads.map(lambda call: function(*map(tf.constant, call)), calls)), expected, 1e-6)
    assert_all_compiled(grown)
    assert grown.compiles == 2


def test_each_graph_keeps_the_state_it_was_first_run_with():
    x = normal(5)
    earlier = fresh(tf.exp, x)
    earlier(x)
    with counting(**COMPILE_EVERYTHING) as grown:
        earlier(x)
        during = fresh(tf.exp, x)
        during(x)
        xlalite.disable()
        during(x)
        fresh(tf.exp, x)(x)
    assert (grown.clusters, grown.compiled_runs) == (1, 2)


def test_a_long_chain_of_ops_compiles():
    def long_chain(x):
        y = x
        for step in range(700):
            y = tf.maximum(y * 0.5, x - step)
        return y

    assert_all_compiled(compare(long_chain, normal(50)))


def test_the_process_forks_and_exits_while_compiling():
    printed = run_script("""
        import os
        from support import *

        start_a_long_compilation(steps=150, size=200)
        if os.fork() == 0:
            xlalite.wait_for_compiles()
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]), xlalite.stats().compiles)
    """)
    assert printed.split() == ["7", "0"]


def test_exit_runs_the_handlers_of_c_while_the_compiler_gets_no_core(tmp_path):
    lock = tmp_path / "lock"
    lock.touch()
    printed = run_script(f"""
        import ctypes, os, subprocess, sys, time
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        libc = ctypes.CDLL(None)
        libc.strdup.restype = ctypes.c_void_p
        getattr(libc, "__cxa_atexit")(libc.unlink, ctypes.c_void_p(libc.strdup({bytes(lock)!r})), None)
        from support import *

        def body(i, x):  # All of it is one long call of LLVM.
            for k in range(120):
                x = tf.math.erf(x / tf.reduce_sum(tf.sin(x + k) ** 2 + tf.exp(x))) + tf.cos(x * k)
            return i + 1, x

        xlalite.enable()
        fresh(lambda x: tf.while_loop(lambda i, _: i < 3, body, (0, x)))(normal(21))
        time.sleep(0.3)
        subprocess.Popen([sys.executable, "-S", "-c", f"import os\\nwhile os.getppid() == {{os.getpid()}}: pass"])
        print(xlalite.stats().clusters)
    """)
    assert int(printed) > 0
    assert not lock.exists()


def test_a_child_that_was_forked_during_direct_calls_makes_its_own():
    printed = run_script("""
        import os, signal, threading
        from support import *

        weights, x = tf.Variable(normal(64, 64)), normal(16, 64)
        xlalite.enable(**COMPILE_EVERYTHING)
        function = xlalite.function(lambda x: tf.tanh(x @ weights))
        expected = [function(x) for _ in range(5)][-1]
        is_done = threading.Event()

        def call_for_ever():
            while not is_done.is_set():
                function(x), xlalite.stats(), xlalite.enable(**COMPILE_EVERYTHING)

        caller = threading.Thread(target=call_for_ever)
        caller.start()
        for _ in range(10):
            if os.fork() == 0:
                signal.alarm(20)
                before = xlalite.stats().direct_calls
                is_right = np.array_equal(function(x), expected)
                os._exit(0 if is_right and xlalite.stats().direct_calls == before + 1 else 1)
            print(os.wait()[1])
        is_done.set()
        caller.join()
    """)
    assert printed.split() == ["0"] * 10


def test_another_tensorflow_gets_the_command_that_rebuilds(tmp_path):
    shutil.copytree(
        Path(xlalite.__file__).parent, tmp_path / "xlalite", ignore=shutil.ignore_patterns("*.so", "tensorflow-*")
    )
    (tmp_path / "xlalite" / "tensorflow_version.txt").write_text("2.1.0\n")
    result = run_python("-c", "import xlalite; xlalite.enable()", PYTHONPATH=str(tmp_path))
    assert f"built for TensorFlow 2.1.0, but this is TensorFlow {tf.__version__}" in result.stderr
    assert "pip install --no-build-isolation" in result.stderr


def test_the_edge_cases_agree_and_compile():
    lines = run_python(ROOT / "cases" / "check.py").stdout.splitlines()
    assert lines == ["54 of 54 agree; 0 not compiled"]


@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_graphs_agree(first_seed):
    assert sum(random_graphs.check(seed) > 0 for seed in range(first_seed, first_seed + 50)) > 40


@pytest.mark.parametrize("axis", [0, 1])
def test_a_sum_that_was_planned_on_short_rows_is_exact_on_long_ones(axis):
    def total(x):
        return tf.reduce_sum(x * 2, axis)

    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(total, normal(1, 1), open_sizes=True)
        for length, count in (20, 4), (30, 3), (50_000, 2), (4_000_000, 2), (5, 9):
            x = np.full((count, length) if axis else (length, count), 0.1, np.float32)
            np.testing.assert_allclose(function(x), np.float32(0.2) * length, rtol=1e-5)
    assert_all_compiled(grown)


def test_zeros_in_the_place_of_the_inputs_do_not_lead_to_a_huge_tensor():
    printed = run_script("""
        import resource
        import numpy as np, tensorflow as tf, xlalite

        @tf.function
        def integral(x):
            points = tf.cast(1 / (tf.reduce_max(x) + 2e-9), tf.int32)
            def body(i, y):
                return i + 1, y + tf.reduce_max(tf.cumsum(tf.sin(tf.cast(tf.range(points), tf.float32) + y)))
            return tf.while_loop(lambda i, _: i < 3, body, (0, 0.0))[1]

        xlalite.enable()
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(5):
            integral(np.full(9, 0.01, np.float32))
            xlalite.wait_for_compiles()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000, xlalite.stats().compiled_runs > 0)
    """)
    assert printed == "True True\n"
