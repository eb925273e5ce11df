"""Deep and wide graphs compile, and a compilation that passes its budget leaves the cluster with TensorFlow."""

import numpy as np
import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, counting, fresh, normal

import tensorflow as tf


def gathers_of_gathers(x):
    parent = tf.cast(tf.abs(x[:, 0]) * 100, tf.int32) % tf.shape(x)[0]
    for _ in range(60):
        parent = tf.gather(parent, parent)
    return tf.gather(x, parent)


def sizes_from_sizes(x):
    for _ in range(60):
        n = tf.shape(x)[0]
        x = tf.tanh(x[: n - n // 30]) + 0.1
    return x


def sizes_from_numbers(x):
    n, total = tf.shape(x)[0], 0.0
    for _ in range(30):
        n = n - n // 20
        total += x[n - 1]
    return total, n


def wide_concat(x):
    return tf.concat([x[k % 7 :] * (k // 7) for k in range(150)], 0)


def wide_stack(x):
    return tf.stack(tf.unstack(tf.reshape(x[:50], [150, 2]))[::-1], 1)


def reshapes_and_transposes(x):
    for k in range(60):
        x = tf.transpose(tf.reshape(x, [-1, 2 + k % 2]))
    return x


def pads_and_slices(x):
    for k in range(100):
        x = (
            tf.pad(x, [[1, 0], [0, 1]], constant_values=float(k))[:-1, 1:]
            if k % 9 == 0
            else tf.pad(x, [[0, 1], [0, 0]])
        )
    return x


DEEP_AND_WIDE = [
    gathers_of_gathers,
    sizes_from_sizes,
    sizes_from_numbers,
    wide_concat,
    wide_stack,
    reshapes_and_transposes,
    pads_and_slices,
]


@pytest.mark.parametrize("fn", DEEP_AND_WIDE)
def test_it_runs_compiled_at_fixed_and_at_open_sizes(fn):
    calls = [normal(rows, 6) for rows in (200, 170, 333)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(fn, input_signature=[tf.TensorSpec([None, 6])], autograph=False)
        results = [function(x) for x in calls]
    assert_all_compiled(grown)
    assert grown.compiles == 2
    assert_same(results, [fn(tf.constant(x)) for x in calls], 1e-5)


def test_a_concat_of_many_open_sizes_has_small_kernels_and_survives_the_disk_cache(tmp_path):
    def join(*pieces):
        return tf.concat(pieces, 0) * 2.0

    calls = [[normal(1 + (k + shift) % 5, seed=k) for k in range(130)] for shift in range(3)]
    for hits in (0, 2):
        with counting(**COMPILE_EVERYTHING, persistent_cache_directory=tmp_path) as grown:
            function = fresh(join, *calls[0], open_sizes=True)
            assert_same([function(*pieces) for pieces in calls], [2 * np.concatenate(pieces) for pieces in calls])
        assert_all_compiled(grown)
        assert (grown.compiles, grown.disk_hits) == (2 - hits, hits)
        del function


@pytest.mark.parametrize("flag", ["max_compile_seconds", "max_compile_megabytes"])
def test_past_its_budget_a_cluster_stays_with_tensorflow_and_is_not_tried_again(flag):
    def fn(x):
        return tf.tanh(x) * tf.exp(x) + 1.0

    with counting(auto_jit=2, **{flag: 0}) as grown:
        function = fresh(fn, normal(1), open_sizes=True)
        seconds = []
        for rows in range(1, 4):
            assert_same(function(normal(rows)), fn(normal(rows)), 1e-6)
            xlalite.wait_for_compiles()
            seconds.append(xlalite.stats().compile_seconds)
        (cluster,) = xlalite.explain(fn, normal(5)).clusters
    assert (grown.compiles, grown.compiled_runs) == (0, 0)
    assert len(set(seconds)) == 1
    assert "passed the budget" in cluster.hand_backs[0]
    assert flag in cluster.hand_backs[0]
