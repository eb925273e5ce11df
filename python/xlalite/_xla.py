"""Functions that ask for XLA. TensorFlow gives those to it before any graph pass runs, so they are met in Python."""

from typing import Any

_ASKS = "_jit_compile"


def _module() -> Any:
    from tensorflow.python.eager.polymorphic_function import polymorphic_function

    return polymorphic_function


def replace(is_on: bool) -> None:
    """While it is on, a tf.function reads its own jit_compile=True as not set."""
    function_class = _module().Function
    if is_on:
        hiding = property(lambda f: None if vars(f)[_ASKS] else vars(f)[_ASKS], lambda f, v: vars(f).update({_ASKS: v}))
        setattr(function_class, _ASKS, hiding)
    elif _ASKS in vars(function_class):
        delattr(function_class, _ASKS)


def functions_taken() -> int:
    """How many functions have gone to XLA in this process."""
    return int(_module()._tf_function_counter.get_cell("1").value())
