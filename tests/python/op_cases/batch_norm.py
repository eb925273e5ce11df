import tensorflow as tf

from op_cases import case


def results_of(op):
    """The sixth output is a scalar that TensorFlow leaves unset."""
    return lambda **arguments: getattr(tf.raw_ops, op)(**arguments)[:5]


@case("FusedBatchNorm", "FusedBatchNormV2", epsilons=32)
@case("FusedBatchNormV3", epsilons=32, apply=results_of("FusedBatchNormV3"))
def batch_norm(draw):
    def call(channels, x, **attributes):
        names = ("scale", "offset", "mean", "variance")
        return {"x": x, **{name: draw.ordinary(channels, dtype=tf.float32, low=0.5) for name in names}, **attributes}

    tail = draw.tail()
    yield call(tail, draw.ordinary(2, draw.small(), 3, tail))
    yield call(3, draw.ordinary(2, 3, draw.small(), tail), data_format="NCHW", exponential_avg_factor=0.1)
    yield call(tail, draw.ordinary(1, draw.small(), 3, tail), is_training=False)
    yield call(3, draw.ordinary(1, 1, 1, 3))
    yield call(2, draw.ordinary(1, 2, 2, 3))
