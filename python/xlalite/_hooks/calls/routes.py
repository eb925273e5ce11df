"""Lets a function remember, for each form of its arguments, where TensorFlow's binding puts each of them.

The second call with a form learns its route. It repeats the binding with a tensor of its own for each leaf, and stops
TensorFlow just before the call.
"""

import contextlib
import dataclasses
import enum
import functools
import threading
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from tensorflow.core.function.polymorphism import function_cache
from tensorflow.python import _pywrap_tfe
from tensorflow.python.distribute import distribute_lib
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import (
    concrete_function,
    eager_function_run,
    function_type_utils,
    polymorphic_function,
    tracing_compilation,
)
from tensorflow.python.framework import ops

import tensorflow as tf
from xlalite import _native
from xlalite._hooks.calls import entries, results
from xlalite._hooks.calls.arguments import Probe

Function = polymorphic_function.Function
ConcreteFunction = concrete_function.ConcreteFunction

_ATTRIBUTE = "_xlalite_routes"
_MOST_FORMS = 1024  # A Python number among the arguments may be another in every call.
_IMMUTABLE = (int, float, complex, str, bytes, type, enum.Enum, np.generic, np.dtype, tf.DType, types.NoneType)
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType)

are_for_all = False


@dataclasses.dataclass(frozen=True, slots=True)
class _Route:
    native: object
    entry: entries.Entry  # `native` has its address.
    function: Any  # The AtomicFunction.
    pack: results.Pack
    conversions: tuple[tuple[int, Any], ...]


class Routes(dict[Hashable, _Route]):
    """Those of one function."""

    def __init__(self, owner: Any, may_spare_copies: bool = False) -> None:
        self.owner = weakref.ref(owner)
        self.may_spare_copies = may_spare_copies
        self.unreported_calls = 0
        is_polymorphic = isinstance(owner, Function)
        self.has_signature = is_polymorphic and owner.input_signature is not None
        self.signature_size = len(tf.nest.flatten(owner.input_signature)) if self.has_signature else -1
        self.sightings: dict[int, int] = {}  # Of the other forms, by their hashes. A form may hold a long string.
        self.mutable_defaults = tuple(filter(_may_change, owner._default_values.values())) if is_polymorphic else ()
        self.source = owner._function_cache if is_polymorphic else None
        if is_polymorphic:
            _routes_by_cache[id(self.source)] = self
        _all_routes[id(self)] = self
        vars(owner)[_ATTRIBUTE] = self

    def forget(self) -> None:
        self.clear()
        self.sightings.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # A copy of the function starts with none.


_routes_by_cache: weakref.WeakValueDictionary[int, Routes] = weakref.WeakValueDictionary()
_all_routes: weakref.WeakValueDictionary[int, Routes] = weakref.WeakValueDictionary()


def _may_change(default: Any) -> bool:
    """Whether a default argument may choose another trace in a later call."""
    if isinstance(default, tuple):
        return any(map(_may_change, default))
    return not isinstance(default, _IMMUTABLE + _FUNCTIONS)


def _options_of_plain_call() -> entries.Options | None:
    """None if something around the call would change what TensorFlow's Python code does in it."""
    if not _pywrap_tfe.TFE_Py_TapeSetIsEmpty() or eager_function_run.RUN_FUNCTIONS_EAGERLY:
        return None
    strategies = ops._default_graph_stack.get_default()._distribution_strategy_stack
    if strategies and not _is_in_default_replica(strategies[-1]):
        return None
    options, may_be_direct = entries.options_of_call(context.context())
    return options if may_be_direct else None


def _is_in_default_replica(mode: Any) -> bool:
    return mode.replica_context is not None and mode.strategy is distribute_lib._get_default_strategy()


