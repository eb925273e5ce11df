import tensorflow as tf
from op_cases import case


def results_of(op):
    """TensorFlow leaves the sixth output unset, and the fourth and fifth unless it has measured a batch."""

    def apply(x, is_training=True, has_batch=True, **arguments):
        return getattr(tf.raw_ops, op)(x=x, is_training=is_training, **arguments)[
            : 5 if is_training and has_batch else 3
        ]

    return apply


def activated(**arguments):
    y, *moments = results_of("FusedBatchNormV3")(**arguments)
    return tf.nn.relu(y), *moments


@case("_FusedBatchNormEx", epsilons=32, sums_in_f32=True, apply=activated)
@case("FusedBatchNorm", epsilons=32, apply=results_of("FusedBatchNorm"))
@case("FusedBatchNormV2", epsilons=32, sums_in_f32=True, apply=results_of("FusedBatchNormV2"))
@case("FusedBatchNormV3", epsilons=32, sums_in_f32=True, apply=results_of("FusedBatchNormV3"))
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
    yield call(3, draw.ordinary(0, 2, 2, 3), has_batch=False)
    if draw.op == "FusedBatchNormV3":
        yield call(3, draw.ordinary(2, 3, 2, draw.small(), 5), data_format="NCDHW")


def gradients_of(op):
    """The last two outputs are placeholders, whose shapes depend on oneDNN."""
    return lambda **arguments: getattr(tf.raw_ops, op)(**arguments)[:3]


@case("FusedBatchNormGrad", epsilons=64, sums_in_f32=True, apply=gradients_of("FusedBatchNormGrad"))
@case("FusedBatchNormGradV2", epsilons=64, sums_in_f32=True, apply=gradients_of("FusedBatchNormGradV2"))
@case("FusedBatchNormGradV3", epsilons=64, sums_in_f32=True, apply=gradients_of("FusedBatchNormGradV3"))
def batch_norm_gradient(draw):
    def call(channels, shape, **attributes):
        names = ["scale", "reserve_space_1", "reserve_space_2"] + ["reserve_space_3"] * draw.op.endswith("V3")
        parameters = {name: draw.ordinary(channels, dtype=tf.float32, low=0.5, high=2) for name in names}
        return (
            {"y_backprop": draw.ordinary(*shape, low=-1, high=1), "x": draw.ordinary(*shape)} | parameters | attributes
        )

    tail = draw.tail()
    yield call(tail, (2, draw.small(), 3, tail))
    yield call(3, (2, 3, draw.small(), 9), data_format="NCHW")
    yield call(tail, (1, draw.small(), 3, tail), is_training=False)
    yield call(3, (0, 2, 2, 3))
    yield call(2, (1, 2, 2, 3))
