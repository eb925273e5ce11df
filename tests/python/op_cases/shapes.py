import numpy as np

import tensorflow as tf
from op_cases import case, int32


def then_copied(op):
    """Grappler takes an op that changes nothing out of the graph, so another one gives the cluster some work."""
    return lambda x: tf.stack([getattr(tf.raw_ops, op)(input=x), tf.zeros_like(x)])


def ones_like(x):
    """Grappler folds the ones of a known shape, for two of the types into zeros. So the shape comes from data."""
    flat = tf.reshape(x, [-1])
    return tf.raw_ops.OnesLike(x=flat[: tf.reduce_sum(tf.cast(flat == flat[::-1], tf.int32)) + 1000])


@case("ZerosLike", "Shape", "Size")
@case("OnesLike", apply=ones_like)
@case("Rank", apply=lambda x: tf.raw_ops.Rank(input=tf.squeeze(x)))  # Grappler folds a rank that it knows.
@case("Identity", apply=then_copied("Identity"))
@case("PreventGradient", apply=then_copied("PreventGradient"))
@case("Snapshot", apply=then_copied("Snapshot"))
@case("StopGradient", apply=then_copied("StopGradient"))
@case("IdentityN", apply=lambda x: tf.stack(tf.identity_n([x, x])))
@case("PlaceholderWithDefault", apply=lambda x: tf.stack([tf.raw_ops.PlaceholderWithDefault(input=x, shape=None)] * 2))
@case("ShapeN", apply=lambda x: tf.shape_n([x, x[None]], tf.int64))
def whole_tensor(draw):
    for shape in draw.shapes():
        yield (draw.special(*shape),)


def after_a_no_op(x):
    with tf.control_dependencies([tf.no_op()]):
        return tf.concat([x, tf.constant(np.array([1, 0, 1], x.dtype.as_numpy_dtype))], 0)


@case("Const", "NoOp", apply=after_a_no_op)
def constant(draw):
    yield (draw.ordinary(draw.tail()),)


@case("Reshape")
def reshape(draw):
    rows, tail = draw.small(), draw.tail()
    yield draw.ordinary(rows, tail, 2), int32([tail, -1])
    yield draw.ordinary(rows, 0), [-1, 0, 3]
    yield draw.ordinary(1, 1), tf.zeros([0], tf.int64)
    yield draw.ordinary(2, 1, rows, 2, 3, 5), [-1, 6]
    yield draw.ordinary(2, 3), int32([4, -1])


@case("ExpandDims")
def expand_dims(draw):
    for shape, axis in zip(draw.shapes(), (0, -1, int32(1), 4), strict=True):
        yield draw.ordinary(*shape), axis
    yield draw.ordinary(2), int32(3)


@case("Squeeze")
def squeeze(draw):
    yield (draw.ordinary(1, draw.small(), 1, draw.tail()),)
    yield draw.ordinary(1, 0, 1), [-1]
    yield draw.ordinary(1, 2), [1]


@case("Transpose", "ConjugateTranspose")
def transpose(draw):
    yield draw.special(draw.tail(), draw.tail() - 18), [1, 0]
    yield draw.ordinary(draw.small(), draw.tail(), 3), int32([0, 2, 1])
    yield draw.ordinary(*draw.shapes()[3]), [5, 2, 0, 1, 4, 3]
    yield draw.ordinary(draw.small(), 0), [1, 0]
    yield draw.ordinary(2, 2), int32([1, 1])


@case("Reverse", "ReverseV2")
def reverse(draw):
    for shape, axes in zip(draw.shapes(), ([], [0], [-1], [0, 2, 5]), strict=True):
        mask = tf.constant([axis in axes or axis - len(shape) in axes for axis in range(len(shape))], tf.bool)
        yield draw.special(*shape), mask if draw.op == "Reverse" else tf.constant(axes, tf.int32)
    yield draw.ordinary(2, 2), np.array([True]) if draw.op == "Reverse" else int32([1, -1])


@case("EnsureShape", apply=lambda x, shape: tf.stack([tf.ensure_shape(x, shape), x]))
def ensure_shape(draw):
    yield draw.special(3, draw.tail()), [3, None]
    yield draw.ordinary(3, 2), [None, 3]


@case("Empty")
def empty(draw):
    for shape in [*draw.shapes(), (2, -1)]:
        yield int32(shape), draw.dtype, True


@case("Fill")
def fill(draw):
    for shape in [*draw.shapes(), (2, -1)]:
        yield int32(shape), draw.special()


@case("BroadcastTo")
def broadcast_to(draw):
    yield draw.special(draw.tail()), int32([draw.small(), draw.tail()])
    yield draw.ordinary(2, 1, 3, 1), int32([draw.small(), 2, 4, 3, draw.tail()])
    yield draw.ordinary(1), int32([2, 0])
    yield draw.ordinary(2), int32([3])


@case("Tile")
def tile(draw):
    yield draw.special(draw.small(), draw.tail()), [2, 3]
    yield draw.ordinary(1, 3, 1), int32([draw.small(), 1, draw.tail()])
    yield draw.ordinary(*draw.shapes()[3]), [1, 2, 1, 1, 2, 1]
    yield draw.ordinary(2, 3), int32([0, 1])
    yield draw.ordinary(2), int32([-1])


@case("OneHot")
def one_hot(draw):
    on, off = draw.ordinary(), draw.ordinary()
    yield draw.ordinary(draw.small(), dtype=tf.int32, high=50), int32(draw.tail()), on, off
    yield draw.ordinary(2, draw.tail(), dtype=tf.int64), 3, on, off, 1
    yield draw.ordinary(dtype=tf.uint8), 300, on, off
    yield draw.indices(2, 3), 0, on, off
    yield draw.indices(2, 3), int32(-1), on, off


@case("Range")
def count(draw):
    tail = 37 if draw.dtype.is_floating else draw.tail()  # A length that comes from floats is fixed in each program.
    for numbers in ((1, tail, 1), (tail, 2, -3), (4, 4, 2), (1, 5, 0), (5, 1, 1)):
        yield tuple(np.array(number).astype(draw.dtype.as_numpy_dtype) for number in numbers)
    if draw.dtype.is_floating:
        yield tuple(np.array(number, draw.dtype.as_numpy_dtype) for number in (0.1, 9.2, 0.3))
