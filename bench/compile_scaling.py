"""Measures how the compiler's time and memory grow with a graph. Ten times the size may take 15 times as much.

Each graph is compiled in a process of its own: for the sizes of its first call, and then for open sizes. The time is
the compile thread's processor time for that one program. The memory is all that the thread has touched so far.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xlalite

import tensorflow as tf

MOST_GROWTH = 15


def floats(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


# Each gives a function of `size` steps, and its arguments for a number of rows. Steps have constants of their own,
# since equal kernels compile only once.
Case = tuple[Callable[..., Any], list[Any]]


def chain(size: int, rows: int) -> Case:
    def function(x: Any) -> Any:
        for step in range(size):
            x = tf.tanh(x + step / size)
        return x

    return function, [floats(rows, 16)]


def wide_concat(size: int, rows: int) -> Case:
    widths = np.random.default_rng(0).integers(1, 8, size)
    return lambda *columns: tf.tanh(tf.concat(columns, 1)), [floats(rows, width) for width in widths]


def ladder_of_diamonds(size: int, rows: int) -> Case:
    def function(x: Any) -> Any:
        for step in range(size):
            x = tf.tanh(x) * (0.5 * step / size) + tf.sigmoid(x)
        return x

    return function, [floats(rows, 16)]


def gathers_of_gathers(size: int, rows: int) -> Case:
    def function(parent: Any) -> Any:
        for _ in range(size):
            parent = tf.gather(parent, parent)
        return parent

    return function, [np.random.default_rng(rows).permutation(rows).astype(np.int32)]


def sizes_from_sizes(size: int, rows: int) -> Case:
    def function(x: Any) -> Any:
        for _ in range(size):
            n = tf.shape(x)[0]
            x = tf.tanh(x[: n - n // 1000]) + 0.1
        return x

    return function, [floats(100 * rows)]


def many_outputs(size: int, rows: int) -> Case:
    def function(x: Any) -> Any:
        shared = tf.sigmoid(x)
        return [tf.tanh(shared + step / size) for step in range(size)]

    return function, [floats(rows, 16)]


GRAPHS = {
    make.__name__: make
    for make in (chain, wide_concat, ladder_of_diamonds, gathers_of_gathers, sizes_from_sizes, many_outputs)
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def spent_by_compile_thread() -> Cost:
    (task,) = (t for t in Path("/proc/self/task").iterdir() if (t / "comm").read_text().strip() == "xlalite-compile")
    nanoseconds = int((task / "schedstat").read_text().split()[0])
    page_faults = int((task / "stat").read_text().split()[9])
    return Cost(nanoseconds / 1e9, page_faults * os.sysconf("SC_PAGESIZE") / 2**20)


def measure(name: str, size: int) -> list[Cost]:
    """For fixed sizes, and for open ones."""
    xlalite.enable(auto_jit=2, min_cluster_size=1, enable_lazy_compilation=False)
    function, example = GRAPHS[name](size, 1)
    signature = [tf.TensorSpec([None] * a.ndim, a.dtype) for a in example]
    traced = tf.function(function, input_signature=signature, autograph=False)
    costs: list[Cost] = []
    for programs, rows in enumerate((50, 40), 1):
        arguments = GRAPHS[name](size, rows)[1]
        results = traced(*arguments)
        stats = xlalite.stats()
        assert (stats.compiles, stats.compiled_runs, stats.fallback_runs) == (programs, programs, 0), stats
        assert (stats.clusters, stats.ops_left) == (1, 0), stats
        np.testing.assert_allclose(results, function(*map(tf.constant, arguments)), rtol=1e-4, atol=1e-4)
        seconds, megabytes = spent_by_compile_thread()
        costs.append(Cost(seconds - sum(cost.seconds for cost in costs), megabytes))
    return costs


def measure_in_child(name: str, size: int) -> list[Cost]:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(measure, (name, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=list(GRAPHS), help=", ".join(GRAPHS))
    parser.add_argument("--sizes", default="100,300", help="each is compared with ten times as much")
    options = parser.parse_args()
    print("| Graph | Steps | Sizes | Seconds | Growth | MiB | Growth |\n|---|---|---|---|---|---|---|")
    worst = 0.0
    for name in options.graphs:
        for size in map(int, options.sizes.split(",")):
            pairs = zip(measure_in_child(name, size), measure_in_child(name, 10 * size), strict=True)
            for sizes, (small, large) in zip(("fixed", "open"), pairs, strict=True):
                time, memory = large.seconds / small.seconds, large.megabytes / small.megabytes
                worst = max(worst, time, memory)
                print(
                    f"| {name} | {size} to {10 * size} | {sizes} "
                    f"| {small.seconds:.2f} to {large.seconds:.2f} | {time:.1f}x "
                    f"| {small.megabytes:.0f} to {large.megabytes:.0f} | {memory:.1f}x |",
                    flush=True,
                )
    sys.exit(int(worst > MOST_GROWTH))


if __name__ == "__main__":
    main()
