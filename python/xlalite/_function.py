"""xlalite.function. TensorFlow is imported only as it is first used."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xlalite._core import plugin


def function(fn: Callable[..., Any] | None = None, input_signature: Sequence[Any] | None = None) -> Any:
    """A tf.function that xlalite compiles as it does under enable(), but that needs no enable().

    It is also a decorator, for functions and methods, with or without ``input_signature``.
    """
    if fn is None:
        return functools.partial(function, input_signature=input_signature)
    if not callable(fn):
        raise TypeError(f"expected a function or a model, not {type(fn).__name__}")
    plugin.library()
    from tensorflow.python.util import tf_decorator

    from xlalite._hooks import calls
    from xlalite._hooks.calls.own_function import Function

    calls.install()
    made = Function(fn, getattr(fn, "__name__", "function"), input_signature=input_signature)
    return tf_decorator.make_decorator(fn, made, decorator_name="tf.function")