def _routed(call: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call)
    def call_by_route(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        routes = function.__dict__.get(_ATTRIBUTE)
        if routes is None or routes.owner() is not function:
            result = call(function, *args, **kwargs)
            if are_for_all and context.executing_eagerly():
                Routes(function)
            return result
        options = _options_of_plain_call()
        form = options and _native.flatten(args, kwargs, routes.mutable_defaults, routes.signature_size)
        if not options or not form:
            return call(function, *args, **kwargs)
        key, leaves = (options, form[0]), form[1]
        route = routes.get(key)
        if route is not None and (not route.conversions or _convert(leaves, route.conversions)):
            outcome = _native.call_by_route(route.native, leaves)
            if outcome is not None:
                routes.unreported_calls += 1
                return route.pack(outcome) if type(outcome) is list else entries.fail(route.function, *outcome)
        _report_calls(function, routes)
        result = call(function, *args, **kwargs)
        if route is None and _is_second_sighting(routes, key):
            # The user's classes get probes, and may raise anything. The call itself has succeeded.
            with contextlib.suppress(Exception):
                if route := _route_for(function, routes, options, args, kwargs):
                    routes[key] = route
        return result

    return call_by_route


def _convert(leaves: list[Any], conversions: tuple[tuple[int, Any], ...]) -> bool:
    try:
        for at, dtype in conversions:
            leaves[at] = np.asarray(leaves[at], dtype)
    except (FloatingPointError, RuntimeWarning):  # The program has NumPy raise these, and TensorFlow has its own error.
        return False
    return True


def _is_second_sighting(routes: Routes, key: Hashable) -> bool:
    if len(routes.sightings) >= _MOST_FORMS:
        routes.forget()
    count = routes.sightings[hash(key)] = routes.sightings.get(hash(key), 0) + 1
    return count == 2


def _report_calls(function: Any, routes: Routes) -> None:
    """TensorFlow warns if too many of the last few calls have traced, so it must hear of those that have not."""
    calls = min(routes.unreported_calls, polymorphic_function.FREQUENT_TRACING_WARNING_MAX_CALL_HISTORY)
    routes.unreported_calls = 0
    for _ in range(calls if isinstance(function, Function) else 0):
        polymorphic_function._frequent_tracing_detector_manager.called_without_tracing(function._key_for_call_stats)


class _Bound(BaseException):
    """Carries the concrete function and its inputs out of TensorFlow, whose handlers catch only an Exception."""


_learners: set[int] = set()  # Threads.


def _stopping_learners(call_flat: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_flat)
    def stop_or_call(concrete: Any, tensor_inputs: Any, captured_inputs: Any) -> Any:
        if _learners and threading.get_ident() in _learners and context.executing_eagerly():
            raise _Bound(concrete, tensor_inputs, captured_inputs)
        return call_flat(concrete, tensor_inputs, captured_inputs)

    return stop_or_call


def _bound(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """The concrete function that the call would run, with its arguments and what it captures."""
    _learners.add(threading.get_ident())
    try:
        if not isinstance(function, Function):
            function._call_impl(args, kwargs)
        elif type(function)._call is Function._call and not function._is_pure:
            # TensorFlow's own `_call` would keep the function's lock if the binding failed.
            kind, defaults = function._function_type, function._default_values
            bound = function_type_utils.canonicalize_function_inputs(args, kwargs, kind, defaults)
            has_variables = function._created_variables
            options = function._no_variable_creation_config if has_variables else function._variable_creation_config
            tracing_compilation.call_function(bound.args, bound.kwargs, options)
    except _Bound as stop:
        return stop.args
    finally:
        _learners.discard(threading.get_ident())
    return None


def _route_for(
    function: Any, routes: Routes, options: entries.Options, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> _Route | None:
    """None unless the trace's arguments are the leaves of the call, and all that it captures is fixed."""

    def probe(leaf: Any) -> Any:
        is_array = isinstance(leaf, np.ndarray | np.generic)
        if (routes.has_signature and type(leaf) in (int, float)) or (is_array and is_converted):
            return Probe(leaf)
        return tf.identity(leaf) if is_array or isinstance(leaf, tf.Tensor) else leaf

    is_converted = routes.has_signature or not isinstance(function, Function)
    args, kwargs = tf.nest.map_structure(probe, (args, kwargs))
    form = _native.flatten(args, kwargs, routes.mutable_defaults, -1)
    bound = form and _bound(function, args, kwargs)
    if not form or not bound:
        return None
    concrete, inputs, captured = bound
    leaves = [leaf.tensor if isinstance(leaf, Probe) else leaf for leaf in form[1]]
    places = {id(leaf): at for at, leaf in enumerate(leaves)}
    specs = concrete.function_type.flat_inputs if routes.has_signature else [tf.TensorSpec(None)] * len(inputs)
    if places.keys() != set(map(id, inputs)) or len(specs) != len(inputs) or not _is_fixed(function, concrete):
        return None
    atomic = concrete._inference_function
    entry = entries.entry_of(atomic, options, [*inputs, *captured])
    sizes = [list(spec.shape) if spec.shape and spec.dtype != tf.resource else [] for spec in specs]
    order = [places[id(tensor)] for tensor in inputs]
    native = entry and _native.make_route(entry.callee, routes.may_spare_copies, order, sizes, list(captured))
    if not entry or not native:
        return None
    conversions = [(at, leaf.conversion) for at, leaf in enumerate(form[1]) if getattr(leaf, "conversion", None)]
    return _Route(native, entry, atomic, results.packer_of(atomic.function_type), tuple(conversions))


def _is_fixed(function: Any, concrete: Any) -> bool:
    """Whether each call captures the same tensors, and TensorFlow attaches nothing to its results."""
    by_reference = function._function_captures.by_ref_external if isinstance(function, Function) else None
    has_handles = any(result.dtype in (tf.resource, tf.variant) for result in concrete.outputs)
    return not (by_reference or has_handles or any(map(callable, concrete._captured_inputs)))


def _then_forgetting(change: Callable[..., Any], affected: Callable[[Any], list[Routes | None]]) -> Callable[..., Any]:
    @functools.wraps(change)
    def change_and_forget(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return change(owner, *args, **kwargs)
        finally:
            for routes in affected(owner):
                if routes is not None:
                    routes.forget()

    return change_and_forget


def install() -> None:
    Function.__call__ = _routed(Function.__call__)
    ConcreteFunction.__call__ = _routed(ConcreteFunction.__call__)
    ConcreteFunction._call_flat = _stopping_learners(ConcreteFunction._call_flat)
    # A new trace may fit earlier calls better, and a route must not keep a deleted one alive.
    cache, of_cache = function_cache.FunctionCache, _routes_by_cache.get
    for name in "add", "delete", "clear":
        setattr(cache, name, _then_forgetting(getattr(cache, name), lambda owner: [of_cache(id(owner))]))
    for name in "set_external_captures", "replace_capture_with_deferred_capture":
        method = getattr(ConcreteFunction, name)
        setattr(ConcreteFunction, name, _then_forgetting(method, lambda _: list(_all_routes.values())))
