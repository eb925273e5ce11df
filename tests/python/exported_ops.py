"""Exports the cases of ops with all sizes open, and compares the general program with TensorFlow.

    python tests/python/exported_ops.py [OP ...]

Each valid call is made as it is, and with each of its sizes set to 0 and to 1.
"""

import sys
import tempfile

import numpy as np
import xlalite
from op_cases import CASES, Draw, Variable
from support import assert_same
from test_ops import TABLE, Call, tolerance_for, types_of

import tensorflow as tf


def variants_of(arrays):
    yield arrays
    for size in {size for array in arrays for size in array.shape if size > 1}:
        for other in (0, 1):
            yield [np.asarray(array[tuple(slice(other if n == size else n) for n in array.shape)]) for array in arrays]


def differences(op, call, folder):
    # No fast program takes an empty input, so an empty extra one leads to the general program.
    specs = [tf.TensorSpec([None]), *(tf.TensorSpec([None] * a.ndim, a.dtype) for a in call.inputs)]
    try:
        xlalite.export(lambda extra, *inputs: tf.nest.flatten(call(inputs)), folder, specs)
    except ValueError as error:
        yield f"refused: {error}"
        return
    model = xlalite.load(folder)
    for arrays in variants_of(call.inputs):
        if op.startswith(("FusedBatchNorm", "_FusedBatchNorm")) and any(array.size == 0 for array in arrays):
            continue  # TensorFlow leaves some results unwritten then.
        shapes = [array.shape for array in arrays]
        try:
            expected = tf.nest.flatten(call.eagerly(arrays)[0])
        except (tf.errors.OpError, ValueError):
            expected = None
        try:
            actual = model([], *arrays)
            actual = list(actual.values()) if isinstance(actual, dict) else [actual]
            assert expected is not None, "TensorFlow raises an error"
            assert_same(actual, expected, max(tolerance_for(op, expected), 1e-5))
        except ValueError as error:
            yield from [] if expected is None else [f"{shapes}: {error}"]
        except AssertionError as error:
            yield f"{shapes}: {' '.join(str(error).split())[:200]}"


def has_results(call):
    try:
        return bool(tf.nest.flatten(call.eagerly(call.inputs)[0]))
    except (tf.errors.OpError, ValueError, TypeError):
        return False


def findings_for(op, most_calls=3):
    types = types_of(next(row for row in TABLE if row["name"] == op))
    draw = Draw(
        op, tf.as_dtype(next((name for name in ("float32", "int32") if name in types), [*types, "float32"][0])), 0
    )
    calls = [Call(op, arguments) for arguments in CASES[op].calls(draw)]
    calls = [call for call in calls if not any(isinstance(array, Variable) for array in call.inputs)]
    calls = [call for call in calls if any(array.size > 1 for array in call.inputs)]
    calls = [call for call in calls if has_results(call)]
    for call in calls[:: max(len(calls) // most_calls, 1)][:most_calls]:
        with tempfile.TemporaryDirectory() as folder:
            yield from differences(op, call, folder)


if __name__ == "__main__":
    findings = 0
    for name in sys.argv[1:] or CASES:
        print(name, flush=True)
        for finding in findings_for(name):
            findings += 1
            print(f"  {finding}", flush=True)
    sys.exit(findings > 0)
