"""Finds all that a call of a Keras object can read, refuses what is not stock, and tells when any of it changes."""

import dataclasses
import enum
import itertools
import operator
import re
import types
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
from tensorflow.python.eager.polymorphic_function.polymorphic_function import UnliftedInitializerVariable
from tensorflow.python.framework import ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.trackable import data_structures

import tensorflow as tf
from xlalite._hooks.keras import eager_stock, known_code
from xlalite._hooks.keras.eager_arguments import Untraceable

CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
HISTORY = "_xlalite_history"

_UNCHANGING = (
    *(type(None), type(...), bool, int, float, str, bytes, range, np.generic, np.dtype, enum.Enum, re.Pattern),
    *(types.ModuleType, tf.DType, tf.TensorShape, keras.KerasTensor),
)
# No call of a built object uses these attributes.
_UNUSED = re.compile(
    rf"""{HISTORY} | _self_.* | _tracker | _tracked | _(in|out)bound_nodes | _auto_config | _build_shapes_dict
    | _call_signature | call_signature_parameters | _losses_override | .*_(initializer|regularizer|constraint)
    | __init__ | __new__ | build | quantize | compile | fit | evaluate | predict | save | summary""",
    re.VERBOSE,
)
# A model also holds its optimizer, its history and much else. Its call uses these, and what hides a class's attribute.
_USED_BY_MODELS = {
    *("_layers", "_functional", "_inputs_struct", "_outputs_struct", "_dtype_policy", "_remat_mode", "_losses"),
    *("_input_spec", "_manual_input_spec", "_call_context_args", "_call_has_context_arg"),
}
# Training replaces these. A guard that held them would cost a model its traces, and keep data and optimizers alive.
_OF_TRAINING = re.compile(r"history|optimizer|loss|_loss_tracker|_compile.+|_eval_epoch_iterator|stop_.*|\w+_function")

_stock_namespaces: dict[Any, dict[str, Any]] = {}  # The entries of each class when it last proved stock.


