"""Random programs of fit, evaluate and predict, each run with and without xlalite. Python runs this file for longer."""

import argparse
import contextlib
import importlib
import importlib.util
import io
import random
import sys
import time
import warnings

import numpy as np
import xlalite
from support import COMPILE_EVERYTHING
from xlalite._hooks import keras as keras_hooks
from xlalite._hooks.keras import known_code

import tensorflow as tf

LIBRARIES = [name for name in ("keras", "tf_keras") if importlib.util.find_spec(name)]
EVENTS = [
    f"on_{what}_{when}"
    for what in ("epoch", "train", "test", "predict", "train_batch", "test_batch", "predict_batch")
    for when in ("begin", "end")
]
TOLERANCE = 2e-3  # Compiled code rounds differently, and training magnifies that. Another order of samples gives 0.1.


def describe(value):
    """Keeps all that a program could tell apart: types, shapes and the order of keys."""
    if isinstance(value, dict):
        return [type(value).__name__, *([key, describe(item)] for key, item in value.items())]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(describe, value)]
    if isinstance(value, tf.RaggedTensor):
        return ["ragged", describe(value.to_list())]
    if tf.is_tensor(value) or isinstance(value, np.ndarray | np.generic | float):
        return [type(value).__name__, np.array(value)]
    return repr(value)


def assert_alike(actual, expected, tolerance=0.0):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, list):
        for a, e in zip(actual, expected, strict=False):
            try:
                assert_alike(a, e, tolerance)
            except AssertionError as error:
                raise AssertionError(f"in {str(expected[0])[:40]}: {error}") from None
        assert len(actual) == len(expected), (actual, expected)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), (actual, expected)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(actual, expected)
    else:
        assert actual == expected, (actual, expected)


