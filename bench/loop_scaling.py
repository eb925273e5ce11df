"""Times the loops of loop_workloads.py against XLA, at their own number of steps and at ten times that.

Plain TensorFlow would take minutes for these sizes, so the results are compared with XLA's.
"""

import inspect
import statistics
import time
from collections.abc import Callable
from typing import Any

import loop_workloads
import numpy as np
import xlalite

import tensorflow as tf


def timed(fn: Callable[..., Any], arguments: list[tf.Tensor], with_xla: bool) -> tuple[float, Any]:
    """The median milliseconds of a call, and its results."""
    function = tf.function(lambda *tensors: fn(*tensors), jit_compile=with_xla)
    results = function(*arguments)
    seconds: list[float] = []
    while len(seconds) < 3 or sum(seconds) < 0.5:
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds), results


def main() -> None:
    xlalite.enable(enable_lazy_compilation=False)
    print(f"{'':24}{'XLA ms':>10}{'xlalite ms':>12}{'ahead':>8}{'at 10x steps':>14}")
    for name, (_, build) in loop_workloads.WORKLOADS.items():
        steps = inspect.signature(build).parameters["steps"].default
        runs = []
        for factor, with_xla in (1, True), (1, False), (10, False):
            np.random.seed(0)
            fn, (arguments,) = build(steps * factor)
            runs.append(timed(fn, [tf.constant(argument) for argument in arguments], with_xla))
        (theirs, expected), (ours, actual), (longer, _) = runs
        for a, e in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
            np.testing.assert_allclose(a, e, rtol=1e-3, atol=1e-3 * np.abs(e).max())
        print(f"{name:24}{theirs:10.2f}{ours:12.2f}{theirs / ours:7.2f}x{longer / ours:13.1f}x", flush=True)


if __name__ == "__main__":
    main()
