"""Loads that a long-running process meets, each in a process of its own, with and without xlalite.

Each checks its answers. It prints the longest call after the first, and the process's peak memory.
"""

import concurrent.futures
import gc
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Timed = Callable[..., Any]


def many_shapes(tf: Any, timed: Timed) -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal((64, 64), np.float32) / 8
    function = tf.function(lambda x: tf.nn.softmax(tf.tanh(x @ weights) + x), [tf.TensorSpec([None, None, 64])])
    function(tf.zeros([1, 1, 64]))
    for number in random.permutation(1000):
        x = random.standard_normal((1 + number % 25, 10 + 13 * (number // 25), 64), np.float32)
        expected = np.exp(np.tanh(x[-1] @ weights) + x[-1])
        np.testing.assert_allclose(timed(function, tf.constant(x))[-1], expected / expected.sum(1)[:, None], 1e-4)


def shared_variables(tf: Any, timed: Timed) -> None:
    totals = [tf.Variable(tf.zeros(shape)) for shape in ([], [100], [256, 256])]

    def add(x: Any) -> None:
        for total in totals:
            total.assign_add(tf.fill(total.shape, x * x - x))

    two = tf.constant(2.0)
    function = tf.function(add).get_concrete_function(two)
    function(two)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: timed(function, two), range(15_999)))
    np.testing.assert_array_equal([np.unique(total) for total in totals], 32_000)


def many_functions(tf: Any, timed: Timed) -> None:
    import xlalite

    x = tf.ones([64, 256])

    def make_and_drop(number: int) -> None:
        weights = tf.Variable(tf.fill([256, 256 + number], 1 / 256))
        function = tf.function(lambda x: tf.nn.relu(x @ weights - 0.5) * 2 + number, autograph=False)
        concrete = function.get_concrete_function(x)
        for _ in range(5):
            np.testing.assert_allclose(timed(concrete, x), number + 1, 1e-5)
            xlalite.wait_for_compiles()

    for number in range(500):
        make_and_drop(number)
        if number % 50 == 0:
            gc.collect()


LOADS = {load.__name__: load for load in (many_shapes, shared_variables, many_functions)}


def measure(name: str, is_on: bool) -> str:
    import xlalite

    import tensorflow as tf

    if is_on:
        xlalite.enable()
    seconds = []

    def timed(function: Callable[..., Any], *args: Any) -> Any:
        start = time.perf_counter()
        result = function(*args)
        seconds.append(time.perf_counter() - start)
        return result

    gc.freeze()  # Python's full collections would otherwise be the longest calls.
    LOADS[name](tf, timed)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    totals = xlalite.stats()
    times = f"{1e3 * np.median(seconds):10.2f}{1e3 * max(seconds):10.1f}"
    return f"{name:18}{'xlalite' if is_on else 'tf':9}{times}{peak:9.0f}{totals.compiles:10}{totals.compiled_runs:15}"


def main() -> None:
    print(f"{'':27}{'median ms':>10}{'longest':>10}{'peak MB':>9}{'compiles':>10}{'compiled runs':>15}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in sys.argv[1:] or LOADS:
            for is_on in (False, True):
                print(pool.apply(measure, (name, is_on)), flush=True)


if __name__ == "__main__":
    main()
