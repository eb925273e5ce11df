"""Turns an eager call of a stock layer, model, loss, metric or optimizer into one call of a traced function."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.optimizers.base_optimizer import BaseOptimizer
from tensorflow.python.eager import context, record
from tensorflow.python.framework import ops

import tensorflow as tf
from xlalite._hooks.keras import eager_arguments, eager_stock, eager_trace, hooks
from xlalite._hooks.keras.eager_arguments import Layout, Shape, Untraceable
from xlalite._hooks.keras.eager_guard import CPU, HISTORY, Guard
from xlalite._hooks.keras.eager_trace import CALL_CONTEXT, DECLINED, FAILED, Trace

# Eager calls and traces both take time in proportion to their ops, so the price of a trace is a count of calls. With
# no clock to decide, a program's traces begin at the same calls in each run. At 0, as in tests, the first is traced.
calls_before_trace = 40
# A trace and its first run cost about 12 eager calls, and a fixed part that is as much again for an object of this many
# layers or updated variables. So an object is traced once its eager calls have cost three times that.
_PARTS_OF_FIXED_COST = 5

_MOST_VERSIONS = 4  # A GAN switches `trainable` back and forth.
_MOST_KINDS = 64
_MOST_ROUTES = 1024
# An eager call of one of these takes 30 microseconds, as a traced one would. They are traced only as parts of a model.
_QUICK_LAYERS = {getattr(keras.layers, name) for name in ("Activation", "ELU", "Identity", "LeakyReLU", "ReLU")}
_ARGUMENT_TYPES = (ops.EagerTensor, np.ndarray)


@dataclasses.dataclass
class Tally:
    traces: int = 0
    runs: int = 0


tally = Tally()


def install() -> None:
    hooks.add(keras.Layer, "__call__", _traced)
    hooks.add(keras.Loss, "__call__", _traced)
    hooks.add(BaseOptimizer, "apply", _traced_apply)
    hooks.add(_definer(keras.layers.Rescaling, "__call__"), "__call__", _as_in_eager_code)
    for kind in eager_stock.classes():
        for name in ("update_state", "result") if issubclass(kind, keras.Metric) else ():
            hooks.add(_definer(kind, name), name, _traced)


def _definer(kind: type, name: str) -> type:
    return next(base for base in kind.__mro__ if name in vars(base))


def _traced(method: Callable[..., Any]) -> Callable[..., Any]:
    stock = eager_stock.classes() - _QUICK_LAYERS

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        # AutoGraph converts this function in `tf.function(model)`. It must not go on into `_call`, where it warns.
        if type(self) not in stock or _thread.is_in_counted_call or not context.executing_eagerly():
            return method(self, *args, **kwargs)
        return _call(self, method, args, kwargs, ())

    return call


def _traced_apply(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def apply(self: Any, grads: Any, trainable_variables: Any = None) -> Any:
        is_stock = type(self) in eager_stock.classes() and type(trainable_variables) in (list, tuple, type(None))
        if not is_stock or not context.executing_eagerly():
            return method(self, grads, trainable_variables)
        return _call(self, method, (grads,), {}, (trainable_variables,))

    return apply


def _as_in_eager_code(method: Callable[..., Any]) -> Callable[..., Any]:
    """In a graph, a preprocessing layer takes itself to be in `tf.data`, and changes its attributes for the call."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (keras.Layer.__call__ if eager_trace.is_tracing() else method)(self, *args, **kwargs)

    return call


class _Thread(threading.local):
    is_in_counted_call = False  # The outermost object will be traced, so its parts need not be.


_thread = _Thread()


class _Kind(NamedTuple):
    """All that a trace depends on, but for the object's attributes and the arguments' sizes."""

    method: Callable[..., Any]
    layout: Layout
    types: tuple[Any, ...]
    variables: Any  # The ids of those that an optimizer is given.
    handed_down: Any
    scopes: tuple[Any, ...]


