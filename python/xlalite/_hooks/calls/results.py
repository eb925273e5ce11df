"""Builds what a function returns from the list of its tensors, faster than TensorFlow's general code does."""

import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.core.function.trace_type import default_types

import tensorflow as tf

Pack = Callable[[list[Any]], Any]


def packer_of(function_type: Any) -> Pack:
    general: Pack = function_type.pack_output
    try:
        return _packer(function_type.output, itertools.count())
    except KeyError:
        return general


def _packer(kind: Any, places: Iterator[int]) -> Pack:
    """Builds the result of a trace type. Raises KeyError for one that only TensorFlow can build."""
    if type(kind) is tf.TensorSpec:
        return operator.itemgetter(next(places))
    if type(kind) is default_types.Literal and kind.value is None:
        return lambda results: None
    if type(kind) is default_types.Tuple:
        items = [_packer(item, places) for item in kind.components]
        return lambda results: tuple([pack(results) for pack in items])
    if type(kind) is default_types.List:
        pack_tuple = _packer(kind.components_tuple, places)
        return lambda results: list(pack_tuple(results))
    if type(kind) is default_types.Dict and kind._placeholder_type is dict:
        by_sorted_key = {key: _packer(kind.mapping[key], places) for key in sorted(kind.mapping)}
        values = {key: by_sorted_key[key] for key in kind.mapping}
        return lambda results: {key: pack(results) for key, pack in values.items()}
    raise KeyError(kind)
