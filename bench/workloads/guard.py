"""Graphs with little to gain, on which it is easy to lose."""

import tensorflow as tf
from .common import normal, workload


@workload("guard")
def tiny_graph():
    return (lambda x, y: tf.tanh(x * y + 1.0) - x), [(normal(8), normal(8))]


@workload("guard")
def one_large_product():
    return (lambda a, b: tf.nn.relu(a @ b + 1.0) * 0.5), [(normal(1000, 1500), normal(1500, 1100))]


@workload("guard")
def islands():
    """Small independent chains, cut up by ops that have to stay with TensorFlow."""

    def fn(*matrices):
        return [tf.linalg.inv(tf.linalg.cholesky(m @ tf.transpose(m) + tf.eye(48)) * 2.0 + tf.eye(48)) for m in matrices]

    return fn, [tuple(normal(48, 48) for _ in range(16))]
