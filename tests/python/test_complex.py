"""Complex numbers beyond single ops: special values, borders, loops and gradients."""

import numpy as np
import pytest
from support import COMPILE_EVERYTHING, assert_all_compiled, compare, counting, fresh, normal

import tensorflow as tf

PARTS = np.float32([0, -0.0, 1, -2.5, 1e-30, 3e37, np.inf, -np.inf, np.nan])
SPECIAL = np.stack(np.meshgrid(PARTS, PARTS), -1).reshape(-1, 2).view(np.complex64)[:, 0]
Z = (normal(6, 16) + 1j * normal(6, 16, seed=1)).astype(np.complex64)


def parts_of(z):
    return tf.math.real(z), tf.math.imag(z)


FUNCTIONS = {
    "exp": tf.exp,
    "log": tf.math.log,
    "sqrt": tf.sqrt,
    "sin": tf.sin,
    "cos": tf.cos,
    "reciprocal": tf.math.reciprocal,
    "dividend": lambda z: z / tf.fill(tf.shape(z), np.complex64(1 + 2j)),
    "divisor": lambda z: np.complex64(1 + 2j) / z,
    "power": lambda z: z ** np.complex64(0.25),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_that_are_not_finite_are_those_of_tensorflows_vector_loop_or_of_its_tail(name):
    def fn(z):
        return tf.stack(parts_of(FUNCTIONS[name](z)), -1)

    plain = fresh(fn, SPECIAL, open_sizes=True)
    choices = plain(SPECIAL), np.concatenate([plain(z[None]) for z in SPECIAL])
    with counting(**COMPILE_EVERYTHING) as grown:
        actual = fresh(fn, SPECIAL)(SPECIAL)
    assert_all_compiled(grown)
    agrees = np.any([np.isclose(actual, one, 1e-5, 1e-30, equal_nan=True).all(-1) for one in choices], 0)
    assert [(SPECIAL[at], actual[at].numpy(), choices[1][at]) for at in np.flatnonzero(~agrees)] == []


def test_a_running_sum_of_negative_numbers_has_the_phase_pi():
    assert_all_compiled(compare(lambda x: tf.math.angle(tf.cumsum(-tf.cast(x, tf.complex64))), np.abs(normal(40))))


def test_a_magnitude_neither_overflows_nor_vanishes():
    finite = SPECIAL[np.isfinite(SPECIAL)]
    assert_all_compiled(compare(lambda z: tf.math.log(tf.abs(z)), finite, tolerance=1e-6))


def test_pairs_of_parts_leave_as_both_kinds_of_tensor():
    def fn(z, pairs):
        made = tf.complex(pairs[..., 0], pairs[..., 1])
        return tf.stack(parts_of(z), -1), made, made * made, tf.stack(parts_of(made * made), -1)

    assert_all_compiled(compare(fn, Z, normal(5, 2)))


def test_a_loop_carries_complex_numbers_through_transforms():
    phase = np.exp(1j * np.arange(16)).astype(np.complex64)

    def fn(z):
        def step(i, z):
            return i + 1, tf.cond(i % 2 == 0, lambda: tf.signal.ifft(phase * tf.signal.fft(z)), lambda: tf.sqrt(z))

        return tf.while_loop(lambda i, _: i < 7, step, (0, z))[1]

    grown = compare(fn, Z, tolerance=1e-4)
    assert_all_compiled(grown)
    assert (grown.clusters, grown.compiles) == (1, 1)


def test_the_gradient_of_a_scan_over_complex_numbers():
    def fn(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            states = tf.scan(lambda state, row: state * 0.9j + row * Z[0], tf.complex(x, x * x))
            loss = tf.reduce_sum(tf.abs(states))
        return loss, tape.gradient(loss, x)

    grown = compare(fn, normal(6, 16), tolerance=1e-4)
    assert (grown.compiled_runs > 0, grown.fallback_runs) == (True, 0)


def test_a_complex_variable_is_read_and_written_in_a_loop():
    state = tf.Variable(Z)

    def fn(z):
        state.assign(z)

        def step(i):
            state.assign_add(state * 0.1j + z)
            return [i + 1]

        tf.while_loop(lambda i: i < 4, step, [0])
        return state * z

    assert compare(fn, Z).compiled_runs > 0
