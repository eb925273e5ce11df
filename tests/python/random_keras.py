"""Draws stock Keras objects and changes to them, and compares their traced calls with eager ones.

PYTHONPATH=tests/python python -m random_keras --minutes 60
"""

import argparse
import collections
import contextlib
import random
import sys
import time
import warnings
from unittest import mock

import keras
import numpy as np
import xlalite
from keras import layers
from support import COMPILE_EVERYTHING
from xlalite._hooks.keras import eager

import tensorflow as tf


def plain(value):
    """All that a program can see of a result, with arrays for its tensors."""
    if isinstance(value, tf.IndexedSlices):
        return {"slices": plain(tf.convert_to_tensor(value))}
    if isinstance(value, keras.Variable | tf.Variable):
        return np.array(value.numpy())
    if tf.is_tensor(value):
        notes = {name: getattr(value, name, None) for name in ("_keras_mask", "_keras_logits")}
        return {"tensor": np.array(value.numpy()), **plain(notes)}
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def outcome(action):
    """The result or the error of `action`, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = action()
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return result, [str(warning.message) for warning in caught]


def assert_alike(actual, expected, tolerance, note=""):
    """Compares two results of `plain`. Rounding is measured against the largest number in them."""
    tf.nest.assert_same_structure(actual, expected)
    pairs = list(zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True))
    floats = [e.astype(float) for _, e in pairs if isinstance(e, np.ndarray) and tf.as_dtype(e.dtype).is_floating]
    scale = max([1.0, *(np.abs(e[np.isfinite(e)]).max(initial=0) for e in floats)])
    for a, e in pairs:
        assert type(a) is type(e), f"{note}: {a!r} is not {e!r}"
        if not isinstance(e, np.ndarray):
            assert a == e, f"{note}: {a!r} is not {e!r}"
            continue
        assert (a.dtype, a.shape) == (e.dtype, e.shape), note
        margin = tolerance * scale if tf.as_dtype(e.dtype).is_floating else 0
        np.testing.assert_allclose(a.astype(float), e.astype(float), rtol=0, atol=margin, err_msg=note)


@contextlib.contextmanager
def tracing(after=0, **flags):
    """Enables xlalite, with a low price for a trace. Yields the counts of traces and their runs."""
    with mock.patch.object(eager, "calls_before_trace", after), mock.patch.object(eager, "tally", eager.Tally()):
        xlalite.enable(**flags)
        try:
            yield eager.tally
        finally:
            xlalite.disable()


def start_afresh(seed):
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)


class Doubled(layers.Dense):
    def call(self, inputs):
        assert tf.executing_eagerly(), "The user's code was traced."
        return 2 * super().call(inputs)


class Wrapper(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def build(self, _):
        pass

    def call(self, inputs):
        assert tf.executing_eagerly(), "The user's code was traced."
        return self.inner(inputs)


def own_activation(x):
    assert not tf.is_symbolic_tensor(x), "The user's code was traced."
    return tf.sin(x)


class Scenario:
    """Plays the same steps each time. With the notes of an earlier run, it compares each step with that run's.

    It then goes on from that run's numbers, so that rounding does not add up.
    """

    def __init__(self, seed, earlier=None):
        start_afresh(seed)
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.notes, self.earlier = [], earlier
        self.tolerance = 2e-4
        self.form = self.pick("rows", "images", "steps", "tokens")
        self.sizes = [self.pick(1, 2, 3), self.pick(4, 5)]
        self.head = self.pick(None, None, "softmax", "sigmoid")
        self.stock = self.draw_model()
        self.model = self.pick(self.stock, self.stock, Wrapper(self.stock))
        self.loss, self.metric, self.optimizer = self.draw_loss(), self.draw_metric(), self.draw_optimizer()
        self.all_weights = self.stock.trainable_weights

    def pick(self, *choices):
        return self.draw.choice(choices)

    def draw_layer(self):
        activation = self.pick(None, "relu", "tanh", "gelu", "silu", "elu", "softplus", "softmax", "mish")
        anywhere = [
            lambda: layers.Dense(4, activation),
            lambda: layers.Dense(4, kernel_regularizer="l2", kernel_constraint=keras.constraints.MaxNorm(0.5)),
            lambda: layers.Dense(4, activity_regularizer=self.pick(None, "l2")),
            lambda: layers.Activation(activation or "linear"),
            lambda: self.pick(layers.BatchNormalization, layers.LayerNormalization, layers.UnitNormalization)(),
            lambda: self.pick(layers.Dropout, layers.GaussianNoise, layers.GaussianDropout, layers.AlphaDropout)(0.3),
            lambda: self.pick(layers.ReLU, layers.LeakyReLU, layers.ELU, layers.Softmax, layers.Identity)(),
            lambda: layers.Rescaling(0.5, 1.0),
            lambda: layers.Normalization(mean=0.5, variance=2.0),
        ]
        recurrent = self.pick(layers.LSTM, layers.GRU, layers.SimpleRNN)
        on_steps = [
            lambda: layers.Conv1D(4, 2, padding=self.pick("same", "causal"), activation=activation),
            lambda: recurrent(4, return_sequences=True, dropout=self.pick(0, 0, 0.2), go_backwards=self.pick(0, 1)),
            lambda: layers.Bidirectional(recurrent(2, return_sequences=True)),
            lambda: self.pick(layers.Masking, layers.ZeroPadding1D, layers.UpSampling1D)(),
            lambda: layers.SpatialDropout1D(0.3),
        ]
        on_images = [
            lambda: self.pick(layers.Conv2D, layers.SeparableConv2D, layers.Conv2DTranspose)(4, 2, padding="same"),
            lambda: layers.DepthwiseConv2D(2),
            lambda: self.pick(layers.MaxPooling2D, layers.AveragePooling2D)(2, padding=self.pick("same", "valid")),
            lambda: self.pick(layers.UpSampling2D, layers.ZeroPadding2D)(),
            lambda: layers.GroupNormalization(2),
        ]
        special = {"rows": [], "images": on_images}.get(self.form, on_steps)
        return self.pick(*anywhere, *special, *special)()

    def draw_model(self):
        shape = {"rows": (4,), "images": (None, None, 4), "steps": (None, 4), "tokens": (None,)}[self.form]
        stack = [layers.Embedding(9, 4, mask_zero=self.pick(True, False))] if self.form == "tokens" else []
        stack += [self.draw_layer() for _ in range(self.pick(1, 2, 3))]
        pool = {"rows": layers.Identity, "images": layers.GlobalMaxPooling2D}.get(self.form)
        ending = [(pool or layers.GlobalAveragePooling1D)(), layers.Dense(3, self.head)]
        x = inputs = keras.Input(shape, dtype="int32" if self.form == "tokens" else "float32")
        if self.pick(True, False):
            return keras.Sequential([inputs, *stack, *ending])
        for layer in stack:
            x = layer(x)
        x = self.pick(
            lambda: x,
            lambda: x + layers.Dense(4)(x) * 0.5,
            lambda: self.pick(layers.Add, layers.Multiply, layers.Concatenate)()([x, layers.Dense(4)(x)]),
            lambda: layers.Dropout(0.5)(x, training=True),
            lambda: layers.MultiHeadAttention(2, 2, dropout=self.pick(0.0, 0.2))(x, x) if len(x.shape) == 3 else x,
        )()
        outputs = ending[1](ending[0](x))
        return keras.Model(inputs, self.pick(outputs, [outputs, layers.Dense(2)(x)], {"a": outputs, "b": x}))

    def draw_loss(self):
        reduction = self.pick("sum_over_batch_size", "sum", None)
        if self.pick(True, False):
            name = self.pick("SparseCategoricalCrossentropy", "CategoricalCrossentropy", "BinaryCrossentropy")
            return getattr(keras.losses, name)(from_logits=self.pick(not self.head, True), reduction=reduction)
        name = self.pick("MeanSquaredError", "Huber", "Hinge", "CosineSimilarity", "LogCosh", "Dice")
        return getattr(keras.losses, name)(reduction=reduction)

    def draw_metric(self):
        names = ("SparseCategoricalAccuracy", "CategoricalAccuracy", "BinaryAccuracy", "MeanAbsoluteError", "F1Score")
        return getattr(keras.metrics, self.pick(*names, "RootMeanSquaredError", "AUC", "Precision", "Recall"))()

    def draw_optimizer(self):
        schedules = keras.optimizers.schedules
        rate = self.pick(0.01, 0.01, schedules.CosineDecay(0.01, 9), schedules.ExponentialDecay(0.01, 3, 0.5))
        options = self.pick(
            *({}, {}, {"clipnorm": 0.1}, {"global_clipnorm": 0.1}, {"weight_decay": 0.1}),
            *({"use_ema": True, "ema_overwrite_frequency": 2}, {"gradient_accumulation_steps": 2}),
        )
        names = ("SGD", "RMSprop", "Adam", "AdamW", "Adagrad", "Adadelta", "Adamax", "Nadam", "Lamb", "Ftrl")
        return getattr(keras.optimizers, self.pick(*names))(rate, **options)

    def note(self, label, action):
        """Gives the action's result, or None after an error."""
        result, warned = outcome(action)
        seen = plain((result, warned))
        if self.earlier is not None:
            assert_alike(seen, self.earlier[len(self.notes)][0], self.tolerance, f"{label}, note {len(self.notes)}")
        self.notes.append((seen, result))
        return None if isinstance(result, str) else result

    def as_earlier(self, label, action):
        result = self.note(label, action)
        return result if result is None or self.earlier is None else self.earlier[len(self.notes) - 1][1]

    def batch(self):
        rows, length = self.sizes
        if self.form == "tokens":
            x = self.numbers.integers(0, 9, (rows, length), "int32")
            x[:, 0] = 1
            x[0, -1] = self.pick(*[0] * 12, 99)
        else:
            shape = {"rows": (), "images": (length, 4), "steps": (length,)}[self.form]
            x = self.numbers.normal(size=(rows, *shape, self.pick(*[4] * 20, 5))).astype(self.pick("f", "f", "f", "d"))
        labels = self.numbers.integers(0, 3, rows)
        labels[0] = self.pick(*[1] * 12, 7)
        return x, labels

    def inputs(self, x):
        if self.pick(True, False, False):
            return x
        x = tf.constant(x)
        if self.form == "steps" and self.pick(True, False, False):
            x._keras_mask = tf.sequence_mask([2] * len(x), x.shape[1])
        return x

    def truth_for(self, judge, labels):
        return tf.constant(labels) if "Sparse" in type(judge).__name__ else tf.one_hot(labels, 3)

    def infer(self):
        x, options = self.inputs(self.batch()[0]), self.pick({}, {"training": False}, {"training": True})
        self.note("infer", lambda: (self.model(x, **options), self.model.losses, x))

    def train(self):
        x, labels = self.batch()
        x, weights = self.inputs(x), self.stock.trainable_weights
        sample_weight = self.pick(None, None, np.linspace(0, 1, len(labels), dtype="f"))
        watches_all, is_persistent = self.pick(True, True, True, False), self.pick(False, False, True)

        def forward():
            outputs = self.model(x, training=True)
            first = tf.nest.flatten(outputs)[0]
            return outputs, self.loss(self.truth_for(self.loss, labels), first, sample_weight)

        with tf.GradientTape(is_persistent, watches_all) as tape:
            tape.watch([weight.value for weight in weights[-1:]])
            results = self.note("forward", forward)
        if results is None:
            return
        self.note("watched", lambda: sorted(variable.name for variable in tape.watched_variables()))
        if is_persistent:
            outputs = tf.nest.flatten(results[0])
            self.note("other gradient", lambda: tape.gradient(self.pick(*outputs), [weights, outputs]))
        gradients = self.as_earlier("gradient", lambda: tape.gradient(results[1], weights))
        self.note("build", lambda: self.optimizer.built or self.optimizer.build(self.all_weights))
        self.note("apply", lambda: self.optimizer.apply_gradients(zip(gradients, weights, strict=True)))
        first = self.as_earlier("prediction", lambda: tf.nest.flatten(results[0])[0])
        self.note("metric", lambda: self.metric(self.truth_for(self.metric, labels), first, sample_weight))

    def penalize_gradient(self):
        x = tf.constant(self.batch()[0])

        def second_order():
            with tf.GradientTape() as outer:
                with tf.GradientTape() as inner:
                    inner.watch([x] if x.dtype.is_floating else [])
                    outputs = tf.nest.flatten(self.model(x))
                    y = outputs[0][:, 0]
                slope = inner.gradient(y, x if x.dtype.is_floating else self.all_weights[-2].value)
                penalty = tf.reduce_sum(slope * slope)
            return slope, outer.gradient(penalty, [self.all_weights, outputs])

        self.note("second order", second_order)

    def change(self):
        layer = self.pick(*self.stock._flatten_layers(include_self=False))
        attributes = {
            "activation": self.pick(keras.activations.tanh, keras.activations.linear, own_activation),
            "rate": self.pick(0.1, 0.6),
            "epsilon": 0.1,
            "momentum": 0.5,
            "mask_zero": self.pick(True, False),
            "supports_masking": self.pick(True, False),
            "scale": 3.0 if isinstance(layer, layers.Rescaling) else None,
        }

        def set_attribute():
            name = self.pick(
                *(name for name, value in attributes.items() if hasattr(layer, name) and value is not None)
            )
            setattr(layer, name, attributes[name])

        def set_policy():
            layer.dtype_policy = policy = self.pick("float32", "mixed_float16")
            self.tolerance = max(self.tolerance, 3e-2 if "16" in policy else 0)

        def replace_method():
            dense = self.stock.layers[-1]
            if "call" in vars(dense):
                del dense.call
            elif type(dense) is layers.Dense:
                dense.call = lambda inputs, training=None: own_activation(layers.Dense.call(dense, inputs))

        def swap_class():
            if type(layer) is layers.Dense:
                layer.__class__, layer._call_has_context_arg = Doubled, {}

        def resize():
            self.sizes = [self.pick(1, 2, 3, 4), self.pick(2, 4, 5)]

        change = self.pick(
            *(set_attribute, set_attribute, set_policy, replace_method, swap_class, resize, resize),
            lambda: setattr(self.pick(layer, self.stock), "trainable", self.pick(True, False)),
            lambda: self.stock.set_weights([0.9 * weight for weight in self.stock.get_weights()]),
            lambda: keras.utils.set_random_seed(self.pick(1, 2)),
            lambda: hasattr(layer, "seed_generator") and setattr(layer.seed_generator, "state", new_seed_state()),
            lambda: setattr(self.loss, "reduction", "sum"),
            lambda: setattr(self.optimizer, "learning_rate", 0.02),
            lambda: setattr(self.optimizer, "clipvalue", 0.01),
            lambda: keras.config.set_epsilon(self.pick(1e-7, 1e-2)),
            self.metric.reset_state,
        )
        self.note("change", change)

    def compare_state(self):
        variables = [*self.stock.variables, *self.optimizer.variables, *self.metric.variables]
        values = self.as_earlier("variables", lambda: [tf.identity(variable.value) for variable in variables])
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        self.note("global streams", lambda: (random.random(), np.random.random(), tf.random.uniform(())))

    def play(self, steps):
        try:
            for _ in range(steps):
                self.pick(self.infer, self.train, self.train, self.change, self.change, self.penalize_gradient)()
                self.compare_state()
        finally:
            keras.config.set_epsilon(1e-7)
        return self.notes


def new_seed_state():
    return keras.random.SeedGenerator(5).state


def check(seed, steps=None):
    """Raises an AssertionError for a finding. Odd seeds earn their traces, and so get some with open sizes."""
    steps = steps or (60 if seed % 2 else 12)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = Scenario(seed).play(steps)
        with tracing(after=seed % 2, **(COMPILE_EVERYTHING if seed % 3 == 0 else {})) as tally:
            Scenario(seed, expected).play(steps)
    return tally


def main():
    parser = argparse.ArgumentParser(description="Compares traced calls of random Keras objects with eager ones.")
    parser.add_argument("--minutes", type=float, default=60, help="how long it runs (default: 60)")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="the first one (default: the time)")
    options = parser.parse_args()
    end, seed, totals = time.monotonic() + 60 * options.minutes, options.seed, collections.Counter(findings=0)
    while not totals["seeds"] or time.monotonic() < end:
        try:
            totals.update(vars(check(seed)))
        except Exception as error:
            totals["findings"] += 1
            print(f"Seed {seed}: {type(error).__name__}: {error}\n", flush=True)
        totals["seeds"] += 1
        seed += 1
    print(dict(totals))
    return totals["findings"] > 0


if __name__ == "__main__":
    sys.exit(main())
