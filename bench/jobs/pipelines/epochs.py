"""What the jobs of this folder share."""

import numpy as np

import tensorflow as tf


def epoch(source, function):
    """Each pass has a new iterator, and returns the mean magnitude of each part of the batches."""
    tf.random.set_seed(0)
    data = source.map(function, tf.data.AUTOTUNE).batch(64)
    return lambda: np.mean([[np.abs(part).mean() for part in tf.nest.flatten(batch)] for batch in data], axis=0)
