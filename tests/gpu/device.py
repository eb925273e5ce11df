"""The device of test_device.cc, and what its stand-in counts."""

import contextlib
import ctypes
import types

from support import COMPILE_EVERYTHING, ROOT
from tensorflow.python.framework import load_library

import tensorflow as tf

DEVICE = str(ROOT / "build/stand_in/libtest_device.so")
ON_GPU = COMPILE_EVERYTHING | {"gpu": True, "cpu_global_jit": False}
COUNTERS = {
    "launches": "stand_in_launches",
    "waits": "stand_in_waits",
    "uploaded_bytes": "stand_in_uploaded_bytes",
    "downloads": "test_device_downloads",
}


def load_the_device():
    load_library.load_pluggable_device_library(DEVICE)
    assert len(tf.config.list_logical_devices("GPU")) == 1


@contextlib.contextmanager
def watching_the_device():
    counters = {name: ctypes.c_int64.in_dll(ctypes.CDLL(DEVICE), symbol) for name, symbol in COUNTERS.items()}
    before = {name: counter.value for name, counter in counters.items()}
    grown = types.SimpleNamespace()
    yield grown
    vars(grown).update({name: counter.value - before[name] for name, counter in counters.items()})
