"""Prints how far a loop's peak of memory grows at 10 and 100 times its first size:  loop_memory.py NAME tf|xlalite"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import xlalite

import tensorflow as tf

SIZES = (50, 500, 5000)
Program = Callable[[Any], Any]


def weight(rows: int, columns: int) -> Any:
    return tf.Variable(tf.fill([rows, columns], 0.5 / rows))


def last_state() -> Program:
    w = weight(16, 1024)

    def run(rows: Any) -> Any:
        state = tf.zeros([32, 1024])
        for x in rows:
            state = tf.tanh(x @ w + 0.5 * state)
        return state

    return run


def recurrent(layer: Any) -> Program:
    layer.build((32, None, 16))
    return lambda rows: layer(tf.transpose(rows, [1, 0, 2]))


def gradient_of(program: Program) -> Program:
    def run(rows: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(rows)
            loss = tf.reduce_sum(program(rows) ** 2)
        return tape.gradient(loss, [rows, *tape.watched_variables()])

    return run


def partly_written_list() -> Program:
    def run(rows: Any) -> Any:
        states = tf.TensorArray(tf.float32, 4 * tf.shape(rows)[0])
        for i in tf.range(7):
            states = states.write(i, tf.tanh(tf.tile(rows[i], [1, 16])))
        return states.read(6)

    return run


PROGRAMS: dict[str, Callable[[], Program]] = {
    "last_state": last_state,
    "lstm_gradient": lambda: gradient_of(recurrent(keras.layers.LSTM(64))),
    "partly_written_list": partly_written_list,
}


def megabytes(field: str) -> float:
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def measure(name: str, engine: str) -> dict[str, float]:
    if engine == "xlalite":
        xlalite.enable()
    function = tf.function(PROGRAMS[name](), input_signature=[tf.TensorSpec([None, 32, 16])])
    inputs = [tf.ones([size, 32, 16]) for size in SIZES]
    before = 0.0
    for rows in inputs:
        for _ in range(3):
            function(rows)
            xlalite.wait_for_compiles()
        if not before:
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
            before = megabytes("VmRSS")
    stats = xlalite.stats()
    return {"growth": megabytes("VmHWM") - before, "packed": stats.kept_bytes / 2**20, "runs": stats.compiled_runs}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
