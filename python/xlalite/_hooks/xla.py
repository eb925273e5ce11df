"""Functions that ask for XLA. TensorFlow gives those to it before any graph pass runs, so they are met in Python."""

import contextvars
import functools
from typing import Any

from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import polymorphic_function, tracing_compilation
from tensorflow.python.saved_model import save, save_context

from xlalite._core import plugin

_ASKS = "_jit_compile"
# With these values, which TensorFlow never writes together, they mark a trace that was taken from XLA.
_TAKEN = {"_XlaMustCompile": False, "_noinline": False}
_Function = polymorphic_function.Function
_make_options = _Function._generate_scoped_tracing_options
_makes_options_for_xla: contextvars.ContextVar[bool] = contextvars.ContextVar("makes_options_for_xla")


def _needs_xla_here() -> bool:
    """A model that is saved asks for XLA as it always did. So does a call on a GPU for which we compile nothing."""
    if save_context.in_save_context():
        return True
    eager = context.context()
    if not eager.get_visible_devices("GPU") or plugin.library().xlalite_flag_value(b"xlalite_gpu") == b"true":
        return False
    # Inside another function, the plug-in decides once it knows the device.
    return not (eager.executing_eagerly() and eager.device_spec.device_type == "CPU")


class _Options(tracing_compilation.TracingOptions):  # type: ignore[misc]
    """A function keeps its options for life, and may yet need a trace for XLA. `scope_type` keeps the traces apart."""

    for_xla: Any = None

    def __getattribute__(self, name: str) -> Any:
        if name in ("python_function", "attributes", "scope_type") and self.for_xla and _needs_xla_here():
            return getattr(self.for_xla, name)
        return super().__getattribute__(name)


def _options_with_and_without_xla(function: Any, *scope: Any) -> Any:
    def make(is_for_xla: bool) -> Any:
        _makes_options_for_xla.set(is_for_xla)
        return _make_options(function, *scope)

    if not vars(function)[_ASKS]:
        return _make_options(function, *scope)
    options = contextvars.copy_context().run(make, False)
    options.attributes = _TAKEN | options.attributes
    options.scope_type = (options.scope_type, "without XLA")
    options.__class__ = _Options
    options.for_xla = contextvars.copy_context().run(make, True)
    return options


def _unless_taken(function: Any) -> bool | None:
    asks: bool | None = vars(function)[_ASKS]
    if not asks or _makes_options_for_xla.get(_needs_xla_here()):
        return asks
    return asks if plugin.library().xlalite_is_keras_workaround(f"__inference_{function._name}_".encode()) else None


@functools.cache
def _ask_for_xla_in_saved_models() -> None:
    """A signature may be a trace from before the model is saved. This stays for as long as such traces may."""
    build = save._build_meta_graph

    @functools.wraps(build)
    def build_and_mark(*args: Any, **kwargs: Any) -> Any:
        parts = build(*args, **kwargs)
        graph = parts[0].graph_def
        functions = graph.library.function
        taken = [f for f in functions if all(key in f.attr and not f.attr[key].b for key in _TAKEN)]
        names = {function.signature.name for function in taken}
        nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
        for function in taken:
            function.attr["_XlaMustCompile"].b = function.attr["_noinline"].b = True
        for call in (node for node in nodes if "f" in node.attr and node.attr["f"].func.name in names):
            call.attr["_XlaMustCompile"].b = True
        return parts

    save._build_meta_graph = build_and_mark


def replace(is_on: bool) -> None:
    """While it is on, a tf.function reads its own jit_compile=True as not set, unless Keras needs XLA there."""
    _Function._generate_scoped_tracing_options = _options_with_and_without_xla if is_on else _make_options
    if is_on:
        _ask_for_xla_in_saved_models()
        setattr(_Function, _ASKS, property(_unless_taken, lambda f, v: vars(f).update({_ASKS: v})))
    elif _ASKS in vars(_Function):
        delattr(_Function, _ASKS)


def functions_taken() -> int:
    """How many functions have gone to XLA in this process."""
    return int(polymorphic_function._tf_function_counter.get_cell("1").value())
