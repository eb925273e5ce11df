"""More whole models, at batch sizes 1 and 7."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers

from .common import WORKLOADS


def model(build: Callable[[], keras.Model]) -> Callable[[], keras.Model]:
    def at(batch: int) -> Any:
        network = build()
        x = np.random.standard_normal((batch, *network.input_shape[1:])).astype(np.float32)
        for layer in network.layers:
            if isinstance(layer, layers.BatchNormalization):
                layer.momentum = 0.0
        network(np.concatenate([x, np.roll(x, 3), -x]), training=True)  # Gives activations a trained model's scale.
        return (lambda x: network(x, training=False)), [(x,)]

    for batch in (1, 7):
        WORKLOADS[f"{build.__name__}_{batch}"] = (f"batch_{batch}", functools.partial(at, batch))
    return build


def classifier(x: Any, features: Any) -> keras.Model:
    pooled = keras.ops.mean(features, axis=tuple(range(1, len(features.shape) - 1)))
    return keras.Model(x, layers.Dense(10)(pooled))


def normalized(x: Any) -> Any:
    return layers.ReLU()(layers.BatchNormalization()(x))


@model
def wavenet() -> keras.Model:
    """Causal, dilated convolutions in one dimension."""
    x = keras.Input((2048, 8))
    h = layers.Conv1D(32, 1)(x)
    for rate in (1, 2, 4, 8, 16, 32):
        gates = [
            layers.Conv1D(32, 2, padding="causal", dilation_rate=rate, activation=f)(h) for f in ("tanh", "sigmoid")
        ]
        h = h + layers.Conv1D(32, 1)(gates[0] * gates[1])
    return classifier(x, h)


@model
def text_cnn() -> keras.Model:
    x = keras.Input((200, 128))
    widths = [layers.GlobalMaxPooling1D()(layers.Conv1D(100, k, activation="relu")(x)) for k in (3, 4, 5)]
    return keras.Model(x, layers.Dense(10)(layers.Concatenate()(widths)))


@model
def video() -> keras.Model:
    x = h = keras.Input((8, 32, 32, 3))
    for filters in (16, 32, 64):
        h = layers.MaxPool3D((1, 2, 2))(normalized(layers.Conv3D(filters, 3, padding="same")(h)))
    return classifier(x, h)


@model
def resnext() -> keras.Model:
    """Grouped convolutions."""
    x = keras.Input((56, 56, 3))
    h = normalized(layers.Conv2D(128, 3, 2, "same")(x))
    for groups in (4, 8, 32):
        grouped = layers.Conv2D(128, 3, padding="same", groups=groups)(normalized(layers.Conv2D(128, 1)(h)))
        h = layers.ReLU()(h + layers.Conv2D(128, 1)(normalized(grouped)))
    return classifier(x, h)


@model
def atrous() -> keras.Model:
    """Dilated convolutions side by side."""
    x = keras.Input((66, 66, 3))
    h = normalized(layers.Conv2D(64, 3, 2, "same")(x))
    branches = [normalized(layers.Conv2D(64, 3, padding="same", dilation_rate=rate)(h)) for rate in (1, 3, 6, 12)]
    return keras.Model(x, layers.Conv2D(21, 1)(layers.Concatenate()(branches)))


@model
def generator() -> keras.Model:
    """Transposed convolutions."""
    x = keras.Input((100,))
    h = layers.Reshape((4, 4, 256))(layers.Dense(4 * 4 * 256)(x))
    for filters in (128, 64, 32):
        h = normalized(layers.Conv2DTranspose(filters, 4, 2, "same")(h))
    return keras.Model(x, layers.Conv2DTranspose(3, 5, 2, "same", activation="tanh")(h))


@model
def unet() -> keras.Model:
    x = h = keras.Input((96, 96, 1))
    skips = []
    for filters in (16, 32, 64):
        skips.append(layers.Conv2D(filters, 3, padding="same", activation="relu")(h))
        h = layers.MaxPool2D()(skips[-1])
    for skip in reversed(skips):
        h = layers.Concatenate()([layers.Conv2DTranspose(skip.shape[-1], 2, 2)(h), skip])
        h = layers.Conv2D(skip.shape[-1], 3, padding="same", activation="relu")(h)
    return keras.Model(x, layers.Conv2D(2, 1, activation="softmax")(h))


@model
def efficientnet() -> keras.Model:
    return keras.applications.EfficientNetB0(weights=None, input_shape=(128, 128, 3), classifier_activation=None)


@model
def densenet() -> keras.Model:
    return keras.applications.DenseNet121(weights=None, input_shape=(96, 96, 3), classifier_activation=None)


@model
def vit() -> keras.Model:
    x = keras.Input((112, 112, 3))
    h = layers.Reshape((49, 192))(layers.Conv2D(192, 16, 16)(x))
    for _ in range(4):
        n = layers.LayerNormalization()(h)
        h = h + layers.MultiHeadAttention(3, 64)(n, n)
        h = h + layers.Dense(192)(layers.Dense(768, activation="gelu")(layers.LayerNormalization()(h)))
    return classifier(x, h)
