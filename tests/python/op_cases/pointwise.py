import numpy as np

import tensorflow as tf
from op_cases import case


@case("Abs", "Ceil", "Floor", "Invert", "IsFinite", "IsInf", "IsNan", "LogicalNot", "Neg")
@case("Relu", "Relu6", "Rint", "Round", "Sign", "Softsign", "Square")
@case("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Erfc", "Exp", "Expm1", epsilons=8)
@case("Log", "Log1p", "Rsqrt", "Sigmoid", "Sin", "Sinh", "Sqrt", "Tan", "Tanh", "Elu", "Selu", "Softplus", epsilons=8)
@case("Inv", "Lgamma", "Ndtri", "Reciprocal", epsilons=16)
@case("Erfinv", epsilons=256)  # TensorFlow loses digits near 1.
def unary(draw):
    for shape in draw.shapes():
        yield (draw.ordinary(*shape),)
    values = draw.special_values()
    if draw.op == "Erf" and draw.dtype == tf.float64:  # TensorFlow's vector loop gives NaN for these, and its tail 1.
        values = values[~(np.abs(values) > 1e100)]
    yield (np.resize(values, draw.tail()),)


@case("Digamma", epsilons=32)
def digamma(draw):
    """TensorFlow's own error grows near the poles."""
    for shape in draw.shapes():
        yield (draw.ordinary(*shape, low=0.01, high=30),)
    yield (np.resize(draw.special_values(), draw.tail()),)
    yield (np.asarray(np.arange(-5, 0) + 0.25, draw.dtype.as_numpy_dtype),)


def broadcast_pairs(draw, second):
    rows, tail = draw.small(), draw.tail()
    for a, b in [((), ()), ((rows, 0), (1,)), ((rows, tail), (tail,)), ((2, 1, rows, 2, 3, 1), (1, rows, 2, 1, 5))]:
        yield draw.ordinary(*a), second(*b)


@case("Add", "AddV2", "Sub", "Mul", "Maximum", "Minimum", "SquaredDifference", "DivNoNan", "MulNoNan")
@case("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual", "LogicalAnd", "LogicalOr")
@case("BitwiseAnd", "BitwiseOr", "BitwiseXor", "LeftShift", "RightShift")
@case("Xdivy")
@case("Atan2", "Xlog1py", "Xlogy", epsilons=8)
def binary(draw):
    yield from broadcast_pairs(draw, draw.ordinary)
    values = draw.special_values()
    yield np.repeat(values, len(values)), np.tile(values, len(values))
    yield draw.ordinary(3), draw.ordinary(4)
    if draw.op in ("Equal", "NotEqual"):
        yield draw.ordinary(3), draw.ordinary(4), False


