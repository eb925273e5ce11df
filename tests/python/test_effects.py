"""What an op may do beside computing its results comes from one table, and an op that is not in it may do anything."""

import json
import subprocess

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, compare, counting, fresh, normal, run_script
from tensorflow.python.framework import op_def_registry
from xlalite._core import plugin

import tensorflow as tf

# The names of these ops suggest that they are harmless.
CUSTOM_OPS = """
#include <atomic>
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
struct Counts : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override { context->set_output(0, Tensor(float(++runs))); }
  std::atomic<int> runs = 0;
};
struct Overwrites : OpKernel {
  using OpKernel::OpKernel;
  void Compute(OpKernelContext* context) override {
    context->set_output(0, Tensor(++static_cast<float*>(context->input(0).data())[0]));
  }
};
REGISTER_OP("StringCount").Input("x: float").Output("y: float").SetShapeFn(shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name("StringCount").Device(DEVICE_CPU), Counts);
REGISTER_OP("RandomBump").Input("x: float").Output("y: float").SetShapeFn(shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name("RandomBump").Device(DEVICE_CPU), Overwrites);
"""


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    path = tmp_path_factory.mktemp("custom") / "ops.so"
    options = ["-w", "-shared", "-fPIC", "-DNDEBUG", *tf.sysconfig.get_compile_flags(), "-o", path]
    command = ["c++", *options, "-x", "c++", "-", "-x", "none", *tf.sysconfig.get_link_flags()]
    subprocess.run(command, input=CUSTOM_OPS, text=True, check=True)
    return tf.load_op_library(str(path))


def calls_of(function, *args, count=4):
    return [(function(*args), xlalite.wait_for_compiles())[0] for _ in range(count)]


def aligned_zeros(rows, columns):
    raw = np.zeros(rows * columns + 16, np.float32)
    return raw[-raw.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def test_each_name_in_the_table_is_an_op_and_has_one_row():
    names = json.loads(plugin.library().xlalite_ops_with_listed_effects())
    assert len(set(names)) == len(names) > 600
    assert [name for name in names if op_def_registry.get(name) is None] == []


def bump(rows):
    return tf.raw_ops.InplaceAdd(x=rows, i=[0], v=tf.ones_like(rows[:1]))


@pytest.mark.parametrize("is_custom", [False, True])
def test_a_direct_call_leaves_an_array_as_it_is(custom, is_custom):
    def fn(rows):
        return tf.reduce_sum(tf.tanh(custom.random_bump(rows) if is_custom else bump(rows)) * 2)

    rows = aligned_zeros(64, 64)
    expected = calls_of(tf.function(fn), rows)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(calls_of(xlalite.function(fn), rows), expected, 1e-6)
    assert not rows.any()
    assert grown.compiled_runs >= 4
    assert (grown.direct_calls > 0) == is_custom


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
@pytest.mark.parametrize("source", ["computed", "view", "variable", "loop"])
@pytest.mark.parametrize("is_custom", [False, True])
def test_an_op_behind_a_write_in_place_sees_it(custom, is_custom, source, wrap):
    def run(wrap):
        weight = tf.Variable(normal(64, 64))

        def step(x):
            y = weight.read_value() if source == "variable" else tf.tanh(x) * 2
            seen = tf.reshape(y, [32, 128]) if source == "view" else y
            with tf.control_dependencies([seen]):
                written = custom.random_bump(y) if is_custom else bump(y)
            with tf.control_dependencies([written]):
                return x + tf.reshape(tf.sin(seen), [64, 64]) + x[:, :1] * weight + written

        def loop(x):
            return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, step(y)), (0, x))[1]

        return calls_of(wrap(loop if source == "loop" else step, input_signature=[tf.TensorSpec([64, 64])]), x)

    x = tf.constant(normal(64, 64, seed=1))
    expected = run(tf.function)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(run(wrap), expected, 1e-4)
    assert grown.compiled_runs >= 4


@pytest.mark.parametrize("wrap", [tf.function, xlalite.function])
def test_a_custom_op_has_one_kernel_and_runs_once_in_a_call(custom, wrap):
    def fn(x):
        def step(i, y):
            return i + 1, tf.sin(y) + custom.string_count(y * y)

        return tf.while_loop(lambda i, _: i < 3, step, (0, x), parallel_iterations=1)[1]

    x = tf.constant(normal(8))
    expected = calls_of(tf.function(fn), x, count=40)
    with counting() as grown:
        assert_same(calls_of(wrap(fn), x, count=40), expected, 1e-4)
    assert grown.clusters == 1
    assert grown.compiled_runs >= 39


def test_two_ops_that_may_wait_for_each_other_do_not_run_in_turn(custom):
    def fn(x):
        return custom.string_count(tf.sin(x)) + custom.random_bump(tf.cos(x))

    with counting(**COMPILE_EVERYTHING) as grown:
        assert_same(calls_of(xlalite.function(fn), tf.zeros([8])), list(np.float32([3, 4, 5, 6])))
    assert (grown.compiled_runs > 0, grown.direct_calls) == (True, 0)


@pytest.mark.parametrize("pool", [tf.raw_ops.FractionalMaxPool, tf.raw_ops.FractionalAvgPool])
@pytest.mark.parametrize("seed", [0, 5])
def test_fractional_pooling_has_one_kernel(pool, seed):
    def fn(x):
        pooled = pool(value=tf.sin(x) * 2, pooling_ratio=[1, 1.4, 1.4, 1], deterministic=True, seed=seed)[0]
        return tf.tanh(pooled) * 2 + 1

    x = normal(1, 30, 30, 2)
    with counting() as grown:
        first, *others = calls_of(fresh(fn, x), x, count=30)
    assert_same(others, [fresh(fn, x)(x) if seed else first] * 29, 1e-5)
    assert grown.compiled_runs >= 29


@pytest.mark.parametrize(
    "host",
    [
        lambda x: tf.math.real(tf.signal.fft(tf.complex(x, x))),
        lambda x: tf.linalg.qr(x).r,
        lambda x: tf.cast(tf.where(x > 0), tf.float32),
        lambda x: tf.strings.to_number(tf.strings.as_string(x)),
        lambda x: tf.extract_volume_patches(x[None, None, ..., None], [1, 1, 2, 2, 1], [1] * 5, "VALID"),
    ],
)
def test_a_harmless_op_ends_no_cluster(host):
    grown = compare(lambda x: tf.sin(host(x * 0.5)) + 1, normal(8, 8), tolerance=1e-4)
    assert (grown.clusters, grown.compiled_runs) == (1, 1)


def test_a_draw_with_no_seed_is_refused_under_determinism_before_anything_runs():
    printed = run_script("""
        import tensorflow as tf, xlalite
        from support import outcome_of

        count, x = tf.Variable(0), tf.zeros([4])

        def traced(draw):
            def walk(x):
                count.assign_add(1)
                return tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, tf.tanh(x) + draw([4])), (0, x))[1]

            return tf.function(walk, autograph=False).get_concrete_function(x)

        draws = tf.random.uniform, tf.random.normal, tf.random.truncated_normal
        earlier, later, plain = ([traced(draw) for draw in draws] for _ in range(3))
        xlalite.enable()
        for function in earlier:
            function(x)
        tf.config.experimental.enable_op_determinism()
        print({outcome_of(function, x) for function in later}, int(count), xlalite.stats().clusters >= 3)
        xlalite.disable()
        print({outcome_of(function, x) for function in plain}, int(count), True)
    """)
    assert printed.splitlines() == [f"{ ({tf.errors.InvalidArgumentError}) } 3 True"] * 2
