"""Calls at and past the limits of TensorFlow's kernels, and numbers that are not finite."""

import os

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_same, compare, counting, normal

import tensorflow as tf

R = tf.raw_ops
INF, NAN, HUGE = np.inf, np.nan, 2**31 - 1
ONES = np.ones((2, 3), np.float32)


def cube(rank):
    return normal(*[2] * rank)


def striped(rank):
    """It broadcasts to a cube in as many runs as it has axes."""
    return normal(*[2, 1] * (rank // 2), *[2] * (rank % 2))


def first_is(value, *shape):
    x = normal(*shape)
    x.flat[0] = value
    return x


def int32(values):
    return np.array(values, np.int32)


def volume(op, x, size, stride):
    return op(input=x, ksize=[1, 1, 1, size, 1], strides=[1, 1, 1, stride, 1], padding="SAME")


def input_gradient(convolve, image, stride):
    def gradient(taps):
        x = tf.ones(image)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = convolve(x, taps, [1, *[stride] * (len(image) - 2), 1], "SAME")
        return tape.gradient(y, x)

    return gradient


def volume_filter_gradient(x, dy):
    return R.Conv3DBackpropFilterV2(
        input=x, filter_sizes=[1, 1, 3, 1, 1], out_backprop=dy, strides=[1, 1, 1, 2, 1], padding="SAME"
    )


def response_gradient(x, **attributes):
    return R.LRNGrad(input_grads=x, input_image=x, output_image=x, depth_radius=1, **attributes)


def sparse(op, variables, **settings):
    """The variables all start as the first argument, and are the results."""

    held = {name: tf.Variable(ONES) for name in variables.split()}

    def update(start, grad):
        for variable in held.values():
            variable.assign(start)
        op(**{name: one.handle for name, one in held.items()}, grad=grad, indices=[0], **settings)
        return [one.read_value() for one in held.values()]

    return update


with_empty_rows = tf.Variable(normal(3, 0))
of_rank_nine = tf.Variable(cube(9))
RMS = {"lr": 0.1, "rho": 0.9, "momentum": 0.5, "epsilon": 0.1}

# Each makes a call from one number. TensorFlow takes the first number that follows, and rejects the second.
LIMITS = {
    "BroadcastTo, runs": (lambda n: (lambda x: tf.broadcast_to(x, [2] * n), striped(n)), 5, 6),
    "AddV2, runs": (lambda n: (tf.add, striped(n), cube(n)), 5, 6),
    "SelectV2, rank": (lambda n: (tf.where, striped(n) > 0, cube(n), normal(2)), 8, 9),
    "Slice, rank": (lambda n: (lambda x: tf.slice(x, [0] * (n - 1) + [1], [-1] * n), cube(n)), 8, 9),
    "StridedSlice, rank": (lambda n: (lambda x: x[..., 1:], cube(n)), 8, 9),
    "ReluGrad, rank": (lambda n: (lambda x: R.ReluGrad(gradients=x, features=x), cube(n)), 8, 9),
    "LeakyReluGrad, rank": (lambda n: (lambda x: R.LeakyReluGrad(gradients=x, features=x), cube(n)), 8, 9),
    "Einsum, a diagonal": (lambda n: (lambda x: R.Einsum(inputs=[x], equation="aa...->a..."), cube(n)), 7, 8),
    "TopKV2, rows": (lambda n: (lambda x: tf.math.top_k(x, index_type=tf.int16), normal(n, 2)), 32767, 32768),
    "UnsortedSegmentSum, segments": (
        lambda n: (lambda x: tf.math.unsorted_segment_sum(x, np.int16([0, 1]), n), normal(2)),
        32767,
        32768,
    ),
    "SplitV, int8": (
        lambda n: (lambda x: R.SplitV(value=x, size_splits=np.int8([100, -1]), axis=0, num_split=2), normal(n)),
        127,
        300,
    ),
    "Shape, int32": (lambda n: (lambda x: tf.shape(x), np.zeros((0, n), np.float32)), HUGE - 1, HUGE),
    "Reverse, empty": (lambda n: (lambda x: R.Reverse(tensor=x, dims=[True, False]), normal(n, 2)), 2, 0),
    "MirrorPadGrad, empty": (
        lambda n: (lambda x: R.MirrorPadGrad(input=x, paddings=[[0, 0], [1, 1]], mode="SYMMETRIC"), normal(n, 4)),
        1,
        0,
    ),
    "ResourceGather, empty rows": (
        lambda n: (
            lambda i: R.ResourceGather(resource=with_empty_rows.handle, indices=i, dtype=tf.float32),
            int32([n]),
        ),
        2,
        3,
    ),
}

REJECTED = {
    "ResourceStridedSliceAssign, rank": (lambda x: of_rank_nine[..., 1].assign(x), cube(8)),
    "StridedSlice, a mask of 33 bits": (
        lambda x: R.StridedSlice(input=-x, begin=[1], end=[2], strides=[1], end_mask=2**32 + 1),
        normal(3),
    ),
    "DataFormatDimMap, an axis twice": (
        lambda x: R.DataFormatDimMap(x=x + x, src_format="NNHC", dst_format="NHNC") + 1,
        int32([0, 1]),
    ),
    "ScatterNd, policy": (lambda x: tf.scatter_nd([[0]], -x, [3], bad_indices_policy="x"), normal(1)),
    "TensorScatterAdd, policy": (
        lambda x: tf.tensor_scatter_nd_add(x, [[0]], -x, bad_indices_policy="ignore"),
        normal(1),
    ),
}

# TensorFlow's values here come from the steps of its kernels.
RARE_VALUES = {
    "Conv2DBackpropInput": (input_gradient(tf.nn.conv2d, [1, 4, 4, 1], 1), first_is(INF, 3, 3, 1, 1)),
    "Conv3DBackpropInputV2": (input_gradient(tf.nn.conv3d, [1, 2, 2, 2, 1], 2), first_is(INF, 1, 1, 1, 1, 1)),
    "DepthwiseConv2dNativeBackpropInput": (
        input_gradient(tf.nn.depthwise_conv2d, [1, 4, 4, 1], 2),
        first_is(NAN, 1, 1, 1, 1),
    ),
    "Conv3DBackpropFilterV2, input": (volume_filter_gradient, first_is(INF, 1, 1, 1, 5, 1), normal(1, 1, 1, 3, 1)),
    "Conv3DBackpropFilterV2, gradient": (volume_filter_gradient, normal(1, 1, 1, 5, 1), first_is(INF, 1, 1, 1, 3, 1)),
    "AvgPool3D, NaN": (lambda x: volume(R.AvgPool3D, x, 3, 2), first_is(NAN, 1, 1, 1, 5, 11)),
    "LRN, an infinity": (lambda x: tf.nn.lrn(x, 1), first_is(INF, 1, 1, 2, 5)),
    "LRNGrad, an infinity": (response_gradient, first_is(INF, 1, 1, 2, 5)),
    "MaxPool3D, NaN": (lambda x: volume(R.MaxPool3D, x, 3, 2), first_is(NAN, 1, 1, 1, 5, 11)),
    "TopKV2, NaN": (lambda x: tf.math.top_k(x), first_is(NAN, 3, 21)),
    "RGBToHSV, NaN": (tf.image.rgb_to_hsv, first_is(NAN, 21, 3)),
    "HSVToRGB, an infinity": (tf.image.hsv_to_rgb, first_is(INF, 21, 3)),
    "Zeta, a negative offset": (lambda q: tf.math.zeta(2.0, q), first_is(-1.5, 21)),
    "Polygamma, a pole": (lambda x: tf.math.polygamma(1.0, x), first_is(0, 21)),
    "Cast to uint8, a large image": (lambda x: tf.cast(x * 300, tf.uint8), normal(300, 301)),
    "Cast to uint32, a negative number": (lambda x: tf.cast(x * 300, tf.uint32), normal(37)),
    "MatrixInverse, a small complex pivot": (tf.linalg.inv, np.complex64([[1, 1j], [1, 1j + 2e-7]])),
}

HANDED_BACK = {
    "Conv3D, a long stride": (
        lambda x: tf.nn.conv3d(x, normal(1, 1, 1, 1, 2), [1, 1, 1, 5, 1], "SAME"),
        normal(1, 1, 1, 5, 1),
    ),
    "Conv2D, a vast dilation": (
        lambda x: R.Conv2D(
            input=x, filter=normal(2, 2, 1, 2), strides=[1] * 4, padding="SAME", dilations=[1, 30000, 30000, 1]
        ),
        normal(1, 2, 2, 1),
    ),
    "MaxPool3D, a long stride": (lambda x: volume(R.MaxPool3D, x, 1, 5), normal(1, 1, 1, 5, 1)),
}

COMPILED = {
    "MaxPool3D, only infinities": (lambda x: volume(R.MaxPool3D, x, 3, 1), np.full((1, 1, 1, 5, 1), -INF, np.float32)),
    "LRNGrad, a negative norm": (lambda x: response_gradient(x, bias=-1.0, alpha=1e-3, beta=2.0), normal(1, 1, 2, 5)),
    "sparse Ftrl": (
        sparse(R.ResourceSparseApplyFtrl, "var accum linear", lr=0.1, l1=0.0, l2=0.0, lr_power=-0.5),
        ONES,
        first_is(NAN, 1, 3),
    ),
    "sparse RMSProp": (sparse(R.ResourceSparseApplyRMSProp, "var ms mom", **RMS), ONES * INF, normal(1, 3)),
    "sparse CenteredRMSProp": (
        sparse(R.ResourceSparseApplyCenteredRMSProp, "var mg ms mom", **RMS),
        ONES * INF,
        normal(1, 3),
    ),
    "sparse AdagradDA": (
        sparse(
            R.ResourceSparseApplyAdagradDA,
            "var gradient_accumulator gradient_squared_accumulator",
            lr=0.1,
            l1=0.1,
            l2=0.1,
            global_step=0,
        ),
        ONES,
        normal(1, 3),
    ),
}

# Each takes a matrix and two sizes, and keeps little of a result that grows with both.
GROWING = {
    "Fill": lambda x, n: tf.reduce_sum(tf.fill(n, x[0, 0])),
    "Tile": lambda x, n: tf.shape(tf.tile(x, n), tf.int64),
    "BroadcastTo": lambda x, n: tf.broadcast_to(x[0, 0], n)[0, 0],
    "Pad": lambda x, n: tf.reduce_max(tf.pad(x, [[0, n[0]], [0, n[1]]])),
}


def traced(fn, *args):
    """With open ranks, an error comes from running and not from tracing."""
    return tf.function(lambda *a: fn(*a), autograph=False).get_concrete_function(
        *[tf.TensorSpec(None, a.dtype) for a in args]
    )


def outcome(function, *args):
    try:
        return function(*map(tf.constant, args))
    except tf.errors.OpError as error:
        return type(error)


def compared(fn, *args, is_error=False, **flags):
    expected = outcome(traced(fn, *args), *args)
    assert isinstance(expected, type) == is_error
    with counting(**COMPILE_EVERYTHING, **flags) as grown:
        actual = outcome(traced(fn, *args), *args)
    if is_error:
        assert actual is expected
    else:
        assert_same(actual, expected, 1e-5)
    assert grown.clusters > 0
    return grown


@pytest.mark.parametrize("name", LIMITS)
def test_a_call_at_the_limit_compiles_and_one_past_it_fails(name):
    call, at, past = LIMITS[name]
    grown = compared(*call(at))
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
    assert compared(*call(past), is_error=True).compiled_runs == 0


@pytest.mark.parametrize("name", REJECTED)
def test_the_error_is_that_of_tensorflow(name):
    compared(*REJECTED[name], is_error=True)


@pytest.mark.parametrize("name", RARE_VALUES)
def test_only_the_op_that_meets_a_rare_value_goes_to_tensorflows_kernel(name):
    grown = compared(*RARE_VALUES[name])
    assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
    assert compared(*RARE_VALUES[name], host_calls=False).fallback_runs == 1


@pytest.mark.parametrize("name", HANDED_BACK)
def test_tensorflow_gives_the_values_that_only_it_knows(name):
    assert compared(*HANDED_BACK[name]).fallback_runs > 0


@pytest.mark.parametrize("name", COMPILED)
def test_compiled_code_gives_the_same_special_values(name):
    grown = compared(*COMPILED[name])
    assert grown.compiled_runs > 0
    assert grown.fallback_runs == 0


def test_a_fused_product_of_nothing_is_that_of_tensorflow():
    def dense(x, w):
        return tf.nn.bias_add(tf.ensure_shape(x, [None, None]) @ tf.ensure_shape(w, [None, None]), [1.0, 2.0]) * 2

    assert compared(dense, normal(3, 0), normal(0, 2)).fallback_runs > 0


@pytest.mark.parametrize("name", GROWING)
def test_a_result_that_cannot_be_stored_fails_and_later_calls_still_compile(name):
    x = normal(2, 2)
    too_large, overflowing = [2**24, 2**24], [2**40, 2**40]
    # Each bad call meets a first program with fixed sizes, the making of one with open sizes, and that one's guards.
    sizes = [np.int64(n) for n in (too_large, [2, 3], overflowing, [3, 4], too_large, overflowing, [4, 5], [5, 6])]
    plain = traced(GROWING[name], x, sizes[0])
    expected = [outcome(plain, x, n) for n in sizes]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = traced(GROWING[name], x, sizes[0])
        actual = [outcome(function, x, n) for n in sizes]
    for n, ours, theirs in zip(sizes, actual, expected, strict=True):
        if n[0] > 2**20:
            assert ours is theirs
        else:
            assert_same(ours, theirs, 1e-5)
    assert grown.compiled_runs >= 4
    assert grown.fallback_runs == 4


def test_the_reserve_spaces_of_a_batch_norm_outside_training():
    def reserves(x):
        return R.FusedBatchNormV3(x=x, scale=[1.0], offset=[0.0], mean=[2.0], variance=[3.0], is_training=False)[3:5]

    with counting(**COMPILE_EVERYTHING) as grown:
        actual = tf.function(reserves)(normal(1, 1, 2, 1))
    assert np.ravel(actual).tolist() == ([2, 3] if os.environ["TF_ENABLE_ONEDNN_OPTS"] == "1" else [0, 0])
    assert grown.compiled_runs == 1


def test_values_that_processors_treat_differently_get_tensorflows_answer():
    values = np.resize(np.float32([np.nan, np.inf, -np.inf, -1.5, 3e9, -3e9, 1e19, 1e20, 0.5]), (1, 5, 4, 21))
    functions = [lambda x, to=to: tf.cast(x, to) for to in (tf.int32, tf.int64)]
    functions += [lambda x: tf.cast(tf.cast(x, tf.float64), tf.int32), lambda x: tf.nn.max_pool2d(x, 2, 1, "VALID")]
    functions += [lambda x: tf.raw_ops.AdjustHue(images=x[..., :3], delta=0.3)]
    for function in functions:
        grown = compare(function, values)
        assert (grown.compiled_runs, grown.fallback_runs) == (1, 0)
