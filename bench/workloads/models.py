"""Whole models: inference, training steps and a server."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from .common import ids, normal, uniform, workload


def calibrated(model, *shape):
    """Sets batch-norm statistics from one batch, so that activations keep a trained model's scale."""
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(normal(4, *shape), training=True)
    return (lambda x: model(x, training=False)), [(normal(1, *shape),)]


def encoder(depth, width, heads, vocabulary=8000):
    tokens = keras.Input((None,), dtype="int32")
    x = layers.LayerNormalization()(layers.Embedding(vocabulary, width)(tokens))
    for _ in range(depth):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        hidden = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dense(width)(hidden))
    return keras.Model(tokens, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def train_step(model):
    optimizer = keras.optimizers.Adam(1e-3)
    optimizer.build(model.trainable_variables)

    def step(x, labels):
        with tf.GradientTape() as tape:
            logits = model(x, training=True)
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(tf.one_hot(labels, 10), logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step


# Whole models, inference.


@workload("inference")
def bert_base():
    model = encoder(12, 768, 12)
    return (lambda x: model(x, training=False)), [(ids(8000, 1, 128),)]


@workload("inference")
def bert_mini():
    model = encoder(4, 256, 4)
    return (lambda x: model(x, training=False)), [(ids(8000, 1, 32),)]


@workload("inference")
def resnet50():
    return calibrated(keras.applications.ResNet50(weights=None, classifier_activation=None), 224, 224, 3)


@workload("inference")
def mobilenet_v2():
    return calibrated(keras.applications.MobileNetV2(weights=None, classifier_activation=None), 224, 224, 3)


@workload("inference")
def deepfm():
    tables = [layers.Embedding(10_000, 16) for _ in range(26)]
    tower = keras.Sequential([layers.Dense(n, activation="relu") for n in (256, 128, 64)] + [layers.Dense(1)])

    def fn(categories, numbers):
        fields = tf.stack([table(categories[:, i]) for i, table in enumerate(tables)], 1)
        pairs = 0.5 * tf.reduce_sum(tf.square(tf.reduce_sum(fields, 1)) - tf.reduce_sum(tf.square(fields), 1), 1)
        deep = tower(tf.concat([tf.reshape(fields, [-1, 26 * 16]), tf.math.log1p(numbers)], 1))
        return tf.sigmoid(deep[:, 0] + pairs)

    calls = [(ids(10_000, 64, 26), uniform(0, 100, 64, 13))]
    fn(*map(tf.constant, calls[0]))
    return fn, calls


@workload("inference")
def lstm():
    model = keras.Sequential(
        [keras.Input((100, 32)), layers.LSTM(128, return_sequences=True), layers.LSTM(128), layers.Dense(10)]
    )
    return (lambda x: model(x, training=False)), [(normal(4, 100, 32),)]


# Whole models, one training step.


@workload("training")
def train_mlp():
    stack = [keras.Input((256,))]
    for _ in range(4):
        stack += [layers.Dense(256), layers.BatchNormalization(), layers.Activation("swish")]
    return train_step(keras.Sequential([*stack, layers.Dense(10)])), [(normal(128, 256), ids(10, 128))]


@workload("training")
def train_convnet():
    stack = [keras.Input((32, 32, 3))]
    for filters in (32, 64, 128):
        stack += [layers.Conv2D(filters, 3, padding="same"), layers.BatchNormalization()]
        stack += [layers.ReLU(), layers.MaxPool2D()]
    model = keras.Sequential([*stack, layers.GlobalAveragePooling2D(), layers.Dense(10)])
    return train_step(model), [(normal(32, 32, 32, 3), ids(10, 32))]


@workload("training")
def train_transformer():
    return train_step(encoder(2, 128, 4)), [(ids(8000, 16, 64), ids(10, 16))]


@workload("training")
def train_lstm():
    model = keras.Sequential([keras.Input((50, 32)), layers.LSTM(96), layers.Dropout(0.2), layers.Dense(10)])
    step = tf.function(train_step(model))  # nested, as model.fit nests it
    return (lambda x, labels: step(x, labels)), [(normal(32, 50, 32), ids(10, 32))]


# Serving: one pass is 60 requests, each with a shape of its own.


@workload("serving")
def serve_ragged():
    model = encoder(4, 256, 4)
    lengths = np.random.permutation(np.arange(8, 68))
    return (lambda x: model(x, training=False)), [(ids(8000, 1 + i % 3, n),) for i, n in enumerate(lengths)]
