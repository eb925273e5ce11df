"""Resets a Keras 3 model's stock metrics with one op for each variable. `train_on_batch` does that in every call."""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras.src import backend
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.trainers import compile_utils
from tensorflow.python.eager.polymorphic_function import polymorphic_function
from tensorflow.python.ops import resource_variable_ops

import tensorflow as tf
from xlalite._hooks.keras import batches, hooks, known_code

_RESETS: known_code.Known = {
    "keras.src.backend:Variable._direct_assign": "565c71d7",
    "keras.src.backend:Variable.assign": "f0ae9d33 c5120aec",
    "keras.src.metrics.reduction_metrics:Mean.reset_state": "4ef35ea4",
    "keras.src.models.model:Model.reset_metrics": "659cb90e",
    "keras.src.trainers.compile_utils:CompileMetrics.reset_state": "9cd1c8fc",
    "keras.src.trainers.compile_utils:MetricsList.reset_state": "dc9e6d4d",
}
_knows_resets = known_code.Guard("Keras's reset_metrics", _RESETS)

_PLAIN_VARIABLES = (resource_variable_ops.ResourceVariable, polymorphic_function.UnliftedInitializerVariable)


def install() -> None:
    owner = next(base for base in keras.Model.__mro__ if "reset_metrics" in vars(base))
    hooks.wrap(owner, "reset_metrics", _reset_metrics)


def _reset_metrics(original: Callable[[Any], None], model: Any) -> None:
    if not batches.runs_plainly() or in_stateless_scope() or not _knows_resets():
        return original(model)
    for metric in model.metrics:
        _reset(metric)
    return None


def _reset(metric: Any) -> None:
    reset_state = getattr(metric.reset_state, "__func__", None)
    if reset_state is keras.metrics.Mean.reset_state:
        _set_to_zero(metric.total)
        _set_to_zero(metric.count)
    elif reset_state is compile_utils.MetricsList.reset_state:
        for part in metric.metrics:
            _reset(part)
    elif reset_state is compile_utils.CompileMetrics.reset_state and metric.built:
        for part in filter(None, [*metric._flat_metrics, *metric._flat_weighted_metrics]):
            _reset(part)
    else:
        metric.reset_state()


def _set_to_zero(variable: Any) -> None:
    value: Any = variable._value if type(variable) is backend.Variable else None
    if type(value) in _PLAIN_VARIABLES and variable.shape == ():
        resource_variable_ops.assign_variable_op(value.handle, _zero(value.dtype))
    else:
        variable.assign(0)


@functools.cache
def _zero(dtype: Any) -> Any:
    return tf.zeros((), dtype)
