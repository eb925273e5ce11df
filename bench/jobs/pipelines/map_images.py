"""Crops, flips and recolours images, in a tf.data pipeline."""

import numpy as np
from epochs import epoch

import tensorflow as tf

TOLERANCE = 0.05  # A parallel map draws its random numbers in any order.


def job():
    rng = np.random.default_rng(0)

    def augment(x):
        x = tf.image.convert_image_dtype(x, tf.float32)
        x = tf.image.random_flip_left_right(tf.image.random_crop(tf.image.resize(x, [80, 80]), [64, 64, 3]))
        x = tf.image.random_contrast(tf.image.random_brightness(x, 0.2), 0.8, 1.2)
        return tf.clip_by_value(tf.image.random_saturation(x, 0.8, 1.2), 0, 1) * 255

    return epoch(
        tf.data.Dataset.from_tensor_slices(rng.integers(0, 255, (640, 64, 64, 3), np.uint8)).repeat(4), augment
    )
