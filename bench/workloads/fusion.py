"""Graphs whose time goes into memory traffic and dispatch, with hardly any matrix product."""

import keras
import tensorflow as tf
from .common import ids, normal, uniform, workload


@workload("fusion")
def gelu_layernorm():
    def fn(x, residual, bias, gain, offset):
        y = tf.nn.gelu(x + bias, approximate=True) + residual
        mean, variance = tf.nn.moments(y, [-1], keepdims=True)
        return (y - mean) * tf.math.rsqrt(variance + 1e-5) * gain + offset

    return fn, [(normal(4096, 768), normal(4096, 768), normal(768), normal(768), normal(768))]


@workload("fusion")
def masked_softmax():
    def fn(scores, lengths):
        keep = tf.sequence_mask(lengths, 256)[:, None, None, :]
        return tf.nn.softmax(tf.where(keep, scores * 0.125, -1e9))

    return fn, [(normal(4, 12, 256, 256), ids(200, 4) + 56)]


@workload("fusion")
def cross_entropy_grad():
    def fn(logits, labels):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            target = tf.one_hot(labels, 8000) * 0.9 + 0.1 / 8000
            loss = -tf.reduce_mean(tf.reduce_sum(target * tf.nn.log_softmax(logits), -1))
        return loss, tape.gradient(loss, logits)

    return fn, [(normal(256, 8000), ids(8000, 256))]


@workload("fusion")
def adam_update():
    weights = [keras.Variable(normal(512, 512)) for _ in range(12)]
    optimizer = keras.optimizers.Adam(1e-3, global_clipnorm=1.0)
    optimizer.build(weights)

    def fn(*gradients):
        optimizer.apply(list(gradients), weights)
        return tf.convert_to_tensor(weights[0])[:8]

    return fn, [tuple(normal(512, 512) for _ in weights)]


@workload("fusion")
def black_scholes():
    def cdf(x):
        return 0.5 * (1.0 + tf.math.erf(x * 0.70710678))

    def fn(spot, strike, years, volatility):
        spread = volatility * tf.sqrt(years)
        d1 = (tf.math.log(spot / strike) + (0.02 + 0.5 * volatility**2) * years) / spread
        discounted = strike * tf.exp(-0.02 * years)
        call = spot * cdf(d1) - discounted * cdf(d1 - spread)
        return call, call - spot + discounted

    n = 1_000_003
    return fn, [(uniform(5, 30, n), uniform(1, 100, n), uniform(0.25, 10, n), uniform(0.1, 0.6, n))]


@workload("fusion")
def nbody():
    def fn(position, velocity, mass):
        offset = position[None, :, :] - position[:, None, :]
        pull = mass[None, :] * tf.math.rsqrt(tf.reduce_sum(tf.square(offset), -1) + 0.01) ** 3
        velocity += 0.01 * tf.reduce_sum(offset * pull[..., None], 1)
        return position + 0.01 * velocity, velocity

    return fn, [(normal(1024, 3), normal(1024, 3), uniform(0.5, 1.5, 1024))]


@workload("fusion")
def reaction_diffusion():
    def laplacian(field):
        p = tf.pad(field, [[1, 1], [1, 1]])
        return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4.0 * field

    def fn(u, v):
        reaction = u * v * v
        return (
            u + 0.16 * laplacian(u) - reaction + 0.035 * (1.0 - u),
            v + 0.08 * laplacian(v) + reaction - 0.1 * v,
        )

    return fn, [(uniform(0, 1, 1024, 1024), uniform(0, 1, 1024, 1024))]


@workload("fusion")
def batchnorm_pool():
    def fn(x, scale, offset):
        y, mean, variance = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, is_training=True)
        y = tf.nn.max_pool2d(tf.nn.relu(y), 3, 2, "SAME")
        return tf.nn.avg_pool2d(tf.nn.local_response_normalization(y, 2), 2, 2, "VALID"), mean, variance

    return fn, [(normal(16, 56, 56, 64), normal(64), normal(64))]


@workload("fusion")
def leapfrog_loop():
    def fn(position, momentum, scale):
        def force(q):
            return -q / tf.square(scale) - 0.1 * tf.tanh(q - tf.reduce_mean(q, -1, keepdims=True))

        for _ in tf.range(200):
            momentum += 0.005 * force(position)
            position += 0.01 * momentum
            momentum += 0.005 * force(position)
        return position, momentum

    return fn, [(normal(16, 100), normal(16, 100), uniform(0.5, 2, 100))]
