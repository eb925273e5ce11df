"""With loops and branches kept whole, a graph still places, runs the same ops, and gets the same from Grappler."""

import concurrent.futures
import contextlib
import threading

import numpy as np
import pytest
import random_graphs
import xlalite
from support import COMPILE_EVERYTHING, assert_same, compare, counting, fresh, normal, run_script

import tensorflow as tf

v1 = tf.compat.v1
X = normal(64)


def step(x):
    return tf.tanh(x * x + 1) * 3 - x


def in_a_branch(x, other):
    return tf.cond(x[0] < 100, lambda: (step(x), other()), lambda: (x, x[0]))


def in_a_loop(x, other):
    return tf.while_loop(lambda i, *_: i < 3, lambda i, y, z: (i + 1, step(y), z + other()), (0, x, 0.0))[1:]


def in_a_branch_in_a_loop(x, other):
    return tf.while_loop(lambda i, *_: i < 3, lambda i, y, _: (i + 1, *in_a_branch(y, other)), (0, x, 0.0))[1:]


CONTROLS = [in_a_branch, in_a_loop, in_a_branch_in_a_loop]


def in_a_session(build):
    """`build` gets an input. It returns a result, and a function of the session that tells what else has run."""

    def run():
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, X.shape)
            result, witness = build(x)
            session.run(v1.global_variables_initializer())
            return [session.run(result, {x: X}) for _ in range(2)], witness(session, {x: X})

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected, 1e-4)
    assert grown.compiled_runs > 0
    return grown


@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.parametrize("control", CONTROLS)
def test_a_session_does_not_run_the_write_behind_a_result_that_it_does_not_fetch(control, is_inside):
    def build(x):
        count = tf.Variable(0.0)
        outside = None if is_inside else tf.identity(count.assign_add(1.0))
        wanted, other = control(x, lambda: tf.identity(count.assign_add(1.0)) if is_inside else outside)
        return wanted, lambda session, feeds: [session.run(count), session.run(other, feeds) > 0]

    in_a_session(build)


@pytest.mark.parametrize("control", CONTROLS)
def test_a_session_needs_no_feed_and_takes_no_element_for_a_result_that_it_does_not_fetch(control):
    def build(x):
        unfed = v1.placeholder(tf.float32, [])
        element = v1.data.make_one_shot_iterator(tf.data.Dataset.range(9, output_type=tf.float32)).get_next()
        return control(x, lambda: unfed + element)[0], lambda session, _: session.run(element)

    grown = in_a_session(build)
    assert (grown.compiled_runs, grown.fallback_runs) == (2, 0)


@pytest.mark.parametrize("control", CONTROLS)
def test_what_only_an_unused_result_needs_cannot_fail(control):
    def first(x, place):
        outside = tf.gather(x, place)
        return control(x, lambda: outside + tf.gather(x, place + 1))[0]

    grown = compare(first, X, np.int32(1000), tolerance=1e-4)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


@pytest.mark.parametrize("is_call", [False, True])
@pytest.mark.parametrize("control", CONTROLS)
def test_an_unused_branch_or_call_that_reads_a_variable_cannot_fail(control, is_call):
    weight = tf.Variable(2.0)

    def fn(x, place):
        def failing():
            return tf.gather(x * weight, place)

        def other():
            tf.function(failing)() if is_call else tf.cond(x[0] < 99, failing, lambda: x[0])
            return x[0] * weight

        return control(x, other)

    grown = compare(fn, X, np.int32(1000), tolerance=1e-4)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


def test_a_read_stays_before_a_write_in_a_branch_whose_input_is_pruned():
    def run():
        weight = tf.Variable(tf.reshape(tf.range(16.0), [4, 4]))

        def fn(x):
            first = x @ weight
            second = tf.maximum(first, 0.0) @ weight

            def flip():
                weight.assign(weight[::-1])
                return first + 1.0, second * 2.0

            chosen = tf.cond(x[0, 0] > 0, flip, lambda: (first, second))[0]
            return chosen + tf.minimum(second, 1e6)

        return tf.function(fn)(tf.ones([2, 4]))

    expected = run()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(), expected)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
    assert random_graphs.check(2635) > 0  # There the write comes after the branch.


