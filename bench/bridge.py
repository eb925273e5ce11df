"""Times the bridge inside TensorFlow, on graphs of 2,000 and of 20,000 ops."""

import json
import random
import statistics
from collections.abc import Callable
from typing import Any

import xlalite
from xlalite._core import plugin

import tensorflow as tf


def chain(x: Any, ops: int) -> Any:
    """One cluster."""
    y = x
    for _ in range(ops // 2):
        y = tf.tanh(y) * x
    return y


def layers(x: Any, ops: int) -> Any:
    """Many clusters, with residual edges around the ops that stay outside."""
    for _ in range(ops // 5):
        x = tf.tanh(x + tf.exp(x @ x)) * x
    return x


def tangle(x: Any, ops: int) -> Any:
    """Edges of any length, most of which cannot be joined."""
    choose = random.Random(0)
    values = [x]
    for _ in range(ops):
        op = tf.matmul if choose.random() < 0.1 else choose.choice([tf.maximum, tf.subtract, tf.atan2])
        values.append(op(values[-1], choose.choice(values)))
    return values[-1]


def conditions(x: Any, ops: int) -> Any:
    for _ in range(ops // 12):
        x = tf.cond(x[0, 0] > 0, lambda x=x: tf.tanh(tf.exp(x) * x) - x, lambda x=x: tf.sin(x) * x)
    return x


def measure(build: Callable[[Any, int], Any], ops: int) -> tuple[int, float]:
    """The ops that the bridge saw, and its median time. TensorFlow builds a graph anew for each caller."""
    x = tf.ones([2, 2])
    traced = tf.function(lambda x: build(x, ops), autograph=False).get_concrete_function(x)
    times = []
    for _ in range(5):
        caller = tf.function(lambda x: traced(x), autograph=False).get_concrete_function(x)
        before = xlalite.stats()
        plugin.library().xlalite_begin_timing()
        caller(x)
        times.append(json.loads(plugin.library().xlalite_end_timing())["xlalite bridge"])
    after = xlalite.stats()
    return after.ops_clustered + after.ops_left - before.ops_clustered - before.ops_left, statistics.median(times)


def main() -> None:
    xlalite.enable(always_defer_compilation=True)
    # Grappler takes minutes on graphs of this size, and would change it.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    for build in (chain, layers, tangle, conditions):
        (few, short), (many, long) = measure(build, 2000), measure(build, 20_000)
        print(
            f"{build.__name__:12}{few} ops: {short:.3f} s   {many} ops: {long:.3f} s   {long / short:.1f}x", flush=True
        )


if __name__ == "__main__":
    main()
