"""Hooks in how Keras 3's `fit`, `evaluate` and `predict` get their batches."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras.src import tree
from keras.src.backend import config
from keras.src.backend.tensorflow import trainer as keras_trainer
from keras.src.distribution import distribution_lib
from keras.src.trainers.data_adapters import array_slicing
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter
from keras.src.trainers.epoch_iterator import EpochIterator
from keras.src.utils import traceback_utils
from tensorflow.python.framework import ops

import tensorflow as tf
from xlalite._hooks.keras import batches, disposal, hooks, known_code, trainer

_EPOCHS: known_code.Known = {
    "keras.src.backend.tensorflow.trainer:TFEpochIterator.__init__": "c050ec58",
    "keras.src.backend.tensorflow.trainer:TFEpochIterator._get_iterator": "17cb5403",
    "keras.src.backend.tensorflow.trainer:TFEpochIterator._enumerate_iterator": "922b2b19 78563e12",
    "keras.src.models.model:Model._maybe_symbolic_build": "6c3cd16a 8d83c8c4",
    "keras.src.trainers.data_adapters:ArrayDataAdapter.__init__": "81966880 3bf3e4b7 bc845740",
    "keras.src.trainers.data_adapters:ArrayDataAdapter.get_tf_dataset": "27706832 c01b8e2d",
    "keras.src.trainers.data_adapters:ArrayDataAdapter._tf_shuffle": "00980c30 missing",
}
_JOIN: known_code.Known = {
    "keras.src.backend.tensorflow.trainer:potentially_ragged_concat": "656d38c0",
}
_PREDICT: known_code.Known = {
    "keras.src.backend.tensorflow.trainer:TFEpochIterator.__next__": "0a7de675",
    "keras.src.callbacks.callback_list:CallbackList.__init__": "3d61f41e caffef7c",
    "keras.src.callbacks.callback_list:CallbackList.on_predict_begin": "6d8f3f4a 21fd5954",
    "keras.src.callbacks.callback_list:CallbackList.on_predict_end": "81e29546 4aa20188",
    "keras.src.models.model:Model.predict": "f0479cf1 b5cb6746",
    "keras.src.trainers.data_adapters:get_data_adapter": "0dd75032 172530a1 2510b9d6 32f92371",
    "keras.src.trainers.data_adapters.array_slicing:convert_to_sliceable": "4f6a37d8 92ceec96",
    "keras.src.trainers.data_adapters.data_adapter_utils:pack_x_y_sample_weight": "41fbf8e2",
    "keras.src.trainers.epoch_iterator:EpochIterator.__init__": "d64d851b 3d796fa1",
}
_knows_epochs = known_code.Guard("the batches of Keras's fit, evaluate and predict", _EPOCHS)
_knows_join = known_code.Guard("the outputs of Keras's predict", _JOIN)
_knows_predict = known_code.Guard("Keras's predict on one batch", _EPOCHS, _JOIN, _PREDICT)

_FLOATS = {np.dtype(name) for name in ("float16", "float32", "float64")}
_INTEGERS = {np.dtype(name) for name in ("bool", "uint8", "int8", "int16", "int32", "int64")}
_DEFAULT_BATCH_SIZE = 32
_max_steps_per_epoch = getattr(config, "max_steps_per_epoch", lambda: None)  # Keras 3.9 has no such limit.


def install() -> None:
    hooks.wrap(keras_trainer.TFEpochIterator, "__init__", _start_epochs)
    hooks.wrap(keras_trainer, "potentially_ragged_concat", _join)
    hooks.wrap(trainer.Trainer, "_maybe_symbolic_build", _meet_the_model)
    hooks.add(trainer.Trainer, "predict", _with_a_short_way)


class _QuietDataset:
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __iter__(self) -> Any:
        return disposal.without_a_wait(iter(self._dataset))


def _is_plain() -> bool:
    return batches.runs_plainly() and distribution_lib.distribution() is None


def _start_epochs(
    original: Callable[..., None], epochs: Any, distribute_strategy: Any = None, *args: Any, **kwargs: Any
) -> None:
    if not _is_plain() or distribute_strategy is not tf.distribute.get_strategy() or not _knows_epochs():
        return original(epochs, distribute_strategy, *args, **kwargs)
    EpochIterator.__init__(epochs, *args, **kwargs)
    epochs._distribute_strategy = distribute_strategy
    epochs._distributed_dataset = _batches_of(epochs.data_adapter) or _dataset_of(epochs.data_adapter)
    return None


def _meet_the_model(original: Callable[..., Any], model: Any, iterator: Any = None, data_batch: Any = None) -> Any:
    """A function that reads its iterator inside a graph needs a dataset after all."""
    has_batches = isinstance(getattr(iterator, "_distributed_dataset", None), batches.Batches)
    if has_batches and not trainer.reads_in_python(model):
        iterator._distributed_dataset = _dataset_of(iterator.data_adapter)
    return original(model, iterator, data_batch)


def _dataset_of(adapter: Any) -> Any:
    dataset = adapter.get_tf_dataset()
    return _QuietDataset(dataset) if type(adapter) is ArrayDataAdapter or disposal.is_quiet(dataset) else dataset


def _batches_of(adapter: Any) -> batches.Batches | None:
    if type(adapter) is not ArrayDataAdapter or adapter._shuffle == "batch":
        return None
    if not batches.are_worth_cutting(tree.flatten(adapter._inputs), adapter._batch_size):
        return None
    orders: Any
    if not adapter._shuffle:
        orders = functools.partial(iter, [None])
    elif hasattr(adapter, "_tf_shuffle"):  # Keras's dataset keeps the seed of the epoch in which it is built.
        orders = functools.partial(iter, [adapter._tf_shuffle(tf.range(adapter._num_samples, dtype=tf.int64)).numpy()])
    else:
        orders = batches.random_orders(adapter._num_samples, epochs=1)
    arrays = array_slicing.convert_to_sliceable(adapter._inputs, target_backend="tensorflow")
    return batches.Batches(tree.lists_to_tuples(arrays), adapter._batch_size, orders)


def _join(original: Callable[[Any], Any], tensors: Any) -> Any:
    return batches.join(original, tensors) if _knows_join() else original(tensors)


def _with_a_short_way(original: Callable[..., Any]) -> Callable[..., Any]:
    """One batch that no callback watches needs only the model's function."""

    @functools.wraps(original)
    def predict(
        self: Any, x: Any, batch_size: Any = None, verbose: Any = "auto", steps: Any = None, callbacks: Any = None
    ) -> Any:
        is_silent = isinstance(verbose, int) and not verbose and callbacks is None
        if is_silent and steps is None and self._distribute_strategy is None and _is_plain() and _knows_predict():
            batch = None if _max_steps_per_epoch() else _as_one_batch(x, batch_size)
            if batch is not None:
                return _predict_on(self, batch)
        return original(self, x, batch_size, verbose, steps, callbacks)

    return predict


