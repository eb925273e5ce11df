"""Narrow weights, and heavy ops at odd shapes."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

import tensorflow as tf

from .common import WORKLOADS, ids, normal


def encoder(mode: str | None) -> Any:
    """Four layers of BERT's size, on 8 sentences of 64 tokens."""
    x = h = keras.Input((64, 768))
    for _ in range(4):
        h = layers.LayerNormalization()(h + layers.MultiHeadAttention(12, 64)(h, h))
        h = layers.LayerNormalization()(h + layers.Dense(768)(layers.Dense(3072, activation="gelu")(h)))
    model = keras.Model(x, h)
    if mode:
        model.quantize(mode)
    return (lambda x: model(x, training=False)), [(normal(8, 64, 768),)]


for mode in (None, "int8", "int4"):
    build: Any = functools.partial(encoder, mode)
    build.tolerance = 5e-2 if mode else None  # A number at the edge of two steps may be rounded to either.
    WORKLOADS[f"encoder_{mode or 'float32'}"] = ("encoders", build)


def odd(name: str, fn: Callable[..., Any], inputs: Callable[[], tuple[Any, ...]]) -> None:
    WORKLOADS[name] = ("odd_shapes", lambda: (fn, [inputs()]))


odd("tall_product", lambda a, b: tf.nn.relu(a @ b + 1), lambda: (normal(400_000, 6), normal(6, 5)))
odd("deep_product", lambda a, b: tf.matmul(a * 2, b, True) + 1, lambda: (normal(200_000, 12), normal(200_000, 16)))
odd(
    "deep_dot_products", lambda a, b: tf.matmul(a, b, False, True) + 1, lambda: (normal(6, 300_000), normal(6, 300_000))
)
odd("wide_product", lambda a, b: tf.nn.relu(a @ b + 1), lambda: (normal(5, 7), normal(7, 400_000)))
odd("matrix_vector", lambda a, b: tf.nn.relu(a @ b + 1), lambda: (normal(4000, 2000), normal(2000, 2)))
odd(
    "long_integers",
    lambda a, b: (a - 3) @ b % 11,
    lambda: (ids(9, 256, 256, dtype=np.int64), ids(9, 256, 256, dtype=np.int64)),
)
odd(
    "long_filter", lambda x, k: tf.nn.conv1d(x * 2, k, 1, "SAME") + 1, lambda: (normal(2, 48_000, 1), normal(255, 1, 1))
)
odd(
    "colour_filter",
    lambda x, k: tf.nn.conv2d(x * 2, k, 1, "SAME"),
    lambda: (normal(1, 128, 128, 3), normal(11, 11, 3, 3)),
)
odd(
    "colour_blur",
    lambda x, k: tf.nn.depthwise_conv2d(x * 2, k, [1] * 4, "SAME"),
    lambda: (normal(1, 200, 200, 3), normal(15, 15, 3, 1)),
)
odd(
    "wide_depthwise",
    lambda x, k: tf.nn.relu(tf.nn.depthwise_conv2d(x, k, [1] * 4, "SAME")),
    lambda: (normal(2, 56, 56, 96), normal(7, 7, 96, 1)),
)
odd("sort_middle_axis", lambda x: tf.sort(x + 1, 1), lambda: (normal(60, 300, 20),))
odd("sort_short_rows", lambda x: tf.sort(x + 1), lambda: (normal(30_000, 12),))
odd("sort_one_row", lambda x: tf.argsort(x + 1), lambda: (normal(400_000),))
odd(
    "many_short_axes",
    lambda x: tf.transpose(x + 1, [7, 2, 5, 0, 6, 3, 1, 4]) * 2,
    lambda: (normal(6, 5, 6, 5, 6, 5, 6, 5),),
)
odd(
    "swap_qubits",
    lambda x: tf.transpose(x + 1, [0, 5, 2, 3, 4, 1, 7, 6]) * 2,
    lambda: (normal(64, 2, 16, 2, 32, 2, 2, 2),),
)
odd(
    "scatter_points",
    lambda i, v: tf.scatter_nd(i, v * v, [512, 512]) + 1,
    lambda: (ids(512, 400_000, 2), normal(400_000)),
)
odd(
    "scatter_narrow_rows",
    lambda x, i, v: tf.tensor_scatter_nd_max(x, i, v * 2) + 1,
    lambda: (normal(50_000, 3), ids(50_000, 300_000, 1), normal(300_000, 3)),
)
