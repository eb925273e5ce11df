import numpy as np

import tensorflow as tf
from op_cases import case, int32


@case("Gather", "GatherV2")
def gather(draw):
    first = (0,) if draw.op == "GatherV2" else ()
    rows = draw.special(9, draw.tail())
    yield rows, draw.indices(9, draw.small(), 3), *first
    yield rows, draw.indices(9, dtype=tf.int64), *first
    yield draw.special(draw.tail()), draw.indices(draw.tail(), draw.tail()), *first
    yield rows, draw.indices(9, 0), *first
    yield rows, int32([1, 9]), *first
    yield rows, int32([-1]), *first
    if draw.op == "GatherV2":
        yield rows, draw.indices(draw.tail(), 19), -1
        yield rows, draw.indices(draw.tail(), 9, draw.small()), 1, 1
        yield draw.ordinary(*draw.shapes()[3]), draw.indices(3, 2, 5), 4, 1


@case("GatherNd")
def gather_nd(draw):
    x = draw.special(5, 6, draw.tail())
    for depth in range(4):
        yield x, draw.indices(5, draw.small(), 7, depth)
    yield x, draw.indices(5, 0, 2, dtype=tf.int64)
    yield x, int32([[1, 6], [4, 5], [-1, 0]]), "IGNORE"
    yield x, int32([[1, 6]])


@case("ReverseSequence")
def reverse_sequence(draw):
    batch = draw.small()
    yield draw.special(batch, draw.tail()), draw.indices(draw.tail() + 1, batch), 1
    yield draw.ordinary(4, batch, draw.tail()), draw.indices(5, batch, dtype=tf.int64), 0, 1
    yield draw.ordinary(2, 3), np.int64([1, 4]), 1
