"""One op at a time, for compare.py. Each is a cluster of its own only if the least size allows it:

XLALITE_FLAGS=--tf_xla_min_cluster_size=1 compare.py --workloads op_workloads.py --engines xla_jit,xlalite
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorflow as tf

Maker = Callable[[], Any]


def normal(*shape: int) -> Maker:
    return lambda: np.random.standard_normal(shape).astype(np.float32)


def unit(*shape: int, dtype: Any = np.float32) -> Maker:
    return lambda: np.random.uniform(0.01, 0.99, shape).astype(dtype)


def ids(limit: int, *shape: int) -> Maker:
    return lambda: np.random.randint(0, limit, shape).astype(np.int32)


def gradient(op: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def of(x: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = op(x)
        return tape.gradient(y, x, output_gradients=y)

    return of


def batch_norm(x: Any) -> Any:
    return tf.compat.v1.nn.fused_batch_norm(x, np.full(64, 2, np.float32), np.ones(64, np.float32))[0]


ROWS, IMAGES, PHOTOS = normal(2048, 1000), normal(8, 56, 56, 64), normal(4, 300, 300, 3)

OPS: dict[str, tuple[Any, ...]] = {
    "top_k": (lambda x: tf.math.top_k(x, 10), normal(256, 32000)),
    "top_k_short_rows": (lambda x: tf.math.top_k(x, 2), normal(100_000, 16)),
    "sort": (lambda x: tf.math.top_k(x, 1000), normal(256, 1000)),
    "transpose": (tf.transpose, ROWS),
    "transpose_heads": (lambda x: tf.transpose(x, [0, 2, 1, 3]), normal(8, 256, 12, 64)),
    "channels_first": (lambda x: tf.transpose(x, [0, 3, 1, 2]), PHOTOS),
    "concat": (lambda x: tf.concat([x, x, x], -1), IMAGES),
    "pad": (lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), PHOTOS),
    "mirror_pad": (lambda x: tf.pad(x, [[0, 0], [4, 4], [4, 4], [0, 0]], "REFLECT"), PHOTOS),
    "reverse": (lambda x: tf.reverse(x, [2]), PHOTOS),
    "tile": (lambda x: tf.tile(x, [2, 7]), normal(500, 300)),
    "column_sum": (lambda x: tf.reduce_sum(x, 0), ROWS),
    "arg_max": (lambda x: tf.argmax(x, 1), ROWS),
    "cumsum": (lambda x: tf.cumsum(x, 1), ROWS),
    "cumsum_columns": (lambda x: tf.cumsum(x, 0), ROWS),
    "gather_rows": (tf.gather, normal(20_000, 128), ids(20_000, 16_000)),
    "gather_elements": (tf.gather, normal(20_000), ids(20_000, 1_000_000)),
    "segment_sum": (lambda x, i: tf.math.unsorted_segment_sum(x, i, 4000), normal(16_000, 128), ids(4000, 16_000)),
    "histogram": (lambda x, i: tf.math.unsorted_segment_sum(x, i, 256), unit(1_000_000), ids(256, 1_000_000)),
    "scatter_update": (tf.tensor_scatter_nd_update, ROWS, ids(2048, 100, 1), normal(100, 1000)),
    "one_hot": (lambda i: tf.one_hot(i, 1000), ids(1000, 2048)),
    "uniform": (lambda seed: tf.random.stateless_uniform([2048, 1000], seed), ids(9, 2)),
    "normal": (lambda seed: tf.random.stateless_normal([2048, 1000], seed), ids(9, 2)),
    "resize_bilinear": (lambda x: tf.image.resize(x, [224, 224]), PHOTOS),
    "resize_bicubic": (lambda x: tf.image.resize(x, [224, 224], "bicubic"), PHOTOS),
    "resize_nearest": (lambda x: tf.image.resize(x, [112, 112], "nearest"), IMAGES),
    "max_pool_gradient": (gradient(lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME")), IMAGES),
    "avg_pool_gradient": (gradient(lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME")), IMAGES),
    "batch_norm_gradient": (gradient(lambda x: tf.nn.relu(batch_norm(x))), IMAGES),
    "local_response": (tf.nn.lrn, IMAGES),
    "slice_gradient": (gradient(lambda x: x[:, 1::2]), ROWS),
    "atan": (tf.atan, ROWS),
    "ndtri": (tf.math.ndtri, unit(2048, 1000)),
    "lgamma": (tf.math.lgamma, unit(500, 1000)),
    "digamma": (tf.math.digamma, unit(500, 1000)),
    "power": (tf.pow, unit(500, 1000), normal(500, 1000)),
    "sin_f64": (tf.sin, unit(500, 1000, dtype=np.float64)),
    "erf_f64": (tf.math.erf, unit(500, 1000, dtype=np.float64)),
    "atan_f64": (tf.atan, unit(500, 1000, dtype=np.float64)),
    "power_f64": (tf.pow, unit(500, 1000, dtype=np.float64), unit(1000, dtype=np.float64)),
    "tanh_f16": (tf.tanh, unit(2048, 1000, dtype=np.float16)),
}


def workload(fn: Any, *makers: Maker) -> tuple[str, Maker]:
    return "ops", lambda: (lambda *inputs: fn(*inputs), [tuple(make() for make in makers)])


WORKLOADS = {name: workload(*row) for name, row in OPS.items()}
