import numpy as np

import tensorflow as tf
from op_cases import IS_ARM, case, int32


def windows(draw):
    """Yields the shape of an input, and the attributes of a window over it."""

    def window(shape, sizes, strides, padding, **more):
        return shape, {"ksize": [1, *sizes, 1], "strides": [1, *strides, 1], "padding": padding, **more}

    if "3D" in draw.op:
        yield window((2, 3, draw.small() + 2, 5, 11), (2, 3, 3), (1, 2, 2), "SAME")
        yield window((1, 4, draw.small(), draw.tail(), 1), (2, 1, 2), (2, 1, 3), "VALID")
        return
    images = (2, draw.small() + 4, draw.small() + 5, 19)
    yield window(images, (3, 3), (2, 2), "SAME")
    yield window(images, (5 if draw.op == "AvgPoolGrad" else 11, 4), (1, 5), "SAME")
    yield window((1, draw.small(), draw.tail(), 1), (2, 2), (2, 2), "VALID")
    yield window((0, 4, 4, 3), (2, 2), (1, 1), "VALID")
    if draw.op in ("MaxPool", "MaxPoolGrad"):
        yield window(images, (3, 2), (1, 2), "EXPLICIT", explicit_paddings=[0, 0, 2, 1, 0, 1, 0, 0])


def pooled_shape(shape, window):
    pool = tf.raw_ops.MaxPool3D if len(shape) == 5 else tf.raw_ops.MaxPool
    return tuple(pool(input=tf.zeros(shape), **window).shape)


@case("MaxPool", "MaxPool3D", "MaxPoolV2")
@case("AvgPool", "AvgPool3D", epsilons=16, sums_in_f32=True)
def pool(draw):
    name = "value" if draw.op == "AvgPool" else "input"

    def values(*shape):
        x = draw.special(*shape) if draw.op.startswith("Max") else draw.ordinary(*shape)
        falls_back_for_nan = draw.op == "MaxPool3D" or (IS_ARM and draw.dtype.is_floating)
        return np.where(np.isnan(x), -np.inf, x).astype(x.dtype) if falls_back_for_nan else x

    for shape, window in windows(draw):
        yield {name: values(*shape), **window}
    yield {name: values(3, 3, 3), **window}


@case("AvgPoolGrad", "AvgPool3DGrad", epsilons=16, sums_in_f32=True)
def avg_pool_gradient(draw):
    for shape, window in windows(draw):
        yield {"orig_input_shape": int32(shape), "grad": draw.ordinary(*pooled_shape(shape, window)), **window}
    yield {"orig_input_shape": int32([3, 3]), "grad": draw.ordinary(3, 3), **window}


@case("MaxPoolGrad", "MaxPoolGradV2", "MaxPool3DGrad")
def max_pool_gradient(draw):
    def whole(*shape):
        """Inputs then tie, and gradients sum exactly in any type."""
        return np.asarray(draw.ordinary(*shape, dtype=tf.int32, low=0), draw.dtype.as_numpy_dtype)

    for shape, window in windows(draw):
        x = np.where(draw.ordinary(*shape, dtype=tf.bool), whole(*shape), draw.special(*shape))
        output = pooled_shape(shape, window)
        yield {"orig_input": x, "orig_output": whole(*output), "grad": whole(*output), **window}
    yield {"orig_input": x, "orig_output": whole(*output), "grad": whole(*output[:-1], 2), **window}


@case("LRN", "LRNGrad", epsilons=32, sums_in_f32=True)
def local_response_normalization(draw):
    tensors = 1 if draw.op == "LRN" else 3
    for depth, radius, beta in ((draw.tail(), 2, 0.5), (draw.tail(), 5, 0.75), (3, 7, 1.0)):
        shape = (2, 1, draw.small(), depth)
        yield *(draw.ordinary(*shape) for _ in range(tensors)), radius, 1.5, 0.1, beta
    yield (draw.ordinary(2, 3),) * tensors