def test_a_branch_that_grappler_would_leave_invalid_stays_as_it_is():
    assert random_graphs.check(4112) > 0


def test_an_error_in_a_pruned_loop_names_the_line():
    def failing(x, place):
        return in_a_loop(x, lambda: tf.gather(x, place, name="mine"))[1]

    with (
        counting(**COMPILE_EVERYTHING) as grown,
        pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)mine.*test_same_graph"),
    ):
        tf.function(failing)(X, tf.constant(1000))
    assert grown.fallback_runs == 1


def test_the_error_of_a_call_is_not_hidden_by_the_loop_that_it_cancels():
    printed = run_script("""
        import tensorflow as tf
        from support import COMPILE_EVERYTHING, counting, outcome_of

        tf.config.threading.set_inter_op_parallelism_threads(8)
        divided = tf.function(lambda x, by: x * x // by + 1)

        @tf.function
        def repeated(x, by):
            return tf.while_loop(lambda i, _: i < 10**6, lambda i, y: (i + 1, divided(y, by)), (0, x))[1]

        with counting(**COMPILE_EVERYTHING) as grown:
            print({outcome_of(repeated, tf.range(9), tf.constant(0)).__name__ for _ in range(1000)})
        assert grown.fallback_runs == 1000
    """)
    assert printed.strip() == "{'InvalidArgumentError'}"


def test_the_error_of_one_cluster_is_not_hidden_by_those_that_it_cancels():
    printed = run_script("""
        import tensorflow as tf
        from support import COMPILE_EVERYTHING, counting, outcome_of

        tf.config.threading.set_inter_op_parallelism_threads(8)

        @tf.function
        def side_by_side(x, place):
            def spin(count, k):
                return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, tf.tanh(y * y + k)), (0, x))[1]

            return tf.gather(spin(20, 0.0), place), [spin(10**9, k) for k in (1.0, 2.0, 3.0)]

        with counting(**COMPILE_EVERYTHING, always_defer_compilation=True) as grown:
            print({outcome_of(side_by_side, tf.ones([9]), tf.constant(99)).__name__ for _ in range(200)})
        assert grown.fallback_runs > 200
    """)
    assert printed == "{'InvalidArgumentError'}\n"


def test_grappler_chooses_the_implementation_of_a_function_in_a_loop():
    def implementation(offset, **attributes):
        attributes["api_implements"] = "xlalite_test_shift"
        return tf.function(lambda x: x + offset, experimental_attributes=attributes, autograph=False)

    def shifted(x):
        implementation(100.0, api_preferred_device="CPU").get_concrete_function(x).add_to_graph()
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, implementation(1.0)(tf.sin(y) * y)), (0, x))[1]

    assert fresh(shifted, X)(X).numpy().max() > 50
    assert compare(shifted, X, tolerance=1e-2).compiled_runs > 0


REWRITES = {
    "log1p": lambda x: tf.math.log(1 + x * 1e-12) * 1e12,
    "expm1": lambda x: (tf.exp(x * 1e-12) - 1) * 1e12,
    "log softmax": lambda x: tf.math.log(tf.nn.softmax(x * 1000)) / 1000,
    "times zero": lambda x: x + tf.sqrt(x) * 0,
}


@pytest.mark.parametrize("has_grappler", [True, False])
@pytest.mark.parametrize("rewrite", REWRITES)
def test_grappler_rewrites_the_arithmetic_of_a_loop_and_of_a_branch(rewrite, has_grappler):
    def both(x):
        loop = tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, REWRITES[rewrite](y)), (0, x))[1]
        return loop, tf.cond(x[0] < 100, lambda: REWRITES[rewrite](x), lambda: x)

    with contextlib.nullcontext() if has_grappler else random_graphs.without_grappler():
        assert compare(both, X).compiled_runs == 1
        assert compare(both, X, always_defer_compilation=True).fallback_runs == 2


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("rounds", [1, 2])
def test_an_op_that_only_grapplers_last_round_leaves_unused_still_fails(rounds, is_whole):
    def fn(x):
        start = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.sin(y)), (0, x))[1]
        beyond = tf.gather(start, tf.range(tf.shape(x)[0]) + 1)

        def step(i, y):
            same = tf.reshape(tf.reshape(y, [-1]) if rounds == 2 else y, tf.shape(beyond))
            with contextlib.nullcontext() if is_whole else tf.xla.experimental.jit_scope(compile_ops=False):
                return i + 1, tf.tanh(same)

        return tf.while_loop(lambda i, _: i < 3, step, (0, start))[1]

    def fails():
        try:
            tf.function(lambda x: fn(x), input_signature=[tf.TensorSpec([None, 8])], autograph=False)(normal(4, 8))
        except tf.errors.InvalidArgumentError:
            return True
        return False

    assert fails() == (rounds == 2)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert fails() == (rounds == 2)
    assert grown.compiles > 0


