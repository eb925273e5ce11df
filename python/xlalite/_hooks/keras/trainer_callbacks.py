"""Spares the end of a batch in Keras 3 if no callback listens. Keras would turn each of its logs into a float."""

import functools
from collections.abc import Callable
from typing import Any

from keras.src.callbacks.callback import Callback
from keras.src.callbacks.callback_list import CallbackList

from xlalite._hooks.keras import hooks, known_code

_BATCH_ENDS: known_code.Known = {
    "keras.src.callbacks.callback:Callback.on_batch_end": "38c6741b",
    "keras.src.callbacks.callback:Callback.on_predict_batch_end": "832a9326",
    "keras.src.callbacks.callback:Callback.on_test_batch_end": "7e156e00",
    "keras.src.callbacks.callback:Callback.on_train_batch_end": "bc3826a9",
    "keras.src.callbacks.callback_list:CallbackList._on_predict_batch_end": "fa03bbe1",
    "keras.src.callbacks.callback_list:CallbackList._on_test_batch_end": "be3d004e",
    "keras.src.callbacks.callback_list:CallbackList._on_train_batch_end": "a2bbb92e",
    "keras.src.callbacks.callback_list:CallbackList.on_predict_batch_end": "883db621",
    "keras.src.callbacks.callback_list:CallbackList.on_test_batch_end": "04aabf9c",
    "keras.src.callbacks.callback_list:CallbackList.on_train_batch_end": "d843a4ee",
}
_knows_batch_ends = known_code.Guard("the callbacks of Keras's batches", _BATCH_ENDS)

# For each method of the list, those of a callback that it leads to.
_LISTENERS = {
    "on_train_batch_end": ("on_train_batch_end", "on_batch_end"),
    "on_test_batch_end": ("on_test_batch_end",),
    "on_predict_batch_end": ("on_predict_batch_end",),
}


def install() -> None:
    for name, listeners in _LISTENERS.items():
        hooks.wrap(CallbackList, name, functools.partial(_end_batch, listeners))


def _end_batch(
    listeners: tuple[str, ...], original: Callable[..., Any], callbacks: Any, batch: Any, logs: Any = None
) -> Any:
    # Keras raises an error for logs that are not a dict.
    if type(callbacks) is not CallbackList or type(logs) is not dict or not _knows_batch_ends():
        return original(callbacks, batch, logs)
    for callback in callbacks.callbacks:
        for name in listeners:
            if getattr(getattr(callback, name, None), "__func__", None) is not getattr(Callback, name):
                return original(callbacks, batch, logs)
    return None
