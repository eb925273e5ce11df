"""Our ops for GPUs inside TensorFlow."""

import concurrent.futures
import contextlib
import re

import keras
import numpy as np
import pytest
import workloads
import xlalite
from device import ON_GPU, watching_the_device
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, counting, fresh, normal
from tensorflow.python.framework import config
from xlalite._core import plugin

import tensorflow as tf


def on_cpu(fn, *args):
    with tf.device("CPU"):
        return fresh(fn, *args)(*args)


@contextlib.contextmanager
def proven(fn, *args):
    """Yields the function and the watch on the device after one call, in which the programs prove themselves."""
    function = tf.function(fn)
    function(*args)
    with watching_the_device() as device:
        yield function, device


def test_a_cluster_is_one_launch_and_its_result_stays_on_the_device():
    x = tf.constant(normal(9, 33))
    with counting(**ON_GPU) as grown, proven(lambda x: tf.nn.softmax(x * x + 1), x) as (function, device):
        y = function(x)
    assert_all_compiled(grown)
    assert (device.launches, device.waits, device.downloads, y.backing_device[-5:]) == (1, 0, 0, "GPU:0")
    assert_same(y, on_cpu(lambda x: tf.nn.softmax(x * x + 1), x), 1e-6)


def test_without_the_flag_nothing_is_launched():
    with counting(**COMPILE_EVERYTHING), watching_the_device() as device:
        assert_same(fresh(lambda x: x * x + 1)(np.float32([2, 3])), np.float32([5, 10]))
    assert device.launches == 0


def integers_of_both_homes(x, labels):
    sizes = tf.shape(x) * 2
    best = tf.argmax(x, 1, tf.int32)
    return sizes, best, tf.cast(best == labels, tf.float32), labels, tf.cast(sizes, tf.int64), tf.size(x) > 3


def test_int32_crosses_the_border_on_the_host_and_on_the_device():
    x, labels = normal(7, 5), np.int32([0, 1, 2, 3, 4, 0, 1])
    with counting(**ON_GPU) as grown:
        function = fresh(integers_of_both_homes, x, labels, open_sizes=True)
        for rows in (7, 3, 5, 1):
            assert_same(function(x[:rows], labels[:rows]), on_cpu(integers_of_both_homes, x[:rows], labels[:rows]))
    assert (grown.compiled_runs >= 4, grown.fallback_runs) == (True, 0)


def test_tensorflow_runs_the_cluster_until_its_code_is_ready():
    x, labels = normal(7, 5), np.int32([0, 1, 2, 3, 4, 0, 1])
    expected = on_cpu(integers_of_both_homes, x, labels)
    function = fresh(integers_of_both_homes, x, labels, open_sizes=True)
    plugin.library().xlalite_forget_graphs()
    with counting(**ON_GPU | {"enable_lazy_compilation": True}) as grown:
        for _ in range(4):
            assert_same(function(x, labels), expected)
            xlalite.wait_for_compiles()
    assert (grown.fallback_runs > 0, grown.compiled_runs > 0) == (True, True)


def test_a_call_that_does_not_fit_gets_tensorflows_error():
    function = fresh(lambda x, y: tf.exp(x) + y, normal(2), normal(2), open_sizes=True)
    with counting(**ON_GPU) as grown:
        function(normal(3), normal(3))
        with pytest.raises(tf.errors.InvalidArgumentError, match="Incompatible shapes"):
            function(normal(3), normal(4))
        assert function(normal(0), normal(0)).shape == [0]
    assert grown.compiled_runs > 0


def test_constants_are_uploaded_once():
    table = normal(40)
    function = fresh(lambda x: tf.tanh(x * table) + table[::-1])
    with counting(**ON_GPU):
        with watching_the_device() as first:
            function(normal(3, 40))
        with watching_the_device() as later:
            results = [function(normal(3, 40, seed=seed)) for seed in range(3)]
    assert (first.uploaded_bytes >= 2 * table.nbytes, later.uploaded_bytes, later.launches) == (True, 0, 3)
    assert_same(results[2], np.tanh(normal(3, 40, seed=2) * table) + table[::-1], 1e-6)


