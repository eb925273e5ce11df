"""The calls that test_ops.py makes of each op: one module for each family, as in src/ops."""

import dataclasses
import importlib
import pkgutil
import platform
from collections.abc import Callable

import numpy as np

import tensorflow as tf

CASES = {}
# Some of TensorFlow's kernels round in another way there, or have no single answer: see docs/numbers.md.
IS_ARM = platform.machine() == "aarch64"


@dataclasses.dataclass
class Case:
    calls: Callable
    epsilons: float
    apply: Callable | None
    sums_in_f32: bool


def case(*ops, epsilons=0, apply=None, sums_in_f32=False):
    """Registers `calls(draw)`, which yields the arguments of tf.raw_ops.<op> as tuples or dicts.

    NumPy arrays among them are inputs of the compiled function; all else is a constant or an attribute. A call that
    TensorFlow rejects must raise the same error with xlalite. `epsilons` is the tolerance, relative and absolute, in
    epsilons of the first result's type; 0 asks for equal values. `apply` takes the place of the raw op. With
    `sums_in_f32`, half types must be within one epsilon of what TensorFlow gets in float32: its own sums are coarse.
    """

    def register(calls):
        CASES.update(dict.fromkeys(ops, Case(calls, epsilons, apply, sums_in_f32)))
        return calls

    return register


class Draw:
    """Seeded inputs. Each round gets other sizes and values, and must yield the same ranks and constants."""

    def __init__(self, op, dtype, round_number):
        self.op = op
        self.dtype = dtype
        self.round = round_number
        self.random = np.random.default_rng([round_number, *op.encode()])

    def small(self):
        return int(self.random.integers(2, 5))

    def tail(self):
        """Longer than two of the widest vectors, and a multiple of none."""
        return 37 + 2 * self.round

    def shapes(self):
        return [(), (self.small(), 0), (self.small(), self.tail()), (2, 1, self.small(), 2, 3, self.small())]

    def ordinary(self, *shape, dtype=None, low=-4, high=4):
        dtype = dtype or self.dtype
        if dtype.is_bool:
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype.is_complex:
            real, imaginary = self.random.uniform(low, high, (2, *shape))
            return np.asarray(real + 1j * imaginary, dtype.as_numpy_dtype)
        if dtype.is_floating:
            return np.asarray(self.random.uniform(low, high, shape), dtype.as_numpy_dtype)
        return np.asarray(self.random.integers(max(low, dtype.min), high + 1, shape), dtype.as_numpy_dtype)

    def special_values(self, dtype=None):
        dtype = dtype or self.dtype
        if dtype.is_bool:
            return np.array([False, True])
        if dtype.is_complex:  # The others go back to TensorFlow, and are in test_complex.py.
            values = [1, -1, 1j, -1j, 0.5 - 2.5j, -3, 10 + 10j]
        elif dtype.is_floating:
            values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 0.5, 2.5, -3, 100, -100, dtype.max, dtype.min]
        else:
            values = [dtype.min, dtype.max, dtype.max - 1, 0, 1, 7, 100, *([] if dtype.is_unsigned else [-1, -7])]
        return np.array(values, dtype.as_numpy_dtype)

    def special(self, *shape, dtype=None):
        """Ordinary values, with a special one in about every fourth place."""
        special = self.random.choice(self.special_values(dtype), shape)
        return np.asarray(np.where(self.random.random(shape) < 0.25, special, self.ordinary(*shape, dtype=dtype)))

    def indices(self, limit, *shape, dtype=tf.int32):
        return self.ordinary(*shape, dtype=dtype, low=0, high=limit - 1)


class Variable(np.ndarray):
    """As in `array.view(Variable)`. The op gets the handle of a variable, whose value afterwards is a result too."""


def int32(values):
    """Integers that reach the op at run time."""
    return np.array(values, np.int32)


for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")