class Program:
    """Draws and runs one program. `seen` is all that it saw."""

    def __init__(self, seed, library):
        self.draw, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.keras, self.is_old = importlib.import_module(library), library == "tf_keras"
        # In these, a graph finds the end of the data by failing, and it is a race which of its other ops run.
        self.must_not_run_out = self.is_old or tuple(map(int, self.keras.__version__.split(".")[:2])) < (3, 16)
        self.seen = []
        self.keras.backend.clear_session()
        self.keras.utils.set_random_seed(seed)
        self.form = self.draw.choice(["one", "one", "list", "dict"])
        self.has_two_outputs = self.chance(0.2)
        self.model = self.make_model()
        self.compile()

    def chance(self, probability):
        return self.draw.random() < probability

    def note(self, what, *values):
        self.seen.append([what, *map(describe, values)])

    def make_model(self):
        keras, layers, note = self.keras, self.keras.layers, self.note

        class Noise(layers.Layer):
            def call(self, x):
                return x + 0.1 * tf.random.normal(tf.shape(x))

        class Watched(keras.Model):
            def look(self, step, data):
                note("trace", tf.nest.map_structure(lambda t: t is None or f"{t.dtype} {t.shape}", data))
                return getattr(keras.Model, step)(self, data)

            def train_step(self, data):
                return self.look("train_step", data)

            def test_step(self, data):
                return self.look("test_step", data)

            def predict_step(self, data):
                return self.look("predict_step", data)

        inputs = [keras.Input((3,), name=name) for name in ("b" if self.form == "one" else "ba")]
        x = inputs[0] if self.form == "one" else layers.Concatenate()(inputs)
        choices = [
            lambda: layers.Dense(4, "tanh"),
            lambda: layers.Dense(4, kernel_regularizer="l2"),
            lambda: layers.Dropout(0.3),
            lambda: layers.GaussianNoise(0.1),
            lambda: layers.BatchNormalization(epsilon=0.1),
            Noise,
        ]
        for make in self.draw.sample(choices, self.draw.randint(0, 2)):
            x = make()(x)
        outputs = [layers.Dense(1, "sigmoid", name=name)(x) for name in "yz"[: 1 + self.has_two_outputs]]
        kind = Watched if self.chance(0.5) else keras.Model
        return kind(self.arrange(inputs), outputs if self.has_two_outputs else outputs[0])

    def arrange(self, parts):
        return {"one": parts[0], "list": parts, "dict": dict(zip("ba", parts, strict=False))}[self.form]

    def compile(self):
        optimizers, metrics = self.keras.optimizers, self.keras.metrics
        measures = self.draw.choice(
            [
                [],
                ["mae"],
                ["mean_squared_error", "hinge"],
                [metrics.Precision()],
                [metrics.TruePositives()],
                ["accuracy", metrics.RootMeanSquaredError()],
            ]
        )
        self.model.compile(
            self.draw.choice(
                [
                    optimizers.SGD(0.2),
                    optimizers.SGD(0.1, 0.5),
                    optimizers.Adagrad(0.1),
                    optimizers.Adam(0.05, epsilon=0.01),
                ]
            ),
            [self.draw.choice(["mse", "binary_crossentropy"])] * 2 if self.has_two_outputs else "mse",
            metrics=None if self.has_two_outputs else measures,
            weighted_metrics=["mse"] if self.chance(0.2) and not self.has_two_outputs else None,
            steps_per_execution=self.draw.choice([1, 1, 1, 2, 3]),
            run_eagerly=self.chance(0.05),
        )

    def array(self, values):
        dtype = self.draw.choice(["float32"] * 8 + ["float64", "float64", "float16", "int64", "uint8", "bool"])
        values = values.astype(dtype)
        forms = [np.asarray] * 4 + [tf.constant, np.asfortranarray, lambda a: np.repeat(a, 2, axis=0)[::2]]
        if importlib.util.find_spec("pandas"):
            pandas = importlib.import_module("pandas")
            forms.append(pandas.DataFrame if values.ndim == 2 else pandas.Series)
        return self.draw.choice(forms)(values)

    def data(self):
        rows = self.draw.choice([1, 4, 8, 8, 11, 12, 33])
        x = self.arrange([self.array(3 * self.numbers.random((rows, 3))) for _ in range(2)])
        rows += self.chance(0.03)  # A mistake.
        y = [self.array(self.numbers.integers(0, 2, (rows, 1))) for _ in range(2)]
        weights = self.numbers.random(rows) if self.chance(0.2) else None
        return x, y if self.has_two_outputs else y[0], weights

    def source(self, steps, *, has_targets):
        """The arguments that give a call its data. `steps` is the name of the one that limits its batches."""
        x, y, weights = self.data()
        size = self.draw.choice([None, 1, 4, 4, 5])
        if self.chance(0.7):
            limit = self.draw.choice([None] * 5 + ([1] if self.is_old else [1, 2, 5]))
            return {"x": x, "batch_size": size, steps: limit} | (
                {"y": y, "sample_weight": weights} if has_targets else {}
            )
        parts = tf.nest.map_structure(lambda part: np.asarray(part, "float32"), (x, y) if has_targets else (x,))
        parts = tuple(tuple(part) if isinstance(part, list) else part for part in parts)
        data = tf.data.Dataset.from_tensor_slices(parts)
        data = data.shuffle(8) if self.chance(0.3) else data
        data = data.batch(size or 3, drop_remainder=self.chance(0.2) and len(data) > 5)
        limit = self.draw.choice([None, None, 1, 2, 5])
        if limit and self.must_not_run_out:
            data = data.repeat(30)
        changes = [
            lambda: data,
            lambda: data.map(lambda *batch: batch, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE),
            lambda: data.cache(),
        ]
        if limit or not self.must_not_run_out:  # These hide the length.
            changes += [lambda: data.filter(lambda *_: True), lambda: (batch for batch in [*data.as_numpy_iterator()])]
        return {"x": self.draw.choice(changes)(), steps: limit}

    def callbacks(self):
        if self.chance(0.35):
            return None
        callback, act_at, count = self.keras.callbacks.Callback(), self.draw.randint(0, 25), [0]
        act = self.draw.choice(
            [self.stop, self.stop, self.reseed, self.model.reset_metrics, self.new_rate, self.remake]
        )

        def listen(event):
            def listener(*args, **kwargs):
                self.note(event, args, kwargs, callback.params)
                count[0] += 1
                if count[0] == act_at:
                    act()

            return listener

        for event in EVENTS if self.chance(0.6) else self.draw.sample(EVENTS, 3):
            setattr(callback, event, listen(event))
        return [callback]

    def stop(self):
        self.model.stop_training = self.model.stop_evaluating = self.model.stop_predicting = True

    def reseed(self):
        self.keras.utils.set_random_seed(self.draw.randint(0, 99))

    def new_rate(self):
        self.model.optimizer.learning_rate = 0.03

    def remake(self):
        self.model.make_train_function(force=True)

    def freeze(self):
        self.model.layers[-1].trainable ^= True

    def new_weights(self):
        self.model.set_weights([0.5 * weight for weight in self.model.get_weights()])

    def wrap_function(self):
        self.model.make_train_function()
        function = self.model.train_function
        self.model.train_function = lambda iterator: function(iterator)

    def options(self):
        return {"callbacks": self.callbacks(), "verbose": self.draw.choice([0, 0, 0, 1, 2])}

    def fit(self):
        options = self.source("steps_per_epoch", has_targets=True) | self.options()
        options |= {"epochs": self.draw.randint(1, 3), "initial_epoch": int(self.chance(0.1))}
        options["shuffle"] = self.draw.choice([True, True, True, False, False, "batch"])
        if self.chance(0.15):
            options["class_weight"] = {0: 0.5, 1: 2.0}
        if self.chance(0.2):
            options["validation_split"] = 0.3
        elif self.chance(0.3):
            options |= {"validation_data": self.data()[:2], "validation_freq": self.draw.randint(1, 2)}
        return self.model.fit(**options).history

    def evaluate(self):
        options = self.source("steps", has_targets=True) | self.options()
        return self.model.evaluate(**options, return_dict=self.chance(0.5))

    def predict(self):
        return self.model.predict(**self.source("steps", has_targets=False), **self.options())

    def predict_silently(self):
        return self.model.predict(self.data()[0], verbose=0)

    def on_batch(self):
        if self.is_old and self.model.steps_per_execution > 1:
            return None  # Its loop would run out.
        x, y, weights = self.data()
        calls = [self.model.train_on_batch, self.model.test_on_batch, lambda x, *_: self.model.predict_on_batch(x)]
        return self.draw.choice(calls)(x, y, weights)

    def run(self, calls):
        uses = [self.fit] * 3 + [self.evaluate, self.predict, self.predict_silently, self.on_batch]
        changes = [self.reseed, self.freeze, self.new_weights, self.compile, self.stop, self.wrap_function]
        for _ in range(calls):
            if self.chance(0.3):
                self.draw.choice(changes)()
            use = self.draw.choice(uses)
            with warnings.catch_warnings(record=True) as warned, contextlib.redirect_stdout(io.StringIO()):
                warnings.simplefilter("always", UserWarning)
                try:
                    self.note(use.__name__, use())
                except Exception as error:
                    self.note(use.__name__, type(error))
            self.note("warnings", {str(w.message)[:60]: 1 for w in warned if w.category is UserWarning})
            self.note("after", self.model.get_weights(), tf.random.uniform([]), random.random(), np.random.random())
        return self.seen


