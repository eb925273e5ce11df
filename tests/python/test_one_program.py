"""Clusters with loops, branches and lists that become one program, with no step left to the runtime."""

import re

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal, outcome_of
from workloads import WORKLOADS
from workloads.common import with_gradient

import tensorflow as tf


def stages_of(folder, stage):
    return [file.read_text() for file in sorted(folder.glob(f"*_{stage}.txt"))]


@pytest.fixture
def in_one_program(tmp_path, monkeypatch):
    """Compares the calls with TensorFlow's, and asserts that no cluster was cut into segments."""
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))

    def compare(fn, *calls, open_sizes=False):
        signature = [tf.TensorSpec([None] * a.ndim if open_sizes else a.shape, a.dtype) for a in calls[0]]
        plain, ours = (tf.function(lambda *a: fn(*a), input_signature=signature) for _ in range(2))
        expected = [plain(*call) for call in calls]
        with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
            assert_same([ours(*call) for call in calls], expected, 1e-4)
        assert stages_of(tmp_path, "failure") == []
        assert (grown.clusters, grown.compiled_runs, grown.fallback_runs) == (1, len(calls), 0)
        assert {"while " in program for program in stages_of(tmp_path, "lower")} == {True}

    return compare


@pytest.mark.parametrize("name", [name for name, (group, _) in WORKLOADS.items() if group == "user_loops"])
def test_loops_that_users_write(in_one_program, name):
    fn, calls = WORKLOADS[name][1](steps=23)
    in_one_program(fn, *calls)


def gradient_of(fn):
    return lambda x, *rest: with_gradient(lambda x: tf.reduce_sum(fn(x, *rest) ** 2), x)


