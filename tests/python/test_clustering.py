"""The bridge in a running TensorFlow. Without its safety rule, each of the first graphs would be wrong or hang."""

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal

import tensorflow as tf

X = normal(4, 9)
v1 = tf.compat.v1


def run_session(build, **flags):
    """`build(x)` makes the fetches. A hang becomes DeadlineExceededError."""
    config = v1.ConfigProto(operation_timeout_in_ms=20_000, device_count={"CPU": 2})
    with counting(**COMPILE_EVERYTHING | flags) as grown, tf.Graph().as_default(), v1.Session(config=config) as session:
        x = v1.placeholder(tf.float32, X.shape)
        results = session.run(build(x), {x: X})
    return results, grown


def test_a_dead_branch_does_not_kill_what_is_alive():
    def build(x):
        alive = tf.exp(x)
        dead, _ = tf.raw_ops.Switch(data=x, pred=tf.size(tf.where(x > 0)) > 0)
        return tf.raw_ops.Merge(inputs=[dead + alive, tf.tanh(alive)])[0]

    result, grown = run_session(build)
    assert_same(result, np.tanh(np.exp(X)), 1e-6)
    assert grown.compiled_runs > 0
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not have value"):
        run_session(build, disable_deadness_safety_checks_for_debugging=True)


def test_an_op_does_not_wait_for_the_queue_that_it_feeds():
    def build(x):
        queue = tf.queue.FIFOQueue(1, tf.float32, [X.shape])
        sent = tf.exp(x)
        return queue.dequeue() * sent, queue.enqueue(sent)

    (result, _), grown = run_session(build)
    assert_same(result, np.exp(X) ** 2, 1e-6)
    assert grown.compiled_runs == 2


def test_a_path_outside_the_cluster_makes_no_cycle():
    grown = compare(
        lambda x: tf.linalg.inv(y := tf.exp(x)) + y, X[:, :4], tolerance=1e-3, cluster_exclude_ops="MatrixInverse"
    )
    assert (grown.clusters, grown.compiled_runs) == (2, 2)


def test_each_device_has_its_own_clusters():
    def build(x):
        with tf.device("/CPU:0"):
            y = tf.exp(x) * x
        with tf.device("/CPU:1"):
            z = tf.tanh(y) + y
        with tf.device("/CPU:0"):
            return z * y

    result, grown = run_session(build)
    y = np.exp(X) * X
    assert_same(result, (np.tanh(y) + y) * y, 1e-5)
    assert (grown.clusters, grown.compiled_runs) == (3, 3)


def test_a_size_from_data_stays_in_its_cluster_and_compiles_once():
    def leading(x):
        return tf.exp(x[: tf.reduce_sum(tf.cast(x[:, 0] > 0, tf.int32)) + 1])

    inputs = [normal(30, 9, seed=seed) for seed in range(8)]
    expected = [leading(tf.constant(x)) for x in inputs]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(leading, inputs[0])
        assert_same([function(x) for x in inputs], expected, 1e-6)
    assert_all_compiled(grown)
    assert (grown.clusters, grown.compiles) == (1, 1)


def test_conditions_and_loops_that_tensorflow_runs_have_clusters_inside():
    def nested(x):
        def step(i, y):
            inner = tf.cond(i % 2 == 0, lambda: tf.tanh(y) * x, lambda: tf.cond(i > 1, lambda: y * y - x, lambda: -y))
            return i + 1, inner + tf.exp(x) * 0.1

        return tf.while_loop(lambda i, _: i < 5, step, (0, x))[1] * x

    grown = compare(nested, X, cluster_exclude_ops="While,StatelessWhile,If,StatelessIf")
    assert grown.compiled_runs >= 15
    assert grown.fallback_runs == 0


def test_reads_and_writes_of_variables_keep_their_order():
    variable = tf.Variable(X)

    def step(x):
        variable.assign(x)
        before = variable * 2
        variable.assign_add(tf.exp(before))
        return before + variable

    assert compare(step, X).compiled_runs > 0


