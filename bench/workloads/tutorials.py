"""Programs as the tutorials of TensorFlow Probability, tf.signal, tf.image and tf.ragged have them."""

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorflow as tf

from .common import normal, probability, workload

Built = tuple[Callable[..., Any], list[tuple[np.ndarray, ...]]]
SEED = np.array([5, 11], np.int32)


@workload("tutorials")
def stiff_ode() -> Built:
    """Van der Pol's oscillator with an implicit solver."""
    solver = probability()[0].math.ode.BDF()

    def slope(_: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        return tf.stack([y[1], 50 * (1 - y[0] ** 2) * y[1] - y[0]])

    def fn(start: tf.Tensor) -> tf.Tensor:
        return solver.solve(slope, 0.0, [2.0, 0.0] + 0.01 * start, solution_times=[5.0, 10.0, 20.0]).states

    return fn, [(normal(2, dtype=np.float64),)]


@workload("tutorials")
def particle_filter() -> Built:
    tfp, _ = probability()
    tfd = tfp.distributions

    def fn(observations: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        *_, log_likelihoods = tfp.experimental.mcmc.particle_filter(
            observations,
            tfd.Normal(tf.constant(0, tf.float64), 1),
            lambda _, state: tfd.Normal(0.9 * state, 0.5),
            lambda _, state: tfd.Normal(state, 1),
            num_particles=500,
            seed=seed,
        )
        return tf.reduce_sum(log_likelihoods)

    return fn, [(normal(100, dtype=np.float64), SEED)]


@workload("tutorials")
def gaussian_process() -> Built:
    """The gradient of the marginal likelihood."""
    tfp, _ = probability()

    def fn(parameters: tf.Tensor, points: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        def likelihood(p: tf.Tensor) -> tf.Tensor:
            kernel = tfp.math.psd_kernels.ExponentiatedQuadratic(tf.exp(p[0]), tf.exp(p[1]))
            return tfp.distributions.GaussianProcess(kernel, points, observation_noise_variance=tf.exp(p[2])).log_prob(
                values
            )

        return tfp.math.value_and_gradient(likelihood, parameters)

    return fn, [(0.1 * normal(3, dtype=np.float64), normal(100, 2, dtype=np.float64), normal(100, dtype=np.float64))]


@workload("tutorials")
def mixture_em() -> Built:
    """Twenty rounds of expectation and maximisation, for four Gaussians."""
    tfd = probability()[1]

    def fn(x: tf.Tensor, means: tf.Tensor) -> tf.Tensor:
        covariances, weights = tf.eye(2, batch_shape=[4]), tf.fill([4], 0.25)
        for _ in tf.range(20):
            parts = tfd.MultivariateNormalTriL(means, tf.linalg.cholesky(covariances))
            shares = tf.nn.softmax(parts.log_prob(x[:, None]) + tf.math.log(weights))
            totals = tf.reduce_sum(shares, 0)
            means = tf.einsum("nk,nd->kd", shares, x) / totals[:, None]
            centred = x[:, None] - means
            spread = tf.einsum("nk,nkd,nke->kde", shares, centred, centred) / totals[:, None, None]
            covariances, weights = spread + 0.01 * tf.eye(2), totals / tf.reduce_sum(totals)
        return means

    return fn, [(normal(2000, 2), normal(4, 2))]


@workload("tutorials")
def gamma_regression() -> Built:
    """Fisher scoring of a generalised linear model."""
    tfp, _ = probability()

    def fn(features: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return tfp.glm.fit(features * 0.3, tf.abs(counts) + 0.1, tfp.glm.GammaExp(), maximum_iterations=10)[0]

    return fn, [(normal(2000, 6), normal(2000))]


@workload("tutorials")
def mixture_of_experts() -> Built:
    gate = tf.Variable(normal(64, 8))
    experts = [(tf.Variable(normal(64, 128) / 8), tf.Variable(normal(128, 64) / 11)) for _ in range(8)]

    def fn(x: tf.Tensor) -> tf.Tensor:
        shares = tf.nn.softmax(x @ gate)
        chosen = tf.argmax(shares, 1, tf.int32)
        places, parts = (tf.dynamic_partition(data, chosen, 8) for data in (tf.range(len(x)), x))
        results = [tf.nn.gelu(part @ up) @ down for part, (up, down) in zip(parts, experts, strict=True)]
        return x + tf.dynamic_stitch(places, results) * tf.reduce_max(shares, 1, keepdims=True)

    return fn, [(normal(2048, 64),)]


@workload("tutorials")
def spectral_gate() -> Built:
    """Takes the noise out of a sound."""

    def fn(sound: tf.Tensor) -> tf.Tensor:
        spectra = tf.signal.stft(sound, 512, 128)
        sizes = tf.abs(spectra)
        mask = tf.sigmoid(4 * (sizes / tf.reduce_mean(sizes, 1, keepdims=True) - 1))
        window = tf.signal.inverse_stft_window_fn(128)
        return tf.signal.inverse_stft(spectra * tf.cast(mask, tf.complex64), 512, 128, window_fn=window)

    return fn, [(normal(4, 48_000),)]


@workload("tutorials")
def mfcc() -> Built:
    def fn(sound: tf.Tensor) -> tf.Tensor:
        mel = tf.abs(tf.signal.stft(sound, 1024, 256)) @ tf.signal.linear_to_mel_weight_matrix(80, 513, 16000, 80, 7600)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6))[..., :13]

    return fn, [(normal(32, 16_000),)]


@workload("tutorials")
def augment_and_compare() -> Built:
    def fn(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        x = images = tf.sigmoid(images)
        x = tf.image.stateless_random_saturation(tf.image.stateless_random_brightness(x, 0.1, seed), 0.8, 1.2, seed)
        x = tf.clip_by_value(tf.image.stateless_random_contrast(x, 0.8, 1.2, seed), 0, 1)
        return tf.image.ssim(x, images, 1.0), tf.image.psnr(x, images, 1.0), tf.image.total_variation(x)

    return fn, [(normal(8, 128, 128, 3), SEED)]


@workload("tutorials")
def ragged_words() -> Built:
    """Hashes words and their pairs, and averages the embeddings of each sentence."""
    table = tf.Variable(normal(4096, 64))

    def fn(words: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        sentences = tf.RaggedTensor.from_row_lengths(words, lengths)
        pairs = (sentences[:, :-1] * 31 + sentences[:, 1:]) % 4096
        embedded = tf.ragged.map_flat_values(tf.nn.embedding_lookup, table, tf.concat([sentences, pairs], 1))
        return tf.nn.l2_normalize(tf.reduce_mean(tf.tanh(embedded), 1), 1)

    lengths = np.random.randint(2, 30, 512)
    return fn, [(np.random.randint(0, 4096, lengths.sum()), lengths)]