def by_rows(x, count):
    state = x[0]
    for t in tf.range(count):
        state = tf.tanh(state * x[t % 3 - 3] + tf.gather(x, t // 2))
    return state


@pytest.mark.parametrize("open_sizes", [False, True])
def test_the_gradient_of_reads_at_computed_places_takes_any_count(in_one_program, open_sizes):
    def fn(x, count):
        return by_rows(tf.reshape(x, [-1, 4]), count)

    in_one_program(
        gradient_of(fn), *[(normal(6, 4), np.int32(count)) for count in (5, 9, 1, 12)], open_sizes=open_sizes
    )


def test_slices_at_computed_places_are_read(in_one_program):
    def fn(x):
        table = x[:5]
        for t in tf.range(4):
            table = tf.tensor_scatter_nd_update(table, [[t + 1]], [table[t] + tf.slice(x, [t, 0], [3, -1])[2]])
            table += table[:, t - 1][:, None] * 0.5
        return table

    in_one_program(fn, (normal(6, 4),), (normal(6, 4, seed=1),))


@pytest.mark.parametrize("scan", [tf.scan, lambda f, x: tf.map_fn(lambda row: f(row, row), x), tf.foldr])
def test_the_gradient_of_a_scan_takes_any_shape(in_one_program, scan):
    fn = gradient_of(lambda x: scan(lambda a, b: tf.sin(a) + 0.5 * b, tf.reshape(x, [-1, 3])))
    in_one_program(fn, *[(normal(rows, 3),) for rows in (4, 9, 2)], open_sizes=True)


def windows(x):
    total = x[:2]
    for t in tf.range(3):
        total = tf.sin(total) * x[t : t + 2] + x[2 * t : 2 * (t + 1)] - tf.slice(x, [t, 1], [2, 1])
    return total


def branch_in_a_loop(x):
    y = x[0]
    for t in tf.range(6):
        y = tf.tanh(y * x[t]) if y[0] > x[t, 1] else tf.exp(-y * y) + x[t]
    return y


def loop_in_a_loop(x):
    return tf.scan(lambda a, row: tf.scan(lambda b, c: tf.sin(b * c) + a[0], row, 0.5) * a, x)


def loop_in_a_branch_in_a_loop(x):
    def step(a, row):
        return tf.cond(row[0] > 0, lambda: tf.foldl(lambda b, c: tf.cos(b * c), row, a), lambda: a * row)

    return tf.scan(step, x)


def gathered_list(x):
    rows = tf.TensorArray(tf.float32, 6, element_shape=[4]).scatter([5, 0, 2, 1, 3, 4], x * x)
    return tf.foldl(lambda a, b: tf.sin(a) * b, rows.gather([4, 1, 0]))


@pytest.mark.parametrize("fn", [windows, branch_in_a_loop, loop_in_a_loop, loop_in_a_branch_in_a_loop, gathered_list])
def test_gradients_through_windows_branches_and_inner_loops(in_one_program, fn):
    in_one_program(gradient_of(fn), *[(normal(6, 4, seed=seed),) for seed in range(3)])


@pytest.mark.parametrize("first", [-3, 0, 3])
def test_a_window_that_leaves_its_tensor_is_cut_as_in_tensorflow(first):
    def fn(x, first):
        step = lambda i, total: (i + 1, total + tf.reduce_sum(x[i : i + 3]))  # noqa: E731
        return tf.while_loop(lambda i, _: i < first + 4, step, (first, 0))[1]

    arguments = np.arange(7, dtype=np.int32), np.int32(first)
    expected = outcome_of(fresh(fn, *arguments), *arguments)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcome_of(fresh(fn, *arguments), *arguments) == expected
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_recurrent_cell_multiplies_for_all_steps_at_once(in_one_program, tmp_path, batch, open_sizes):
    w, u = tf.Variable(normal(20, 24) / 4), tf.Variable(normal(24, 24) / 4)

    def fn(x):
        x = tf.reshape(x, [-1, batch, 20])
        states = tf.scan(lambda h, row: tf.tanh((row * 0.5) @ w + h @ u), x, tf.ones([batch, 24]))
        return tf.gradients(tf.reduce_sum(states**2), [w, u, x])

    in_one_program(fn, *[(normal(9, batch, 20, seed=seed),) for seed in range(2)], open_sizes=open_sizes)
    graphs = "".join(stages_of(tmp_path, "optimize-loops"))
    # One product has a row of 24 for each step, and one sums a [20, 24] over all steps.
    assert re.search(r"reduce add \[i0 < (9|s\d.*), .*24\] \[i\d < 20\]", graphs)
    assert re.search(r"reduce add \[i0 < 20, i1 < 24\] \[i2 < (9|27|.*s\d)", graphs)


def test_a_weight_that_each_iteration_saves_is_kept_once(in_one_program):
    weight = tf.Variable(normal(512, 512) / 20)

    def fn(x):  # Small steps keep the gradient near 1, and its rounding small.
        return tf.while_loop(lambda _: True, lambda y: [y + tf.tanh(y @ weight) / 4096], [x], maximum_iterations=1100)[
            0
        ]

    in_one_program(gradient_of(fn), (normal(2, 512),))  # 1,100 copies would pass the limit.


@pytest.mark.parametrize("place", [-7, -6, 5, 6, 2**31 - 1])
def test_a_computed_place_out_of_range_gives_tensorflows_error(place):
    def fn(x, place):
        def step(i, total):
            return i + 1, total + x[tf.where(i == 2, place, i)]

        return tf.while_loop(lambda i, _: i < 4, step, (0, x[0]))[1]

    arguments = np.arange(12).reshape(6, 2), np.int32(place)
    expected = outcome_of(fresh(fn, *arguments), *arguments)
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcome_of(fresh(fn, *arguments), *arguments) == expected
    assert grown.compiled_runs == (-6 <= place < 6)


def test_a_loop_beside_a_growing_list_is_still_native():
    def fn(x):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x).write(1, x + 1)
        y = tf.while_loop(lambda i, _: i < 50, lambda i, y: (i + 1, tf.cos(y)), (0, rows.stack()))[1]
        return rows.write(2, y[1]).stack()

    assert xlalite.verify(fn, normal(3))
    (cluster,) = xlalite.explain(fn, normal(3)).clusters
    assert sum("iterations" in kernel.description for kernel in cluster.kernels) == 1


def forward_substitution(a):
    x = tf.zeros([a.shape[0]])
    for i in tf.range(a.shape[0]):
        x = tf.tensor_scatter_nd_update(x, [[i]], [tf.tanh(a[i, i] - tf.reduce_sum(a[i, :i] * x[:i]))])
    return x


def attention_to_the_prefix(a):
    rows = tf.TensorArray(tf.float32, a.shape[0], element_shape=a.shape[1:])
    for i in tf.range(a.shape[0]):
        rows = rows.write(i, (tf.nn.softmax(a[None, i] @ tf.transpose(a[: i + 1]) * 0.1) @ a[: i + 1])[0])
    return rows.stack()


def shrinking_corner(a):
    total = 0.0
    for i in tf.range(a.shape[0] - 1, -1, -1):
        corner = a[i + 1 :, i + 1 :]
        total += tf.reduce_sum(tf.sin(corner)) / tf.cast(tf.size(corner) + 1, tf.float32)
    return total


def outgrows_its_buffers(a):
    total = a[0]
    for i in tf.range(0, 40_000, 900):
        ramp = tf.cumsum(tf.cast(tf.range(i) % 3, tf.float32))
        total = tf.sin(total) + tf.reduce_sum(tf.reverse(ramp, [0]) - ramp) * 1e-9 + tf.reduce_sum(ramp[-1:]) * 1e-4
    return total


def inner_loop_on_a_prefix(a):
    total = 0.0
    for i in tf.range(1, a.shape[0]):
        part = a[0, :i]
        for _ in tf.range(3):
            part = tf.tanh(part + tf.reduce_mean(part))
        total += tf.cond(total > 3.0, lambda: -tf.reduce_max(part), lambda: tf.reduce_sum(part))  # noqa: B023
    return total


@pytest.mark.parametrize(
    "fn",
    [forward_substitution, attention_to_the_prefix, shrinking_corner, outgrows_its_buffers, inner_loop_on_a_prefix],
)
def test_sizes_that_follow_from_a_counter_are_set_in_native_code(fn, tmp_path, monkeypatch):
    monkeypatch.setenv("TF_DUMP_GRAPH_PREFIX", str(tmp_path))
    calls = [normal(37, 37, seed=seed) for seed in range(2)]
    plain, ours = (tf.function(lambda a: fn(a)) for _ in range(2))
    expected = [plain(a) for a in calls]
    with counting(**COMPILE_EVERYTHING, clustering_debug=True) as grown:
        assert_same([ours(a) for a in calls], expected, 1e-4)
    assert (grown.compiled_runs, grown.fallback_runs) == (2, 0)
    programs = stages_of(tmp_path, "lower")
    assert ["set [" in program and "while " in program for program in programs] == [True]


def padded_rows(total, x):
    for t in tf.range(3):
        total += tf.pad(x[t : t + 2], [[t, tf.shape(x)[0] - 2 - t], [0, 0]])
    return total


def one_padded_row(_, x):
    padded = x
    for t in tf.range(3):
        padded = tf.reshape(tf.pad(x[t : t + 2], [[t, tf.shape(x)[0] - 2 - t], [0, 0]]), x.shape)
    return padded


def gradient_of_windows(upstream, x):
    return tf.gradients(windows(x), x, upstream[:2])[0]


def gradient_of_a_scan(upstream, x):
    return tf.gradients(tf.scan(lambda a, b: a * 0.5 + b, x), x, upstream)[0]


def gradient_of_a_map(upstream, x):
    return tf.gradients(tf.map_fn(lambda row: row * 2, x), x, upstream)[0]


@pytest.mark.parametrize("rows", [6, 5000])
@pytest.mark.parametrize(
    "fn", [padded_rows, one_padded_row, gradient_of_windows, gradient_of_a_scan, gradient_of_a_map]
)
def test_a_zero_in_a_loops_total_has_tensorflows_sign(fn, rows):
    zeros = np.full((rows, 4), -0.0, np.float32)
    expected = tf.function(fn)(zeros, zeros)
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = tf.function(fn)(zeros, zeros)
    assert_same(np.signbit(actual), np.signbit(expected))
    assert grown.compiled_runs == 1


def test_rows_are_added_to_a_total_that_is_an_argument(in_one_program, tmp_path):
    in_one_program(padded_rows, (normal(6, 4), normal(6, 4, seed=1)))
    assert "scatter add" in stages_of(tmp_path, "lower")[0]


@pytest.mark.parametrize(("loop", "more"), [(windows, ()), (by_rows, (np.int32(5),))])
def test_the_gradient_of_reads_is_added_row_by_row_to_a_large_total(in_one_program, tmp_path, loop, more):
    in_one_program(gradient_of(loop), (normal(5000, 4), *more))
    assert "scatter add" in stages_of(tmp_path, "lower")[0]


@pytest.mark.parametrize("count", [0, 1, 7])
@pytest.mark.parametrize("open_sizes", [False, True])
def test_a_force_that_the_next_iteration_needs_again_is_computed_once(in_one_program, tmp_path, count, open_sizes):
    def force(q):
        return -tf.tanh(q - tf.reduce_mean(q, -1, keepdims=True))

    def fn(q, p, steps):
        for _ in tf.range(steps):
            p += 0.1 * force(q)
            q += 0.2 * p
            p += 0.1 * force(q)
        return q, p

    in_one_program(fn, (normal(3, 40), normal(3, 40, seed=1), np.int32(count)), open_sizes=open_sizes)
    (program,) = stages_of(tmp_path, "optimize-loops")
    assert program.partition("while ")[2].count("tanh") == 1


@pytest.mark.parametrize(
    ("count", "place", "is_left_unset"),
    [(6, lambda i: i, True), (5, lambda i: i, False), (6, lambda i: i // 2, False), (5, lambda i: i + 1, False)],
)
def test_a_list_starts_as_zeros_unless_the_loop_writes_all_of_it(in_one_program, tmp_path, count, place, is_left_unset):
    def fn(x):
        rows = tf.TensorArray(tf.float32, 6, element_shape=[50])
        rows = tf.while_loop(lambda i, _: i < count, lambda i, r: (i + 1, r.write(place(i), tf.sin(x[i]))), (0, rows))[
            1
        ]
        return rows.stack()

    in_one_program(fn, (normal(6, 50),))
    assert len(stages_of(tmp_path, "optimize-loops")) == is_left_unset