def test_uploads_keep_their_bytes_while_calls_run_ahead_of_the_device():
    x = tf.identity(normal(300))
    with tf.device("CPU"):
        steps = [tf.constant(np.arange(300, dtype=np.int32) + call) for call in range(20)]
    with counting(**ON_GPU), proven(lambda x, steps: x * tf.cast(steps, tf.float32), x, steps[0]) as (function, device):
        results = [function(x, own) for own in steps]
    assert (device.launches, device.waits, device.uploaded_bytes > 0) == (20, 0, True)
    assert_same(results, [x.numpy() * np.float32(own) for own in steps])


def test_the_counter_of_a_loop_stays_on_the_host():
    def loop(x, count):
        return tf.while_loop(lambda i, _: i < count, lambda i, x: (i + 1, tf.tanh(x) + tf.cast(i, tf.float32)), (0, x))

    x = tf.identity(normal(50))
    with counting(**ON_GPU), proven(loop, x, tf.constant(1)) as (function, device):
        actual = function(x, tf.constant(30))
    assert (device.launches, device.waits) == (30, 0)
    assert device.downloads < 5
    assert_same(actual, on_cpu(loop, x, tf.constant(30)), 1e-6)


def activated(x):
    return tf.tanh(x) * x + tf.exp(-x)


def branch_on_a_size(x, n):
    y = activated(x)
    return tf.cond(tf.shape(y)[0] > 1, lambda: tf.matmul(y, y, transpose_b=True), lambda: y)


def assertion_on_sizes(x, n):
    y = activated(x)
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.size(y) > 3, data=[n])]):
        return y * y


def axis_for_tensorflow(x, n):
    y = activated(x)
    return tf.gather(y, [1, 0], axis=tf.minimum(tf.shape(y)[0], n) - 1)


def sizes_as_results(x, n):
    y = activated(x)
    sizes = tf.shape(y)
    return y, sizes * 2, tf.reduce_prod(sizes), (sizes - 9) // 2, tf.where(sizes > 8, sizes, 1), sizes + n, sizes[n - 2]


def size_of_64_bits(x, n):
    y = activated(x)
    return tf.reshape(tf.transpose(y), tf.shape(y, tf.int64))


def integers_between_clusters(x, n):
    y = activated(x)
    best = tf.argmax(y, 1, tf.int32)
    z = activated(tf.matmul(y, y, transpose_b=True))
    return z * tf.one_hot(best, tf.shape(z)[1]) + tf.cast(best, tf.float32)


def integers_from_tensorflow(x, n):
    return activated(tf.cast(tf.raw_ops.UpperBound(sorted_inputs=x, values=x), tf.float32))


def integers_for_the_cpu(x, n):
    y = activated(x)
    with tf.device("GPU"):
        limits = tf.shape(y) + n
    with tf.device("CPU"):
        return y, tf.strings.length(tf.strings.as_string(limits))


@pytest.mark.parametrize(
    "fn",
    [
        branch_on_a_size,
        assertion_on_sizes,
        axis_for_tensorflow,
        sizes_as_results,
        size_of_64_bits,
        integers_between_clusters,
        integers_from_tensorflow,
        integers_for_the_cpu,
    ],
)
@pytest.mark.parametrize("falls_back", [False, True])
def test_no_more_is_copied_to_the_host_than_in_tensorflow(fn, falls_back):
    x, n = tf.identity(normal(8, 16)), tf.constant(2)

    def later_call():
        function = tf.function(lambda x, n: fn(x, n), [tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32)])
        for rows in (8, 7, 7, 8):  # The first call of a program is compared with TensorFlow's.
            function(x[:rows], n)
        with watching_the_device() as device:
            results = function(x, n)
        return results, device

    expected, in_tensorflow = later_call()
    with counting(**ON_GPU, always_defer_compilation=falls_back) as grown:
        actual, device = later_call()
    assert (device.launches > 0, grown.fallback_runs > 0, device.waits) == (not falls_back, falls_back, 0)
    assert device.downloads <= in_tensorflow.downloads
    assert_same(actual, expected, 1e-5)


