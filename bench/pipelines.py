"""Times an epoch of some tf.data pipelines with and without xlalite, in turns. Each epoch has a new iterator.

pipelines.py [NAME...]
"""

import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import xlalite

import tensorflow as tf

EPOCHS = 9
RANDOM = np.random.default_rng(0)
Pipeline = tuple[tf.data.Dataset, Callable[..., object]]


def images() -> Pipeline:
    def augment(x: tf.Tensor) -> tf.Tensor:
        x = tf.image.convert_image_dtype(x, tf.float32)
        x = tf.image.random_flip_left_right(tf.image.random_crop(tf.image.resize(x, [80, 80]), [64, 64, 3]))
        x = tf.image.random_contrast(tf.image.random_brightness(x, 0.2), 0.8, 1.2)
        return tf.clip_by_value(tf.image.random_saturation(x, 0.8, 1.2), 0, 1) * 255

    return tf.data.Dataset.from_tensor_slices(RANDOM.integers(0, 255, (640, 64, 64, 3), np.uint8)).repeat(4), augment


def jpegs() -> Pipeline:
    def decode(file: tf.Tensor) -> tf.Tensor:
        x = tf.image.resize(tf.io.decode_jpeg(file, 3), [96, 96])
        x = tf.image.random_hue(tf.image.random_flip_up_down(x / 255), 0.1)
        return tf.image.per_image_standardization(x)

    pictures = (RANDOM.integers(0, 255, (*RANDOM.integers(60, 140, 2), 3), np.uint8) for _ in range(200))
    return tf.data.Dataset.from_tensor_slices([tf.io.encode_jpeg(x) for x in pictures]).repeat(4), decode


def text() -> Pipeline:
    words = [f"word{number}" for number in range(2000)]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(2, 2002)), 1)

    def tokenize(line: tf.Tensor) -> tuple[tf.Tensor, ...]:
        ids = table.lookup(tf.strings.split(tf.strings.lower(line)))[:32]
        ids = tf.pad(ids, [[0, 33 - tf.size(ids)]])
        return ids[:-1], ids[1:], tf.cast(ids[1:] > 0, tf.float32)

    lines = [" ".join(RANDOM.choice(words, RANDOM.integers(3, 50))) for _ in range(4000)]
    return tf.data.Dataset.from_tensor_slices(lines), tokenize


def records() -> Pipeline:
    def example() -> bytes:
        record = tf.train.Example()
        record.features.feature["dense"].float_list.value.extend(RANDOM.random(13))
        record.features.feature["sparse"].int64_list.value.extend(RANDOM.integers(0, 1 << 30, 26))
        record.features.feature["label"].int64_list.value.append(RANDOM.integers(0, 10))
        return bytes(record.SerializeToString())

    sizes = {"dense": ([13], tf.float32), "sparse": ([26], tf.int64), "label": ([], tf.int64)}

    def parse(record: tf.Tensor) -> tuple[tf.Tensor, ...]:
        row = tf.io.parse_single_example(record, {name: tf.io.FixedLenFeature(*size) for name, size in sizes.items()})
        return (tf.math.log1p(row["dense"]) - 0.4) / 0.2, row["sparse"] % 1000, tf.one_hot(row["label"], 10)

    return tf.data.Dataset.from_tensor_slices([example() for _ in range(6000)]), parse


def audio() -> Pipeline:
    mel = tf.signal.linear_to_mel_weight_matrix(40, 257, 16000)

    def features(samples: tf.Tensor) -> tf.Tensor:
        wave = tf.cast(samples, tf.float32) / 32768 * tf.random.uniform([], 0.5, 1.5)
        log_mel = tf.math.log(tf.abs(tf.signal.stft(wave, 400, 160, 512)) @ mel + 1e-6)
        return (log_mel - tf.reduce_mean(log_mel)) / tf.math.reduce_std(log_mel)

    return tf.data.Dataset.from_tensor_slices(RANDOM.integers(-9000, 9000, (400, 16000), np.int16)), features


def numbers() -> Pipeline:
    return tf.data.Dataset.range(10000), lambda i: tf.cast(i * 3 + 1, tf.float32) / 7 - 2


def epoch_seconds(data: tf.data.Dataset, is_on: bool) -> float:
    xlalite.enable() if is_on else xlalite.disable()
    start = time.perf_counter()
    for _ in data:
        pass
    return time.perf_counter() - start


def main(names: list[str]) -> None:
    print(f"{'':10}{'calls':>10}{'TensorFlow ms':>15}{'xlalite ms':>12}{'speed':>8}{'first epoch':>13}")
    for build in (images, jpegs, text, records, audio, numbers):
        if names and build.__name__ not in names:
            continue
        source, function = build()
        for calls, parallel in (("parallel", tf.data.AUTOTUNE), ("in turn", None)):
            data = source.map(function, parallel).batch(64)
            epoch_seconds(data, False)
            pairs = []
            for _ in range(EPOCHS):
                pairs.append((epoch_seconds(data, False), epoch_seconds(data, True)))
                xlalite.wait_for_compiles()
            plain, ours = (1e3 * statistics.median(times) for times in zip(*pairs[1:], strict=True))
            speeds = [theirs / own for theirs, own in pairs]
            figures = f"{plain:15.0f}{ours:12.0f}{statistics.median(speeds[1:]):7.2f}x{speeds[0]:12.2f}x"
            print(f"{build.__name__:10}{calls:>10}{figures}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
