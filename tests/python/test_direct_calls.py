"""xlalite.function gives what tf.function gives, and goes around the executor once its code is ready."""

import collections
import concurrent.futures
import dataclasses
import functools
import gc
import threading
import weakref

import keras
import numpy as np
import pytest
import xlalite
from direct import blend, direct_calls, one_call_with_no_tracing_machinery, warm
from support import assert_same, counting, meanwhile, normal, replaced_clock, run_script
from tensorflow.python.eager import context
from xlalite._hooks.calls import arguments

import tensorflow as tf

Pair = collections.namedtuple("Pair", "first second")
ROWS = tf.TensorSpec([None, 8])


def test_it_needs_no_enable_and_leaves_other_functions_alone():
    x, y = normal(3, 8), normal(3, 8, seed=1)
    function = warm(xlalite.function(blend), x, tf.constant(y))
    with one_call_with_no_tracing_machinery():
        result = function(x, tf.constant(y))
    assert isinstance(result, tf.Tensor)
    assert result.device == tf.constant(1.0).device
    clusters = xlalite.stats().clusters
    assert_same(result, tf.function(blend)(x, y), 1e-6)
    assert (xlalite.stats().clusters, function.__name__) == (clusters, "blend")


def test_arguments_and_results_nest_in_any_way():
    def nested(pair, scale=2, *, named, mode="sum"):
        joined = pair.first * scale + pair.second[0] - pair.second[1] * named["b"] + named["a"]
        return {"z": [joined, None], "a": (pair.first, tf.constant(3)), mode: Pair(-joined, joined)}

    def call(function, seed, order):
        x = [normal(4, seed=seed + place) for place in range(5)]
        return function(Pair(x[0], [x[1], x[2]]), 3, named={key: x[3 + "ab".index(key)] for key in order})

    function = xlalite.function(nested)
    for order in ("ab", "ba"):
        warm(lambda order=order: call(function, 0, order))
        with one_call_with_no_tracing_machinery():
            result = call(function, 9, order)
        expected = call(tf.function(nested), 9, order)
        tf.nest.assert_same_structure(result, expected)
        assert result["z"].pop() is expected["z"].pop() is None
        assert_same(result, expected, 1e-6)


def test_it_traces_as_often_as_tf_function():
    def scaled(x, factor):
        return x * tf.cast(factor, x.dtype) + len(repr(factor)[:4])

    calls = [(normal(3), 1), (normal(3), 1.0), (normal(3), True), (normal(4), 1), (np.float64(normal(3)), 1)]
    ours, theirs = xlalite.function(scaled), tf.function(scaled)
    for call in calls * 2:
        assert_same(warm(ours, *call)(*call), theirs(*call), 1e-6)
    assert ours.experimental_get_tracing_count() == theirs.experimental_get_tracing_count()


def test_a_signature_casts_converts_and_refuses_as_in_tensorflow():
    function = xlalite.function(input_signature=[ROWS, tf.TensorSpec([])])(blend)
    plain = tf.function(blend, input_signature=function.input_signature)
    for call in [(normal(2, 8), 0.5), (np.float64(normal(5, 8)), np.float32(2)), (normal(3, 8).tolist(), np.array(1))]:
        warm(function, *call)
        with direct_calls(1):
            assert_same(function(*call), plain(*call), 1e-6)
    half = tf.constant(0.5)
    warm(function, normal(2, 8), half)
    for wrong in (normal(2, 9), tf.constant(normal(2, 1)), normal(8), tf.zeros([2, 8], tf.float64)):
        with pytest.raises(TypeError):
            function(wrong, half)


def odd_arrays():
    def at_offset(offset):
        array = np.zeros(24 * 8 * 4 + offset, np.uint8)[offset:].view(np.float32).reshape(24, 8)
        array[...] = normal(24, 8)
        return array

    frozen = normal(24, 8)
    frozen.flags.writeable = False
    strided = [normal(48, 8)[::2], normal(24, 8)[::-1], normal(8, 24).T, np.broadcast_to(normal(8), (24, 8))]
    return [at_offset(1), at_offset(4), frozen, *strided]


