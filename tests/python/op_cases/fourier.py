import numpy as np

import tensorflow as tf
from op_cases import case, int32

# A butterfly of each size, a dense stage, a dense row, Bluestein's method, and columns in blocks.
LENGTHS = {
    1: [(1,), (6,), (29,), (64,), (131,), (210,), (416,)],
    2: [(8, 12), (3, 1), (13, 5), (256, 48)],
    3: [(4, 6, 32)],
}


def axes_of(op):
    return int(op[-2]) if op.endswith("D") else 1


def signal(draw, *shape, dtype=None):
    """Its transform has a magnitude of about 1."""
    x = draw.ordinary(*shape, dtype=dtype, low=-1, high=1)
    scale = max(np.prod(shape[-axes_of(draw.op) :]), 1) ** (0.5 if draw.op.startswith("I") else -0.5)
    return (x * scale).astype(x.dtype)


@case("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D", epsilons=8)
def complex_transform(draw):
    lengths = LENGTHS[axes_of(draw.op)]
    for own in lengths:
        yield (signal(draw, draw.small(), *own),)
    yield (signal(draw, *lengths[0]),)
    yield (signal(draw, 0, *lengths[0]),)
    yield (signal(draw, *lengths[0][1:]),)


@case("RFFT", "RFFT2D", "RFFT3D", epsilons=8)
def real_transform(draw):
    lengths = LENGTHS[axes_of(draw.op)]
    for own in lengths:
        yield signal(draw, draw.small(), *own, dtype=draw.dtype.real_dtype), list(own), draw.dtype
    last = lengths[-1]
    yield signal(draw, *np.add(last, 3), dtype=draw.dtype.real_dtype), list(last), draw.dtype
    yield signal(draw, *last, dtype=draw.dtype.real_dtype), int32(last) + 2, draw.dtype


@case("IRFFT", "IRFFT2D", "IRFFT3D", epsilons=8)
def inverse_real_transform(draw):
    lengths, real = LENGTHS[axes_of(draw.op)], tf.as_dtype(draw.dtype.real_dtype)
    for own in lengths:
        yield signal(draw, draw.small(), *own[:-1], own[-1] // 2 + 1), list(own), real
    yield signal(draw, *lengths[-1]), list(lengths[-1]), real
    yield signal(draw, *lengths[-1]), int32(lengths[-1]) * 4, real