def check(seed, library, *, compiles, calls=3):
    """Unless it `compiles`, only the hooks are on."""
    xlalite.disable()
    expected = Program(seed, library).run(calls)
    xlalite.enable(**COMPILE_EVERYTHING) if compiles else keras_hooks.switch(True)
    try:
        actual = Program(seed, library).run(calls)
    finally:
        xlalite.disable()
    assert_alike(actual, expected, TOLERANCE if compiles else 1e-5)
    assert not known_code.unknown
    return expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60, help="how long it runs (default: 60)")
    parser.add_argument("--seed", type=int, default=int(time.time()), help="of the first program (default: the time)")
    parser.add_argument("--libraries", nargs="+", default=LIBRARIES, choices=LIBRARIES)
    parser.add_argument("--hooks-only", action="store_true", help="compile nothing")
    options = parser.parse_args()
    end, seed, findings = time.monotonic() + 60 * options.minutes, options.seed, 0
    while time.monotonic() < end:
        library = options.libraries[seed % len(options.libraries)]
        try:
            check(seed, library, compiles=not options.hooks_only, calls=5)
        except AssertionError as error:
            findings += 1
            print(f"Seed {seed}, {library}: {str(error)[:1000]}\n", flush=True)
        seed += 1
    print(f"{seed - options.seed} programs from seed {options.seed}, {findings} findings")
    return findings > 0


if __name__ == "__main__":
    sys.exit(main())
