"""Has one thread trace a model as on a machine with no GPU. Keras would otherwise put cuDNN's ops into the graph."""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.core.function.polymorphism import function_cache
from tensorflow.python.eager.polymorphic_function import function_context

import tensorflow as tf
from xlalite._core import plugin

_is_on = contextvars.ContextVar("is_on", default=False)
# Where the versions of Keras ask for a GPU, and the answer on a machine that has none.
_QUESTIONS = [
    ("keras.src.backend.tensorflow.rnn", "_is_gpu_available", False),
    ("keras.src.backend.tensorflow.nn", "_cpu_only", True),
    ("keras.src.backend.tensorflow.ops.nn", "_cpu_only", True),
]


@functools.cache
def _change_meanwhile(module: Any, name: str, change: Callable[[Any], Any]) -> None:
    """The wrapper stays, since other threads may be in it."""
    function = getattr(module, name)
    setattr(module, name, lambda *args: change(function(*args)) if _is_on.get() else function(*args))


@functools.cache
def _always(answer: bool) -> Callable[[Any], bool]:
    return lambda _: answer


def _apart(context: Any) -> Any:
    """A tf.function then leaves no trace that a call on the GPU would take."""
    return context._replace(scope_type=(context.scope_type, "for a CPU"))


def _needs_a_gpu(concrete: Any) -> bool:
    graph = concrete.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    return any(node.op.startswith("Cudnn") or node.attr["data_format"].s.startswith(b"NC") for node in nodes)


@functools.cache
def _prefer_usual_traces() -> None:
    """A new trace might compute something else than the function does, so one that can run on a CPU is kept."""
    look_up = function_cache.FunctionCache.lookup

    def look_up_usual_first(cache: Any, function_type: Any, context: Any = None) -> Any:
        if _is_on.get() and context is not None:
            usual = look_up(cache, function_type, context._replace(scope_type=context.scope_type[0]))
            if usual is not None and not _needs_a_gpu(usual):
                return usual
        return look_up(cache, function_type, context)

    function_cache.FunctionCache.lookup = look_up_usual_first


@contextlib.contextmanager
def tracing_for_the_cpu() -> Iterator[None]:
    if not tf.config.get_visible_devices("GPU"):
        yield
        return
    with plugin.lock:
        _change_meanwhile(function_context, "make_function_context", _apart)
        _prefer_usual_traces()
        for module, name, answer in _QUESTIONS:
            if hasattr(sys.modules.get(module), name):
                _change_meanwhile(sys.modules[module], name, _always(answer))
    token = _is_on.set(True)
    try:
        yield
    finally:
        _is_on.reset(token)