@pytest.mark.parametrize("array", odd_arrays())
def test_an_array_is_only_read_and_never_kept(array):
    kept = tf.Variable(tf.zeros([24, 8]))

    def passes_on(x):
        kept.assign(x)
        spectrum = tf.math.real(tf.signal.rfft(x))  # TensorFlow's own kernel gets the array.
        return x, tf.reshape(x, [-1]), -x, spectrum * 2

    before = array.copy()
    function = warm(xlalite.function(passes_on), array)
    with one_call_with_no_tracing_machinery():
        results = function(array)
    np.testing.assert_array_equal(array, before)
    if array.flags.writeable:
        array[...] = 7
    assert_same(kept.numpy(), before)
    assert_same(results, tf.function(passes_on)(before), 1e-5)


@pytest.mark.parametrize("name", arguments._TYPES.split())
def test_each_type_of_array(name):
    x = np.arange(6).astype(tf.as_dtype(name).as_numpy_dtype)
    function = warm(xlalite.function(lambda x: tf.concat([x[3:], x], 0)), x)
    with one_call_with_no_tracing_machinery():
        assert_same(function(x), np.concatenate([x[3:], x]))


class Counter(tf.Module):
    def __init__(self):
        self.total = None

    @xlalite.function(input_signature=[ROWS])
    def add(self, x):
        if self.total is None:
            self.total = tf.Variable(tf.zeros([8]))
        self.total.assign_add(tf.reduce_sum(x, 0))
        return self.total * 1


def test_a_method_has_the_variables_of_its_object_and_frees_them():
    ones = np.ones((2, 8), np.float32)
    first, second = Counter(), Counter()
    warm(first.add, ones)
    warm(second.add, 2 * ones)
    first.total.assign(tf.fill([8], 100.0))
    with direct_calls(2):
        assert (first.add(ones)[0], second.add(ones)[0]) == (102, 14)
    variable = weakref.ref(first.total)
    del first
    gc.collect()
    assert variable() is None


def test_a_module_with_one_can_be_saved(tmp_path):
    counter = Counter()
    warm(counter.add, np.ones((1, 8), np.float32))
    tf.saved_model.save(counter, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.add(tf.ones([1, 8]))[0] == 4


def test_a_model_sees_its_new_weights():
    model = keras.Sequential([keras.Input([64]), keras.layers.Dense(64, "relu"), keras.layers.Dense(32)])
    x = normal(32, 64)
    function = warm(warm(xlalite.function(model), x), x)
    model.set_weights([weight * 0.5 + 0.1 for weight in model.get_weights()])
    with direct_calls(1):
        assert_same(function(x), model(x), 1e-4)


def test_without_enable_a_tape_and_a_trace_get_the_tf_function():
    x = tf.constant(normal(8))
    function = warm(xlalite.function(blend), x, x)

    def gradient(fn):
        with tf.GradientTape() as tape:
            tape.watch(x)
            result = fn(x, x)
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as forward:
            return tape.gradient(result, x), forward.jvp(fn(x, x))

    with direct_calls(1), tf.distribute.OneDeviceStrategy("CPU:0").scope():
        function(x, x)
    with direct_calls(0):
        assert_same(gradient(function), gradient(blend), 1e-5)
        assert_same(tf.function(lambda x: function(x, x))(x), blend(x, x), 1e-6)
        with context.execution_mode(context.ASYNC):
            function(x, x)
        tf.config.run_functions_eagerly(True)
        try:
            function(x, x)
        finally:
            tf.config.run_functions_eagerly(False)


def test_an_error_is_tensorflows_and_changes_nothing():
    calls = tf.Variable(0.0)

    def look_up(places):
        found = tf.gather(tf.range(5.0), places) * 2
        calls.assign_add(tf.reduce_sum(found))
        return found

    function = warm(xlalite.function(look_up), np.int32([1]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)test_direct_calls.py.*7 is not in \[0, 5\)"):
        function(np.int32([7]))
    assert calls.numpy() == 6


def test_an_error_in_a_loop_leaves_the_iterations_before_it():
    total = tf.Variable(0.0)

    @xlalite.function
    def add_up(count):
        for place in tf.range(count):
            total.assign_add(tf.gather(tf.range(5.0), place))

    warm(add_up, np.array(4, np.int32))
    with direct_calls(1):
        assert add_up(np.array(3, np.int32)) is None
    total.assign(0)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)Graph execution error.*5 is not in \[0, 5\)"):
        add_up(np.array(9, np.int32))
    assert total.numpy() == 10


def test_random_numbers_go_on_across_the_paths_and_start_again_with_a_seed():
    def draws(function):
        found = []
        for _ in range(2):
            tf.random.set_seed(3)
            for _ in range(4):
                found.append(function(normal(8)))
                xlalite.wait_for_compiles()
        return found

    def noisy(x):
        return x + tf.random.uniform([8])

    expected = draws(tf.function(noisy))
    with direct_calls(7):  # All but the very first.
        assert_same(draws(xlalite.function(noisy)), expected)


def test_a_graph_that_is_no_one_cluster_is_a_tf_function():
    def with_python(x):
        return tf.numpy_function(np.sort, [x * 2], tf.float32) + 1

    with direct_calls(0):
        assert_same(warm(xlalite.function(with_python), normal(5))(normal(5)), np.sort(normal(5) * 2) + 1)


def test_threads_lose_no_update():
    counter, ones = Counter(), np.ones((1, 8), np.float32)
    warm(counter.add, ones)
    with direct_calls(800), concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: counter.add(ones), range(800)))
    assert counter.total[0] == 803


