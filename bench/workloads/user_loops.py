"""Loops as users write them. Each takes its number of steps from its inputs."""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorflow as tf

from .common import normal, with_gradient, workload

Built = tuple[Callable[..., Any], list[tuple[np.ndarray, ...]]]


@workload("user_loops")
def edit_distance(steps: int = 2000) -> Built:
    """Dynamic programming over a table, one cell at a time."""

    def fn(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        table = tf.range(len(a) + 1)[:, None] + tf.range(len(b) + 1)
        for i in tf.range(len(a)):
            for j in tf.range(len(b)):
                changed = table[i, j] + tf.cast((a[i] > 0) != (b[j] > 0), tf.int32)
                best = tf.minimum(changed, tf.minimum(table[i, j + 1], table[i + 1, j]) + 1)
                table = tf.tensor_scatter_nd_update(table, [[i + 1, j + 1]], [best])
        return table

    return fn, [(normal(steps), normal(50))]


@workload("user_loops")
def viterbi(steps: int = 10000) -> Built:
    """A sequence decoder with back pointers."""

    def fn(scores: tf.Tensor, transitions: tf.Tensor) -> tf.Tensor:
        best, pointers = scores[0], tf.TensorArray(tf.int32, len(scores))
        for t in tf.range(1, len(scores)):
            paths = best[:, None] + transitions
            best = tf.reduce_max(paths, 0) + scores[t]
            pointers = pointers.write(t, tf.argmax(paths, 0, tf.int32))
        state, path = tf.argmax(best, 0, tf.int32), tf.TensorArray(tf.int32, len(scores))
        for t in tf.range(len(scores) - 1, -1, -1):
            path = path.write(t, state)
            state = pointers.read(t)[state]
        return path.stack()

    return fn, [(normal(steps, 16), normal(16, 16))]


@workload("user_loops")
def jacobi(steps: int = 20000) -> Built:
    """A solver that may stop early."""

    def fn(b: tf.Tensor) -> tf.Tensor:
        x = tf.zeros_like(b)
        for _ in tf.range(steps):
            neighbours = tf.pad(x[1:], [[0, 1]]) + tf.pad(x[:-1], [[1, 0]])
            change = (b + neighbours) / 2.001 - x
            if tf.reduce_max(tf.abs(change)) < 1e-9:
                break
            x += change
        return x

    return fn, [(normal(128),)]


@workload("user_loops")
def nested_scans(steps: int = 2000) -> Built:
    def fn(grid: tf.Tensor) -> tf.Tensor:
        def next_row(above: tf.Tensor, row: tf.Tensor) -> tf.Tensor:
            return tf.scan(lambda left, x: tf.tanh(0.5 * left + x), 0.4 * above + row)

        return tf.scan(next_row, grid)

    return fn, [(normal(steps, 30),)]


@workload("user_loops")
def nested_scans_gradient(steps: int = 2000) -> Built:
    scans, calls = nested_scans(steps)

    def fn(grid: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return with_gradient(lambda grid: tf.reduce_mean(scans(grid) ** 2), grid)

    return fn, calls


@workload("user_loops")
def advantages(steps: int = 20000) -> Built:
    """A scan of rewards, with the gradient for the values."""

    def fn(rewards: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        def loss_of(values: tf.Tensor) -> tf.Tensor:
            errors = rewards[:-1] + 0.99 * values[1:] - values[:-1]
            return tf.reduce_mean(tf.scan(lambda later, error: error + 0.94 * later, errors, reverse=True) ** 2)

        return with_gradient(loss_of, values)

    return fn, [(normal(steps, 8), normal(steps, 8))]
