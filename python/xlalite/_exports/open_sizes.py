"""Whether a model's own Python code notices that a size is open. It may compute something else then."""

import sys
from types import FrameType
from typing import Any

import tensorflow as tf
from xlalite._exports.cpu_tracing import tracing_for_the_cpu
from xlalite._models import model_files

# These handle an open size as they would any size.
_LIBRARIES = {"tensorflow", "keras", "tf_keras", "keras_hub", "xlalite"}
_TELL_ONLY_THE_RANK = {"rank", "ndims", "__len__", "__bool__"}


def require_unnoticed(model: model_files.Model) -> None:
    """Traces the model. Raises ValueError, with the function, if its code asks a shape about an open size."""
    readers: list[str] = []

    def watch(frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and _tells_of_an_open_size(frame, result) and (caller := _own_caller(frame)):
            readers.append(f"{caller.f_globals.get('__name__')}.{caller.f_code.co_name.removeprefix('tf__')}")

    profiler = sys.getprofile()
    sys.setprofile(watch)
    try:
        with tracing_for_the_cpu():
            model_files.as_function(model, "trial").get_concrete_function()
    finally:
        sys.setprofile(profiler)
    if readers:
        raise ValueError(f"{readers[0]} reads such a size in Python, where it would be None")


def _tells_of_an_open_size(frame: FrameType, result: Any) -> bool:
    method = frame.f_code.co_name
    if frame.f_globals.get("__name__") != tf.TensorShape.__module__ or method in _TELL_ONLY_THE_RANK:
        return False
    if method == "__getitem__":
        return result is None
    shape = frame.f_locals.get("self")
    return isinstance(shape, tf.TensorShape) and method != "__init__" and not shape.is_fully_defined()


def _own_caller(frame: FrameType) -> FrameType | None:
    """The model's frame that has made the call, by itself or through AutoGraph or Python's library."""
    caller = frame.f_back
    while caller is not None:
        module = caller.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if not module.startswith("tensorflow.python.autograph") and package not in sys.stdlib_module_names:
            return None if package in _LIBRARIES else caller
        caller = caller.f_back
    return None
