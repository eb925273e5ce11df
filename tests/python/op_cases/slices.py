import numpy as np
from tensorflow.compiler.tf2xla.python import xla

import tensorflow as tf
from op_cases import case, int32


@case("StridedSlice")
def strided_slice(draw):
    def call(x, begin, end, strides, **masks):
        return {"input": x, "begin": begin, "end": end, "strides": strides} | masks

    rows = draw.special(draw.small() + 2, draw.tail())
    yield call(rows, int32([1, draw.small()]), int32([-1, 1000]), [1, 2])
    yield call(rows, [0, -2], [0, 3], [-1, -3], begin_mask=1, end_mask=1)
    yield call(rows, int32([-draw.small()]), [0], [1], shrink_axis_mask=1)
    yield call(rows, [3], [1], [1])
    rank_six = draw.ordinary(*draw.shapes()[3])
    yield call(rank_six, [1, 0, 0, 1], [2, 0, 0, 9], [1] * 4, ellipsis_mask=2, new_axis_mask=4, shrink_axis_mask=1)
    yield call(rows, int32([100]), [0], [1], shrink_axis_mask=1)
    yield call(rows, [0], [1], int32([0]))


@case("StridedSliceGrad")
def strided_slice_gradient(draw):
    for call in strided_slice(draw):
        x = call.pop("input")
        try:
            shape = tf.raw_ops.StridedSlice(input=tf.zeros(x.shape), **call).shape
        except tf.errors.InvalidArgumentError:
            shape = (1,)
        yield call | {"shape": int32(x.shape), "dy": draw.special(*shape)}


@case("Slice")
def slice_(draw):
    yield draw.special(6, draw.tail()), int32([draw.small(), 1]), int32([2, -1])
    yield draw.ordinary(*draw.shapes()[3]), [1, 0, 1, 0, 1, 0], [1, 1, -1, 2, 2, -1]
    yield draw.ordinary(draw.small(), 0), [1, 0], [1, 0]
    yield draw.ordinary(3), int32([2]), int32([2])


@case("XlaDynamicSlice", apply=lambda x, starts, sizes: xla.dynamic_slice(x, starts, sizes))
def dynamic_slice(draw):
    yield draw.special(6, draw.tail()), int32([draw.small(), 1]), [2, 3]
    yield draw.special(6, draw.tail()), np.int64([-3, 2**40]), [6, 2]
    yield draw.ordinary(draw.small(), 4), int32([0, 1]), [0, 2]
    yield draw.ordinary(3), int32([0]), [4]


@case("XlaDynamicUpdateSlice", apply=lambda x, values, starts: xla.dynamic_update_slice(x, values, starts))
def dynamic_update_slice(draw):
    batch, width = draw.small(), draw.tail()
    yield draw.special(batch, 9, width), draw.special(batch, 1, width), int32([0, draw.small(), 0])
    yield draw.special(12, width), draw.special(3, 2), np.int64([-5, 2**40])
    yield draw.special(5, width), draw.special(4, width), int32([3, 7])
    yield draw.ordinary(batch, 3), draw.ordinary(batch, 3), int32([1, 1])
    yield draw.ordinary(4, 3), draw.ordinary(0, 3), int32([1, 0])
    yield draw.ordinary(3), draw.ordinary(4), int32([0])
    yield draw.ordinary(3, 3), draw.ordinary(1, 1), int32([0])


@case("Split")
def split(draw):
    yield -1, draw.special(draw.small(), 3 * draw.tail()), 3
    yield 0, draw.ordinary(2 * draw.small(), 0), 2
    yield 0, draw.ordinary(5), 2


@case("SplitV")
def split_v(draw):
    yield draw.special(2, draw.tail()), int32([draw.small(), -1, 0]), 1, 3
    yield draw.ordinary(5, draw.small()), tf.constant([2, 3], tf.int64), -2, 2
    yield draw.ordinary(5), int32([2, 2]), 0, 2


@case("Unpack")
def unpack(draw):
    yield draw.special(draw.tail(), 3), 3, -1
    yield draw.ordinary(2, draw.small(), 0), 2
    yield draw.ordinary(3), 2


@case("Concat", apply=lambda values, axis: tf.raw_ops.Concat(concat_dim=axis, values=values))
@case("ConcatV2")
def concat(draw):
    rows = draw.small()
    yield [draw.special(rows, size) for size in (draw.tail(), 1, 0, draw.small(), 16)], 1
    yield [draw.ordinary(2, 1, size, 2, 3, 2) for size in (rows, 1)], 2
    yield [draw.ordinary(0, 3), draw.ordinary(0, 3)], 0
    yield [draw.ordinary(2, 3), draw.ordinary(3, 3)], 1


@case("Pack")
def pack(draw):
    for shape, axis in zip(draw.shapes(), (0, 1, -1, 3), strict=True):
        yield [draw.special(*shape) for _ in range(3)], axis
    yield ([draw.ordinary(2), draw.ordinary(3)],)


@case("Pad", "PadV2")
def pad(draw):
    value = (draw.special(),) if draw.op == "PadV2" else ()
    yield draw.special(draw.small(), draw.tail()), [[1, 0], [3, 20]], *value
    yield draw.ordinary(draw.small(), 0), int32([[0, draw.small()], [1, 1]]), *value
    yield draw.ordinary(*draw.shapes()[3]), [[0, 0], [1, 1], [0, 2], [0, 0], [0, 0], [1, 0]], *value
    yield draw.ordinary(3), int32([[-1, 0]]), *value


@case("MirrorPad", "MirrorPadGrad")
def mirror_pad(draw):
    for mode in ("REFLECT", "SYMMETRIC"):
        yield draw.ordinary(draw.small() + 6, draw.tail() + 30), [[1, 2], [3, 20]], mode
        yield draw.ordinary(2, 1, 13, 3), int32([[0, 0], [0, 0], [draw.small(), 1], [0, 0]]), mode
    yield draw.ordinary(3), int32([[3, 0]]), "REFLECT"