def pooled(x):
    return tf.nn.max_pool2d(x, 2, 2, "VALID")


def normalized(x):
    return tf.compat.v1.nn.fused_batch_norm(x, [1.0, 2.0], [0.0, 1.0])[0]


def cross_entropy(x):
    return tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=x[0, 0], labels=x[0, 1])[0]


@pytest.mark.parametrize(
    ("fn", "setting"),
    [
        (pooled, "TF_ENABLE_MAXPOOL_NANPROP"),
        (normalized, "TF_USE_CUDNN_BATCHNORM_SPATIAL_PERSISTENT"),
        (cross_entropy, "determinism"),
    ],
)
def test_an_op_stays_with_tensorflow_under_a_setting_that_changes_its_kernel(fn, setting, monkeypatch, request):
    def ops_left():
        with counting(**ON_GPU) as grown:
            fresh(lambda x: fn(x * x))(normal(2, 4, 4, 2))
        assert grown.compiled_runs > 0
        return grown.ops_left

    assert ops_left() == 0
    if setting == "determinism":
        request.addfinalizer(config.disable_op_determinism)
        config.enable_op_determinism()
    else:
        monkeypatch.setenv(setting, "1")
    assert ops_left() == 1


def test_a_graph_whose_channels_grappler_has_put_first(tmp_path, monkeypatch):
    def gradients(x, kernel, bias):
        features = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, 1, "SAME"), bias))
        both = tf.concat([pooled(features), tf.nn.avg_pool2d(features, 3, 2, "SAME")], 3)
        return tf.gradients(tf.square(tf.reduce_mean(both, [1, 2])), [x, kernel, bias])

    arguments = normal(2, 6, 8, 3), normal(3, 3, 3, 4), normal(4)
    signature = [tf.TensorSpec([None, 6, 8, 3]), tf.TensorSpec([3, 3, 3, 4]), tf.TensorSpec([4])]
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    with counting(**ON_GPU, clustering_debug=True) as grown:
        actual = tf.function(gradients, signature)(*arguments)
    assert_same(actual, on_cpu(gradients, *arguments), 1e-5)
    assert (grown.compiled_runs > 0, grown.fallback_runs) == (True, 0)
    [clustered] = [path.read_text() for path in tmp_path.glob("*after_clustering*")]
    for op in ("BiasAddGrad", "MaxPool", "MaxPoolGrad", "AvgPool", "AvgPoolGrad"):
        assert re.search(rf' = {op}\(.*cluster = .*data_format = "NCHW"', clustered), op


def test_a_variable_is_updated_and_an_earlier_read_keeps_its_value():
    variable = tf.Variable(normal(64))
    function = fresh(lambda step: variable.assign_add(step * variable) * 2)
    with counting(**ON_GPU) as grown:
        function(tf.constant(1.0))
        earlier = variable.read_value()
        doubled = function(tf.constant(1.0))
    assert_all_compiled(grown)
    assert_same([earlier, variable.read_value(), doubled], [normal(64) * factor for factor in (2, 4, 8)])


def test_ops_on_the_cpu_and_on_the_gpu_make_clusters_of_their_own():
    def both(x):
        with tf.device("GPU"):
            y = tf.tanh(x) * x
        with tf.device("CPU"):
            z = tf.exp(y) + y
        with tf.device("GPU"):
            return tf.reduce_sum(z * y, 1)

    with counting(**ON_GPU | {"cpu_global_jit": True}) as grown, proven(both, normal(6, 20)) as (function, device):
        actual = function(normal(6, 20))
    assert (grown.compiled_runs, grown.fallback_runs, device.launches) == (2 * 3, 0, 2)
    assert_same(actual, fresh(both)(normal(6, 20)), 1e-5)


