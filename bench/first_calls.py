"""Prints the first call of each workload with and without xlalite, and how soon after it the code is ready.

It measures what compare.py calls `cold`, but takes the median over several new processes.

    first_calls.py [--workloads FILE_OR_FOLDER] [--processes N] [NAME_OR_GROUP...]
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compare
import keras
import xlalite

import tensorflow as tf

workloads: dict[str, tuple[str, Callable[[], Any]]] = {}  # The processes inherit them.


def first_call(name: str, is_on: bool) -> tuple[float, float]:
    if is_on:
        xlalite.enable()
    keras.utils.set_random_seed(0)
    function, calls = workloads[name][1]()
    signature = []
    for arrays in zip(*calls, strict=True):
        sizes = zip(*(array.shape for array in arrays), strict=True)
        signature.append(tf.TensorSpec([own[0] if len(set(own)) == 1 else None for own in sizes], arrays[0].dtype))
    traced = tf.function(function).get_concrete_function(*signature)
    calls = tf.nest.map_structure(tf.constant, calls)
    start = time.perf_counter()
    for arguments in calls:
        traced(*arguments)
    end = time.perf_counter()
    if is_on:
        xlalite.wait_for_compiles()
    return end - start, time.perf_counter() - end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workloads", default=Path(compare.__file__).with_name("workloads.py"))
    parser.add_argument("--processes", type=int, default=5)
    options = parser.parse_args()
    workloads.update(compare.load(options.workloads))
    print(f"{'':24}{'TensorFlow ms':>14}{'xlalite ms':>12}{'ratio':>8}{'ready after ms':>16}")
    ratios = []
    for name, (group, _) in workloads.items():
        if options.names and not {name, group} & set(options.names):
            continue
        # TensorFlow has started no thread yet, so a fork is as good as a new process.
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            runs = pool.starmap(first_call, [(name, False), (name, True)] * options.processes, 1)
        plain, ours = (1e3 * statistics.median(first for first, _ in runs[at::2]) for at in (0, 1))
        ready = 1e3 * statistics.median(seconds for _, seconds in runs[1::2])
        ratios.append(ours / plain)
        print(f"{name:24}{plain:14.0f}{ours:12.0f}{ratios[-1]:7.2f}x{ready:16.0f}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {max(ratios):.2f}x")


if __name__ == "__main__":
    main()
