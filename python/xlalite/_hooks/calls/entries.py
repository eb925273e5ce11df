"""The place that every eager call of a traced function passes, also both halves of a gradient tape."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

from tensorflow.core.protobuf import config_pb2
from tensorflow.python.eager import cancellation, context
from tensorflow.python.eager.polymorphic_function import atomic_function
from tensorflow.python.framework import errors_impl
from tensorflow.python.ops import handle_data_util

import tensorflow as tf
from xlalite import _native
from xlalite._core import plugin
from xlalite._core.capsules import address_in

# The device, the serialised configuration and the executor of a call. TensorFlow builds a graph for each.
Options = tuple[str, bytes, str | None]

# A function with this in its name stands for eager code, so Grappler must not rewrite its arithmetic.
_STANDS_FOR_EAGER_CODE = b"xlalite_eager"


class Entry:
    """The plug-in's DirectEntry, which is open for as long as this lives."""

    def __init__(self, address: int, function: Any) -> None:
        weakref.finalize(self, plugin.library().xlalite_close_entry, address).atexit = False
        self._context = function._bound_context  # The plug-in has its address.
        self.callee = (address, address_in(self._context._handle), len(function.function_type.flat_outputs))


class _Callee:
    """What is the same in all calls of one function."""

    def __init__(self, function: Any) -> None:
        kind, graph = function.function_type, function._cached_graph
        parameters = function.cached_definition.signature.input_arg
        self.parameter_count = len(parameters)
        # TensorFlow builds the graph for the devices and shapes of the variables that a call passes. A backward
        # function captures tensors of another graph, which are passed too.
        captures = [] if graph is None else graph.external_captures
        fixed = {len(parameters) - len(captures) + at for at, c in enumerate(captures) if not tf.is_symbolic_tensor(c)}
        self.passed_handles = [at for at, one in enumerate(parameters) if one.type == tf.resource and at not in fixed]
        self.described_results = [
            (at, result.dtype._handle_data) for at, result in enumerate(kind.flat_outputs) if result.dtype._handle_data
        ]
        self._by_call: dict[Hashable, Entry | None] = {}
        self._by_graph: dict[Hashable, Entry | None] = {}

    def entry(self, function: Any, options: Options, tensors: Sequence[Any]) -> Entry | None:
        key = (options, *[_resource_behind(tensors[at]) for at in self.passed_handles])
        try:
            return self._by_call[key]
        except KeyError:
            device = _device_that_counts(options[0])
            counting = (device or "", options[1], options[2])
            graph = (device is None, counting, *key[1:])
            with plugin.lock:
                if graph not in self._by_graph:
                    self._by_graph[graph] = None if device is None else _open(function, counting, tensors)
            return self._by_call.setdefault(key, self._by_graph[graph])


_callees: dict[bytes, _Callee] = {}
_has_met_cancellation = False  # Few programs have, and to ask for it would be a tenth of a short call.
_collects_graphs = False  # As tf.summary.trace_on does. It gets only those that TensorFlow builds and runs.


def _resource_behind(handle: Any) -> tuple[str, bytes] | None:
    """Its device, and its type and shape. None for any other tensor."""
    if getattr(handle, "dtype", None) != tf.resource:
        return None
    described = getattr(handle, "_handle_data", None)
    return handle.device, b"" if described is None else described.SerializeToString()


def _device_that_counts(device: str) -> str | None:
    """None unless the call may run on the first CPU. With no GPU, a call under that CPU is one under no device."""
    if not device:
        return device
    if device != context.context().host_address_space() + "/device:CPU:0":
        return None
    return device if any(other.device_type != "CPU" for other in tf.config.list_logical_devices()) else ""


def _open(function: Any, options: Options, tensors: Sequence[Any]) -> Entry | None:
    eager = function._bound_context
    if function.call_options.control_captures or eager.log_device_placement:
        return None
    words = repr((options, list(map(_resource_behind, tensors)))).encode()
    address = plugin.library().xlalite_open_entry(address_in(eager._handle), function.name, words, len(words))
    return Entry(address, function) if address else None


def options_of_call(eager: Any) -> tuple[Options, bool]:
    """The flag is false if the call must be TensorFlow's: another function is being traced, or the call is watched."""
    is_plain, device, options = _native.settings_of_thread(eager)
    options = options or eager.function_call_options
    is_watched = _collects_graphs or (_has_met_cancellation and cancellation.context() is not None)
    return (device, options._config_proto_serialized, options._executor_type), is_plain and not is_watched