def test_a_loop_that_can_set_its_own_flag_sees_another_thread_set_it():
    stop, w = tf.Variable(False), tf.Variable(X)

    @tf.function
    def solve():
        while not stop:
            w.assign(tf.sin(w * 3) + 0.1)
            if tf.reduce_sum(w * w) < 0:
                stop.assign(True)

    with counting(**COMPILE_EVERYTHING) as grown, concurrent.futures.ThreadPoolExecutor(1) as thread:
        running, before = thread.submit(solve), xlalite.stats().compiled_runs
        while xlalite.stats().compiled_runs < before + 100 and not running.done():
            threading.Event().wait(0.01)
        stop.assign(True)
        running.result(timeout=60)
    assert grown.compiled_runs >= 100


def test_a_list_is_not_converted_in_each_iteration_of_a_loop_that_tensorflow_runs():
    def record(x):
        def body(i, y, kept):
            y = tf.math.special.bessel_j0(y)
            return i + 1, y, tf.cond(i % 2 == 0, lambda: kept.write(i, step(y)), lambda: kept)

        return tf.while_loop(lambda i, *_: i < 6, body, (0, x, tf.TensorArray(tf.float32, 6)))[2].stack()

    with counting(host_calls=False):
        report = xlalite.explain(record, X)
    assert {op.cluster for op in report.ops if op.type.startswith("TensorList") or op.type.endswith("If")} == {None}
    assert compare(record, X, host_calls=False).compiled_runs > 0


def test_loops_and_branches_over_two_devices():
    printed = run_script("""
        import tensorflow as tf
        from support import COMPILE_EVERYTHING, assert_same, compare, counting, normal

        tf.config.threading.set_inter_op_parallelism_threads(8)
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        near = tf.Variable([1.0, 2.0])
        with tf.device("CPU:1"):
            far = tf.Variable([3.0, 4.0])

        def loop(step):
            return lambda x: tf.while_loop(lambda i, y: i < 5, lambda i, y: (i + 1, step(y)), (0, x))[1]

        def both(x):
            return tf.tanh(x * near + far)

        def far_loop(x):
            with tf.device("CPU:1"):
                return loop(lambda y: tf.tanh(y * far))(x)

        for fn in loop(both), tf.function(loop(both)), lambda x: tf.cond(x[0] < 9, lambda: both(x), lambda: x):
            assert compare(fn, normal(2)).compiled_runs > 0
        assert compare(far_loop, normal(2)).compiled_runs == 1

        def row(x):
            def elsewhere():
                with tf.device("CPU:1"):
                    return tf.tanh(x @ x) + x

            return tf.math.special.bessel_j0(tf.cond(x[0, 0] >= 0, elsewhere, lambda: x))[0, 0]

        rows = tf.ones([400, 64, 64]) * tf.range(400.0)[:, None, None]
        flags = {"always_defer_compilation": True, "host_calls": False}
        grown = compare(lambda rows: tf.map_fn(row, rows, parallel_iterations=16), rows, **flags)
        print(grown.fallback_runs >= 400)
    """)
    assert printed == "True\n"