@case("Div", "RealDiv", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod")
def division(draw):
    def divisors(*shape):
        values = draw.ordinary(*shape)
        return np.where(values == 0, np.ones_like(values), values)

    yield from broadcast_pairs(draw, divisors)
    values = draw.special_values()
    # The lowest integer over -1 ends TensorFlow's process.
    usable = values if draw.dtype.is_floating else values[(values != 0) & (values.real.astype(float) != -1)]
    yield np.repeat(values, len(usable)), np.tile(usable, len(values))
    yield draw.ordinary(draw.tail()), tf.constant(3, draw.dtype)
    if not draw.dtype.is_complex:
        yield draw.ordinary(3), np.zeros(3, draw.dtype.as_numpy_dtype)


@case("Pow", epsilons=8)
def power(draw):
    if draw.dtype.is_complex:  # The error grows with the logarithm of the result.
        yield from broadcast_pairs(draw, lambda *shape: draw.ordinary(*shape, low=-1, high=1))
        return
    yield from broadcast_pairs(draw, lambda *shape: draw.ordinary(*shape, low=0))
    yield draw.special(draw.tail()), draw.special(draw.tail())
    for exponent in (3, 0.5) if draw.dtype.is_floating else (3,):
        yield draw.ordinary(draw.tail(), low=0), tf.constant(exponent, draw.dtype)
    if draw.dtype.is_floating:
        yield draw.special(draw.tail(), 1), tf.constant([0, 1, 2, 3, 4], draw.dtype)


@case("AddN", epsilons=8)
def add_n(draw):
    for count, shape in zip((1, 2, 11, 3), draw.shapes(), strict=True):
        yield ([draw.ordinary(*shape) for _ in range(count)],)
    yield ([draw.ordinary(2), draw.ordinary(3)],)


@case("BiasAdd")
def bias_add(draw):
    yield draw.special(draw.small(), draw.tail()), draw.ordinary(draw.tail())
    yield draw.ordinary(2, 3, draw.tail()), draw.ordinary(3), "NCHW"
    yield draw.ordinary(0, 3), draw.ordinary(3)
    yield draw.ordinary(2, 3), draw.ordinary(2)


@case("LeakyRelu")
def leaky_relu(draw):
    for alpha in (0.2, 1.5):
        yield draw.special(draw.small(), draw.tail()), alpha


@case("ApproximateEqual")
def approximate_equal(draw):
    for shape in draw.shapes():
        yield draw.special(*shape), draw.special(*shape), 2.0
    yield draw.ordinary(3), draw.ordinary(1)


@case("CheckNumerics", "CheckNumericsV2")
def check_numerics(draw):
    for shape in draw.shapes():
        yield draw.ordinary(*shape), "mine"
    for value in draw.special_values()[:3]:
        yield np.append(draw.ordinary(draw.tail()), value), "mine"


@case("LeakyReluGrad", "Relu6Grad", "ReluGrad")
@case("EluGrad", "SeluGrad", "SigmoidGrad", "SoftplusGrad", "SoftsignGrad", "TanhGrad", epsilons=8)
@case("InvGrad", "ReciprocalGrad", "RsqrtGrad", "SqrtGrad", epsilons=8)
def gradient(draw):
    for shape in draw.shapes():
        yield draw.ordinary(*shape), draw.ordinary(*shape)
    values = draw.special_values()
    # TensorFlow's vector loop and its tail disagree on some of these, so they fill whole vectors.
    yield np.resize(np.repeat(values, len(values)), 256), np.resize(values, 256)
    yield draw.ordinary(3), draw.ordinary(4)


@case("ClipByValue")
def clip(draw):
    yield draw.special(draw.tail()), draw.ordinary(high=0), draw.ordinary(low=1)
    yield tuple(draw.ordinary(2, draw.tail(), low=low, high=high) for low, high in ((-4, 4), (-2, 1), (1, 3)))
    yield draw.ordinary(2, 3), draw.ordinary(3), draw.ordinary()


@case("Select")
def select(draw):
    shape = (draw.small(), draw.tail())
    for condition in ((), shape[:1], shape, shape[1:]):
        yield draw.ordinary(*condition, dtype=tf.bool), draw.special(*shape), draw.special(*shape)


@case("SelectV2")
def select_v2(draw):
    for a, b in broadcast_pairs(draw, draw.special):
        yield draw.ordinary(*b.shape, dtype=tf.bool), a, b
    yield draw.ordinary(draw.small(), 1, dtype=tf.bool), draw.ordinary(draw.tail()), draw.ordinary()


@case("_UnaryOpsComposition", epsilons=16, apply=lambda x: tf.nn.relu(tf.tanh(tf.sqrt(tf.abs(x)))))
def composition(draw):
    yield (draw.special(draw.small(), draw.tail()),)


@case("NextAfter")
def next_after(draw):
    values = draw.special_values()
    yield values[:, None], values[None]
    yield draw.ordinary(draw.tail()), draw.ordinary()


@case("Assert", apply=lambda condition, x: [tf.raw_ops.Assert(condition=condition, data=["it is", x]), x][1])
def assertion(draw):
    yield np.array(True), draw.ordinary(draw.small())
    yield np.array(False), draw.ordinary(2)


@case("BesselI0", "BesselI0e", "BesselI1", "BesselI1e", epsilons=16)
def bessel(draw):
    yield (draw.ordinary(draw.small(), draw.tail(), low=-30, high=30),)
    yield (np.resize(draw.special_values(), 64),)


@case("PopulationCount")
def set_bits(draw):
    yield (draw.special(draw.small(), draw.tail()),)


@case("DataFormatDimMap")
def axes_in_another_layout(draw):
    yield draw.ordinary(draw.small(), draw.tail(), low=-4, high=3), "NHWC", "WCNH"
    yield draw.ordinary(draw.small(), low=-5, high=4), "NDHWC", "NCDHW"


@case("Zeta", epsilons=32)
def zeta(draw):
    yield draw.ordinary(3, draw.tail(), low=1.1, high=9), draw.ordinary(draw.tail(), low=0.3, high=30)
    yield np.array([2, 40, 300], draw.dtype.as_numpy_dtype), np.array([[1], [1.25], [1e4]], draw.dtype.as_numpy_dtype)


@case("Polygamma", epsilons=64)
def polygamma(draw):
    for order in (0, 1, 2, 5, 9):
        yield tf.constant(order, draw.dtype), draw.ordinary(2, draw.tail(), low=0.1, high=20)


@case("Cross")
def cross(draw):
    yield draw.special(draw.tail(), 3), draw.ordinary(draw.tail(), 3)
    yield draw.ordinary(3), draw.ordinary(3)
    yield draw.ordinary(2, 2), draw.ordinary(2, 2)
