"""Decodes, resizes and standardises JPEG files, in a tf.data pipeline."""

import numpy as np
from epochs import epoch

import tensorflow as tf

TOLERANCE = 0.05  # A parallel map draws its random numbers in any order.


def job():
    rng = np.random.default_rng(0)

    def decode(file):
        x = tf.image.resize(tf.io.decode_jpeg(file, 3), [96, 96])
        x = tf.image.random_hue(tf.image.random_flip_up_down(x / 255), 0.1)
        return tf.image.per_image_standardization(x)

    pictures = (rng.integers(0, 255, (*rng.integers(60, 140, 2), 3), np.uint8) for _ in range(200))
    return epoch(tf.data.Dataset.from_tensor_slices([tf.io.encode_jpeg(x) for x in pictures]).repeat(4), decode)
