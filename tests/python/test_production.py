"""What a long-running process relies on: never slower, the same bits on request, the disk cache, dumps and profiles."""

import concurrent.futures
import gc
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xlalite
from support import (
    COMPILE_EVERYTHING,
    assert_all_compiled,
    assert_same,
    compare,
    counting,
    fresh,
    normal,
    replaced_clock,
    run_script,
)
from tensorflow.python.framework import config
from xlalite._core import plugin

import tensorflow as tf

REPLAY = Path(xlalite.__file__).parents[2] / "xlalite-replay"


def layer(x, w):
    y = tf.tanh(x @ w + 1)
    return y - tf.reduce_mean(y, 0)


def call_often(function, *args):
    function(*args)
    xlalite.wait_for_compiles()
    return [function(*args) for _ in range(60)][-1]


def test_a_cluster_that_loses_goes_back_to_tensorflow_at_level_one(capfd, monkeypatch, tmp_path):
    def slow(x):
        for _ in range(12):
            x = tf.sin(x) * 2
        return x

    def a_second_for_each_compiled_run():
        return xlalite.stats().compiled_runs - before

    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    x = tf.constant(normal(20_000), tf.float64)
    for level, returned in ((2, 0), (1, 1)):
        before, clock = xlalite.stats().compiled_runs, replaced_clock(1e-3, a_second_for_each_compiled_run)
        with counting(auto_jit=level, clustering_debug=True) as grown, clock:
            assert_same(call_often(fresh(slow, x), x), slow(x), 1e-3)
        assert (grown.compiles, grown.clusters_returned) == (1, returned)
    assert capfd.readouterr().err.count("goes back to TensorFlow: on inputs of about") == 1
    for open_sizes, clusters in ((False, 0), (True, 1)):  # A later graph leaves it out, unless it may meet other sizes.
        with counting(direct_calls=False) as grown:
            assert_same(fresh(slow, x, open_sizes=open_sizes)(x), slow(x), 1e-3)
        assert grown.clusters == clusters


def test_with_op_determinism_every_call_gives_the_same_bits():
    x, w = normal(500, 300), normal(300, 70)
    tf.config.experimental.enable_op_determinism()
    try:
        with counting() as grown:
            function = fresh(layer, x, w)
            results = {function(x, w).numpy().tobytes() for _ in range(40)}
    finally:
        config.disable_op_determinism()
    assert len(results) == 1
    assert_all_compiled(grown)


def test_a_second_process_with_a_warm_cache_compiles_nothing(tmp_path):
    def serve(sizes):
        return run_script(f"""
            import keras
            from support import *

            keras.utils.set_random_seed(0)
            model = keras.Sequential([keras.Input((None, 8)), keras.layers.Dense(40, "gelu"), keras.layers.GRU(9)])
            xlalite.enable(persistent_cache_directory={str(tmp_path / "new" / "cache")!r})
            function = tf.function(model, input_signature=[tf.TensorSpec([None, None, 8])])
            for size in {sizes}:
                expected = function(normal(size, size + 2, 8))
                xlalite.wait_for_compiles()
                with counting() as grown:
                    assert_same(function(normal(size, size + 2, 8)), expected, 1e-5)
                assert_all_compiled(grown)
            print(xlalite.stats().compiles, xlalite.stats().disk_hits > 0)
        """)

    assert serve([3, 5, 20]).split() == ["2", "False"]
    assert serve([20, 4, 3]).split() == ["0", "True"]


def test_a_full_disk_and_a_bad_folder_are_warnings(tmp_path):
    (tmp_path / "file").touch()
    printed = run_script(f"""
        import os, resource
        os.dup2(1, 2)
        from support import *

        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for folder in ("cache", "file", "file/below"):
            assert_all_compiled(compare(tf.exp, normal(5), persistent_cache_directory={str(tmp_path)!r} + "/" + folder))
    """)
    assert [line.split("' ")[1] for line in printed.splitlines() if line.startswith("xlalite: ")] == [
        "cannot be written: File too large",
        "is not used: it is no folder",
        "is not used: it cannot be made",
    ]
    assert list((tmp_path / "cache").iterdir()) == []