def test_other_threads_run_during_a_call():
    is_inside, turns = tf.Variable(0), tf.Variable(0)

    @xlalite.function
    def long_loop(count):
        for _ in tf.range(count):
            is_inside.assign(1)
        is_inside.assign(0)
        return turns + 0

    warm(long_loop, np.array(3, np.int32))
    has_ended = threading.Event()

    def watch():
        while not has_ended.wait(0.001):
            turns.assign_add(is_inside.numpy())

    with concurrent.futures.ThreadPoolExecutor(1) as threads, direct_calls(1):
        threads.submit(watch)
        seen = long_loop(np.array(200_000_000, np.int32))
        has_ended.set()
    assert seen > 0


def test_the_process_ends_while_a_daemon_thread_calls():
    script = """
        import threading, time
        from support import *

        function = xlalite.function(lambda x: tf.tanh(x) * 2 + x)
        def call_for_ever(x=normal(4096)):
            while True:
                function(x)
        threading.Thread(target=call_for_ever, daemon=True).start()
        while xlalite.stats().direct_calls < 100:
            time.sleep(0.01)
        print("done")
    """
    assert run_script(script) == "done\n"


def test_a_call_stays_direct_when_the_speed_check_gives_it_to_tensorflow():
    latest = tf.Variable(np.zeros(2_000))

    def keep(x, index):
        latest.assign(x)
        return x, tf.gather(x, index), tf.tanh(x) * 2

    values, index = normal(2_000).astype(np.float64), np.array(7, np.int32)
    x = np.concatenate([[0], values])[1:]  # Not aligned as TensorFlow's kernels need.
    function = xlalite.function(keep)
    with counting() as grown, replaced_clock(1e-3):  # No call is then so short that it wins with no trial.
        for _ in range(21):
            function(x + 1, index)
            xlalite.wait_for_compiles()
    assert (grown.fallback_runs, grown.compiled_runs) == (1, 20)

    with counting() as grown, replaced_clock(1e-3):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)GatherV2.*indices = -1 is not in"):
            function(x, np.array(-1, np.int32))
        with one_call_with_no_tracing_machinery():
            results = function(x, index)
    assert (grown.fallback_runs, grown.compiled_runs) == (2, 0)
    x[:] = 0
    assert_same(latest, values)
    assert_same(results, keep(values, index), 1e-12)


def test_a_denormal_is_zero_whichever_kernels_run_the_call():
    def log_likelihood(p):
        return tf.math.log(tf.reduce_prod(p * p, 1)) + 1

    p, function = np.full((64, 10), 0.01, np.float32), xlalite.function(log_likelihood)
    with counting() as grown, replaced_clock(1e-3):
        warm(function, p)
        results = {float(function(p)[0]) for _ in range(40)}
    assert results == {-np.inf}
    assert (grown.direct_calls, grown.fallback_runs > 1) == (42, True)


