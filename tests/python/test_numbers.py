"""What docs/numbers.md promises beyond equal values: signs of zeros, and errors that follow from a sum's own terms."""

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_all_compiled, counting, fresh, normal

import tensorflow as tf

R = tf.raw_ops
IDS = [0, 2, 2, 2]
POOL = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
SUMS = {
    "Cumsum": tf.cumsum,
    "exclusive Cumsum": lambda x: tf.cumsum(x, exclusive=True, reverse=True),
    "Sum": lambda x: tf.reduce_sum(x, 0),
    "SegmentSum": lambda x: tf.math.segment_sum(x, IDS),
    "SegmentMean": lambda x: tf.math.segment_mean(x, IDS),
    "UnsortedSegmentSum": lambda x: tf.math.unsorted_segment_sum(x, IDS, 4),
    "SparseSegmentSum": lambda x: tf.sparse.segment_sum(x, [1, 0, 3, 1], IDS),
    "SparseSegmentMean": lambda x: tf.sparse.segment_mean(x, [1, 0, 3, 1], IDS),
    "AvgPoolGrad": lambda x: R.AvgPoolGrad(orig_input_shape=[1, 8, 2, 19], grad=x[None, :, None], **POOL),
}


def compiled(fn, *args):
    with counting(**COMPILE_EVERYTHING) as grown:
        result = fresh(fn, *args)(*args).numpy()
    assert_all_compiled(grown)
    return result


@pytest.mark.parametrize("name", SUMS)
def test_a_sum_of_negative_zeros_has_tensorflows_sign(name):
    x = np.full((4, 19), -0.0, np.float32)
    assert compiled(SUMS[name], x).tobytes() == fresh(SUMS[name], x)(x).numpy().tobytes()


def convolved(x, taps):
    return tf.nn.conv2d(x, taps, 1, "SAME")


def transposed(x, taps):
    return tf.nn.conv2d_transpose(x, taps, x.shape, 1, "SAME")


@pytest.mark.parametrize("convolution", [convolved, transposed])
@pytest.mark.parametrize("kept", [0.02, 0.5])
def test_a_pruned_filter_keeps_huge_pixels_out_with_no_fallback(convolution, kept):
    random = np.random.default_rng(0)
    taps = normal(3, 3, 64, 64) * (random.random((3, 3, 64, 64)) < kept)
    x = np.maximum(normal(2, 15, 18, 64), 0)
    x[0, 4, 5], x[1, 14, 0, 7], x[1, 8, 8, :2] = 1e8, 1e12, 1e6
    exact, own_terms = (
        convolution(*(tf.constant(part(array), tf.float64) for array in (x, taps))) for part in (np.array, np.abs)
    )
    assert (np.abs(compiled(convolution, x, taps) - exact) <= 1e-3 * own_terms).numpy().all()