class Guard:
    """Raises `Untraceable` unless the object is wholly stock, and has the variables that it is to update."""

    def __init__(self, owner: Any, updated: Iterable[Any]) -> None:
        _require(eager_stock.knows_shared_code())
        self.variables: list[Any] = []  # TensorFlow's.
        self.constants: list[Any] = []
        self._applies_constraints = isinstance(owner, keras.Optimizer)
        self._seen: dict[int, Any] = {}
        self._objects: list[Any] = []
        self._containers: list[Any] = [vars(keras.src.backend.config).values()]
        self._namespaces: list[Any] = []
        self._namespace_copies: list[dict[str, Any]] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._add(owner)
        _require(all(id(variable) in self._seen for variable in updated))
        self._classes = list(map(type, self._objects))
        self._lengths = list(map(len, self._containers))
        self._items = list(itertools.chain.from_iterable(self._containers))

    def holds(self) -> bool:
        """Each comparison is one loop in C. Attributes must be the same objects, since `==` on tensors is an op."""
        try:
            return (
                list(map(len, self._containers)) == self._lengths
                and all(map(operator.is_, itertools.chain.from_iterable(self._containers), self._items))
                and list(map(type, self._objects)) == self._classes
                and self._namespaces == self._namespace_copies
                and (not self._arrays or all(_contents(array) == contents for array, contents in self._arrays))
            )
        except Exception:  # Something with an `==` of its own has taken a function's place.
            return False

    def _add(self, value: Any) -> None:
        kind = type(value)
        _require(not isinstance(value, type))
        if issubclass(kind, _UNCHANGING) or not self._is_new(value):
            return
        if kind is data_structures.ListWrapper:
            self._add(value._storage)
        elif kind in (data_structures._DictWrapper, data_structures._TupleWrapper):
            self._add(value.__wrapped__)
        elif kind in (tuple, frozenset):
            self._add_all(value)
        elif dataclasses.is_dataclass(kind) and kind.__module__.startswith("keras.") and kind.__hash__ is not None:
            self._add_all(vars(value).values())  # It is frozen.
        elif kind is slice:
            self._add_all((value.start, value.stop, value.step))
        elif kind in (list, set, dict) or kind.__module__ == "keras.src.utils.tracking":
            for container in (value, value.values()) if isinstance(value, dict) else (value,):
                self._containers.append(container)
                self._add_all(container)
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._arrays.append((value, _contents(value)))
        elif kind is ops.EagerTensor:
            self.constants.append(value)
        elif kind is ResourceVariable or kind is UnliftedInitializerVariable:
            _require(value.device == CPU and value.shape.is_fully_defined() and value.constraint is None)
            self.variables.append(value)
        elif kind is types.FunctionType:
            _require(eager_stock.knows(value) and is_library_code(value))
        elif value is not tf.distribute.get_strategy():
            self._add_object(value)

    def _add_all(self, values: Iterable[Any]) -> None:
        for value in list(values):
            self._add(value)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if self._is_new(kind.__mro__):
            _require(eager_stock.knows(kind))
            for base in kind.__mro__:
                if base.__module__.startswith("keras.") and "Trainer" not in base.__name__ and self._is_new(base):
                    self._add_namespace(base)
        own = vars(value)
        _require(_keeps_no_state_in_python(value))
        self._objects.append(value)
        is_model = isinstance(value, keras.Model)
        names = [name for name in list(own) if not (is_model and _OF_TRAINING.fullmatch(name))]
        self._containers += [own, _Values(own, names)] if is_model else [own.values()]
        for name in names:
            if (not is_model or name in _USED_BY_MODELS or hasattr(kind, name)) and not _UNUSED.fullmatch(name):
                self._add(own[name])
        if self._applies_constraints:
            self._add(own.get("_constraint"))
        for node in itertools.chain.from_iterable(own.get("_nodes_by_depth", {}).values()):
            self._add_all((node.operation, *node.arguments._flat_arguments))

    def _add_namespace(self, holder: Any) -> None:
        entries = dict(vars(holder))
        if entries != _stock_namespaces.get(holder):
            _require(all(is_library_code(item) or _UNUSED.fullmatch(name) for name, item in entries.items()))
            _stock_namespaces[holder] = entries
        self._namespaces.append(vars(holder))
        self._namespace_copies.append(_stock_namespaces[holder])

    def _is_new(self, value: Any) -> bool:
        is_new = id(value) not in self._seen
        self._seen[id(value)] = value
        return is_new


class _Values:
    """A view of some of a dict's values."""

    def __init__(self, entries: dict[str, Any], names: list[str]) -> None:
        self._entries, self._names = entries, names

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[Any]:
        return map(self._entries.get, self._names)


def _require(condition: object) -> None:
    if not condition:
        raise Untraceable


def _contents(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _keeps_no_state_in_python(value: Any) -> bool:
    """A call may build its object, fill or clear `layer.losses`, or keep a dropout mask in a recurrent cell."""
    own = vars(value)
    is_built = own.get("built", True) and own.get("_built", True)
    has_losses = own.get("activity_regularizer") is not None or own.get("_losses")
    keeps_masks = hasattr(type(value), "get_dropout_mask") and (value.dropout or value.recurrent_dropout)
    return bool(is_built and not has_losses and not keeps_masks)


def is_library_code(item: Any) -> bool:
    """Whether an entry of a class or a module runs no code of the user's. A wrapper's name and module prove nothing."""
    kind = type(item)
    if kind is types.FunctionType:
        return known_code.is_trusted(item) and is_library_code(vars(item).get("__wrapped__"))
    if kind is property:
        return is_library_code(item.fget)
    if kind in (staticmethod, classmethod, types.MethodType):
        return is_library_code(item.__func__)
    if issubclass(kind, type) or kind.__module__.partition(".")[0] in ("builtins", "keras", "tensorflow"):
        return not isinstance(item, tf.types.experimental.Callable)
    return not callable(item) and not hasattr(kind, "__get__")