def _call(owner: Any, method: Callable[..., Any], args: Any, kwargs: Any, variables: tuple[Any, ...]) -> Any:
    """`variables` is empty, or holds the argument that follows `args`: a sequence of variables, or None."""
    keras_state = global_state.GLOBAL_STATE_TRACKER.__dict__
    call_context = keras_state.get(CALL_CONTEXT)
    flattener = eager_arguments.Flattener(_ARGUMENT_TYPES)
    try:
        scopes = _scopes(keras_state)
        handed_down = None if call_context is None else _handed_down(call_context, owner)
        layout = flattener.layout_of((args, kwargs))
    except Untraceable:
        scopes = None
    if scopes is None or type(kwargs.get("mask")) is np.ndarray:  # A model hands its mask on as it is.
        return method(owner, *args, *variables, **kwargs)

    tensors = flattener.tensors
    types, shapes = eager_arguments.types_and_shapes(tensors)
    ids = tuple(map(id, variables[0])) if variables and variables[0] is not None else None
    kind = _Kind(method, layout, types, ids, handed_down, scopes)
    history = _history_of(owner)
    version = history.current_version()
    trace = None if version is None else version.routes.get((kind, shapes))
    if trace is None and not calls_before_trace:
        version, trace = history.trace(owner, kind, variables, [shapes])
    result = DECLINED
    if trace is not None:
        # Saving an optimizer's variables would double their memory. Once it has run on these sizes, it cannot fail.
        result = trace.run(tensors, call_context, may_fail=not variables or not (calls_before_trace or trace.runs))
        if result is not DECLINED and result is not FAILED:
            tally.runs += 1
            return result

    has_failed = result is FAILED
    _thread.is_in_counted_call = history.may_be_traced
    try:
        result = method(owner, *args, *variables, **kwargs)
    finally:
        _thread.is_in_counted_call = False
    if has_failed and version is not None:  # Only the trace fails, so it must go.
        version.forget(trace)
    elif trace is None and calls_before_trace:
        history.count(owner, kind, variables, shapes, version)
    return result


def _scopes(keras_state: dict[str, Any]) -> tuple[Any, ...] | None:
    """The settings of this thread that a trace depends on. Gives None under those that only eager code can follow."""
    current = context.context()
    if current.op_callbacks or current.is_async():
        return None
    devices = current._context_devices or ()  # There are none before the first op.
    if not (current.device_name == CPU if current.device_name else len(devices) == 1):
        return None
    if tf.distribute.has_strategy() or tf.config.functions_run_eagerly() or _functions_get_other_numbers(current):
        return None
    get = keras_state.get
    if get("stateless_scope") or get("symbolic_scope") or get("distribution") or get("_keras_mask_dict"):
        return None
    autocast = get("autocast_scope")
    return (
        autocast and (autocast.dtype,),
        get("flash_attention"),
        ops.get_dtype_conversion_mode(),
        record.could_possibly_record(),  # Gradients make a trace dearer, so such calls must earn their own.
    )


def _functions_get_other_numbers(current: Any) -> bool:
    options = current._optimizer_experimental_options
    return bool(current._optimizer_jit or (options and any(options[name] for name in options if "precision" in name)))


def _handed_down(call_context: Any, owner: Any) -> tuple[Any, ...]:
    values = dict(vars(call_context))
    if values.pop("entry_layer") is owner or not all(v is None or type(v) in (bool, str) for v in values.values()):
        raise Untraceable
    return tuple(values.items())


class _Version:
    """The traces of an object while its attributes are as the guard saw them."""

    def __init__(self, guard: Guard) -> None:
        self.guard = guard
        self.routes: dict[tuple[_Kind, tuple[Shape, ...]], Trace] = {}
        self.latest: dict[Any, Trace] = {}  # For each family of calls.

    def add_route(self, kind: _Kind, shapes: tuple[Shape, ...], trace: Trace) -> None:
        if len(self.routes) >= _MOST_ROUTES:
            self.routes.clear()
        self.routes[kind, shapes] = self.latest[_family(kind, shapes)] = trace

    def forget(self, trace: Trace | None) -> None:
        self.routes = {key: other for key, other in list(self.routes.items()) if other is not trace}
        self.latest = {key: other for key, other in list(self.latest.items()) if other is not trace}


def _family(kind: _Kind, shapes: Sequence[Shape]) -> Any:
    """Calls of one family can share a trace with open sizes. Keras treats the sizes 0 and 1 apart."""
    return kind, tuple(tuple(size if size in (0, 1) else None for size in shape) for shape in shapes)