def test_a_reference_variable_is_read_before_it_is_overwritten():
    def build(x):
        variable = tf.raw_ops.VariableV2(shape=X.shape, dtype=tf.float32)
        copy = tf.raw_ops.Snapshot(input=tf.identity(v1.assign(variable, x * 2)))
        with tf.control_dependencies([copy]), tf.control_dependencies([v1.assign_add(variable, x)]):
            return tf.exp(copy)

    result, grown = run_session(build)
    assert_same(result, np.exp(X * 2), 1e-6)
    assert grown.compiled_runs > 0


def test_jit_scope_asks_for_and_excludes_ops():
    def build(x):
        with tf.xla.experimental.jit_scope():
            y = tf.exp(x)
        with tf.xla.experimental.jit_scope():
            y = y * x
        with tf.xla.experimental.jit_scope(compile_ops=False):
            y = tf.tanh(y)
        return y + x

    for level, expected in ((0, (2, 2, 2)), (2, (1, 2, 2))):
        result, grown = run_session(build, auto_jit=level, min_cluster_size=4)
        assert_same(result, np.tanh(np.exp(X) * X) + X, 1e-5)
        assert (grown.compiled_runs, grown.ops_clustered, grown.ops_left) == expected


def test_a_session_runs_several_parts_of_one_graph_and_ends_cleanly():
    with (
        counting(always_defer_compilation=True, min_cluster_size=1) as grown,
        tf.Graph().as_default(),
        v1.Session() as session,
    ):
        x = v1.placeholder(tf.float32)
        y = tf.exp(x) * x
        for fetch, expected in ((y, np.exp(X) * X), (y + x, np.exp(X) * X + X)):
            assert_same(session.run(fetch, {x: X}), expected, 1e-6)
            assert_same(session.make_callable(fetch, [x])(X), expected, 1e-6)
    assert grown.fallback_runs == 4


@pytest.mark.parametrize("flags", [{}, {"always_defer_compilation": True}], ids=str)
def test_a_dataset_maps_with_clusters(flags):
    with counting(**COMPILE_EVERYTHING | flags) as grown:
        rows = list(tf.data.Dataset.from_tensor_slices(X).map(lambda row: tf.nn.softmax(row * row)))
    assert_same(tf.stack(rows), tf.nn.softmax(X * X), 1e-6)
    assert (grown.fallback_runs if flags else grown.compiled_runs) >= 4


def test_jit_compile_stays_with_xla_and_eager_ops_with_tensorflow():
    with counting(**COMPILE_EVERYTHING) as grown:
        result = tf.function(lambda x: tf.exp(x) * x, jit_compile=True)(tf.asinh(X))
    assert_same(result, np.exp(np.arcsinh(X)) * np.arcsinh(X), 1e-5)
    assert (grown.clusters, grown.ops_left) == (0, 0)


@pytest.mark.parametrize(
    ("fn", "shape", "flags", "clusters"),
    [
        (tf.sigmoid, (1024, 1024), {}, 1),
        (tf.sigmoid, (8,), {}, 0),
        (tf.negative, (1024, 1024), {}, 0),
        (lambda x: x * x + x, (1024, 1024), {}, 1),
        (lambda x: x * x + x, (8,), {}, 0),
        (tf.sigmoid, (1024, 1024), {"min_cluster_size": 4}, 0),
        (tf.sigmoid, (8,), {"min_cluster_size": 1}, 1),
    ],
)
def test_a_cluster_earns_its_place_by_time_unless_a_size_is_set(fn, shape, flags, clusters):
    x = normal(*shape)
    with counting(enable_lazy_compilation=False, direct_calls=False, **flags) as grown:
        assert_same(fresh(fn, x)(x), fn(tf.constant(x)), 1e-6)
    assert (grown.clusters, grown.compiled_runs) == (clusters, clusters)
