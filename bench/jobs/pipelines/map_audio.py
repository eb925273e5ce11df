"""Makes log-mel spectrograms of sounds, in a tf.data pipeline."""

import numpy as np
from epochs import epoch

import tensorflow as tf

TOLERANCE = 0.05  # A parallel map draws its random numbers in any order.


def job():
    rng = np.random.default_rng(0)
    mel = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000)

    def features(samples):
        wave = tf.cast(samples, tf.float32) / 32768 * tf.random.uniform([], 0.5, 1.5)
        log_mel = tf.math.log(tf.abs(tf.signal.stft(wave, 400, 160, 512)) @ mel + 1e-6)
        return (log_mel - tf.reduce_mean(log_mel)) / tf.math.reduce_std(log_mel)

    return epoch(tf.data.Dataset.from_tensor_slices(rng.integers(-9000, 9000, (400, 16000), np.int16)), features)
