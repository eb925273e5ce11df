"""Under enable(), each way of calling a function from Python is direct, and gives what TensorFlow gives."""

import collections
import copy
import gc
import logging
import pickle
import sys
import weakref

import numpy as np
import pytest
import xlalite
from direct import blend, direct_calls, one_call_with_no_tracing_machinery, warm
from support import assert_same, counting, normal, run_script
from tensorflow.python.eager import cancellation

import tensorflow as tf

X, Y = tf.constant(normal(3, 8)), tf.constant(normal(3, 8, seed=1))
ROWS = tf.TensorSpec([None, 8])


@pytest.fixture(autouse=True)
def _enable():
    xlalite.enable()


def assert_takes_a_route(function, *args, expected, **kwargs):
    warm(function, *args, **kwargs)
    with one_call_with_no_tracing_machinery():
        actual = function(*args, **kwargs)
    assert_same(actual, expected, 1e-6)


@pytest.mark.parametrize("convert", [tf.identity, np.array])
def test_a_function_and_a_concrete_function(convert):
    function = tf.function(blend)
    assert_takes_a_route(function, convert(X), y=convert(Y), expected=blend(X, Y))
    assert_takes_a_route(function.get_concrete_function(ROWS, ROWS), convert(X), convert(Y), expected=blend(X, Y))


def test_a_loaded_model_and_its_signature(tmp_path):
    model = tf.Module()
    model.weight = tf.Variable(normal(8))
    model.score = tf.function(lambda x: {"score": blend(x, model.weight)}, input_signature=[ROWS])
    tf.saved_model.save(model, tmp_path, signatures=model.score)
    loaded = tf.saved_model.load(tmp_path)
    assert_takes_a_route(loaded.score, X, expected=model.score(X))
    loaded.weight.assign(Y[0])
    assert_takes_a_route(loaded.signatures["serving_default"], x=X, expected={"score": blend(X, Y[0])})


def test_both_halves_under_a_tape():
    weight, table = tf.Variable(normal(8)), tf.Variable(normal(5, 8))

    def model(x):
        return tf.scan(lambda total, row: blend(row, weight) + total, x + tf.gather(table, [4, 0, 4]))

    def gradients(fn):
        with tf.GradientTape() as tape:
            tape.watch(X)
            loss = tf.reduce_sum(fn(X) ** 2)
        return [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, [X, weight, table])]

    function = tf.function(model)
    warm(gradients, function)
    with direct_calls(2):
        actual = gradients(function)
    assert_same(actual, gradients(model), 1e-4)


def test_under_the_cpu_and_the_default_strategy():
    function = tf.function(blend)
    with tf.device("CPU:0"):
        assert_takes_a_route(function, X, Y, expected=blend(X, Y))
    strategy = tf.distribute.get_strategy()
    strategy.run(lambda: assert_takes_a_route(function, X, Y, expected=blend(X, Y)))


def test_variables_as_arguments_also_twice():
    function = tf.function(lambda a, b: a.assign_add(tf.tanh(b)) * b)
    first, second = tf.Variable([0.0, 0.0]), tf.Variable([1.0, 2.0])
    for pair in (first, second), (second, first), (second, second):
        warm(function, *pair)
        copies = {id(variable): tf.Variable(variable) for variable in pair}
        expected = function.python_function(*[copies[id(variable)] for variable in pair])
        with one_call_with_no_tracing_machinery():
            actual = function(*pair)
        assert_same([actual, pair[0].numpy()], [expected, copies[id(pair[0])].numpy()], 1e-6)


def test_one_trace_takes_variables_of_several_shapes():
    def results():
        function = tf.function(lambda v: tf.tanh(tf.reduce_mean(v * v) * X), reduce_retracing=True)
        return [warm(function, v)(v) for v in [tf.Variable(normal(size)) for size in (1, 2, 3, 4)]]

    with counting() as grown:
        actual = results()
    assert_same(actual, results(), 1e-6)
    assert grown.direct_calls >= 2 * 3


@pytest.mark.parametrize("dtype", [tf.float32, tf.float64, tf.int32, tf.int64])
def test_each_number_under_a_signature_takes_one_route(dtype):
    function = tf.function(lambda x, n: (x * tf.cast(n, tf.float32), n * 2), [ROWS, tf.TensorSpec([], dtype)])
    for first, other in [(1, 16_777_217)] + [(0.5, 0.1)] * dtype.is_floating:
        warm(function, X, first)
        with one_call_with_no_tracing_machinery():
            actual = function(X, other)
        assert_same(actual, function.python_function(X, tf.constant(other, dtype)))
    if dtype == tf.int32:
        with pytest.raises(TypeError):
            function(X, 0.5)


def test_numpy_scalars_and_arrays_that_a_signature_converts():
    function = tf.function(blend)
    warm(function, X, np.float32(1))
    with one_call_with_no_tracing_machinery():
        assert_same(function(X, np.float32(3)), blend(X, 3.0), 1e-6)
    assert_takes_a_route(tf.function(blend, [ROWS, ROWS]), np.float64(X), Y, expected=blend(X, Y))


