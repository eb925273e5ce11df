"""Fourier transforms, factorisations and tensors of many axes, beyond what the tests of single ops cover."""

import numpy as np
import pytest
from op_cases import IS_ARM
from support import COMPILE_EVERYTHING, assert_all_compiled, assert_same, compare, counting, fresh, normal, outcome_of

import tensorflow as tf


def complex_normal(*shape):
    return (normal(*shape) + 1j * normal(*shape, seed=1)).astype(np.complex64)


@pytest.mark.parametrize("length", [64, 97, 512, 1000, 1009, 3 * 61 * 8, 1 << 16, 65537])
def test_a_transform_is_as_exact_as_tensorflows(length):
    z = complex_normal(max(8192 // length, 1), length)
    exact = np.fft.fft(z.astype(np.complex128))
    theirs = np.linalg.norm(tf.signal.fft(z) - exact.astype(np.complex64))
    with counting(**COMPILE_EVERYTHING, host_calls=False) as grown:
        ours = np.linalg.norm(fresh(tf.signal.fft, z)(z) - exact.astype(np.complex64))
    assert_all_compiled(grown)
    assert ours <= 1.25 * theirs


def test_a_spectrogram_and_its_gradient_need_no_host_call():
    def fn(sound):
        with tf.GradientTape() as tape:
            tape.watch(sound)
            loss = tf.reduce_mean(tf.abs(tf.signal.inverse_stft(tf.signal.stft(sound, 100, 40, 128) ** 2, 100, 40)))
        return loss, tape.gradient(loss, sound)

    assert_all_compiled(compare(fn, normal(3, 900), tolerance=1e-4, host_calls=False))


def test_transforms_of_ever_new_lengths_all_run_in_compiled_clusters():
    def fn(x):
        return tf.abs(tf.signal.rfft(x * 2)) + 1

    calls = [normal(2, length) for length in range(10, 22)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(fn, calls[0], open_sizes=True)
        results = [function(x) for x in calls]
    assert_same(results, [fn(x) for x in calls], 1e-5)
    assert_all_compiled(grown)


@pytest.mark.parametrize(
    "op",
    [
        tf.linalg.det,
        tf.linalg.slogdet,
        lambda a: tf.linalg.triangular_solve(a, a),
        lambda a: tf.linalg.triangular_solve(a, tf.tile(a, [1, 1, 150])),
    ],
)
def test_a_singular_matrix_gives_what_tensorflow_gives(op):
    a = np.float32([[[4, 1], [1, 3]], [[0, 0], [0, 0]], [[1, 2], [2, 4]], [[np.nan, 0], [1, 1]], [[1, 2], [2, np.inf]]])
    assert_all_compiled(compare(lambda a: op(a * 1.5), a))


@pytest.mark.parametrize("order", [3, 40])
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_a_matrix_that_is_not_positive_definite_spoils_only_its_own_factor(order, dtype):
    a = np.stack([np.eye(order) + 0.5] * 4).astype(dtype)
    a[1, 0, 0], a[2, -1, -1] = 0, -1
    # TensorFlow leaves the upper triangle of such a factor unset.
    assert_all_compiled(compare(lambda a: tf.linalg.band_part(tf.linalg.cholesky(a), -1, 0), a))


@pytest.mark.parametrize("order", [2, 3, 5, 8])
def test_an_inverse_fails_for_just_the_matrices_that_tensorflow_rejects(order):
    random = np.random.default_rng(order)
    matrices = random.integers(-3, 4, (60, order, order - 1)) @ random.integers(-3, 4, (60, order - 1, order))
    matrices = matrices.astype(np.float32)

    def outcomes():
        function = fresh(lambda a: tf.linalg.inv(a) * 0 < 1, matrices[0])
        return [outcome_of(function, a) is tf.errors.InvalidArgumentError for a in matrices]

    expected = outcomes()
    with counting(**COMPILE_EVERYTHING) as grown:
        assert outcomes() == expected
    if not IS_ARM:
        assert grown.fallback_runs == sum(expected)


@pytest.mark.parametrize("rank", [18, 40])
def test_a_tensor_of_many_axes_is_compiled(rank):
    shape = [2] * 14 + [1] * (rank - 14)
    order = np.random.default_rng(rank).permutation(rank)

    def fn(x, gate):
        moved = tf.transpose(tf.tensordot(gate, x, [[1], [9]]), order)
        return tf.tanh(moved) * moved, tf.reduce_sum(x, [2, 3, 11])

    assert_all_compiled(compare(fn, normal(*shape[:14]).reshape(shape), normal(2, 2)))


def test_a_power_of_doubles_is_within_one_unit_and_exact_where_it_can_be():
    random = np.random.default_rng(0)
    x = np.concatenate(
        [np.exp(random.uniform(-700, 700, 9000)), 1 + random.normal(0, 1e-3, 9000), random.uniform(0.5, 2, 9000)]
    )
    y = random.uniform(-700, 700, x.size) / np.log(x)
    whole = np.stack(np.meshgrid(np.arange(-12.0, 13), np.arange(14.0))).reshape(2, -1)
    with counting(**COMPILE_EVERYTHING) as grown:
        powers, of_whole = (fresh(tf.pow, *pair)(*pair).numpy() for pair in ((x, y), whole))
    assert_all_compiled(grown)
    assert np.abs((powers - x.astype(np.longdouble) ** y) / np.spacing(powers)).max() <= 1
    assert np.array_equal(of_whole, whole[0] ** whole[1])


def test_no_transform_or_factorisation_is_rounded_to_bfloat16():
    x = np.linspace(0, 9, 256, dtype=np.float32)
    kernel = np.exp(-((x - x[:, None]) ** 2)) + np.float32(1e-2) * np.eye(256, dtype=np.float32)

    def fn(kernel, z):
        return tf.linalg.cholesky(kernel), tf.signal.fft(z)

    assert_all_compiled(compare(fn, kernel, complex_normal(512, 24), tolerance=2e-4, product_precision="bfloat16"))


def test_solves_of_ever_new_batches_all_run_in_compiled_clusters():
    def fn(a, b):
        return tf.linalg.triangular_solve(a + 9 * tf.eye(tf.shape(a)[-1]), b) * 2

    calls = [(normal(batch, 20, 20), normal(batch, 20, 3)) for batch in range(1, 9)]
    with counting(**COMPILE_EVERYTHING) as grown:
        function = fresh(fn, *calls[0], open_sizes=True)
        results = [function(*call) for call in calls]
    assert_same(results, [fn(*call) for call in calls], 1e-5)
    assert_all_compiled(grown)


@pytest.mark.parametrize(("batch", "order", "columns"), [(5, 3, 301), (1, 30, 20_011), (3, 50, 2_001)])
@pytest.mark.parametrize("draw", [normal, complex_normal])
def test_threads_share_the_columns_of_wide_solves(draw, batch, order, columns):
    def fn(a, b):
        a = a / 16 + tf.eye(order, dtype=a.dtype)
        return [tf.linalg.triangular_solve(a, b, lower) for lower in (True, False)]

    assert_all_compiled(compare(fn, draw(batch, order, order), draw(batch, order, columns), tolerance=1e-5))
