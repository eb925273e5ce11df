"""Maps a few operations over single numbers, in a tf.data pipeline."""

from epochs import epoch

import tensorflow as tf


def job():
    return epoch(tf.data.Dataset.range(10000), lambda i: tf.cast(i * 3 + 1, tf.float32) / 7 - 2)
