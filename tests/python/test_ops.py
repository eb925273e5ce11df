"""Every op of the table, in every type that TensorFlow's CPU kernel takes, against plain TensorFlow."""

import inspect
import json
import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from op_cases import CASES, Draw, Variable
from support import COMPILE_EVERYTHING, assert_same, counting
from tensorflow.python.framework import kernels
from xlalite._core import plugin

import tensorflow as tf

# Collectives need peers, and are in test_distribute.py. Dequantize needs host calls, and is in test_dequantize.py.
TABLE = [
    op for op in json.loads(plugin.library().xlalite_ops()) if not op["name"].startswith(("Collective", "Dequantize"))
]
ALL_OPS = COMPILE_EVERYTHING | {"ops_to_cluster": [op["name"] for op in TABLE]}
HALVES = (np.float16, ml_dtypes.bfloat16)
ROUNDS = 3  # The first program has fixed sizes, the second open ones, and the third round meets that one anew.


def types_of(op):
    """The op's main type is its attribute T or, failing that, the first one that a kernel is registered for."""
    if op["name"] == "DynamicStitch":  # With other types it finds its size, and is in test_any_sizes.py.
        return ["int32", "int64"]
    registered = [k for k in kernels.get_registered_kernels_for_op(op["name"]).kernel if k.device_type == "CPU"]
    taken = set()
    for kernel in registered:
        constraints = {c.name: c.allowed_values.list.type for c in kernel.constraint}
        main = next(
            (
                constraints[name]
                for name in ("T", "Tparams", "dtype", "Tidx", "Ta", "element_dtype")
                if name in constraints
            ),
            None,
        )
        taken |= set(op["types"]) if main is None else {tf.as_dtype(number).name for number in main}
    return [name for name in op["types"] if name in taken or not registered]


class Inputs:
    def __init__(self, arrays):
        self.held = [
            tf.Variable(np.array(a), shape=tf.TensorShape(None)) if isinstance(a, Variable) else tf.constant(a)
            for a in arrays
        ]
        self.tensors = [getattr(one, "handle", one) for one in self.held]

    def values_of_variables(self):
        return [one.read_value() for one in self.held if isinstance(one, tf.Variable)]


class Call:
    """The arguments of one call, with its run-time inputs set apart."""

    def __init__(self, op, arguments):
        self.apply = CASES[op].apply or getattr(tf.raw_ops, op)
        if not isinstance(arguments, dict):
            arguments = dict(zip(inspect.signature(self.apply).parameters, arguments, strict=False))
        self.sums_in_f32 = CASES[op].sums_in_f32
        self.arguments = arguments
        self.inputs = [leaf for leaf in tf.nest.flatten(arguments) if isinstance(leaf, np.ndarray)]

    def __call__(self, inputs):
        rest = iter(inputs)
        leaves = [next(rest) if isinstance(leaf, np.ndarray) else leaf for leaf in tf.nest.flatten(self.arguments)]
        results = self.apply(**tf.nest.pack_sequence_as(self.arguments, leaves))
        return () if results is None or isinstance(results, tf.Operation) else results

    def eagerly(self, arrays):
        inputs = Inputs(arrays)
        return self(inputs.tensors), inputs.values_of_variables()

    def expected(self):
        try:
            results = self.eagerly(self.inputs)
        except tf.errors.OpError as error:
            return error
        if not self.sums_in_f32:
            return results
        wide = self.eagerly([a.astype(np.float32) if a.dtype in HALVES else a for a in self.inputs])
        return tf.nest.map_structure(lambda exact, result: tf.cast(exact, result.dtype), wide, results)


def traced(calls, shape_of):
    def spec(a):
        return tf.TensorSpec(None, tf.resource) if isinstance(a, Variable) else tf.TensorSpec(shape_of(a), a.dtype)

    signature = [[spec(a) for a in call.inputs] for call in calls]

    def apply_each(*inputs):
        return [call(own) for call, own in zip(calls, inputs, strict=True)]

    return tf.function(apply_each, autograph=False).get_concrete_function(*signature)


def run(function, calls):
    inputs = [Inputs(call.inputs) for call in calls]
    results = function(*[own.tensors for own in inputs])
    return [(result, own.values_of_variables()) for result, own in zip(results, inputs, strict=True)]


def tolerance_for(op, results):
    types = [t.dtype for t in tf.nest.flatten(results)]
    dtype = next((t.real_dtype.as_numpy_dtype for t in types if t.is_floating or t.is_complex), np.float32)
    if any(t.is_complex for t in types):
        return max(CASES[op].epsilons, 4) * float(np.finfo(dtype).eps)
    epsilons = 1 if CASES[op].sums_in_f32 and dtype in HALVES else CASES[op].epsilons
    return epsilons * float(ml_dtypes.finfo(dtype).eps)


def pairs():
    """With oneDNN on, only those that it has kernels for; the others are the same as without it."""
    everything = [(op["name"], name) for op in TABLE for name in types_of(op)]
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "0") == "0":
        return everything
    in_onednn = {
        re.sub("^_Mkl(Native|Eager)?", "", k.op) for k in kernels.get_all_registered_kernels().kernel if "_Mkl" in k.op
    }
    return [(op, name) for op, name in everything if "float" in name and (op in in_onednn or op.startswith("_"))]


@pytest.mark.parametrize(("op", "type_name"), pairs())
def test_op_matches_tensorflow(op, type_name):
    dtype = tf.as_dtype(type_name)
    rounds = [[Call(op, arguments) for arguments in CASES[op].calls(Draw(op, dtype, r))] for r in range(ROUNDS)]
    expected = [[call.expected() for call in calls] for calls in rounds]
    places = range(len(rounds[0]))
    valid = [i for i in places if not any(isinstance(results[i], Exception) for results in expected)]
    if not valid and all(
        isinstance(error, tf.errors.NotFoundError | tf.errors.InvalidArgumentError) for error in expected[0]
    ):
        assert re.search("type|Could not find device", expected[0][0].message), expected[0][0].message
        pytest.skip("TensorFlow registers a kernel for this type, but the op does not take it")

    for shape_of, used_rounds in ((np.shape, 1), (lambda a: [None] * a.ndim, ROUNDS)):
        with counting(**ALL_OPS) as grown:
            function = traced([rounds[0][i] for i in valid], shape_of)
            for r in range(used_rounds):
                for i, actual in zip(valid, run(function, [rounds[r][i] for i in valid]), strict=True):
                    assert_same(actual, expected[r][i], tolerance_for(op, actual), f"call {i} of round {r}")
        assert (grown.fallback_runs, grown.ops_left) == (0, 0)
    # With fixed sizes, Grappler may have folded the op away.
    assert grown.compiled_runs > 0

    for i in places:
        if isinstance(error := expected[0][i], Exception):
            # With open ranks the error comes from running, not from tracing.
            with counting(**ALL_OPS), pytest.raises((type(error), ValueError)):
                run(traced([rounds[0][i]], lambda _: None), [rounds[0][i]])


def test_every_op_has_cases_and_names_its_categories():
    assert sorted(CASES) == [op["name"] for op in TABLE]
    assert [op["name"] for op in TABLE if op["categories"] is None] == []


def test_the_fusible_ops_are_those_of_xla():
    listed = json.loads((Path(__file__).parent / "op_categories.json").read_text())
    public = [op for op in TABLE if not op["name"].startswith("_Mkl")]
    assert {name: [op["name"] for op in public if name in op["categories"]] for name in listed} == listed
