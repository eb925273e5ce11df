"""One trace of a method of a stock Keras object, and its calls."""

import collections
import contextlib
import copy
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras.src.backend.common import global_state
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import record
from tensorflow.python.framework import auto_control_deps_utils, ops

import tensorflow as tf
from xlalite._hooks.keras import eager_arguments, trace_warnings
from xlalite._hooks.keras.eager_arguments import Layout, Untraceable
from xlalite._hooks.keras.eager_gradients import TapedFunction
from xlalite._hooks.keras.eager_guard import Guard
from xlalite._hooks.keras.eager_lookups import Lookups

CALL_CONTEXT = "current_call_ctx"
DECLINED = object()  # The call did nothing, so eager code must do it.
FAILED = object()  # The call failed, and what it wrote has been undone.

# Any other op with state, such as a random op with a global seed, might act differently in a function.
_OPS_WITH_KNOWN_STATE = {
    *("ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "VariableShape"),
    *("ResourceGather", "ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterUpdate"),
    *("Assert", "If", "While", "StatefulPartitionedCall"),
}

_one_at_a_time = threading.Lock()
_tracing_thread: int | None = None


def is_tracing() -> bool:
    return _tracing_thread == threading.get_ident()


class Trace:
    """Traces `method`, which takes the arguments in `layout`. Raises an exception if a trace cannot stand for it.

    `handed_down` has what the outer layers' call context held as the call began, such as `training`.
    """

    def __init__(
        self, method: Callable[..., Any], layout: Layout, specs: list[Any], handed_down: Any, guard: Guard
    ) -> None:
        self.specs = specs
        self.runs = 0
        self._lookups = Lookups()
        results: list[Any] = []

        def xlalite_eager(*inputs: Any) -> list[Any]:
            flattener = eager_arguments.Flattener((ops.SymbolicTensor,))
            flattener.layout_of(inputs)  # They have no notes yet, so each keeps its position.
            args, kwargs = eager_arguments.rebuild(layout, inputs)
            before = list(map(flattener.layout_of, inputs))
            with _call_context(handed_down) as self._handed_back, self._lookups.watching(sys._getframe()):
                result = method(*args, **kwargs)
            # A layer may also put a mask on an argument, or take one off.
            after = map(flattener.layout_of, inputs)
            self._changed_inputs = [now for now, then in zip(after, before, strict=True) if now != then]
            self._result = flattener.layout_of(result)
            results[:] = flattener.tensors[len(inputs) :]
            return results[:]

        with _tracing(), _names_given_back() as self._names, record.stop_recording():
            concrete = tf.function(xlalite_eager, autograph=False).get_concrete_function(*specs)
        graph = concrete.graph
        self._function = TapedFunction(concrete, results)
        self._captures = list(concrete.captured_inputs)
        self._constants = guard.constants
        self._watchable = [variable for variable in graph.variables if variable.trainable]

        variables = {id(variable.handle): variable for variable in guard.variables}
        handles = {len(specs) + i: id(c) for i, c in enumerate(self._captures) if c.dtype == tf.resource}
        if not variables.keys() >= set(handles.values()) or not _state_is_known(graph):
            raise Untraceable
        only_read = set(auto_control_deps_utils.get_read_only_resource_input_indices_graph(graph))
        self._written = [variables[handle] for position, handle in handles.items() if position not in only_read]
        self._does_nothing = not graph.outputs and not self._written

    def run(self, arguments: Sequence[Any], call_context: Any, may_fail: bool) -> Any:
        """Gives the method's result, `DECLINED` or `FAILED`."""
        if not self._lookups.hold():
            return DECLINED
        if self._constants and record.should_record_backprop(self._constants):  # The graph has copies of them.
            return DECLINED
        for variable in self._watchable:
            pywrap_tfe.TFE_Py_TapeVariableAccessed(variable)
            pywrap_tfe.TFE_Py_VariableWatcherVariableAccessed(variable)  # For `tf.custom_gradient`.
        inputs = eager_arguments.as_tensors(arguments)
        # A read copies nothing: the next write goes to new memory.
        saved = [tf.raw_ops.ReadVariableOp(resource=v.handle, dtype=v.dtype) for v in self._written if may_fail]
        try:
            outputs = () if self._does_nothing else self._function.call(inputs + self._captures)
        except tf.errors.OpError:
            if not may_fail:  # Memory has run out. As in eager code, some variables may have their new values.
                raise
            for variable, value in zip(self._written, saved, strict=True):
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
            return FAILED
        if outputs is None:
            return DECLINED
        self.runs += 1
        for name, count in self._names.items():
            _name_counts()[name] += count
        inputs += outputs
        for layout in self._changed_inputs:
            eager_arguments.rebuild(layout, inputs)
        if call_context is not None:
            vars(call_context).update(self._handed_back)
        return eager_arguments.rebuild(self._result, inputs)


def _state_is_known(graph: Any) -> bool:
    is_known = all(op.type in _OPS_WITH_KNOWN_STATE for op in graph.get_operations() if op._is_stateful)
    return is_known and all(_state_is_known(function.graph) for function in graph._functions.values())


def _name_counts() -> Any:
    return global_state.get_global_attribute("object_name_uids", collections.defaultdict(int), set_to_default=True)


@contextlib.contextmanager
def _names_given_back() -> Iterator[dict[str, int]]:
    """Some of `keras.ops` take a name such as "pad_3" in each call. Afterwards the dict has how many the code took."""
    taken: dict[str, int] = {}
    counts = _name_counts()
    before = collections.Counter(counts)
    try:
        yield taken
    finally:
        taken.update(collections.Counter(counts) - before)
        counts.clear()
        counts.update(before)


@contextlib.contextmanager
def _call_context(handed_down: Any) -> Iterator[dict[str, Any]]:
    """Gives the traced code a call context of its own. Afterwards the dict has what the code left in that."""
    handed_back: dict[str, Any] = {}
    outer = global_state.get_global_attribute(CALL_CONTEXT)
    own = copy.copy(outer)
    if outer is not None:
        own.__dict__ = {"entry_layer": outer.entry_layer, **dict(handed_down)}
    global_state.set_global_attribute(CALL_CONTEXT, own)
    try:
        yield handed_back
    finally:
        global_state.set_global_attribute(CALL_CONTEXT, outer)
    if outer is not None:
        handed_back.update({name: value for name, value in vars(own).items() if name != "entry_layer"})
        eager_arguments.Flattener(()).layout_of(handed_back)  # Refuses a symbolic tensor.


@contextlib.contextmanager
def _tracing() -> Iterator[None]:
    """Refuses a trace in which Keras warns, since an eager call warns each time."""
    global _tracing_thread
    if not _one_at_a_time.acquire(blocking=False):
        raise Untraceable
    try:
        _tracing_thread = threading.get_ident()
        with trace_warnings.noted(hold_back=True) as warners:
            yield
    finally:
        _tracing_thread = None
        _one_at_a_time.release()
    if "keras" in warners:
        raise Untraceable
