"""Splits lines into words, and looks them up, in a tf.data pipeline."""

import numpy as np
from epochs import epoch

import tensorflow as tf


def job():
    rng = np.random.default_rng(0)
    words = [f"word{number}" for number in range(2000)]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(2, 2002)), 1)

    def tokenize(line):
        ids = table.lookup(tf.strings.split(tf.strings.lower(line)))[:32]
        ids = tf.pad(ids, [[0, 33 - tf.size(ids)]])
        return ids[:-1], ids[1:], tf.cast(ids[1:] > 0, tf.float32)

    lines = [" ".join(rng.choice(words, rng.integers(3, 50))) for _ in range(4000)]
    return epoch(tf.data.Dataset.from_tensor_slices(lines), tokenize)