def scaled_by_a_dict(settings):
    return lambda x, settings=settings: tf.tanh(x) * settings[0] + x


def scaled_by_a_partial(settings):
    return functools.partial(lambda x, *, settings: tf.tanh(x) * settings[0] + x, settings=settings)


def scaled_by_a_tuple(settings):
    return lambda x, outer=(1, settings): tf.tanh(x) * outer[1][0] + x


@pytest.mark.parametrize("make", [scaled_by_a_dict, scaled_by_a_partial, scaled_by_a_tuple])
@pytest.mark.parametrize("kind", [lambda: {0: 2.0}, lambda: [2.0], lambda: np.float32([2]), lambda: [tf.constant(2.0)]])
def test_a_default_argument_may_change(make, kind):
    def results(wrap):
        settings, seen = kind(), []
        function = wrap(make(settings))
        for _ in range(3):
            seen.append(warm(function, normal(8))(normal(8)))
            settings[0] = settings[0] * 3
        return seen

    with counting() as grown:
        actual = results(xlalite.function)
    assert_same(actual, results(tf.function), 1e-6)
    assert grown.direct_calls >= 9


def test_defaults_keep_the_shortest_route():
    function = xlalite.function(lambda x, act=tf.tanh, dtype=tf.float64, by={"a": 2}: tf.cast(act(x), dtype) * by["a"])
    warm(function, normal(8))
    with one_call_with_no_tracing_machinery():
        assert_same(function(normal(8)), np.tanh(normal(8)).astype(np.float64) * 2, 1e-6)


def test_the_constructor_of_a_result_may_run_ops():
    @dataclasses.dataclass
    class Prediction:
        scores: tf.Tensor

        def __post_init__(self):
            self.best = tf.argmax(self.scores)

        def __tf_flatten__(self):
            return (), (self.scores,)

        @classmethod
        def __tf_unflatten__(cls, metadata, components):
            return cls(*components)

    function = warm(xlalite.function(lambda x: {"z": Prediction(tf.nn.softmax(x * x)), "a": x + 1}), tf.range(8.0))
    with direct_calls(1):
        assert int(function(tf.range(8.0))["z"].best) == 7


def count_up(x, count):
    total = tf.zeros_like(x)
    for _ in tf.range(count):
        total = tf.maximum(total, x + 0 * tf.sin(total))
    return total


def test_a_loop_works_on_a_copy_of_its_array():
    one = tf.Variable(1.0)
    x, function = np.ones(8, np.float32), xlalite.function(lambda x, n: count_up(x * one, n) + x)
    warm(function, x, np.array(3, np.int32))
    with direct_calls(1), meanwhile(lambda: x.fill(7)):
        assert_same(function(x, np.array(500_000, np.int32)), np.full(8, 2, np.float32))


@pytest.mark.parametrize(("seconds_per_reading", "is_copied"), [(1e-1, True), (1e-6, False)])
def test_only_a_short_call_spares_the_copy_of_its_array(seconds_per_reading, is_copied):
    x = np.ones(1000, np.float32)
    xlalite.enable(auto_jit=2)
    function = xlalite.function(lambda x: tf.tanh(x) * 0 + x)
    with replaced_clock(seconds_per_reading):
        warm(function, x)
    readings = []
    with direct_calls(1), replaced_clock(seconds_per_reading, lambda: readings.append(1)):
        function(x)
    assert len(readings) == 2 + is_copied  # A copy is timed too.


def test_a_seed_may_be_set_during_a_call():
    weight = tf.Variable(normal(8))

    def draw(x, count):
        return count_up(x * weight, count) * 0 + tf.random.uniform([8])

    x, few = normal(8), np.array(2, np.int32)
    tf.random.set_seed(3)
    function, plain = warm(xlalite.function(draw), x, few), tf.function(draw)
    expected = plain(x, few)

    def start_again():
        tf.random.set_seed(3)
        return function(x, few)

    with meanwhile(start_again) as first:
        function(x, np.array(500_000, np.int32))
    assert_same(first.result(), expected, 1e-6)
    with direct_calls(1):
        function(x, few)
