"""Compares scenarios with plain TensorFlow. It has a process of its own, so that a crash or a hang is a finding too."""

import contextlib
import multiprocessing.connection
import os
import sys
import tempfile

import numpy as np
import xlalite
from random_graphs import without_grappler
from tensorflow.python.framework import config

import tensorflow as tf

from .callers import SIZES, NoExport, Run


def difference(actual, expected):
    for (name, ours), (_, theirs) in zip(actual.history, expected.history, strict=False):
        if isinstance(ours, str) or isinstance(theirs, str):
            ours, theirs = (seen if isinstance(seen, str) else "no error" for seen in (ours, theirs))
            if ours != theirs:
                return f"{name} gives {ours}, and TensorFlow {theirs}"
            continue
        for place, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            if a.shape != b.shape or not np.array_equal(a, b, equal_nan=True):
                return f"value {place} of {name} differs: {a.shape} {a.ravel()[:8]}, not {b.shape} {b.ravel()[:8]}"
    return None


@contextlib.contextmanager
def catching_warnings(warnings):
    """They come from C++, so the file descriptor itself is redirected."""
    with tempfile.TemporaryFile("w+") as file, open(os.dup(2)) as original:
        os.dup2(file.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
            file.seek(0)
            warnings += [line.strip() for line in file if line.startswith("xlalite: ")]


def run_with_xlalite(scenario):
    flags = scenario.flags
    with tempfile.TemporaryDirectory() as folder:
        xlalite.enable(
            auto_jit=flags.level,
            **({"min_cluster_size": flags.min_cluster_size} if flags.min_cluster_size else {}),
            enable_lazy_compilation=flags.is_lazy,
            persistent_cache_directory=folder if flags.has_warm_cache else "",
        )
        try:
            if flags.has_warm_cache:  # By a process that met these sizes in another order.
                Run(scenario, SIZES | {"usual": SIZES["other"], "other": SIZES["usual"]})
            return Run(scenario)
        finally:
            xlalite.disable()


def check(scenario):
    """Returns what is wrong or None, the calls, and how many of them ran compiled code."""
    (config.enable_op_determinism if scenario.flags.is_deterministic else config.disable_op_determinism)()
    tf.random.set_seed(1)
    try:
        expected = Run(scenario, is_plain=True)
    except (ValueError, TypeError, LookupError, tf.errors.OpError):  # TensorFlow cannot build it.
        return None, 0, 0
    warnings = []  # Each says that TensorFlow had to run what should have been compiled.
    try:
        with catching_warnings(warnings):
            actual = run_with_xlalite(scenario)
    except NoExport:
        return None, 0, 0
    except tf.errors.OpError as error:
        return f"it fails outside its calls: {error.message[:300]}", 0, 0
    finding = difference(actual, expected)
    if finding:  # Grappler sometimes gets the sizes in a loop wrong once that is taken apart: see docs/numbers.md.
        with without_grappler():
            finding = difference(actual, Run(scenario, is_plain=True)) and finding
    return finding or next(iter(warnings), None), actual.calls, actual.compiled_calls


def serve(connection):
    # With more threads than cores, iterations and calls overlap on any machine.
    tf.config.threading.set_inter_op_parallelism_threads(8)
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    tf.get_logger().setLevel("ERROR")
    connection.send("ready")
    while True:
        connection.send(check(connection.recv()))


if __name__ == "__main__":
    serve(multiprocessing.connection.Connection(int(sys.argv[1])))