@dataclasses.dataclass
class _Account:
    """The eager calls of one family since its last trace."""

    shapes: tuple[Shape, ...]  # A size that has varied is None.
    calls: int = 0
    price: int = 0
    last_trace: Trace | None = None


class _History:
    """What has been counted and traced for one object. The object holds it, so that they are freed together."""

    def __init__(self, owner: Any) -> None:
        self.owner_id = id(owner)
        parts = owner._flatten_layers() if isinstance(owner, keras.Layer) else ()
        self.may_be_traced = all(type(part) in eager_stock.classes() for part in parts)
        self._part_count = len(parts) or 2  # A loss or a metric has the ops of about two layers.
        self._versions: list[_Version] = []
        self._accounts: dict[Any, _Account] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # A copy of the object starts afresh, and a pickle needs no xlalite.

    def current_version(self) -> _Version | None:
        for version in self._versions:
            if version.guard.holds():
                return version
        return None

    def count(self, owner: Any, kind: _Kind, variables: Any, shapes: tuple[Shape, ...], version: Any) -> None:
        """Notes an eager call that has succeeded. Only such sizes get a route, as Keras cannot check an open size."""
        family = _family(kind, shapes)
        trace = None if version is None else version.latest.get(family)
        if trace is not None and all(s.shape.is_compatible_with(t) for s, t in zip(trace.specs, shapes, strict=True)):
            version.add_route(kind, shapes, trace)
            return
        if len(self._accounts) >= _MOST_KINDS and family not in self._accounts:
            self._accounts.clear()
        account = self._accounts.setdefault(family, _Account(shapes))
        account.calls += 1
        if account.shapes != shapes:
            account.shapes = tuple(
                tuple(a if a == b else None for a, b in zip(*pair, strict=True))
                for pair in zip(account.shapes, shapes, strict=True)
            )
        # The price doubles with each try, until a trace has paid for itself.
        parts = max(self._part_count, len(kind.variables or ()))
        least = calls_before_trace + calls_before_trace * _PARTS_OF_FIXED_COST // parts
        if account.last_trace is not None and account.last_trace.runs >= least:
            account.price, account.last_trace = 0, None
        price = max(account.price, least)
        if account.calls >= price:
            account.calls, account.price = 0, 2 * price
            _, account.last_trace = self.trace(owner, kind, variables, list(dict.fromkeys([account.shapes, shapes])))

    def trace(
        self, owner: Any, kind: _Kind, variables: Any, choices: list[tuple[Shape, ...]]
    ) -> tuple[_Version | None, Trace | None]:
        """Tries each choice of shapes in turn. The last has the sizes of the call at hand."""

        def method(*args: Any, **kwargs: Any) -> Any:
            return kind.method(owner, *args, *variables, **kwargs)

        for shapes in choices:
            try:
                specs = eager_arguments.specs_for(kind.types, shapes)
                for _ in range(2):  # A layer sets some attributes in its first call.
                    guard = Guard(owner, (variables and variables[0]) or ())
                    trace = Trace(method, kind.layout, specs, kind.handed_down, guard)
                    if guard.holds():
                        return self._keep(guard, kind, choices[-1], trace), trace
            except Exception:  # If the arguments are at fault, eager code says so.
                continue
        self.may_be_traced = False
        return None, None

    def _keep(self, guard: Guard, kind: _Kind, shapes: tuple[Shape, ...], trace: Trace) -> _Version:
        version = self.current_version()
        if version is None:
            version = _Version(guard)
            self._versions = [version, *self._versions[: _MOST_VERSIONS - 1]]
        version.add_route(kind, shapes, trace)
        self.may_be_traced = True
        tally.traces += 1
        return version


def _history_of(owner: Any) -> _History:
    """It lies in the object's tracker if there is one, where neither Keras nor a program looks."""
    own = owner.__dict__
    place = own["_tracker"].__dict__ if "_tracker" in own else own
    history = place.get(HISTORY)
    if type(history) is not _History or history.owner_id != id(owner):
        history = place[HISTORY] = _History(owner)
    return history
