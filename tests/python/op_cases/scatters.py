import numpy as np

import tensorflow as tf
from op_cases import case, int32


@case("UnsortedSegmentMax", "UnsortedSegmentMin")
@case("UnsortedSegmentProd", "UnsortedSegmentSum", epsilons=32)
def unsorted_segments(draw):
    values = draw.special if draw.op.endswith(("Max", "Min")) else draw.ordinary
    yield values(9, draw.tail()), draw.ordinary(9, dtype=tf.int32, low=-1, high=4), int32(draw.small() + 4)
    yield values(3, draw.small() + 2)[:, :4], draw.indices(7, 3, 4, dtype=tf.int64), 7
    yield values(0, 3), draw.indices(2, 0), 2
    yield values(2, 3), int32([0, 2]), 2


@case("SegmentMean", "SegmentSum", epsilons=32, sums_in_f32=True)
def sorted_segments(draw):
    yield draw.ordinary(9, draw.tail()), np.sort(draw.indices(4 + draw.round, 9)) + 1
    yield draw.ordinary(3 * draw.tail()), np.sort(draw.indices(3 * draw.tail(), 3 * draw.tail(), dtype=tf.int64))
    yield draw.ordinary(0, 2), int32([])
    yield draw.ordinary(3), int32([0, 2, 1])
    yield draw.ordinary(2), int32([-1, -1])


def places(draw):
    """Shapes, with indices into them and updates."""
    count, tail = draw.small() + 3, draw.tail()
    yield (4, tail), draw.indices(4, count, 1), draw.ordinary(count, tail)
    yield (3, 2, tail), draw.indices(2, count, 2, 3, dtype=tf.int64), draw.ordinary(count, 2)
    yield (3, 2), draw.indices(2, 0, 1), draw.ordinary(0, 2)
    yield (3, 2), int32([[1, 2]]), draw.ordinary(1)


@case("ScatterNd", epsilons=32)
def scatter_nd(draw):
    for shape, indices, updates in places(draw):
        yield indices, updates, np.array(shape, indices.dtype)


@case("TensorScatterMax", "TensorScatterMin", "TensorScatterUpdate")
@case("TensorScatterAdd", "TensorScatterSub", epsilons=32)
def scatter_into(draw):
    for shape, indices, updates in places(draw):
        yield draw.ordinary(*shape), indices, updates


@case("Cumsum", "Cumprod")
def cumulative(draw):
    _, empty, rows, rank_six = draw.shapes()
    yield draw.ordinary(*rows, low=-2, high=2), 1
    yield draw.special(*rows), 0, True, True
    yield draw.ordinary(*rank_six), -2, True
    yield draw.ordinary(5, 1, 600), 0, False, True
    yield draw.ordinary(*empty), 1
    yield draw.ordinary(2), int32(1)


@case("TopKV2")
def top_k(draw):
    yield draw.ordinary(draw.small(), draw.tail()), int32(draw.small())
    yield draw.ordinary(2, 2, 100 * draw.tail(), low=-100, high=100), 5
    yield draw.ordinary(20 * draw.tail()), int32(20 * draw.tail())
    yield np.resize(draw.special_values()[1:], (2, 10 * draw.tail())), 300
    yield np.resize(draw.special_values()[1:], (3, 9)), 2
    for length, k in ((9, 2), (9, 8), (9, 9), (draw.tail(), 7), (600, 40), (600, 600)):
        yield draw.special(draw.small(), length), k
    yield draw.ordinary(draw.tail(), 9, low=-3, high=3).round() + 0, 1  # With ties.
    yield draw.ordinary(3, 4), 0
    yield draw.ordinary(3, 4), int32(5)


@case("MatMul", epsilons=64)
def matrix_product(draw):
    rows, tail = draw.small(), draw.tail()
    yield draw.ordinary(rows, 11), draw.ordinary(11, tail)
    yield draw.ordinary(tail, rows), draw.ordinary(5, tail), True, True
    yield draw.ordinary(rows, 0), draw.ordinary(0, 3)
    yield draw.ordinary(2, 3), draw.ordinary(2, 3)


@case("Bincount", "DenseBincount", epsilons=32)
def bin_counts(draw):
    yield draw.indices(9, draw.tail()), int32(5 + draw.round), draw.ordinary(0)
    yield draw.indices(9, draw.tail()), 12, draw.ordinary(draw.tail())
    yield draw.indices(4, 2, draw.tail()), 4, draw.ordinary(2, draw.tail())
    yield int32([]), 3, draw.ordinary(0)
    yield int32([1, -1]), 3, draw.ordinary(0)