def replay(*arguments):
    return subprocess.run([REPLAY, *arguments], capture_output=True, text=True, check=False)


def test_dumps_run_without_tensorflow(tmp_path):
    weights = tf.Variable(normal(6, 6))

    def step(x, index):
        with tf.GradientTape() as tape:
            y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, layer(y, weights)), (0, x))[1]
            loss = tf.reduce_sum(tf.linalg.inv(tf.nn.leaky_relu(y, name="x")[:6] + tf.eye(6)))
        weights.assign_sub(0.01 * tape.gradient(loss, weights) * tf.gather(x, index))

    with counting(
        **COMPILE_EVERYTHING, dump_directory=tmp_path / "dumps", cluster_exclude_ops="MatrixInverse"
    ) as grown:
        function = fresh(step, normal(9, 6), np.int32(0), open_sizes=True).get_concrete_function()
        for _ in range(2):
            function(tf.constant(normal(9, 6)), tf.constant(2))
        with pytest.raises(tf.errors.InvalidArgumentError):
            function(tf.constant(normal(7, 6)), tf.constant(7))
    dumps = sorted((tmp_path / "dumps").iterdir())
    assert grown.compiled_runs > 0
    assert any("\ninput list" in dump.read_text() for dump in dumps)
    result = replay("--runs=2", *dumps)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("it agrees with TensorFlow, and takes") == len(dumps) - 1 >= 2
    assert result.stdout.count("TensorFlow raises its error") == 1


def test_a_replay_packs_weights_once_as_a_call_does(tmp_path):
    weights = tf.Variable(normal(256, 256))
    with counting(**COMPILE_EVERYTHING, dump_directory=tmp_path):
        fresh(lambda x: tf.tanh(x @ weights))(normal(64, 256))
    result = replay(*tmp_path.iterdir())
    assert result.returncode == 0, result.stderr
    assert f"with {256 * 256 * 4} bytes of packed weights" in result.stdout


def test_the_replay_program_refuses_what_is_no_dump(tmp_path):
    (tmp_path / "text").write_text("Hello")
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(2**30 + 1)
    result = replay(tmp_path / "text", tmp_path / "huge", tmp_path / "missing")
    assert result.returncode == 1
    assert [line.split(": ", 1)[1] for line in result.stderr.splitlines()] == [
        "line 1: it does not begin with 'xlalite dump'",
        "it is larger than 1 GiB",
        "No such file or directory",
    ]
    assert "--runs=-1 is not from" in replay("--runs=-1", "x").stderr


def test_clusters_and_kernels_have_names_in_the_profiler_and_in_perf():
    x, w = normal(50, 30), normal(30, 70)
    names = Path(f"/tmp/perf-{os.getpid()}.map")
    with counting(**COMPILE_EVERYTHING, perf_map=True):
        function = fresh(layer, x, w)
        function(x, w)
    listed = names.read_text()
    names.unlink()
    assert re.search(r"(?m)^[0-9a-f]+ [0-9a-f]+ cluster_\w+ .*matrix product, add, tanh", listed)
    assert " xlalite_tiles_f32_" in listed

    assert plugin.library().xlalite_begin_timing()  # This records what the profiler would.
    function(x, w)
    events = json.loads(plugin.library().xlalite_end_timing())
    assert any(name.startswith("xlalite cluster_") for name in events)
    assert any(name.startswith("xlalite kernel ") and "tanh" in name for name in events)


def test_a_tensor_may_have_more_than_two_billion_elements():
    def ends(x):
        y = tf.bitwise.invert(x)[::-1] + 3
        return y[:2], y[-2:], tf.reduce_max(y), tf.reduce_sum(tf.cast(y, tf.int64))

    count = 2**31 + 70
    x = np.zeros(count, np.int8)
    x[[1, -1]] = -5, -9
    with counting(**COMPILE_EVERYTHING) as grown:
        results = fresh(ends)(x)
    assert [result.numpy().tolist() for result in results] == [[11, 2], [7, 2], 11, 2 * count + 14]
    assert_all_compiled(grown)


