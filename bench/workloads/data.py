"""Workloads whose speed depends on their data: a trained network on a photograph, and masked attention.

The network needs huggingface_hub, safetensors and matplotlib, whose sample data has the photograph.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorflow as tf

from .common import workload

Workload = tuple[Callable[..., Any], list[tuple[Any, ...]]]


def photograph() -> Any:
    """As networks that were trained on ImageNet expect it."""
    from matplotlib import cbook

    image = tf.io.decode_jpeg(tf.io.read_file(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))))
    pixels = tf.image.resize(image[: image.shape[1]], [224, 224], antialias=True).numpy() / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32)[None]


@workload("data")
def pretrained_resnet50() -> Workload:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    stored = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    weights = {
        name: tf.Variable(w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T) for name, w in stored.items() if w.ndim
    }

    def layer(x: Any, convolution: str, norm: str, stride: int = 1) -> Any:
        kernel = weights[f"{convolution}.weight"]
        border = [kernel.shape[0] // 2] * 2
        x = tf.nn.conv2d(x, kernel, stride, [[0, 0], border, border, [0, 0]])
        statistics = (weights[f"{norm}.{part}"] for part in ("running_mean", "running_var", "bias", "weight"))
        return tf.nn.batch_normalization(x, *statistics, 1e-5)

    def block(x: Any, name: str, stride: int) -> Any:
        y = tf.nn.relu(layer(x, f"{name}.conv1", f"{name}.bn1"))
        y = tf.nn.relu(layer(y, f"{name}.conv2", f"{name}.bn2", stride))
        if name.endswith(".0"):
            x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return tf.nn.relu(x + layer(y, f"{name}.conv3", f"{name}.bn3"))

    def fn(x: Any) -> Any:
        x = tf.nn.relu(layer(x, "conv1", "bn1", 2))
        x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        for stage, blocks in enumerate((3, 4, 6, 3), 1):
            for number in range(blocks):
                x = block(x, f"layer{stage}.{number}", 2 if number == 0 and stage > 1 else 1)
        return tf.reduce_mean(x, [1, 2]) @ weights["fc.weight"] + weights["fc.bias"]

    return fn, [(photograph(),)]


@workload("data")
def causal_attention(tokens: int = 2048, heads: int = 8) -> Workload:
    def fn(queries: Any, keys: Any, values: Any) -> Any:
        scores = tf.matmul(queries, keys, transpose_b=True) * 0.125
        return tf.nn.softmax(tf.where(tf.range(tokens)[:, None] >= tf.range(tokens), scores, -1e9)) @ values

    return fn, [tuple(np.random.standard_normal((1, heads, tokens, 64)).astype(np.float32) for _ in range(3))]
