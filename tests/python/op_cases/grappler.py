"""Grappler fuses these patterns only for oneDNN. test_onednn.py checks that it does."""

import numpy as np

import tensorflow as tf
from op_cases import case


def swish(x):
    return x * tf.sigmoid(x)


def mish(x):
    return x * tf.tanh(tf.nn.softplus(x))


@case("_MklSwish", epsilons=8, apply=swish)
@case("_MklFusedMish", epsilons=8, apply=mish)
def activation(draw):
    yield (draw.special(draw.small(), draw.tail()),)


def normalized(x, axes, scale, offset):
    mean = tf.reduce_mean(x, axes, True)
    gain = tf.math.rsqrt(tf.reduce_mean(tf.math.squared_difference(x, mean), axes, True) + 1e-3) * scale
    return x * gain + (offset - mean * gain)


def layer_norm(x):
    return normalized(x, [1], *(tf.constant(np.linspace(-1, end, 37), x.dtype) for end in (1, 2)))


@case("_MklLayerNorm", epsilons=16, apply=layer_norm)
def rows(draw):
    yield (draw.ordinary(draw.small(), 37),)


def instance_norm(x, axes, activation):
    shape = [1 if axis in (0, *axes) else 3 for axis in range(len(axes) + 2)]
    scale, offset = (tf.constant(values, x.dtype, shape) for values in ([0.5, -1, 1.5], [1, 0, -2]))
    return activation(normalized(x, axes, scale, offset))


@case("_MklFusedInstanceNorm", epsilons=16, apply=instance_norm)
def instances(draw):
    yield draw.ordinary(2, draw.small(), 5, 3), [1, 2], tf.identity
    yield draw.ordinary(2, 3, draw.small(), draw.tail()), [2, 3], tf.nn.relu
    yield draw.ordinary(1, 2, draw.small(), 4, 3), [1, 2, 3], tf.nn.leaky_relu
