"""The arguments that a route can pass on, beyond the tensors, arrays and containers that the extension knows."""

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
from tensorflow.core.function import trace_type
from tensorflow.python.eager.polymorphic_function.polymorphic_function import UnliftedInitializerVariable
from tensorflow.python.ops import resource_variable_ops

import tensorflow as tf

_TYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128"
NUMBERS = {np.dtype(type_.as_numpy_dtype): type_.as_datatype_enum for type_ in map(tf.as_dtype, _TYPES.split())}
_VARIABLES = (
    resource_variable_ops.ResourceVariable,
    resource_variable_ops.UninitializedVariable,
    UnliftedInitializerVariable,
)
# The conversions in which NumPy gives what TensorFlow gives. The extension lets only Python numbers that fit through.
_TARGETS = {
    int: (tf.int32, tf.int64, tf.float32, tf.float64),
    float: (tf.float32, tf.float64),
    np.dtype("float64"): (tf.float32,),
    np.dtype("int32"): (tf.int64,),
}
_is_known_by_identity: weakref.WeakKeyDictionary[type, bool] = weakref.WeakKeyDictionary()


class Probe:
    """Stands for an array or a number, and notes the tensor that a signature makes of it."""

    def __init__(self, value: Any) -> None:
        self._source = value.dtype if isinstance(value, np.ndarray | np.generic) else type(value)
        self._value = value
        self.tensor: Any = None
        self.conversion: Any = None  # The type of NumPy's to which a route must convert the value.

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Any:
        if dtype is None or isinstance(self._source, type) or dtype != tf.as_dtype(self._source):
            if dtype not in _TARGETS.get(self._source, ()):
                raise TypeError("only TensorFlow converts this")
            self.conversion = dtype.as_numpy_dtype
        self.tensor = tf.constant(np.asarray(self._value, self.conversion))
        return self.tensor


def describe(value: Any) -> tuple[Hashable, Any] | None:
    """What of it chooses a trace, and what a route passes on, if anything. None if only TensorFlow can tell."""
    kind = type(value)
    if kind in _VARIABLES:
        return value._unique_id, value._handle
    if isinstance(value, np.generic):
        return (np.generic, np.asarray(value)) if value.dtype in NUMBERS else None
    if kind is Probe:
        return Probe, value
    if kind not in _is_known_by_identity:
        _is_known_by_identity[kind] = _traces_by_identity(value)
    return (weakref.ref(value), None) if _is_known_by_identity[kind] else None


def _traces_by_identity(value: Any) -> bool:
    """As a model, an optimizer or a random generator does."""
    kind: Any = type(value)
    if kind.__eq__ is not object.__eq__ or kind.__hash__ is not object.__hash__ or hasattr(kind, "__tf_tracing_type__"):
        return False
    try:
        return type(trace_type.from_value(value)) is trace_type.Weakref
    except (TypeError, ValueError):
        return False
