import numpy as np

import tensorflow as tf
from op_cases import case, int32

POOLINGS = [f"SparseSegment{combiner}" for combiner in ("Sum", "Mean", "SqrtN")]


def bags(draw):
    """Tables, with the rows that are looked up and the bag of each."""
    count = 30 + draw.round
    yield draw.ordinary(9, draw.tail()), draw.indices(9, count), np.sort(draw.indices(6, count)) + 1
    yield draw.ordinary(5, 2, 3), draw.indices(5, 7, dtype=tf.int64), np.sort(draw.indices(12, 7, dtype=tf.int64))


@case(*POOLINGS, *(f"{name}WithNumSegments" for name in POOLINGS), epsilons=32, sums_in_f32=True)
def pool(draw):
    count = [int32(13 + draw.round)] if draw.op.endswith("Segments") else []
    for table, rows, ids in bags(draw):
        yield table, rows, ids, *count
    yield draw.ordinary(3, 2), int32([0, 3]), int32([0, 0]), *count
    yield draw.ordinary(3, 2), int32([0, 1]), int32([1, 0]), *count
    yield draw.ordinary(3, 2), int32([0, 1]), int32([-1, 0]), *count


@case(*(f"{name}Grad" for name in POOLINGS), epsilons=32, sums_in_f32=True)
def unpool(draw):
    for table, rows, ids in bags(draw):
        yield draw.ordinary(13, *table.shape[1:]), rows, ids, int32(len(table))
    yield draw.ordinary(3, 2), int32([0, 4]), int32([0, 1]), 4
    yield draw.ordinary(3, 2), int32([0, 1]), int32([0, 3]), 4


@case("LowerBound", "UpperBound")
def sorted_search(draw):
    yield np.sort(draw.ordinary(3, draw.tail())), draw.special(3, draw.tail())
    yield draw.special(1, 8 + draw.round), draw.ordinary(1, 9), tf.int64
    yield draw.ordinary(2, 0), draw.ordinary(2, 3)
    yield draw.ordinary(2, 3), draw.ordinary(1, 3)