def test_memory_goes_back_to_tensorflows_allocator():
    x = tf.identity(normal(200, 300))
    function = fresh(lambda x: x / tf.reduce_sum(tf.exp(x), 0))
    with counting(**ON_GPU) as grown:
        function(x)
        before = tf.config.experimental.get_memory_info("GPU:0")["current"]
        result = function(x)
        assert tf.config.experimental.get_memory_info("GPU:0")["current"] >= before + 4 * 200 * 300
        del result
        assert tf.config.experimental.get_memory_info("GPU:0")["current"] == before
    assert_all_compiled(grown)


def test_threads_share_a_cluster():
    function = fresh(lambda x, shift: tf.nn.softmax(x + tf.cast(shift, tf.float32)), normal(4, 9), np.int32(range(9)))
    calls = [(normal(4, 9, seed=seed), np.int32(range(9)) * seed % 5) for seed in range(40)]
    with counting(**ON_GPU) as grown, concurrent.futures.ThreadPoolExecutor(4) as threads:
        function(*calls[0])
        results = list(threads.map(lambda call: function(*call).numpy(), calls))
    assert_all_compiled(grown)
    assert_same(results, [on_cpu(tf.nn.softmax, x + np.float32(shift)) for x, shift in calls], 1e-6)


def convolutional_model(rows):
    layers = keras.layers
    stack = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling2D(), layers.Flatten()]
    stack += [layers.Dense(16, "gelu"), layers.LayerNormalization(), layers.Dense(3, "softmax")]
    return keras.Sequential([keras.Input((8, 8, 2)), *stack]), normal(rows, 8, 8, 2)


def attention_model(rows):
    layers = keras.layers
    tokens = keras.Input((5,), dtype="int32")
    x = layers.Embedding(11, 8)(tokens)
    x = layers.Dropout(0.25)(x + layers.MultiHeadAttention(2, 4)(x, x))
    scores = layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x))
    return keras.Model(tokens, scores), np.arange(5 * rows, dtype=np.int32).reshape(rows, 5) % 11


def trained(make_model, steps):
    keras.utils.set_random_seed(0)
    model, samples = make_model(8 * steps)
    model.compile(
        keras.optimizers.Adam(epsilon=1e-3), "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=False
    )
    labels = np.arange(8 * steps, dtype=np.int32) % 3
    history = model.fit(samples, labels, batch_size=8, shuffle=False, verbose=0).history
    return [np.float32(history["loss"]), np.float32(history["accuracy"]), *model.get_weights()]


@pytest.mark.parametrize("make_model", [convolutional_model, attention_model])
def test_keras_trains_as_on_the_cpu(make_model):
    with tf.device("CPU"):
        expected = trained(make_model, steps=4)
    with (
        counting(gpu=True, cpu_global_jit=False, enable_lazy_compilation=False) as grown,
        watching_the_device() as device,
    ):
        actual = trained(make_model, steps=4)
    assert_same(actual, expected, 1e-4)
    assert (grown.compiled_runs >= 4 * 4, device.launches >= 4 * 4, grown.fallback_runs) == (True, True, 0)


# The stand-in plays each thread of each block, so the workloads get this many rows.
ROWS = {"gelu_layernorm": 16, "masked_softmax": 1, "cross_entropy_grad": 8, "black_scholes": 10_001, "nbody": 128}
ROWS |= {"reaction_diffusion": 32, "batchnorm_pool": 1}


@pytest.mark.parametrize("name", [name for name, (group, _) in workloads.WORKLOADS.items() if group == "fusion"])
def test_a_fusion_workload_gives_tensorflows_results(name):
    def results():
        np.random.seed(0)
        fn, [arrays] = workloads.WORKLOADS[name][1]()
        arrays = [a[: ROWS.get(name)] if len(a) == len(arrays[0]) else a for a in arrays]
        return tf.function(fn)(*map(tf.constant, arrays))

    with tf.device("CPU"):
        expected = results()
    with counting(**ON_GPU) as grown, watching_the_device() as device:
        actual = results()
    assert_same(actual, expected, 1e-4)
    assert (grown.compiled_runs > 0, device.launches > 0, grown.fallback_runs) == (True, True, 0)