def test_a_generator_as_an_argument_gives_tensorflows_numbers_and_is_not_kept():
    def noisy(generator, x):
        return tf.tanh(generator.normal([8]) * x)

    ours, theirs, function = tf.random.Generator.from_seed(1), tf.random.Generator.from_seed(1), tf.function(noisy)
    warm(function, ours, X)
    with one_call_with_no_tracing_machinery():
        actual = function(ours, X)
    assert_same(actual, warm(noisy, theirs, X)(theirs, X), 1e-6)
    generator = weakref.ref(ours)
    del ours
    gc.collect()
    assert generator() is None


def test_an_array_is_copied_before_the_call_reads_it():
    x = np.ones(100_000, np.float32)
    function = warm(tf.function(lambda x: (x, x[:5] * 2)), x)
    with one_call_with_no_tracing_machinery():
        same, _ = function(x)
    x.fill(7)
    assert set(same.numpy()) == {1}


def test_other_options_of_grappler_get_their_own_graph():
    function = warm(tf.function(lambda x: tf.math.log(1 + x) * 2), np.float32([1e-9]))
    tf.config.optimizer.set_experimental_options({"arithmetic_optimization": False})
    try:
        assert_takes_a_route(function, np.float32([1e-9]), expected=np.float32([0]))
    finally:
        tf.config.optimizer.set_experimental_options({"arithmetic_optimization": True})
    assert_takes_a_route(function, np.float32([1e-9]), expected=np.float32([2e-9]))


def test_a_call_that_can_be_cancelled_is_tensorflows():
    concrete = warm(tf.function(blend).get_concrete_function(X, Y), X, Y)
    manager = cancellation.CancellationManager()
    manager.start_cancel()
    with pytest.raises(tf.errors.CancelledError):
        manager.get_cancelable_function(concrete)(X, Y)


def test_a_first_call_that_fails_in_its_trace():
    function = tf.function(blend)
    with pytest.raises(TypeError):
        function(np.int32([1]), np.int32([1]))
    assert_takes_a_route(function, X, Y, expected=blend(X, Y))


def test_a_function_with_routes_is_copied_and_pickled():
    function = warm(tf.function(blend), X, Y)
    assert_takes_a_route(copy.copy(function), X, Y, expected=blend(X, Y))
    assert pickle.loads(pickle.dumps(vars(function)["_xlalite_routes"])) is None


def test_rare_traces_bring_no_warning_about_frequent_ones(caplog):
    function = tf.function(lambda x: tf.tanh(x) * x)
    with caplog.at_level(logging.WARNING, "tensorflow"):
        for size in range(1, 9):
            for _ in range(12):
                function(np.ones(size, np.float32))
    assert "retracing" not in caplog.text


def test_the_flag_leaves_all_calls_to_tensorflow():
    with counting(direct_calls=False, min_cluster_size=1) as grown:
        warm(tf.function(blend), X, Y)
    assert (grown.direct_calls, grown.compiled_runs) == (0, 2)


def test_a_recurrent_layer_of_keras_2_and_its_gradient():
    import tf_keras

    model = tf_keras.Sequential([tf_keras.Input((5, 8)), tf_keras.layers.LSTM(4), tf_keras.layers.Dense(2)])
    x = tf.constant(normal(2, 5, 8))

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(x) ** 2)
        return tape.gradient(loss, model.trainable_weights)

    assert_takes_a_route(tf.function(model), x, expected=model(x))
    assert_takes_a_route(tf.function(step), x, expected=step(x))
    assert xlalite.explain(model, x).blockers == ()


class Checked(collections.namedtuple("Checked", "x")):
    def __new__(cls, x):
        assert isinstance(x, np.ndarray | tf.Tensor | tf.TensorSpec)
        return super().__new__(cls, x)


def test_a_named_tuple_that_cannot_be_built_from_probes():
    concrete = tf.function(lambda one: tf.tanh(one.x) * 2).get_concrete_function(Checked(ROWS))
    with direct_calls(4):
        assert_same(warm(concrete, Checked(np.array(X)))(Checked(X)), tf.tanh(X) * 2, 1e-6)
        concrete(Checked(X))


def test_a_string_under_a_signature_is_not_kept():
    function = tf.function(
        lambda text: tf.cast(tf.strings.length(text), tf.float32) * X, [tf.TensorSpec([], tf.string)]
    )
    text = "a" * 1000 + str(len(X))
    references = sys.getrefcount(text)
    assert_same(warm(function, text)(text), 1001 * X)
    assert sys.getrefcount(text) == references


def test_variables_on_another_device_get_their_own_graph():
    run_script("""
        import tensorflow as tf, xlalite

        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        xlalite.enable()
        passing = tf.function(lambda v: v * v + 1)
        for device in "CPU:0", "CPU:1":
            with tf.device(device):
                variable = tf.Variable([3.0])
            capturing = tf.function(lambda: variable * variable + 1)
            for _ in range(4):
                assert passing(variable) == capturing() == 10
                xlalite.wait_for_compiles()
        assert xlalite.stats().direct_calls >= 6
    """)
