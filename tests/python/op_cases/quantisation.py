import numpy as np

from op_cases import IS_ARM, case

# On Arm, TensorFlow fuses a multiply-add, which can move a value to the next point of the grid.
ROUNDING = 1 << 19 if IS_ARM else 0


def values(draw, *shape):
    """Some lie on the grids below, and some half-way between two of their points."""
    x = draw.special(*shape)
    return np.where(draw.random.random(shape) < 0.3, np.round(np.clip(x, -9, 9) * 32) / 32, x).astype(x.dtype)


def with_gradients(draw, x, *rest):
    return (draw.ordinary(*x.shape), x, *rest) if "Grad" in draw.op else (x, *rest)


def ends(draw, *shape):
    return draw.ordinary(*shape, low=-3, high=0), draw.ordinary(*shape, low=0.5, high=3)


@case("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxArgsGradient", epsilons=ROUNDING)
def fixed_range(draw):
    for grid in ((0.0, 15.9375), (-1.3, 2.9, 3, True), (0.5, 2.0, 16), (-3.0, -0.1, 2), (1.0, 1.0), (0.0, 1.0, 17)):
        yield with_gradients(draw, values(draw, draw.small(), draw.tail()), *grid)
    yield with_gradients(draw, values(draw, 0, 3))


@case("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", epsilons=ROUNDING)
@case("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient", epsilons=64)
def learnt_range(draw):
    channels = (draw.tail(),) if "PerChannel" in draw.op else ()
    x = values(draw, draw.small(), 3, *channels or (draw.tail(),))
    low, high = ends(draw, *channels)
    yield with_gradients(draw, x, low, high)
    yield with_gradients(draw, x, np.asarray(low + 3), np.asarray(high + 3), 4, True)
    yield with_gradients(draw, x, np.asarray(low * 0), np.asarray(high * (high > 2)))
    yield with_gradients(draw, x, np.zeros_like(low), np.zeros_like(high))
    yield with_gradients(draw, x, high, low)
    yield with_gradients(draw, x, *ends(draw, 2))


@case("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3", "QuantizeAndDequantizeV4", epsilons=ROUNDING)
def quantize_and_dequantize(draw):
    def call(x, low, high, num_bits=8, round_mode="HALF_TO_EVEN", **rest):
        rest |= {} if draw.op.endswith("3") else {"round_mode": round_mode}
        return {"input": x, "input_min": low, "input_max": high, "num_bits": num_bits, "range_given": True} | rest

    shape, exact = (draw.small(), 3, draw.tail()), np.array(4, draw.dtype.as_numpy_dtype)
    yield call(values(draw, *shape), *ends(draw))
    yield call(values(draw, *shape), np.asarray(-exact), exact, 7, "HALF_UP")
    yield call(values(draw, *shape), *ends(draw, 3), 4, axis=1, narrow_range=True)
    yield call(values(draw, *shape), *ends(draw, shape[2]), axis=2, signed_input=False)
    yield call(draw.ordinary(*shape), *ends(draw), range_given=False)
    yield call(draw.ordinary(*shape), *ends(draw, shape[0]), 30, range_given=False, axis=0)
    yield call(draw.ordinary(*shape) * 0, *ends(draw), range_given=False)
    yield call(values(draw, *shape), *ends(draw)[::-1])
    yield call(values(draw, *shape), *ends(draw, 2), axis=1)


@case("QuantizeAndDequantizeV4Grad")
def quantize_and_dequantize_gradient(draw):
    yield with_gradients(draw, values(draw, draw.small(), draw.tail()), *ends(draw))
    yield with_gradients(draw, values(draw, 3, draw.tail()), *ends(draw, 3), 0)
    yield with_gradients(draw, values(draw, 3, 4), *ends(draw, 3), 1)


@case("Bucketize")
def bucketize(draw):
    for boundaries in ([], [0.0], [-2.0, -1.0, -1.0, 0.5, 2.5], np.linspace(-4, 4, 129).tolist(), [1.0, 0.0]):
        yield draw.special(draw.small(), draw.tail()), boundaries
