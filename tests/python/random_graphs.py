"""A seeded generator of graphs with conditions, loops, variables and shared subexpressions.

    random_graphs.py FIRST_SEED COUNT

compares that many with plain TensorFlow. Values are small whole numbers, and every op keeps them so: sums are then
exact in any order, and a result must match bit for bit.
"""

import contextlib
import random
import sys

import numpy as np
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting

import tensorflow as tf

SIZES = (1, 2, 3, 5, 8, 9, 17, 40)
LARGE_SIZES = (64, 130, 257)
MOST_RANK = 4
MOST_ELEMENTS = 200_000
VARIABLE_SIZE = 3


class Builder:
    """Grows a pool of tensors. Each has a NumPy twin of the example's shape, by which steps are chosen that fit."""

    def __init__(self, choose, pool, variables, depth=0):
        self.choose, self.pool, self.variables, self.depth = choose, list(pool), variables, depth

    def grow(self, steps):
        families = [self.unary, self.binary, self.binary, self.where, self.reduce, self.reduce, self.arg_max]
        families += [self.transpose, self.reshape, self.slice, self.pad, self.concat, self.stack, self.tile]
        families += [self.one_hot, self.by_size, self.size_from_data, self.cumulate, self.gather, self.segments]
        families += [self.top_k, self.variable, *([self.condition, self.loop] if self.depth < 2 else [])]
        for _ in range(steps):
            made = self.choose.choice(families)(*self.pick())
            if made is not None and len(made[1]) <= MOST_RANK and np.prod(made[1]) <= MOST_ELEMENTS:
                self.pool.append((made[0], tuple(made[1])))
        return self

    def pick(self, shape=None):
        """Later tensors are likelier. With a shape, one that broadcasts to it and that its graph declares to."""
        fitting = [(t, s) for t, s in self.pool if shape is None or broadcasts(s, shape)]
        return fitting[-1 - min(int(self.choose.expovariate(0.4)), len(fitting) - 1)]

    def axis(self, shape):
        return self.choose.randrange(len(shape))

    def other(self, x, shape):
        return tf.cast(self.pick(shape)[0], x.dtype)

    def unary(self, x, shape):
        dtype = self.choose.choice([tf.float32, tf.float32, tf.float64, tf.int32, tf.int64])
        ops = [tf.negative, tf.abs, tf.sign, tf.nn.relu, tf.identity, lambda x: tf.cast(x, dtype), lambda x: x // 2]
        return self.choose.choice(ops)(x), shape

    def binary(self, x, shape):
        op = self.choose.choice([tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum])
        return bounded(op(*self.choose.sample([x, self.other(x, shape)], 2))), shape

    def where(self, x, shape):
        return tf.where(x > self.other(x, shape), self.other(x, shape), x), shape

    def reduce(self, x, shape):
        axes = [axis for axis in range(len(shape)) if self.choose.random() < 0.5]
        keep = self.choose.random() < 0.5
        op = self.choose.choice([tf.reduce_sum, tf.reduce_sum, tf.reduce_max, tf.reduce_min])
        return bounded(op(x, axes, keep)), np.zeros(shape, bool).any(tuple(axes), keepdims=keep).shape

    def arg_max(self, x, shape):
        if shape:
            axis = self.axis(shape)
            return bounded(tf.argmax(x, axis)), shape[:axis] + shape[axis + 1 :]

    def transpose(self, x, shape):
        order = self.choose.sample(range(len(shape)), len(shape))
        return tf.transpose(x, tf.constant(order, tf.int32)), [shape[axis] for axis in order]

    def reshape(self, x, shape):
        if len(shape) < 2 or self.choose.random() < 0.3:
            return x[..., None], (*shape, 1)
        sizes = tf.shape(x)
        if self.choose.random() < 0.5:
            return tf.reshape(x, [-1, sizes[0]]), (int(np.prod(shape[1:])), shape[0])
        return tf.reshape(x, [sizes[0] * sizes[1], *tf.unstack(sizes[2:], len(shape) - 2)]), (
            shape[0] * shape[1],
            *shape[2:],
        )

    def slice(self, x, shape):
        parts = [slice(None), slice(None, None, 2), slice(None, None, -1), slice(-3, None), slice(None, 4), 0, -1]
        index = tuple(self.choose.choice(parts) for _ in shape)
        return x[index], np.zeros(shape, bool)[index].shape

    def pad(self, x, shape):
        widths = [[self.choose.randrange(3), self.choose.randrange(3)] for _ in shape]
        if shape:
            return tf.pad(x, widths), [size + sum(width) for size, width in zip(shape, widths, strict=True)]

    def like(self, x, shape):
        return tf.broadcast_to(self.other(x, shape), tf.shape(x))

    def concat(self, x, shape):
        if shape:
            axis = self.axis(shape)
            return tf.concat([x, self.like(x, shape)], axis), [s * (1 + (a == axis)) for a, s in enumerate(shape)]

    def stack(self, x, shape):
        return tf.stack([x, self.like(x, shape), -x], -1), (*shape, 3)

    def tile(self, x, shape):
        copies = [self.choose.randint(1, 2) for _ in shape]
        return tf.tile(x, tf.constant(copies, tf.int32)), [s * c for s, c in zip(shape, copies, strict=True)]

    def one_hot(self, x, shape):
        return tf.one_hot(tf.cast(x, tf.int32), 5, dtype=x.dtype), (*shape, 5)

    def by_size(self, x, shape):
        if shape:
            return bounded(x + tf.cast(tf.range(tf.shape(x)[-1]) + tf.size(x) % 7, x.dtype)), shape

    def size_from_data(self, x, shape):
        if shape:
            count = tf.cast(tf.reduce_sum(tf.abs(x)), tf.int32) % 3 + 1
            return bounded(tf.reduce_sum(x[:count], 0)), shape[1:]

    def cumulate(self, x, shape):
        if shape:
            return bounded(tf.cumsum(x, self.axis(shape), *self.choose.choices([False, True], k=2))), shape

    def gather(self, x, shape):
        ids, ids_shape = self.pick()
        if shape and np.prod(ids_shape) * np.prod(shape[1:]) <= MOST_ELEMENTS:
            return tf.gather(x, tf.cast(ids, tf.int32) % tf.shape(x)[0]), ids_shape + shape[1:]

    def segments(self, x, shape):
        if shape:
            ids = tf.cast(tf.reduce_max(x, list(range(1, len(shape)))), tf.int32) % 4
            return bounded(tf.math.unsorted_segment_sum(x, ids, 4)), (4, *shape[1:])

    def top_k(self, x, shape):
        if shape:
            found = tf.math.top_k(x, tf.minimum(2, tf.shape(x)[-1]))
            return bounded(self.choose.choice(found)), (*shape[:-1], min(2, shape[-1]))

    def variable(self, x, shape):
        variable = self.choose.choice(self.variables)
        total = bounded(tf.cast(tf.reduce_max(x), tf.float32) + variable)
        self.choose.choice([variable.assign, variable.assign_add, lambda _: None])(total)
        return bounded(variable.read_value()), (VARIABLE_SIZE,)

    def branch(self, x, shape):
        inner = Builder(random.Random(self.choose.random()), [*self.pool, (x, shape)], self.variables, self.depth + 1)
        return tf.ensure_shape(bounded(x + inner.grow(4).like(x, shape)), x.shape)

    def condition(self, x, shape):
        seeds = iter([self.choose.random(), self.choose.random()])

        def arm():
            return Builder(random.Random(next(seeds)), self.pool, self.variables, self.depth).branch(x, shape)

        return tf.cond(tf.reduce_sum(self.pick()[0]) % 2 > 0, arm, arm), shape

    def loop(self, x, shape):
        seed = self.choose.random()

        def step(i, y):
            return i + 1, Builder(random.Random(seed), self.pool, self.variables, self.depth).branch(y, shape)

        count = tf.cast(tf.reduce_max(x), tf.int32) % 3
        return tf.while_loop(lambda i, _: i < count, step, (0, x))[1], shape


def bounded(x):
    return tf.maximum(tf.minimum(x, 20), -20) if x.dtype.is_integer else tf.clip_by_value(x, -20, 20)


def broadcasts(shape, to):
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def outcome(function, variables, inputs):
    for variable in variables:
        variable.assign(np.arange(VARIABLE_SIZE, dtype=np.float32))
    try:
        return [function(*inputs), [variable.numpy() for variable in variables]]
    except tf.errors.OpError as error:  # Other sizes than the example's may not fit together.
        return type(error)


def assert_same_outcomes(outcomes, expected, seed):
    for actual, wanted in zip(outcomes, expected, strict=True):
        if isinstance(wanted, type) or isinstance(actual, type):
            assert actual is wanted, f"seed {seed}"
        else:
            assert_same(actual, wanted, note=f"seed {seed}")


@contextlib.contextmanager
def without_grappler():
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def check(seed):
    """Returns how many runs of compiled code the graph took."""
    choose, values = random.Random(seed), np.random.default_rng(seed)
    patterns = [[0, 1], [1], choose.choice([[2, 0, 1], [0, None], [1, 0], []])]

    def draw_inputs():
        sizes = [choose.choice(LARGE_SIZES if axis < 2 and seed % 8 == 0 else SIZES[1:]) for axis in range(3)]
        sizes = [size if calls == [] or choose.random() < 0.9 else 1 for size in sizes]
        shapes = [[1 if axis is None else sizes[axis] for axis in pattern] for pattern in patterns]
        return [values.integers(-5, 6, shape).astype(np.float32) for shape in shapes]

    is_open, calls = choose.random() < 0.5, []
    for _ in range(choose.choice([2, 2, 5]) if is_open else 1):
        calls.append(draw_inputs())
    variables = [tf.Variable(np.zeros(VARIABLE_SIZE, np.float32)) for _ in range(2)]

    def graph(*inputs):
        pool = [(tensor, example.shape) for tensor, example in zip(inputs, calls[0], strict=True)]
        steps = random.Random(seed)
        grown = Builder(steps, pool, variables).grow(steps.randint(3, 14)).pool
        return [tensor for tensor, _ in [grown[-1], *steps.sample(grown, 2)]]

    signature = [tf.TensorSpec([None] * a.ndim if is_open else a.shape) for a in calls[0]]
    traced = tf.function(graph, autograph=False).get_concrete_function(*signature)
    calls = [[tf.constant(array) for array in inputs] for inputs in calls]
    xlalite.disable()
    expected = [outcome(traced, variables, inputs) for inputs in calls]
    # Inlining the traced graph into a new function is quicker than tracing it again.
    again = tf.function(traced, autograph=False).get_concrete_function(*signature)
    with counting(**COMPILE_EVERYTHING | {"min_cluster_size": choose.choice([1, 1, 3])}) as grown:
        actual = [outcome(again, variables, inputs) for inputs in calls]
    try:
        assert_same_outcomes(actual, expected, seed)
    except AssertionError:  # Grappler sometimes gets the sizes in a lowered loop wrong, as for seed 142.
        with without_grappler():
            plain = tf.function(traced, autograph=False).get_concrete_function(*signature)
            assert_same_outcomes(actual, [outcome(plain, variables, inputs) for inputs in calls], seed)
    return grown.compiled_runs


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    differences = compiled = 0
    for seed in range(first, first + count):
        try:
            compiled += check(seed) > 0
        except AssertionError as error:
            differences += 1
            print(f"seed {seed}: {str(error)[:400]}", flush=True)
    print(f"{count} graphs, {compiled} with compiled code, {differences} with a difference")
    sys.exit(differences > 0)
