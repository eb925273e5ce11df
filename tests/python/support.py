"""What the tests share: counting what xlalite did, comparing with plain TensorFlow, and fresh processes."""

import collections
import concurrent.futures
import contextlib
import ctypes
import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import types
from pathlib import Path

import numpy as np
import xlalite
from xlalite._core import plugin

import tensorflow as tf

ROOT = Path(__file__).parents[2]
# Every supported op is clustered, and the first call runs compiled code.
COMPILE_EVERYTHING = {"auto_jit": 2, "min_cluster_size": 1, "enable_lazy_compilation": False}


@contextlib.contextmanager
def counting(**flags):
    """Enables xlalite. Afterwards the yielded object holds how much each of the stats grew."""
    grown = types.SimpleNamespace()
    xlalite.enable(**flags)
    before = dataclasses.asdict(xlalite.stats())
    try:
        yield grown
    finally:
        xlalite.disable()
        vars(grown).update({name: now - before[name] for name, now in dataclasses.asdict(xlalite.stats()).items()})


def switch_off():
    """After a test. The next one gets nothing of what this has left."""
    xlalite.enable()  # The latest flags outlast `disable`, for `xlalite.function`.
    xlalite.disable()
    tf.random.set_seed(None)
    xlalite.wait_for_compiles()
    plugin.library().xlalite_forget_graphs()


_clocks = []  # A thread may still be reading one that has been taken out.


@contextlib.contextmanager
def replaced_clock(seconds_per_reading, on_reading=lambda: None):
    """For each thread, time passes only as that thread reads xlalite's clock.

    `on_reading` runs on that thread. It may return seconds to add to this reading.
    """
    start, readings = time.monotonic_ns(), collections.Counter()

    def read():
        more = on_reading() or 0
        readings[threading.get_native_id()] += 1
        return start + round((readings[threading.get_native_id()] * seconds_per_reading + more) * 1e9)

    _clocks.append(ctypes.CFUNCTYPE(ctypes.c_int64)(read))
    plugin.library().xlalite_replace_clock(_clocks[-1])
    try:
        yield
    finally:
        plugin.library().xlalite_replace_clock(None)


def is_compiling_thread():
    return Path("/proc/thread-self/comm").read_text().strip() == "xlalite-compile"


@contextlib.contextmanager
def meanwhile(action, reading=40, then=lambda: None):
    """Another thread does `action` once a call has read the clock that often. A loop reads it at each look.

    When the action has ended, or is asleep on a lock, `then` runs and the call goes on. Yields a future with the
    action's result.
    """
    readings, outcome, workers = itertools.count(1), concurrent.futures.Future(), []

    def act():
        try:
            outcome.set_result(action())
        except BaseException as error:
            outcome.set_exception(error)

    def on_reading():
        if not is_compiling_thread() and next(readings) == reading:
            workers.append(threading.Thread(target=act))
            workers[0].start()
            wait_until_ended_or_asleep(workers[0])
            then()

    with replaced_clock(1e-3, on_reading):
        yield outcome
    workers[0].join()


def wait_until_ended_or_asleep(thread):
    """Asleep means that the process has had no thread to run but this one, many times in a row."""

    def is_running(task):
        try:
            return (task / "stat").read_text().rpartition(")")[2].split()[0] in "RD"
        except OSError:  # It has ended.
            return False

    quiet = 0
    while thread.is_alive() and quiet < 20:
        time.sleep(0.001)
        quiet = quiet + 1 if sum(map(is_running, Path("/proc/self/task").iterdir())) <= 1 else 0


def assert_all_compiled(grown):
    assert grown.compiled_runs > 0
    assert (grown.fallback_runs, grown.ops_left) == (0, 0)


def fresh(fn, *example, open_sizes=False):
    """A tf.function that TensorFlow has not run yet, so that it sees the current flags."""
    signature = [tf.TensorSpec([None] * np.ndim(a) if open_sizes else np.shape(a), a.dtype) for a in example]
    return tf.function(lambda *args: fn(*args), input_signature=signature or None, autograph=False)


def assert_same(actual, expected, tolerance=0.0, note=""):
    """Types, shapes, NaNs and infinities must match. With no tolerance, so must all other values."""
    for a, e in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        # NumPy cannot convert a scalar bfloat16 tensor by itself.
        a, e = (np.asarray(t.numpy() if tf.is_tensor(t) else t) for t in (a, e))
        assert (a.dtype, a.shape) == (e.dtype, e.shape), note
        if a.dtype.kind == "c":
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance, err_msg=note)
        elif a.dtype.kind not in "OS" and tf.as_dtype(a.dtype).is_floating:
            with np.errstate(invalid="ignore"):
                a, e = a.astype(np.float64), e.astype(np.float64)
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance, err_msg=note)
        else:
            np.testing.assert_array_equal(a, e, err_msg=note)


def compare(fn, *args, tolerance=1e-5, **flags):
    """Runs `fn` without xlalite and with it, asserts the same results, and returns what xlalite did."""
    expected = fresh(fn, *args)(*args)
    with counting(**COMPILE_EVERYTHING | flags) as grown:
        actual = fresh(fn, *args)(*args)
    assert_same(actual, expected, tolerance)
    return grown


def outcome_of(function, *args):
    """The type, the shape and the elements of its one result, or the kind of its error."""
    try:
        result = function(*args).numpy()
    except tf.errors.OpError as error:
        return type(error)
    return result.dtype, result.shape, result.tolist()


def copy_with_a_broken_tanh(folder):
    """Of the package. With `folder` as its PYTHONPATH, a script gets that copy."""
    shutil.copytree(Path(xlalite.__file__).parent, folder / "xlalite", ignore=shutil.ignore_patterns("libxlalite*.so"))
    (folder / "xlalite" / "libxlalite.so").symlink_to(ROOT / "build" / "libbroken_plugin.so")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def start_a_long_compilation(steps, size):
    """Each step has sizes of its own, and so kernels of its own."""

    def heavy(x):
        for _ in range(steps):
            x = tf.nn.softmax(tf.transpose(tf.math.erf(x)[1:]))
        return x

    xlalite.enable()
    fresh(heavy)(normal(size, size))


def run_python(*arguments, timeout=300, **environment):
    """Runs Python in a fresh process that finds this build of xlalite."""
    path = os.pathsep.join(
        map(str, [Path(xlalite.__file__).parents[1], Path(__file__).parent, ROOT / "tests/gpu", ROOT / "bench"])
    )
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def run_script(source, **options):
    """Returns what the script printed. It must succeed."""
    result = run_python("-c", textwrap.dedent(source), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout
