"""A GPU in sight changes nothing for ops on the CPU, and without `gpu=True` it changes nothing for XLA."""

import textwrap

import keras
import numpy as np
import pytest
import xlalite
from exported_model import ExportedModel
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal, run_python

import tensorflow as tf


def halving(x):
    return tf.while_loop(lambda i, _: i < 100, lambda i, x: (i + 1, tf.tanh(x) * 0.5 + 1), (0, x))[1]


def pinned(x):
    with tf.device("CPU:0"):
        return halving(x)


def test_a_loop_on_the_cpu_is_one_compiled_run():
    x = normal(5)
    with counting(**COMPILE_EVERYTHING) as grown:
        inside = fresh(lambda x: pinned(x * 2) * 3)(x)
        with tf.device("CPU:0"):
            under = fresh(lambda x: halving(x * 2) * 3)(x)
    assert (grown.compiled_runs, grown.fallback_runs) == (2, 0)
    assert (inside.device[-5:], under.device[-5:]) == ("GPU:0", "CPU:0")
    assert_same([inside, under], [halving(x * 2) * 3] * 2, 1e-6)


def test_a_loop_stays_with_its_variable_on_the_gpu():
    gain = tf.Variable(normal(5))

    def fn(x):
        with tf.device("CPU:0"):
            return tf.while_loop(lambda i, _: i < 5, lambda i, x: (i + 1, tf.tanh(x * gain.assign(gain * 1))), (0, x))

    with counting(**COMPILE_EVERYTHING) as grown:
        actual = fresh(fn)(normal(5))
    assert_same(actual, fresh(fn)(normal(5)), 1e-6)
    assert grown.compiled_runs >= 5


def test_a_call_is_direct_under_the_cpu_and_keeps_its_gpu_outside_it():
    xlalite.enable(**COMPILE_EVERYTHING)
    function, x = xlalite.function(halving), normal(5)
    with counting(**COMPILE_EVERYTHING) as grown:
        with tf.device("CPU:0"):
            on_cpu = [function(x) for _ in range(4)]
        on_gpu = [function(x) for _ in range(2)]
    assert grown.direct_calls == 3
    assert [y.device[-5:] for y in on_cpu + on_gpu] == ["CPU:0"] * 4 + ["GPU:0"] * 2
    assert_same(on_cpu[-1], on_gpu[-1], 1e-6)


@pytest.mark.parametrize("layer", [keras.layers.LSTM, keras.layers.GRU])
def test_a_recurrent_model_on_the_gpu_exports(tmp_path, layer, monkeypatch):
    model = keras.Sequential([keras.Input((None, 3)), layer(4), keras.layers.Dense(2)])
    assert model.weights[0].value.device.endswith("GPU:0")
    serve = tf.function(model, input_signature=[tf.TensorSpec([None, None, 3])])
    assert "CudnnRNN" in str(serve.get_concrete_function().graph.as_graph_def())
    xlalite.export(serve, tmp_path)
    model.layers[0].use_cudnn = False
    assert_same(ExportedModel(tmp_path)(normal(2, 7, 3)), [model(normal(2, 7, 3))], 1e-5)


def test_an_export_has_the_trace_that_calls_have(tmp_path):
    factor = [2.0]
    function = tf.function(lambda x: x * factor[0], [tf.TensorSpec([2])])
    expected = function(normal(2))
    factor[0] = 5.0
    xlalite.export(function, tmp_path)
    assert_same(ExportedModel(tmp_path)(normal(2)), [expected])


def test_a_model_that_asks_for_the_gpu_exports(tmp_path):
    def fn(x):
        with tf.device("GPU:0"):
            return tf.function(halving)(x)

    xlalite.export(fn, tmp_path, [tf.TensorSpec([5])])
    assert_same(ExportedModel(tmp_path)(normal(5)), [fn(normal(5))], 1e-6)


@pytest.mark.parametrize(("gpu", "reaches_xla"), [(False, True), (True, False)])
def test_auto_clustering_gets_the_ops_on_the_gpu_unless_they_are_ours(gpu, reaches_xla):
    script = f"""
        import tensorflow as tf, xlalite
        from device import load_the_device

        load_the_device()
        tf.config.optimizer.set_jit(True)
        xlalite.enable(gpu={gpu})

        def fn(x):
            with tf.device("CPU:0"):
                y = tf.math.lgamma(x, name="on_the_cpu")
            return tf.sin(y, name="on_the_gpu")

        tf.function(fn)(tf.ones([4]))
        """
    log = run_python(
        "-c", textwrap.dedent(script), TF_CPP_MIN_LOG_LEVEL="0", TF_CPP_VMODULE="mark_for_compilation_pass=2"
    ).stderr
    # XLA has no kernels for this device, so only its log shows which ops it has looked at, and which it was denied.
    assert "Not clustering on_the_gpu" not in log
    assert ("Not clustering on_the_cpu: disallowed by _XlaCompile" in log) == reaches_xla


@pytest.mark.parametrize(("gpu", "device", "asks"), [(False, None, True), (False, "CPU:0", False), (True, None, False)])
def test_xla_is_replaced_on_the_gpu_only_if_we_compile_for_it(gpu, device, asks):
    function = tf.function(lambda x: tf.tanh(x * x), jit_compile=True)
    with counting(**COMPILE_EVERYTHING, replace_xla=True, gpu=gpu), tf.device(device):
        trace = function.get_concrete_function(np.float32([1, 2]))
    assert trace.function_def.attr["_XlaMustCompile"].b == asks
