"""What the tests share: counting what xlalite did, comparing with plain TensorFlow, and fresh processes."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import numpy as np
import xlalite

import tensorflow as tf

ROOT = Path(__file__).parents[2]
# Every supported op is clustered, and the first call runs compiled code.
EAGERLY = {"auto_jit": 2, "min_cluster_size": 1, "enable_lazy_compilation": False}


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
    with counting(**EAGERLY | flags) as grown:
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
    path = os.pathsep.join([str(Path(xlalite.__file__).parents[1]), str(Path(__file__).parent)])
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