def test_an_op_in_a_loop_or_a_branch_stays_on_its_device():
    printed = run_script("""
        import itertools
        import tensorflow as tf
        from support import COMPILE_EVERYTHING, counting
        from tensorflow.python.eager import context

        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

        def on(device, fn):
            def placed(x):
                with tf.device(device):
                    return fn(x)

            return placed

        near, far = (on(device, tf.Variable)([1.0, 2.0]) for device in ("CPU:0", "CPU:1"))

        def branch(step):
            return lambda x: tf.cond(x[0] < 9, lambda: step(x), lambda: x)

        def loop(step):
            return lambda x: tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, step(y)), (0, x))[1]

        def beside(other):
            def step(x):
                with tf.compat.v1.colocate_with(other):
                    return tf.tanh(x)

            return step

        def devices_of_tanh(fn, device):
            with context.collect_graphs() as graphs:
                on(device, tf.function(lambda x: fn(x), autograph=False))(tf.ones(2))
            nodes = [node for graph in graphs for node in graph.node if node.op != "_XlaliteCompile"]
            return {node.device for node in nodes if node.op == "Tanh" or b"Tanh" in node.attr["definition"].s}

        for control, device in itertools.product((branch, loop), (None, "CPU:1")):
            for place, fn in enumerate([
                control(tf.tanh),
                control(on("CPU:1", tf.tanh)),
                control(on("CPU:0", tf.tanh)),
                on("CPU:1", control(tf.tanh)),
                on("CPU:1", control(lambda x: tf.tanh(x * near))),
                control(lambda x: tf.tanh(x * far)),
                control(beside(far)),
                lambda x: control(beside(on("CPU:1", tf.sin)(x)))(x),
                loop(control(on("CPU:1", tf.tanh))),
            ]):
                expected = devices_of_tanh(fn, device)
                with counting(**COMPILE_EVERYTHING) as grown:
                    assert devices_of_tanh(fn, device) == expected != set(), (control, device, place)
                assert grown.compiled_runs > 0
        print("done")
    """)
    assert printed == "done\n"


@pytest.mark.parametrize("flags", [{"ops_to_cluster": "PW"}, {"always_defer_compilation": True}])
def test_no_name_of_an_inner_loop_makes_the_executor_hang(flags):
    """TensorFlow puts a number into the name of an inner loop's frame. For each of the first few, one name collides."""
    printed = run_script(
        f"""
        import ctypes, itertools
        import tensorflow as tf
        from support import COMPILE_EVERYTHING, counting

        hash64 = ctypes.CDLL("libtensorflow_framework.so.2")._ZN3tsl6Hash64EPKcmm
        hash64.restype, hash64.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]

        def collides(frame):
            start = hash64(frame.encode(), len(frame), 0xDECAFCAFFE) + 0x9E3779B97F4A7800
            ids = [i ^ (start + (i << 10) + (i >> 4)) for i in range(1020, 1028)]
            return len(set(ids)) < len(ids)

        def nest(name):
            def step(i, total):
                inner = tf.while_loop(lambda j: j < i % 3 + 2, lambda j: [j + 1], [0], name=name)[0]
                return i + 1, total + inner

            return lambda n: tf.while_loop(lambda i, _: i < n, step, (0, 0), name="outer")[1]

        for number in range(4):
            names = (f"inner{{k}}" for k in itertools.count())
            name = next(name for name in names if collides(f"outer/body/_{{number}}/outer/{{name}}"))
            with counting(**COMPILE_EVERYTHING, **{flags}) as grown:
                print(int(tf.function(nest(name), autograph=False)(tf.constant(1200))))
            assert grown.clusters > 0
        """,
        timeout=60,
    )
    assert printed.split() == ["3600"] * 4


def test_ops_of_a_server_that_lacks_xlalite_stay_as_they_are():
    printed = run_script("""
        import socket, subprocess, sys
        import tensorflow as tf
        from support import compare, normal

        with socket.socket() as probe:
            probe.bind(("localhost", 0))
            cluster = {"ps": [f"localhost:{probe.getsockname()[1]}"]}
        serve = f"import tensorflow as tf; tf.distribute.Server({cluster}).join()"
        server = subprocess.Popen([sys.executable, "-c", serve])
        try:
            tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec(cluster), make_master_device_default=False)
            with tf.device("/job:ps/task:0"):
                weight = tf.Variable(normal(100))

            def step(x):
                with tf.device("/job:ps/task:0"):
                    y = tf.tanh(weight * x + 1)
                return tf.sin(tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.cos(y * weight)), (0, y))[1])

            print(compare(step, normal(100)).compiled_runs > 0)
        finally:
            server.kill()
    """)
    assert printed == "True\n"
