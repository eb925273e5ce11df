"""Builds a scenario's graph.

Every tensor of the pool has the shape [rows, width] and holds small whole numbers, so sums are exact in any order.
"""

import dataclasses
from pathlib import Path

import numpy as np

import tensorflow as tf

from .draws import RESULTS

MAPPED_ROWS = 6
BAD_INDEX = 987654  # The error behind an effect names it.


def sparse_matrix(rng, width):
    """With two entries in a row, a gradient stays a small whole number too."""
    return sum(np.diag(rng.choice([-1, 1], width))[rng.permutation(width)] for _ in range(2)).astype(np.float32)


def bounded(x):
    return tf.maximum(tf.minimum(x, 8.0), -8.0)


class Variables:
    def __init__(self, width):
        rng = np.random.default_rng(0)
        self.weight = tf.Variable(sparse_matrix(rng, width) + tf.zeros([]))
        self.state = tf.Variable(tf.zeros([width]))
        self.counter = tf.Variable(0.0)
        self.latest = tf.Variable(tf.zeros([0, width]), shape=[None, width])
        with tf.device("CPU:1"):
            self.far = tf.Variable(tf.ones([width]))
        entries = tf.lookup.KeyValueTensorInitializer(np.int64([-2, 0, 3]), np.float32([1, 2, -3]))
        self.table = tf.lookup.StaticHashTable(entries, 0.0) if tf.executing_eagerly() else None
        self.all = [self.weight, self.state, self.counter, self.latest, self.far]


