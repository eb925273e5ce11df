"""Splits the arguments or the result of an eager call into tensors and a layout, and puts them together again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tensorflow.python.eager import context
from tensorflow.python.framework import constant_op, ops

import tensorflow as tf

# All of a value but its tensors' types, sizes and numbers. It can be hashed. A bare tensor's layout is its position.
Layout = Any
Shape = tuple[int | None, ...]

# Keras leaves these on tensors. A loss finds the logits of a softmax in the second.
_NOTES = ("_keras_mask", "_keras_logits")
_ARRAY_TYPES = {np.dtype(name) for name in ("float16", "float32", "float64", "uint8", "int32", "int64", "bool")}


class Untraceable(Exception):
    """A trace could not stand for this call, so it stays eager."""


class Flattener:
    """Collects tensors and arrays of the given types. One that is met twice has one position."""

    __slots__ = ("_positions", "_types", "tensors")

    def __init__(self, types: tuple[type, ...]) -> None:
        self.tensors: list[Any] = []
        self._positions: dict[int, int] = {}
        self._types = types

    def layout_of(self, value: Any) -> Layout:
        kind = type(value)
        if kind in self._types:
            position = self._positions.setdefault(id(value), len(self.tensors))
            if position == len(self.tensors):
                self.tensors.append(value)
            if kind is np.ndarray or not (own := value.__dict__):
                return position
            notes = tuple([(name, self.layout_of(own[name])) for name in _NOTES if name in own])
            return (tf.Tensor, position, notes) if notes else position
        if kind is tuple or kind is list:
            return kind, tuple([self.layout_of(item) for item in value])
        if kind is dict:
            return kind, tuple(value), tuple([self.layout_of(item) for item in value.values()])
        if value is None or kind is bool or kind is str:
            return None, value
        if kind is tf.IndexedSlices:
            return kind, self.layout_of((value.values, value.indices)), *_dense_shape_of(value)
        raise Untraceable


def _dense_shape_of(slices: Any) -> tuple[tuple[int, ...], Any]:
    """Gives the sizes and their type. A bad index is left to eager code, since an optimizer's trace must not fail."""
    if type(slices.dense_shape) is not ops.EagerTensor or type(slices.indices) is not ops.EagerTensor:
        raise Untraceable
    sizes, indices = slices.dense_shape.numpy(), slices.indices.numpy()
    if sizes.ndim != 1 or not sizes.size or not indices.size or indices.min() < 0 or indices.max() >= sizes[0]:
        raise Untraceable
    return tuple(sizes.tolist()), slices.dense_shape.dtype


def rebuild(layout: Layout, tensors: Sequence[Any]) -> Any:
    """The value that has this layout and these tensors. It leaves the layout's notes on them."""
    if type(layout) is int:
        return tensors[layout]
    kind = layout[0]
    if kind is None:
        return layout[1]
    if kind is tf.Tensor:
        tensor = tensors[layout[1]]
        for name, note in layout[2]:
            setattr(tensor, name, rebuild(note, tensors))
        return tensor
    if kind is dict:
        return {name: rebuild(item, tensors) for name, item in zip(layout[1], layout[2], strict=True)}
    if kind is tf.IndexedSlices:
        return kind(*rebuild(layout[1], tensors), tf.constant(layout[2], layout[3]))
    return kind([rebuild(item, tensors) for item in layout[1]])


def types_and_shapes(tensors: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Shape, ...]]:
    """An array's type differs from a tensor's, because Keras has other rules for converting it."""
    types = [t.dtype if type(t) is np.ndarray else t._datatype_enum() for t in tensors]
    return tuple(types), tuple([t.shape if type(t) is np.ndarray else t._shape_tuple() for t in tensors])


def specs_for(types: Sequence[Any], shapes: Sequence[Shape]) -> list[Any]:
    """Keras checks for empty tensors only in eager code, so those are not traced."""
    specs = []
    for kind, shape in zip(types, shapes, strict=True):
        if 0 in shape or (isinstance(kind, np.dtype) and kind not in _ARRAY_TYPES):
            raise Untraceable
        specs.append(tf.TensorSpec(shape, kind))
        if not (specs[-1].dtype.is_numeric or specs[-1].dtype.is_bool):
            raise Untraceable
    return specs


def as_tensors(values: Sequence[Any]) -> list[Any]:
    return [constant_op.convert_to_eager_tensor(v, context.context()) if type(v) is np.ndarray else v for v in values]
