import numpy as np

import tensorflow as tf
from op_cases import case


def sizes(draw, *values):
    return np.array(values, draw.dtype.as_numpy_dtype)


@case("BroadcastArgs", "BroadcastGradientArgs")
def broadcast(draw):
    tail = draw.tail()
    for a, b in [((3, 1, tail), (5, 1)), ((1, tail), (1, tail)), ((), (tail,)), ((0, 1), (1,)), ((2,), (3,))]:
        yield sizes(draw, *a), sizes(draw, *b)


@case("ConcatOffset")
def concat_offset(draw):
    yield 1, [sizes(draw, 2, size, 3) for size in (draw.tail(), 0, draw.small())]
    yield -1, [sizes(draw, 2, 3), sizes(draw, 3, 3)]


# These two are taken only where the graph shows that the vectors are short.
@case("InvertPermutation", apply=lambda x: tf.math.invert_permutation(tf.ensure_shape(x, [6])))
def invert_permutation(draw):
    yield (sizes(draw, *draw.random.permutation(6)),)
    yield (sizes(draw, 0, 1, 2, 3, 4, 4),)


@case("DynamicStitch", apply=lambda a, b: tf.dynamic_stitch([tf.range(4), [3, 1]], [tf.ensure_shape(a, [4]), b]))
def stitch(draw):
    yield draw.special(4), draw.special(2)
    yield draw.ordinary(4), draw.ordinary(3)
