"""The models that the jobs of this folder run in several types."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers


def convnet(policy: str) -> Callable[[], np.ndarray]:
    """Runs a residual network on 8 images."""
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(policy)

    def conv(x: keras.KerasTensor, filters: int, size: int = 3, stride: int = 1) -> keras.KerasTensor:
        return layers.BatchNormalization()(layers.Conv2D(filters, size, stride, "same", use_bias=False)(x))

    images = keras.Input((96, 96, 3))
    x = layers.MaxPool2D(3, 2, "same")(layers.ReLU()(conv(images, 64, 7, 2)))
    for filters, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        skip = x if stride == 1 else conv(x, filters, 1, stride)
        x = layers.ReLU()(skip + conv(layers.ReLU()(conv(x, filters, 3, stride)), filters))
    model = keras.Model(images, layers.Dense(16, dtype="float32")(layers.GlobalAveragePooling2D()(x)))
    keras.mixed_precision.set_global_policy("float32")
    batch = np.random.default_rng(0).random((8, 96, 96, 3), "float32")
    return lambda: model.predict_on_batch(batch)


def encoder(policy: str, quantized: str | None = None) -> Callable[[], np.ndarray]:
    """Runs a transformer encoder on 8 sequences of 128 tokens."""
    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy(policy)
    tokens = keras.Input((128,), dtype="int32")
    x = layers.Embedding(8000, 384)(tokens)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(6, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(384)(layers.Dense(1536, "gelu")(x)))
    model = keras.Model(tokens, layers.Dense(16, dtype="float32")(layers.GlobalAveragePooling1D()(x)))
    keras.mixed_precision.set_global_policy("float32")
    if quantized:
        model.quantize(quantized)
    batch = np.random.default_rng(0).integers(0, 8000, (8, 128)).astype("int32")
    return lambda: model.predict_on_batch(batch)
