"""Times a GELU, a residual sum and a layer norm, with and without xlalite."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import xlalite

import tensorflow as tf


def block(x: Any, residual: Any, gain: Any) -> Any:
    y = tf.nn.gelu(x, approximate=True) + residual
    mean, variance = tf.nn.moments(y, [-1], keepdims=True)
    return (y - mean) * tf.math.rsqrt(variance + 1e-5) * gain


def milliseconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(50):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    inputs = [tf.random.normal(shape, seed=1) for shape in ([4096, 768], [4096, 768], [768])]
    plain = tf.function(block)
    expected = plain(*inputs)

    xlalite.enable()  # For the graphs that are first run from here on.
    fused = tf.function(block)
    fused(*inputs)  # TensorFlow runs this call, while the code compiles in the background.
    xlalite.wait_for_compiles()

    before, after = milliseconds(lambda: plain(*inputs)), milliseconds(lambda: fused(*inputs))
    print(f"TensorFlow   {before:6.2f} ms")
    print(f"with xlalite {after:6.2f} ms ({before / after:.1f}x)")
    print(f"largest difference {np.abs(fused(*inputs) - expected).max():.1e}")
    print(xlalite.stats())


if __name__ == "__main__":
    main()
