"""Spares the second trace of a stock Keras 3 model's step, which is a quarter of the time that a short `fit` traces.

TensorFlow throws a function's first trace away if that made variables, as a step does for its optimizer and metrics.
If those are made eagerly instead, it keeps the trace. A user's code might notice, so the model must have none.
"""

import dataclasses
import enum
import functools
import types
from collections.abc import Callable
from typing import Any

import keras

import tensorflow as tf
from xlalite._hooks.keras import known_code, trace_warnings

# These add variables and run no op on them. The kept trace would repeat such an op in every step.
_BUILDS: known_code.Known = {
    "keras.src.metrics.confusion_metrics:AUC.__init__": "88f7aef1 38fbaa7f",
    "keras.src.metrics.confusion_metrics:AUC._build": "e8b8d8c1",
    "keras.src.metrics.confusion_metrics:Precision.__init__": "e068e67b",
    "keras.src.metrics.confusion_metrics:Recall.__init__": "89914d55",
    "keras.src.metrics.reduction_metrics:Mean.__init__": "f25bbc30",
    "keras.src.optimizers.adam:Adam.build": "3c803815 d8621783",
    "keras.src.optimizers.base_optimizer:BaseOptimizer.build": "11876edc 9c2646cf 765ffaf2",
    "keras.src.optimizers.rmsprop:RMSprop.build": "eb3e070f ba5d0bf7",
    "keras.src.optimizers.sgd:SGD.build": "f41ca64d 7e6b7e9e",
}
_knows_builds = known_code.Guard("the first trace of Keras's steps", _BUILDS)

_OPTIMIZERS = (
    type(None),
    keras.optimizers.Adam,
    keras.optimizers.AdamW,
    keras.optimizers.RMSprop,
    keras.optimizers.SGD,
)
_METRICS = (keras.metrics.AUC, keras.metrics.Mean, keras.metrics.Precision, keras.metrics.Recall)
_NOT_READ_BY_STEPS = {"_eval_epoch_iterator", "history", "predict_function", "test_function", "train_function"}
_PACKAGES_OF_DATA = {"builtins", "inspect", "numpy", "optree", "tensorflow", "xlalite"}


def traced_once(model: Any, step: Callable[[Any], Any]) -> Callable[[Any], Any]:
    is_first = True

    @functools.wraps(step)
    def wrapper(data: Any) -> Any:
        nonlocal is_first
        was_first, is_first = is_first, False
        if was_first and tf.inside_function() and not model.jit_compile and type(model.optimizer) in _OPTIMIZERS:
            return _trace_first(model, step, data) if _is_stock([model, step]) and _knows_builds() else step(data)
        return step(data)

    return wrapper


def _trace_first(model: Any, step: Callable[[Any], Any], data: Any) -> Any:
    has_made_variables = False

    def make_eagerly(make: Callable[..., Any], **arguments: Any) -> Any:
        nonlocal has_made_variables
        has_made_variables = True
        if tf.is_symbolic_tensor(arguments.get("initial_value")):
            return make(**arguments)
        with tf.init_scope():
            return make(**arguments | {"experimental_enable_variable_lifting": False})

    with tf.variable_creator_scope(make_eagerly), trace_warnings.noted(hold_back=False) as warners:
        logs = step(data)
    # Metrics that were given by name exist only now. One variable of the usual kind makes TensorFlow trace again.
    # Keras would then also repeat its warnings.
    if has_made_variables and ("keras" in warners or not all(map(_is_known_metric, model.metrics))):
        tf.Variable(0)
    return logs


def _is_known_metric(metric: Any) -> bool:
    if type(metric).__name__ == "CompileMetrics":
        return all(map(_is_known_metric, metric.metrics))
    return isinstance(metric, _METRICS)


def _is_stock(values: list[Any]) -> bool:
    """Whether all code that these values lead to is a library's, and every layer among them is built."""
    seen = {}  # It keeps the values alive, so that no two have one id.
    while values:
        value = values.pop()
        kind = type(value)
        if kind in (str, int, float, bool, type(None)) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list | tuple | set):
            values += value
        elif kind is types.MethodType:
            values += [value.__func__, value.__self__]
        elif kind is staticmethod:
            values.append(value.__func__)
        elif kind is types.FunctionType:
            if not known_code.is_trusted(value):
                return False
            values.append(vars(value).get("__wrapped__"))
        elif isinstance(value, type):
            package = value.__module__.partition(".")[0]
            if package != "keras" and package not in _PACKAGES_OF_DATA:
                return False
            is_written_by_python = issubclass(value, tuple | enum.Enum) or dataclasses.is_dataclass(value)
            if package == "keras" and not is_written_by_python:
                values += [*value.__bases__, *filter(callable, vars(value).values())]
        elif kind.__module__.startswith("keras."):
            if isinstance(value, keras.Layer) and not value.built:
                return False
            values += [kind, *(item for name, item in vars(value).items() if name not in _NOT_READ_BY_STEPS)]
        elif kind.__module__.partition(".")[0] not in _PACKAGES_OF_DATA or callable(value):
            return False
    return True
