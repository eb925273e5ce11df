"""Times small programs that give a compiler little to gain, with and without xlalite, under one caller and eight.

small_programs.py [NAME...]
"""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import xlalite

import tensorflow as tf

ROUNDS = 61
ROUND_SECONDS = 0.01


def normal(*shape: int) -> tf.Tensor:
    return tf.constant(np.random.default_rng(0).standard_normal(shape), tf.float32)


def programs() -> dict[str, tuple[Any, ...]]:
    counter, mean, table = tf.Variable(0), tf.Variable(tf.zeros(8)), tf.Variable(normal(5000, 16))
    scalars = [tf.Variable(1.0) for _ in range(40)]
    dense = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(2)])
    accuracy = keras.metrics.SparseCategoricalAccuracy()
    ids, words = tf.constant([3, 1, 4, 1]), tf.constant(["a b", "c", "d e f"])

    def between_kernels(x: tf.Tensor) -> tf.Tensor:
        for _ in range(6):
            x = tf.linalg.expm(tf.tanh(x) * 0.1 + 0.01) - 1
        return x

    def count_down(n: tf.Tensor) -> tf.Tensor:
        return tf.while_loop(lambda i: i > 0, lambda i: (i - 1,), (n,))

    def two_branches(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tf.sort(a * 2 + 1), tf.math.cumsum(b * 3 - 1)

    return {
        "one_addition": (lambda x: x + 1, normal(8)),
        "scalar_chain": (lambda x: ((x + 1) * x - 2) / (x * x + 3), normal()),
        "views": (lambda x: tf.reshape(tf.expand_dims(x, 0), [-1])[:100000] + 0.5, normal(512, 512)),
        "large_slice": (lambda x, y: (x[1:], (y * 2 + 1) * y - 3 * y), normal(1024, 1024), normal(4)),
        "many_results": (lambda x: [x * (i + 2.0) for i in range(30)], normal(4)),
        "many_arguments": (lambda *x: tf.add_n(x) * 2 + 1, *(normal(2) for _ in range(40))),
        "counter": (lambda x: counter.assign_add(x) * 2 + 1, tf.constant(1)),
        "moving_average": (lambda x: mean.assign(0.9 * mean + 0.1 * x), normal(8)),
        "many_variables": (lambda x: x * tf.add_n(scalars), normal(2)),
        "lookup": (lambda i: tf.reduce_sum(tf.gather(table, i), 0) * 0.25 + 1, ids),
        "tiny_model": (dense, normal(1, 4)),
        "metric": (accuracy, ids, normal(4, 5)),
        "branch": (lambda x: tf.cond(x[0] > 0, lambda: x + 1, lambda: x - 1), normal(4)),
        "empty_loop": (count_down, tf.constant(0)),
        "random": (lambda x: x + tf.random.normal([4]) * tf.random.uniform([]) * 0.5, normal(4)),
        "strings": (lambda s: (tf.strings.length(tf.strings.upper(s)) * 2 + 1) % 5 - 1, words),
        "mask": (lambda x: tf.boolean_mask(x, x * 2 > 1) * 3 + 1, normal(16)),
        "unique": (lambda i: tf.unique(i * 2 + 1).y * 3 - 1, ids),
        "between_kernels": (between_kernels, normal(16, 16)),
        "two_branches": (two_branches, normal(20000), normal(200000)),
        "special_function": (lambda x: tf.math.lgamma(tf.abs(x) + 1) * 2 + x, normal(20000)),
        "transpose": (lambda x: tf.transpose(x * 2, [2, 0, 1]) + 1, normal(40, 50, 3)),
    }


def seconds_for(call: Callable[[], object], repeats: int, pool: ThreadPoolExecutor, callers: int) -> float:
    def work(_: int) -> None:
        for _ in range(repeats):
            call()

    start = time.perf_counter()
    list(pool.map(work, range(callers)))
    return time.perf_counter() - start


def warmed(function: Callable[..., object], arguments: list[Any], is_on: bool) -> Callable[[], object]:
    xlalite.enable() if is_on else xlalite.disable()
    traced = tf.function(lambda *own: function(*own)).get_concrete_function(*arguments)
    for _ in range(50):
        traced(*arguments)
        xlalite.wait_for_compiles()
    return lambda: traced(*arguments)


def main(names: list[str]) -> None:
    print(f"{'':18}{'TensorFlow µs':>14}{'1 caller':>10}{'8 callers':>11}{'clusters':>10}")
    for name, (function, *arguments) in programs().items():
        if names and name not in names:
            continue
        clusters = xlalite.stats().clusters
        plain, ours = (warmed(function, arguments, is_on) for is_on in (False, True))
        with ThreadPoolExecutor(8) as pool:
            one_call = seconds_for(plain, 20, pool, 1) / 20
            line = f"{name:18}{1e6 * one_call:14.0f}"
            for callers in (1, 8):
                run = max(round(ROUND_SECONDS / one_call / callers), 4), pool, callers
                speeds = [seconds_for(plain, *run) / seconds_for(ours, *run) for _ in range(ROUNDS)]
                line += f"{statistics.median(speeds):9.2f}x "
        print(f"{line}{xlalite.stats().clusters - clusters:9}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