@dataclasses.dataclass(frozen=True)
class Scope:
    """Each method that is named after a kind of step takes the step and its two operands."""

    variables: Variables
    matrix: tf.Tensor
    steps: tf.Tensor | None  # The count of an outermost loop, which may be large.
    is_ordered: bool  # Whether reads and writes of a call have one order, and no other call runs beside it.
    pool: tuple = ()

    def grow(self, steps, *operands):
        pool = [*self.pool, *operands]
        for step in steps:
            x, y = (pool[-1 - back % len(pool)] for back in (step.first, step.second))
            made = getattr(dataclasses.replace(self, pool=tuple(pool)), step.kind)(step, x, y)
            made = bounded(made)
            made.set_shape([None, self.width])
            pool.append(made)
        return pool

    def inner(self, step, *operands):
        return dataclasses.replace(self, steps=None).grow(step.body, *operands)[-1]

    @property
    def width(self):
        return self.matrix.shape[0]

    def add(self, step, x, y):
        return x - y + 1 if step.choice % 2 else x + y

    def multiply(self, step, x, y):
        return x * (y % 3 - 1)

    def maximum(self, step, x, y):
        return tf.where(x > y, x, 1 - y) if step.choice % 2 else tf.maximum(x, -y)

    def rotate(self, step, x, y):
        return tf.concat([x[:, 1:], y[:, :1]], 1) if step.choice % 2 else x[::-1]

    def row_sum(self, step, x, y):
        return x + tf.reduce_sum(y, 1, keepdims=True) % 5 - 2

    def column_sum(self, step, x, y):
        return x + tf.stop_gradient(tf.reduce_sum(y, 0)) % 5 - 2

    def cumulate(self, step, x, y):
        return tf.cumsum(x, 1) % 7 - 3

    def matrix_for(self, step):
        constant = sparse_matrix(np.random.default_rng(1), self.width)
        return [self.variables.weight, self.matrix, self.variables.weight, constant][step.choice % 4]

    def product(self, step, x, y):
        return tf.matmul(x, self.matrix_for(step), transpose_b=step.choice >= 8)

    def top_product(self, step, x, y):
        matrix = self.matrix_for(step)[:3]
        return tf.stop_gradient(tf.math.top_k(x, 3).values @ (matrix - tf.reduce_max(matrix)))

    def spectrum(self, step, x, y):
        """A circular convolution. Whole numbers survive its rounding."""
        if step.choice % 2:
            z = tf.signal.ifft(tf.signal.fft(tf.complex(x, y)) * tf.signal.fft(tf.complex(y % 2, x * 0)))
            mixed = tf.math.real(z) - tf.math.imag(z)
        else:
            mixed = tf.signal.irfft(tf.signal.rfft(x) * tf.signal.rfft(y % 2), [self.width])
        return x + tf.stop_gradient(tf.round(mixed) % 5)

    def solve_again(self, step, x, y):
        """Each finds x again, from its product with a matrix that y fills."""
        ones, columns = tf.ones_like(y), x[:, :, None]
        if step.choice % 3 == 0:
            diagonals = tf.stack([y % 2, 4 * ones, ones - y % 2], 1)
            right = tf.linalg.tridiagonal_matmul(diagonals, columns)
            found = tf.linalg.tridiagonal_solve(diagonals, right, partial_pivoting=step.choice % 2 == 0)[..., 0]
        elif step.choice % 3 == 1:
            row = tf.reduce_sum(y, 0) % 2
            matrix = row * row[:, None] + 2 * tf.eye(self.width)
            found = tf.transpose(tf.linalg.cholesky_solve(tf.linalg.cholesky(matrix), matrix @ tf.transpose(x)))
        else:
            found = x + tf.linalg.det(tf.stack([x[:, :2], y[:, :2]], 1))[:, None]
        return y + tf.stop_gradient(tf.round(found) % 5)

    def quantise(self, step, x, y):
        if step.choice % 2:
            return tf.quantization.fake_quant_with_min_max_args(x + y, -6.0, 8.0, num_bits=3)
        return x + tf.cast(tf.raw_ops.Bucketize(input=y, boundaries=[-3.0, 0.0, 0.5, 4.0]), tf.float32)

    def special(self, step, x, y):
        y = tf.stop_gradient(y)
        if step.choice % 2:
            return x + tf.round(tf.math.bessel_i0(y % 4))
        return x + tf.cast(tf.raw_ops.PopulationCount(x=tf.cast(y, tf.int32)), tf.float32) % 5

    def warp(self, step, x, y):
        shift = tf.concat([[1.0, 0.0], [tf.reduce_sum(y) % 5], [0.0, 1.0, 0.0, 0.0, 0.0]], 0)
        moved = tf.raw_ops.ImageProjectiveTransformV3(
            images=x[:, None, :, None],
            transforms=shift[None],
            output_shape=[1, self.width],
            fill_value=1.0,
            interpolation="BILINEAR",
            fill_mode=["CONSTANT", "REFLECT", "WRAP"][step.choice % 3],
        )
        return y + tf.stop_gradient(moved[:, 0, :, 0])

    def gather(self, step, x, y):
        """Some variants fail on some data."""
        places = tf.cast(tf.abs(y[:, 0]), tf.int32)
        return tf.gather(x, places // 2 if step.choice % 4 == 3 else places % tf.maximum(tf.shape(x)[0], 1))

    def divide(self, step, x, y):
        divisor = tf.cast(tf.reduce_sum(y), tf.int32) % 4 + (0 if step.choice % 4 == 3 else 1)
        return x + tf.cast(tf.cast(y, tf.int32) // divisor, tf.float32)

    def part(self, step, x, y):
        """TensorFlow slices with no copy, and negates in place what it takes to be unshared."""
        count = tf.shape(x)[0] // 2
        with tf.xla.experimental.jit_scope(compile_ops=False):
            first = -x[:count]
        # If only its shape were used, Grappler would decide whether y's ops run, and so whether they may fail.
        return tf.concat([first, tf.reshape(tf.reshape(x, [-1]), tf.shape(y))[count:]], 0) - y

    def read(self, step, x, y):
        if step.choice % 3 == 2:
            return x + tf.gather(self.variables.weight, 1)
        return x + (self.variables.far if step.choice % 3 else self.variables.state)

    def write(self, step, x, y):
        variables, total = self.variables, tf.stop_gradient(tf.reduce_sum(y, 0)) % 3
        if not self.is_ordered:
            with tf.control_dependencies([variables.counter.assign_add(total[0] + 1)]):
                return tf.identity(x)
        writes = [
            lambda: variables.state.assign(total),
            lambda: variables.state.assign_sub(bounded(variables.state + total)),
            lambda: variables.latest.assign(bounded(x)),
            lambda: variables.far.assign(total),
            lambda: variables.weight.assign(variables.weight[::-1]),
            lambda: variables.weight.scatter_update(tf.IndexedSlices(total[None] // 2, [1])),
        ]
        writes[step.choice % len(writes)]()
        return x

    def unsupported(self, step, x, y):
        """Each is a host call."""
        y = tf.stop_gradient(y)
        if step.choice % 3 == 0:
            return x + tf.strings.to_number(tf.strings.as_string(y, precision=0))
        if step.choice % 3 == 1:  # Behind it, some calls meet a pole, which is a rare value.
            sums = tf.math.zeta(2.0, tf.math.igamma(1.0, tf.zeros_like(y)) + y % 23)
            return x + tf.where(sums < 9, tf.round(sums), 3.0)
        return x + tf.cast(tf.unique(y[:, 0]).idx[:, None] % 3, tf.float32)

    def complex_product(self, step, x, y):
        z = tf.complex(x, y)
        return tf.math.imag(z * tf.math.conj(z[::-1])) % 5 if step.choice % 2 else tf.math.real(z + z * 1j)

    def masked(self, step, x, y):
        """Any number of rows, and at times none."""
        rows = tf.stop_gradient(tf.boolean_mask(x, y[:, 0] > step.choice - 4))
        return y + tf.reduce_sum(tf.repeat(rows, 2, 0) if step.choice % 2 else rows, 0) % 5

    def asserted(self, step, x, y):
        holds = tf.reduce_sum(y) % 8 < (7 if step.choice % 4 == 3 else 8)
        with tf.control_dependencies([tf.debugging.Assert(holds, ["y is", y])]):
            return tf.identity(x)

    def looked_up(self, step, x, y):
        if self.variables.table is None:
            return x
        return x + self.variables.table.lookup(tf.cast(y, tf.int64))

    def rolled(self, step, x, y):
        shift = tf.cast(tf.reduce_sum(y), tf.int32) if step.choice % 2 else step.choice
        return tf.roll(x, shift, 1) + tf.linalg.band_part(y, -1, 2)

    def pooled(self, step, x, y):
        bags = tf.range(tf.shape(x)[0]) // 2 * 2
        rows = tf.cast(tf.abs(y[:, 0]), tf.int32) % (self.width + (step.choice == 11))
        return x + tf.stop_gradient(tf.sparse.segment_sum(self.matrix, rows, bags, num_segments=tf.shape(x)[0]))

    def solved(self, step, x, y):
        """Ones on the diagonal keep it exact."""
        lower = tf.linalg.set_diag(tf.reshape(tf.tile(y[:, :3] % 2, [1, 3]), [-1, 3, 3]), tf.ones_like(y[:, :3]))
        return y + tf.stop_gradient(tf.linalg.triangular_solve(lower, x[:, :3, None])[:, 2])

    def prefixes(self, step, x, y):
        def body(i, total):
            part = tf.stop_gradient(x[:, : i % 7] if step.choice % 2 else x[:, i:])
            return [(total + tf.reduce_sum(part, 1, keepdims=True)) % 5]

        return self.repeat(step, self.count_for(step), body, y)[0]

    def random(self, step, x, y):
        if self.is_ordered:
            return x + tf.floor(3 * tf.random.uniform([self.width], seed=step.choice + 1))
        return x + tf.floor(3 * tf.random.stateless_uniform([self.width], [step.choice, 1]))

    def denormal(self, step, x, y):
        """The product is about 1e-40, which counts as 0."""
        return x + tf.cast((tf.abs(x) + 1) * 1e-21 * ((tf.abs(y) + 1) * 1e-21) > 0, tf.float32)

    def count_for(self, step):
        return self.steps if self.steps is not None and step.choice % 2 == 0 else tf.constant(1 + step.choice % 4)

    def repeat(self, step, count, body, *state):
        # A random op has no order across parallel iterations.
        parallel = 1 if step.holds("random") or step.choice % 3 == 2 else 16
        shapes = [tf.TensorShape([None, self.width] if tf.is_tensor(value) else None) for value in state]
        return tf.while_loop(
            lambda i, *_: i < count,
            lambda i, *values: (i + 1, *body(i, *values)),
            (0, *state),
            shape_invariants=(tf.TensorShape([]), *shapes),
            parallel_iterations=parallel,
        )[1:]

    def loop(self, step, x, y):
        """Only one of its two results is used."""

        def body(i, main, side):
            return self.inner(step, main), bounded(side + tf.cast(i % 2, tf.float32))

        return self.repeat(step, self.count_for(step), body, x, y)[step.choice == 11]

    def is_even(self, x):
        return tf.reduce_sum(x) % 2 == 0

    def branch(self, step, x, y):
        def taken():
            return self.inner(step, x), x + y

        results = tf.cond(self.is_even(y) | (step.choice % 2 == 1), taken, lambda: (x, y))
        return results[step.choice % 3 == 2]

    def case(self, step, x, y):
        index = tf.cast(tf.reduce_sum(y), tf.int32) % 4
        return tf.switch_case(index, [lambda: -x, lambda: y, lambda: self.inner(step, x)])

    def new_list(self, step, count):
        shape = [None, self.width] if step.choice % 4 == 1 else None
        grows = step.choice % 4 == 3
        options = {"element_shape": shape, "infer_shape": step.choice < 6, "clear_after_read": False}
        return tf.TensorArray(tf.float32, 0 if grows else count, dynamic_size=grows, **options)

    def lists(self, step, x, y):
        """One loop fills a list, and another reads it."""

        def fill(i, value, items):
            value = self.inner(step, value)
            return value, items.write(i, value)

        count = self.count_for(step)
        _, items = self.repeat(step, count, fill, x, self.new_list(step, count))
        return self.repeat(step, count, lambda i, total: [bounded(items.read(i) - total)], y)[0]

    def list_in_branch(self, step, x, y):
        """Some places are never written."""

        def fill(i, value, items):
            value = self.inner(step, value)
            return value, tf.cond(i % 3 == 0, lambda: items.write(i % 2, value + 1), lambda: items)

        _, items = self.repeat(step, self.count_for(step), fill, x, self.new_list(step, 4).write(2, y))
        stacked = items.gather([2, 2]) if step.choice % 4 == 3 else items.stack()
        return tf.reduce_sum(tf.reshape(stacked, [tf.shape(stacked)[0], tf.shape(x)[0], self.width]), 0)

    def chunks(self, step, x, y):
        """The items have several lengths, and a short loop leaves some unwritten."""

        def fill(i, items):
            return [items.write(i, self.inner(step, x)[2 * i : 2 * i + 2])]

        items = tf.TensorArray(tf.float32, 3, infer_shape=False, element_shape=[None, self.width])
        (items,) = self.repeat(step, tf.minimum(self.count_for(step), 3 - tf.shape(x)[0] % 2), fill, items)
        joined = tf.stop_gradient(items.concat())
        return y + (tf.reduce_sum(joined, 0) + tf.cast(tf.shape(joined)[0], tf.float32)) % 5

    def guarded_loop(self, step, x, y):
        """With a stride of 0 it would never end. The assertion that fails then runs beside it, or before it."""
        stride = tf.cast(tf.reduce_sum(y), tf.int32) % 3
        asserted = tf.debugging.Assert(stride > 0, ["the stride is", stride])
        # TensorFlow may not take an inner loop apart, and could then spin before it gets to the assertion.
        with tf.control_dependencies([asserted] if step.choice % 4 == 3 or self.steps is None else []):
            start = tf.identity(x)
        _, end = tf.while_loop(
            lambda i, _: i < 4,
            lambda i, value: (i + stride, self.inner(step, value)),
            (0, start),
            (tf.TensorShape([]), tf.TensorShape([None, self.width])),
            parallel_iterations=1,
        )
        with tf.control_dependencies([asserted]):
            return tf.identity(end)

    def on_first_rows(self, step, x, run):
        scope = dataclasses.replace(self, pool=())
        rows = run(scope, x[:MAPPED_ROWS, None], parallel_iterations=1 if step.holds("random") else 16)
        return tf.concat([tf.reshape(rows, [-1, self.width]), x[MAPPED_ROWS:]], 0)

    def one_row(self, step, *operands):
        return tf.reshape(self.inner(step, *operands), [1, self.width])

    def map_rows(self, step, x, y):
        def run(scope, rows, **options):
            return tf.map_fn(lambda row: scope.one_row(step, row), rows, **options)

        return self.on_first_rows(step, x, run)

    def scan(self, step, x, y):
        def run(scope, rows, **options):
            start = tf.zeros([1, self.width])
            return tf.scan(lambda last, row: scope.one_row(step, row, last), rows, start, **options)

        return self.on_first_rows(step, x, run)

    def gradient(self, step, x, y):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(self.inner(step, x) * tf.stop_gradient(y))
        return x + tf.convert_to_tensor(tape.gradient(total, x, unconnected_gradients="zero"))

    def outside(self, step, x, y):
        with tf.xla.experimental.jit_scope(compile_ops=False):
            return self.inner(step, x)

    def elsewhere(self, step, x, y):
        with tf.device("CPU:1"):
            return self.inner(step, x)

    def nested_function(self, step, x, y):
        scope = dataclasses.replace(self, pool=())
        return tf.function(lambda x, y: scope.inner(step, y, x), autograph=False)(x, y)


def signature_of(scenario):
    rows = tf.TensorSpec([None, scenario.width])
    return [rows, rows, tf.TensorSpec([scenario.width] * 2), tf.TensorSpec([], tf.int32)]


class Effects:
    """Prints a number or inserts it into a table, and then fails for some numbers."""

    def __init__(self, kind, folder):
        self.kind, self.log = kind, Path(folder) / "log"
        self.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1) if kind == "insert" else None

    def before(self, results):
        total = tf.cast(tf.reduce_sum(results[0]), tf.int64)
        if self.table is None:
            effect = tf.print(total, output_stream=f"file://{self.log}")
        else:
            effect = self.table.insert(tf.constant(0, tf.int64), total)
        with tf.control_dependencies([effect]):
            one = tf.gather(tf.ones([2]), tf.cast(total % 3 == 0, tf.int32) * BAD_INDEX)
        return tuple(result * one for result in results)

    def latest(self):
        """The last number, in a tensor if it is in the table."""
        if self.table is not None:
            return self.table.lookup(tf.constant(0, tf.int64))
        return int(self.log.read_text().split()[-1]) if self.log.exists() else -1


def build(scenario, variables, effects, x, y, matrix, steps):
    scope = Scope(variables, matrix, steps, is_ordered=scenario.caller not in ("session", "threads"))
    made = scope.grow(scenario.steps, y, x)[2:]
    results = tuple(made[-1 - back % len(made)] for back in range(RESULTS))
    return effects.before(results) if effects else results