def test_graphs_past_the_limits_stay_with_tensorflow():
    def nested(x, depth):
        return tf.exp(x) if depth == 0 else tf.cond(x[0] < 9, lambda: nested(x * 0.5, depth - 1), lambda: x)

    assert_all_compiled(compare(lambda x: nested(x, 16), normal(3)))
    assert compare(lambda x: nested(x, 17), normal(3)).ops_left > 0
    x = tf.reshape(normal(3), [1] * 48 + [3])
    with counting(auto_jit=2, min_cluster_size=1) as grown:
        assert_same(tf.squeeze(call_often(fresh(lambda x: x * x), x)), tf.squeeze(x * x))
    assert (grown.clusters, grown.compiled_runs) == (1, 0)


def test_ctrl_c_gets_through_while_compiling_and_the_process_exits():
    printed = run_script("""
        import os, signal, threading
        from support import *

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
        start_a_long_compilation(steps=300, size=400)
        try:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            xlalite.wait_for_compiles()
        except KeyboardInterrupt:
            print(xlalite.stats().compiles)
    """)
    assert printed.split() == ["0"]


def test_a_thousand_shapes_from_eight_threads_take_four_programs_at_most():
    w = normal(12, 20)
    calls = [normal(rows, 12) for rows in range(1, 1001)]
    with counting(auto_jit=2) as grown, concurrent.futures.ThreadPoolExecutor(8) as threads:
        function = fresh(layer, calls[0], w, open_sizes=True).get_concrete_function()
        for _ in range(3):
            results = list(threads.map(lambda x: function(tf.constant(x), tf.constant(w)), calls))
            xlalite.wait_for_compiles()
    assert_same(results[::50], [layer(x, w) for x in calls[::50]], 1e-5)
    assert grown.compiles <= 4
    assert grown.compiled_runs >= 1000


def test_the_code_of_a_function_is_freed_with_it():
    def code_pages():
        lines = Path("/proc/self/maps").read_text().splitlines()
        ranges = [line.split()[0].split("-") for line in lines if " r-xp " in line and len(line.split()) == 5]
        return sum(int(end, 16) - int(start, 16) for start, end in ranges)

    gc.collect()
    before = code_pages()
    with counting(**COMPILE_EVERYTHING) as grown:
        functions = [fresh(lambda x, k=k: tf.sin(x) * (k + 0.123), normal(9)) for k in range(20)]
        for function in functions:
            function(normal(9))
    assert_all_compiled(grown)
    assert code_pages() >= before + 20 * 4096
    del functions, function
    gc.collect()
    assert code_pages() <= before


def test_a_loop_is_not_given_back_because_later_calls_are_shorter():
    def iterate(x, count):
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, tf.tanh(y * y + 0.1) * 0.9), (0, x))[1]

    x = normal(4096)
    with counting() as grown:
        function = fresh(iterate, x, np.int32(0))
        for count in [300] * 21 + [1] * 20:
            function(x, np.int32(count))
            xlalite.wait_for_compiles()
    assert (grown.clusters_returned, grown.compiled_runs > 20) == (0, True)


def test_under_op_determinism_the_number_of_threads_changes_no_bit():
    script = """
        from support import *

        tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["THREADS"]))
        tf.config.experimental.enable_op_determinism()
        weights = tf.Variable(normal(4096, 300))
        function = fresh(lambda x, y: (x @ weights * 2, tf.reduce_sum(tf.tanh(y), 0)))
        with counting() as grown:
            sums = function(normal(1, 4096), normal(9000, 70))
        assert_all_compiled(grown)
        print([result.numpy().tobytes().hex() for result in sums])
    """
    assert len({run_script(script, THREADS=threads) for threads in ("1", "2", "64")}) == 1
