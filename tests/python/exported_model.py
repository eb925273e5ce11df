"""Calls an exported library through its C interface."""

import ctypes

import numpy as np
from xlalite._exports import model_library

import tensorflow as tf

OK, BAD_INPUT, BAD_WEIGHTS, WRONG_CPU, NO_MEMORY, UNSUPPORTED = range(6)
SKIP_CHECKSUM, MAP_WEIGHTS = 1, 2


class Tensor(model_library.Tensor):
    @staticmethod
    def of(array):
        sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
        return Tensor(tf.as_dtype(array.dtype).as_datatype_enum, array.ndim, sizes, array.ctypes.data)

    def copied(self):
        array = np.empty(self.sizes[: self.rank], tf.as_dtype(self.type).as_numpy_dtype)
        ctypes.memmove(array.ctypes.data, self.data, array.nbytes)
        return array


class ModelError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class ExportedModel:
    def __init__(self, folder, name="model", threads=2, flags=0, weights=None):
        self.library, self.name = ctypes.CDLL(f"{folder}/lib{name}.so"), name
        self.function("error").restype = ctypes.c_char_p
        self.function("signature").restype = ctypes.POINTER(ctypes.c_int32)
        self.handle = ctypes.c_void_p()
        path = str(weights or f"{folder}/{name}.weights").encode()
        self.check(self.function("load")(path, threads, flags, ctypes.byref(self.handle)))

    def __del__(self):
        self.function("unload")(self.handle)

    def function(self, suffix):
        return getattr(self.library, f"{self.name}_{suffix}")

    def check(self, status):
        if status != OK:
            raise ModelError(status, self.function("error")().decode())

    def __call__(self, *inputs):
        arrays = [np.asarray(array, order="C") for array in inputs]
        return self.run(list(map(Tensor.of, arrays)))

    def run(self, tensors):
        outputs = ctypes.POINTER(Tensor)()
        given = (Tensor * len(tensors))(*tensors)
        self.check(self.function("run")(self.handle, given, len(tensors), ctypes.byref(outputs)))
        results = [outputs[place].copied() for place in range(self.function("signature")()[1])]
        self.function("free_outputs")(outputs)
        return results