def entry_of(function: Any, options: Options, tensors: Sequence[Any]) -> Entry | None:
    """`function` is an AtomicFunction."""
    callee = _callees.get(function._name) or _callees.setdefault(function._name, _Callee(function))
    return callee.entry(function, options, tensors) if len(tensors) == callee.parameter_count else None


def fail(function: Any, code: int, message: bytes) -> NoReturn:
    """Raises the error as TensorFlow would."""
    name = function.name.decode()
    tagged = f"{{{{function_node {name}}}}} {message.decode(errors='replace')} [Op:{name}]"
    with atomic_function.InterpolateRuntimeError(function):
        raise errors_impl._make_specific_exception(None, None, tagged, code)


def _call_in_tensorflow(call: Callable[..., Any], function: Any, entry: Entry, tensors: Sequence[Any]) -> Any:
    _native.note_call_in_tensorflow(entry.callee[0], True)
    try:
        return call(function, *tensors)
    finally:
        _native.note_call_in_tensorflow(entry.callee[0], False)


@functools.cache
def _without_grappler(config: bytes, executor: str | None) -> Any:
    changed = config_pb2.ConfigProto.FromString(config)
    changed.graph_options.rewrite_options.disable_meta_optimizer = True
    return context.FunctionCallOptions(executor, changed)


def _true_to_eager_code(call_flat: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_flat)
    def call(function: Any, *tensors: Any) -> Any:
        if _STANDS_FOR_EAGER_CODE not in function._name:
            return call_flat(function, *tensors)
        eager = function._bound_context
        usual = eager.function_call_options
        eager.function_call_options = _without_grappler(usual._config_proto_serialized, usual._executor_type)
        try:
            return call_flat(function, *tensors)
        finally:
            eager.function_call_options = usual

    return call


def _direct(call_flat: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(call_flat)
    def call(function: Any, *tensors: Any) -> Any:
        eager = function._bound_context
        if not eager.executing_eagerly():
            return call_flat(function, *tensors)
        options, may_be_direct = options_of_call(eager)
        # A watched call needs its entry too, since the kernels that TensorFlow makes for it serve later calls.
        entry = entry_of(function, options, tensors)
        if entry is None:
            return call_flat(function, *tensors)
        outcome = _native.call_on_tensors(entry.callee, tensors) if may_be_direct else None
        if outcome is None:
            return _call_in_tensorflow(call_flat, function, entry, tensors)
        if isinstance(outcome, tuple):
            fail(function, *outcome)
        for at, described in _callees[function._name].described_results:
            handle_data_util.set_handle_data(outcome[at], described.shape_inference)
        return outcome or None

    return call


def _forgetting(remove_function: Callable[..., None]) -> Callable[..., None]:
    callees = _callees  # At exit, Python may clear the module first.

    @functools.wraps(remove_function)
    def remove(eager: Any, name: bytes) -> None:
        callees.pop(name, None)
        remove_function(eager, name)

    return remove


def _run_before(owner: type, name: str, action: Callable[[], None]) -> None:
    """Makes a method of TensorFlow's that takes no arguments do `action` first."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def act_and_call(self: Any) -> None:
        action()
        method(self)

    setattr(owner, name, act_and_call)


def _note_collection(is_on: bool) -> None:
    global _collects_graphs
    _collects_graphs = is_on


def _note_cancellation() -> None:
    global _has_met_cancellation
    _has_met_cancellation = True


def install() -> None:
    _run_before(cancellation.CancellationManagerContext, "__enter__", _note_cancellation)
    # An error shows where its op was made, which is without the frames of our hooks.
    atomic_function.InterpolateRuntimeError.DENY_LIST_PHRASES.append(f"{plugin.FOLDER}/")
    for name in "enable_graph_collection", "disable_graph_collection", "enable_run_metadata", "disable_run_metadata":
        _run_before(context.Context, name, functools.partial(_note_collection, name.startswith("enable")))
    atomic_function.AtomicFunction.call_flat = _true_to_eager_code(_direct(atomic_function.AtomicFunction.call_flat))
    context.Context.remove_function = _forgetting(context.Context.remove_function)
    # TensorFlow lists its devices again when it has joined a cluster, for which it has dropped its kernels.
    _run_before(context.Context, "_initialize_logical_devices", lambda: plugin.library().xlalite_drop_warm_starts())
