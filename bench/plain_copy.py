"""Prints the bytes that each workload must read and write, and the time of a plain copy that moves as many.

plain_copy.py gelu_layernorm nbody
"""

import concurrent.futures
import importlib
import os
import statistics
import sys
import time

import numpy as np

import tensorflow as tf

COPIES_IN_A_ROUND = 50  # So that waking the threads does not count.


def copy_seconds(moved: int) -> float:
    cores = len(os.sched_getaffinity(0))
    pairs = [np.ones((2, moved // 2 // cores), np.uint8) for _ in range(cores)]

    def copy_own(core: int) -> None:
        for _ in range(COPIES_IN_A_ROUND):
            np.copyto(pairs[core][0], pairs[core][1])

    times = []
    with concurrent.futures.ThreadPoolExecutor(cores) as threads:
        for _ in range(11):
            start = time.perf_counter()
            list(threads.map(copy_own, range(cores)))
            times.append((time.perf_counter() - start) / COPIES_IN_A_ROUND)
    return statistics.median(times)


def main() -> None:
    workloads = importlib.import_module("workloads").WORKLOADS
    for name in sys.argv[1:]:
        fn, (inputs, *_) = workloads[name][1]()
        outputs = tf.nest.flatten(fn(*map(tf.constant, inputs)))
        moved = sum(np.asarray(tensor).nbytes for tensor in [*inputs, *outputs])
        print(f"{name:20}{moved / 1e6:8.2f} MB{1e3 * copy_seconds(moved):8.3f} ms")


if __name__ == "__main__":
    main()
