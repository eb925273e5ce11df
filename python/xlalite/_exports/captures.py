"""What a function captures, as an export holds it: the values of variables and tensors, and the rows of tables."""

import itertools
from typing import Any

import numpy as np
from tensorflow.python.ops import resource_variable_ops

import tensorflow as tf

_KEY_TYPES = (tf.string, tf.int64, tf.int32)
_VALUE_TYPES = (tf.int64, tf.string, tf.int32, tf.float32, tf.float64, tf.bool)


class Captures:
    """`weights` and `tables` are what src/tensorflow/api/export.cc reads. They point into arrays that this keeps."""

    def __init__(self, function: Any) -> None:
        self._arrays: list[Any] = []
        self.weights: list[dict[str, Any]] = []
        self.tables: list[dict[str, Any]] = []
        names = {id(getattr(one, "_handle", None)): one.name.removesuffix(":0") for one in function.variables}
        first = len(function.inputs) - len(function.captured_inputs)
        for argument, captured in enumerate(function.captured_inputs, first):
            value = _value_of(captured)
            if value is None and self._add_table(captured, argument, ""):
                value = tf.constant(0, tf.int64)
            self.weights.append(self._described(value) | {"name": names.get(id(captured), "")})
        for name, handle in _shared_tables(function.graph).items():
            self._add_table(handle, -1, name)

    def _add_table(self, handle: Any, argument: int, shared_name: str) -> bool:
        if rows := _rows_of(handle):
            keys, values = map(self._described, rows)
            self.tables.append({"argument": argument, "shared_name": shared_name, "keys": keys, "values": values})
        return bool(rows)

    def _described(self, tensor: Any) -> dict[str, Any]:
        if tensor is None:
            return {"type": 0, "shape": [], "address": 0}
        array, facts = np.asarray(tensor._numpy()), {"type": tensor.dtype.as_datatype_enum, "shape": list(tensor.shape)}
        if tensor.dtype == tf.string:
            strings = tf.reshape(tensor, [-1]).numpy().tolist()
            ends = np.cumsum(list(map(len, strings)), dtype=np.int64)
            array, facts["ends"] = np.frombuffer(b"".join(strings), np.uint8), ends.ctypes.data
            self._arrays.append(ends)
        self._arrays.append(array)
        return facts | {"address": array.ctypes.data}


def _value_of(tensor: Any) -> Any:
    """That of a variable, or the tensor itself. None for any other object."""
    if tensor.dtype == tf.resource:
        try:
            contents = resource_variable_ops.get_eager_safe_handle_data(tensor).shape_and_type[0]
            tensor = tf.raw_ops.ReadVariableOp(resource=tensor, dtype=tf.as_dtype(contents.dtype))
        except (AttributeError, IndexError, tf.errors.OpError):
            return None
    return None if tensor.dtype in (tf.resource, tf.variant) else tensor


def _rows_of(handle: Any) -> tuple[Any, Any] | None:
    """The keys and the values of an initialised table of scalars.

    A handle does not tell its types, and to export it with wrong ones ends the process. A lookup only fails then.
    """
    if handle.dtype != tf.resource:
        return None
    for key_type, value_type in itertools.product(_KEY_TYPES, _VALUE_TYPES):
        try:
            no_keys, default = tf.zeros([0], key_type), tf.zeros([], value_type)
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=no_keys, default_value=default)
            keys, values = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=key_type, Tvalues=value_type)
        except tf.errors.OpError:
            continue
        if keys.shape.rank != 1 or values.shape != keys.shape:  # A DenseHashTable gives its buckets.
            return None
        return keys if key_type == tf.string else tf.cast(keys, tf.int64), values
    return None


def _shared_tables(graph: Any) -> dict[str, Any]:
    """A graph of TensorFlow 1 captures no table, and finds each by a name."""
    handles = {}
    functions = [function.cached_definition.node_def for function in graph._functions.values()]
    for node in itertools.chain((op.node_def for op in graph.get_operations() if op.type == "HashTableV2"), *functions):
        if node.op == "HashTableV2" and (name := node.attr["shared_name"].s.decode()):
            types = {key: tf.as_dtype(node.attr[key].type) for key in ("key_dtype", "value_dtype")}
            handles[name] = tf.raw_ops.HashTableV2(container=node.attr["container"].s, shared_name=name, **types)
    return handles