@traceback_utils.filter_traceback  # type: ignore[untyped-decorator]
def _predict_on(model: Any, batch: Any) -> Any:
    model.make_predict_function()
    if getattr(model, "stop_predicting", None) is not False:  # Setting a layer's attribute takes microseconds.
        model.stop_predicting = False
    outputs = model.predict_function([batch])
    if type(outputs) is ops.EagerTensor:
        return outputs.numpy()
    return tree.map_structure(keras_trainer.convert_to_np_if_not_ragged, outputs)


def _as_one_batch(x: Any, batch_size: Any) -> Any:
    """What Keras's dataset would give, if `x` is one batch of numbers, alone or in a flat list or dict."""
    if batch_size is not None and type(batch_size) is not int:
        return None
    is_dict, is_list = type(x) is dict and all(type(key) is str for key in x), type(x) in (list, tuple)
    arrays = list(x.values()) if is_dict else x if is_list else [x]
    sizes = {len(array) if _is_simple(array) else 0 for array in arrays}
    if len(sizes) != 1 or not 0 < sizes.pop() <= (batch_size or _DEFAULT_BATCH_SIZE):
        return None
    tensors = [_as_tensor(array) for array in arrays]
    return dict(zip(x, tensors, strict=True)) if is_dict else (tuple(tensors),) if is_list else tensors[0]


def _is_simple(array: Any) -> bool:
    if type(array) is ops.EagerTensor:
        return bool(array._rank() and (array.dtype.is_integer or array.dtype.name == keras.config.floatx()))
    return type(array) is np.ndarray and array.ndim > 0 and (array.dtype in _FLOATS or array.dtype in _INTEGERS)


def _as_tensor(array: Any) -> Any:
    if type(array) is ops.EagerTensor:
        return batches.anew(array)
    copy = array.astype(keras.config.floatx() if array.dtype in _FLOATS else array.dtype, order="C")
    return ops.EagerTensor(copy, "", None)
