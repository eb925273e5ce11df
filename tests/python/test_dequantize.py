"""Dequantize, whose operand has a type that only TensorFlow's kernels make."""

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_same, counting

import tensorflow as tf

TYPES = {tf.qint8: np.int8, tf.quint8: np.uint8, tf.qint16: np.int16, tf.quint16: np.uint16, tf.qint32: np.int32}
FORMS = [
    {"mode": "MIN_COMBINED"},
    {"mode": "MIN_COMBINED", "axis": 1},
    {"mode": "MIN_COMBINED", "dtype": tf.bfloat16},
    {"mode": "MIN_FIRST"},
    {"mode": "SCALED"},
    {"mode": "SCALED", "axis": 0, "narrow_range": True},
]


def integers(dtype, *shape):
    limits = np.iinfo(TYPES[dtype])
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, TYPES[dtype], endpoint=True)


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: dtype.name)
def test_it_has_tensorflows_bits(dtype, form):
    def dequantised(*operands):
        return -tf.quantization.dequantize(*operands, **form)

    random, shape = np.random.default_rng(1), (5, 301)
    channels = [shape[form["axis"]]] if "axis" in form else []
    ranges = [np.float32(random.uniform(0, 9, [2, *channels])) for _ in range(8)]
    ends = [(-low, high) for low, high in ranges] + [(low, low + high) for low, high in ranges]
    calls = [(tf.bitcast(integers(dtype, *shape), dtype), *map(tf.constant, two)) for two in [*ends, [ends[0][1]] * 2]]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = tf.function(dequantised)
        actual = [function(*call) for call in calls]
    plain = tf.function(dequantised)
    assert_same(actual, [plain(*call) for call in calls])
    assert (grown.compiled_runs, grown.fallback_runs, grown.ops_left) == (len(calls), 0, 0)


@pytest.mark.parametrize("rows", [4, 400])
@pytest.mark.parametrize("source", ["constant", "variable", "QuantizeV2"])
def test_weights_from_anywhere(source, rows):
    stored = integers(tf.qint8, rows, 100)
    constant, variable = tf.bitcast(stored, tf.qint8), tf.Variable(stored)

    def dense(x):
        weights = {
            "constant": lambda: constant,
            "variable": lambda: tf.bitcast(variable + 1, tf.qint8),
            "QuantizeV2": lambda: tf.quantization.quantize(tf.cast(variable, tf.float32) / 99, -1, 2, tf.qint8)[0],
        }[source]()
        return tf.tanh(x @ tf.quantization.dequantize(weights, -1, 2))

    x = tf.fill([3, rows], 0.01)
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = tf.function(dense)(x)
    assert_same(actual, dense(x), 1e-5)
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)


def test_a_range_of_another_size_raises():
    function = tf.function(lambda *operands: -tf.quantization.dequantize(*operands, axis=0))
    signature = [tf.TensorSpec([None], dtype) for dtype in (tf.qint8, tf.float32, tf.float32)]
    with counting(**COMPILE_EVERYTHING), pytest.raises(tf.errors.InvalidArgumentError):
        function.get_concrete_function(*signature)(tf.bitcast(integers(tf.qint8, 3), tf.qint8), -tf.ones(2), tf.ones(2))
