"""Parses tf.train.Example records, in a tf.data pipeline."""

import numpy as np
from epochs import epoch

import tensorflow as tf


def job():
    rng = np.random.default_rng(0)

    def example():
        record = tf.train.Example()
        record.features.feature["dense"].float_list.value.extend(rng.random(13))
        record.features.feature["sparse"].int64_list.value.extend(rng.integers(0, 1 << 30, 26))
        record.features.feature["label"].int64_list.value.append(rng.integers(0, 10))
        return bytes(record.SerializeToString())

    sizes = {"dense": ([13], tf.float32), "sparse": ([26], tf.int64), "label": ([], tf.int64)}

    def parse(record):
        row = tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature(*size) for name, size in sizes.items()})
        return (tf.math.log1p(row["dense"]) - 0.4) / 0.2, row["sparse"] % 1000, tf.one_hot(row["label"], 10)

    return epoch(tf.data.Dataset.from_tensor_slices([example() for _ in range(6000)]), parse)
