import numpy as np

import tensorflow as tf
from op_cases import case, int32

PHILOX = 1


def seed(draw, dtype=tf.int32):
    return draw.special(2, dtype=dtype)


def streams(draw):
    """The shape, then a seed or a key, a counter and an algorithm."""
    for shape in [*draw.shapes(), (2, -1)]:
        if draw.op.endswith("V2"):
            counter = np.uint64([2**64 - 3, draw.round])  # It carries into the high half.
            yield int32(shape), draw.special(1, dtype=tf.uint64), counter, PHILOX
        else:
            yield int32(shape), seed(draw, tf.int64 if len(shape) == 2 else tf.int32)


@case("StatelessRandomUniform", "StatelessRandomUniformV2")
@case("StatelessRandomUniformFullInt", "StatelessRandomUniformFullIntV2")
@case("StatelessRandomNormal", "StatelessRandomNormalV2", epsilons=16)
def of_a_type(draw):
    for stream in streams(draw):
        yield *stream, draw.dtype


@case("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def between(draw):
    for stream in streams(draw):
        yield *stream, draw.ordinary(high=0), draw.ordinary(low=1, high=1000)
    yield *next(streams(draw)), draw.ordinary(low=1), draw.ordinary(high=0)


@case("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(draw):
    yield (seed(draw, draw.dtype),)
    yield (draw.ordinary(3),)


@case("StatelessRandomGetAlg", apply=lambda x: x + tf.raw_ops.StatelessRandomGetAlg())
def algorithm(draw):
    yield (draw.ordinary(3),)
