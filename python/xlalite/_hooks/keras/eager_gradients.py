"""Calls a traced function so that gradient tapes get from it what they would get from its ops, one by one.

TensorFlow's own call of a function differs in three ways. One result has no gradient with respect to another, which
Grad-CAM asks for. It fills in zeros for a result that the target does not use, so a gradient that eager code gives as
None comes out as zeros or NaN. And it computes the gradients of inputs that no tape watches. So here the graph is cut
into stages at its results, and a backward function goes only from the ends that have a gradient to what is watched.
"""

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tensorflow.core.function.polymorphism import function_type
from tensorflow.python.eager import backprop_util, context, forwardprop_util, record
from tensorflow.python.eager.polymorphic_function import atomic_function, concrete_function
from tensorflow.python.framework import constant_op, func_graph, ops
from tensorflow.python.ops import gradients_util

import tensorflow as tf
from xlalite._hooks.keras import eager_replay, trace_warnings

_MOST_RECORDINGS = 8  # Each takes about as long to make as a trace.


class TapedFunction:
    """`results` are the tensors that the graph's outputs copy, if a gradient may be taken with respect to them."""

    def __init__(self, concrete: Any, results: Sequence[Any] = ()) -> None:
        self.concrete = concrete
        self.results = results
        self.graph = concrete.graph
        self.outputs = list(self.graph.outputs)
        self.lock = threading.RLock()  # Finding gradients adds to the graph.
        self._atomic = concrete._inference_function
        self._has_gradient = any(map(_has_gradient, self.outputs))
        self._recordings: dict[tuple[tuple[int, ...], bool], _Recording | None] = {}

    def call(self, inputs: list[Any]) -> Sequence[Any] | None:
        """`inputs` end with the captures. Gives None, having run nothing, if it cannot serve those who watch them."""
        order = self._has_gradient and gradients_util.PossibleTapeGradientTypes(inputs)
        if not order:
            return self._atomic.call_flat(*inputs) or ()
        if forwardprop_util.pack_tangents(inputs).tangents:
            return None
        sources = tuple([i for i, tensor in enumerate(inputs) if record.should_record_backprop((tensor,))])
        key = sources, order == gradients_util.POSSIBLE_GRADIENT_TYPES_HIGHER_ORDER
        if key not in self._recordings and len(self._recordings) < _MOST_RECORDINGS:
            self._recordings[key] = self._make_recording(*key)
        recording = self._recordings.get(key)
        return None if recording is None else recording.call(inputs)[: len(self.outputs)]

    def _make_recording(self, sources: tuple[int, ...], is_higher_order: bool) -> "_Recording | None":
        if is_higher_order and self.graph._functions:  # A loop keeps its steps in lists, which a tape cannot follow.
            return None
        floats = list(filter(_has_gradient, self.results))
        if len(floats) > 1 and any(map(_has_siblings, floats)):
            return None
        try:
            with self.lock:
                return _Recording(self, sources, is_higher_order)
        except Exception:  # An op has no gradient. Eager code says so only if the gradient is asked for.
            return None


def _has_gradient(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def _has_siblings(tensor: Any) -> bool:
    """The graph cannot be cut at one output of an op. And in eager code, one result of a loop may lead to another."""
    while tensor.op.type == "Identity":
        tensor = tensor.op.inputs[0]
    return len(tensor.op.outputs) > 1


class _Given(NamedTuple):
    """A gradient that a result did get, unlike the zeros that a tape fills in."""

    gradient: Any


def _as_given(gradient: Any) -> list[_Given]:
    return [_Given(gradient)]


class _Recording:
    """A forward function that also returns what the gradients need, and the stages as which a tape sees it.

    A position counts through the function's inputs, and then through its outputs.
    """

    def __init__(self, function: TapedFunction, sources: tuple[int, ...], is_higher_order: bool) -> None:
        graph = function.graph
        tensors = [*graph.inputs, *(function.results or function.outputs)]
        visible = range(len(graph.inputs), len(tensors))
        origins = _origins(graph, tensors, sources, visible)
        while True:  # For a higher order, a gradient may also come to a tensor that the first order needs.
            self._stages = [_Stage(function, tensors, *stage) for stage in _stages(tensors, origins, visible.start)]
            at_hand = set(map(id, tensors))
            missing = {id(t): t for stage in self._stages for t in stage.needs if id(t) not in at_hand}
            tensors = [*tensors, *missing.values()]
            if not (is_higher_order and missing.keys() & origins.keys()):
                break
        positions = {id(tensor): i for i, tensor in enumerate(tensors)}
        self._saved_positions = [[positions[id(tensor)] for tensor in stage.needs] for stage in self._stages]
        self._forward = _with_outputs(graph, function.outputs + tensors[visible.stop :])

    def call(self, inputs: list[Any]) -> Any:
        outputs = self._forward.call_flat(*inputs)
        values = [*inputs, *outputs]
        for stage, positions in zip(self._stages, self._saved_positions, strict=True):
            stage.record(values, [values[i] for i in positions])
        return outputs


def _origins(graph: Any, tensors: list[Any], sources: tuple[int, ...], visible: range) -> dict[int, frozenset[int]]:
    """For each tensor that a tape would watch, by its id: the nearest sources and results that it is computed from."""
    results = {id(tensors[i]): frozenset([i]) for i in visible}
    handed_on = {id(tensors[i]): frozenset([i]) for i in sources}
    origins = {}
    for op in graph.get_operations():
        found = frozenset[int]().union(*(handed_on.get(id(tensor), ()) for tensor in op.inputs))
        for tensor in op.outputs if found and op.type != "StopGradient" else ():
            if backprop_util.IsTrainable(tensor):
                origins[id(tensor)], handed_on[id(tensor)] = found, results.get(id(tensor), found)
    return origins


def _stages(tensors: list[Any], origins: dict[int, frozenset[int]], first_output: int) -> Iterator[Any]:
    """Gives the positions of each stage's ends and sources. An end comes in a later stage than the results it uses."""

    @functools.cache
    def depth_of(position: int) -> int:
        return max((depth_of(i) + 1 for i in origins[id(tensors[position])] if i >= first_output), default=0)

    ends = [i for i in range(first_output, len(tensors)) if id(tensors[i]) in origins and _has_gradient(tensors[i])]
    for _, group in itertools.groupby(sorted(ends, key=depth_of), depth_of):
        members = list(group)
        yield members, sorted({source for i in members for source in origins[id(tensors[i])]})


class _Stage:
    """One op on the tape. It has a backward function for each set of its ends that gradients have come to."""

    def __init__(self, function: TapedFunction, tensors: list[Any], ends: list[int], sources: list[int]) -> None:
        self._function, self._ends, self._sources = function, ends, sources
        self._end_tensors, self._source_tensors = [tensors[i] for i in ends], [tensors[i] for i in sources]
        whole = _Backward(function.graph, self._end_tensors, self._source_tensors)
        self.needs = whole.needs
        self._backwards: dict[tuple[int, ...], Any] = {tuple(range(len(ends))): (whole, range(len(self.needs)))}

    def record(self, values: list[Any], saved: list[Any]) -> None:
        name = self._function.graph.name
        sources, ends = [values[i] for i in self._sources], [values[i] for i in self._ends]
        shapes = [end._shape_tuple() for end in ends]
        if len(ends) == 1:
            record.record_operation_backprop_only(name, ends, sources, lambda g: self._gradients({0: g}, shapes, saved))
            return

        # A tape fills in zeros for an op's outputs that have no gradient. So each end is recorded as an op of its own,
        # which marks its gradient and hands it to a scalar that stands for the end among the stage's outputs.
        def backward(*arrived: Any) -> list[Any]:
            given = {i: item.gradient for i, item in enumerate(arrived) if type(item) is _Given}
            return self._gradients(given, shapes, saved)

        stand_ins = [constant_op.convert_to_eager_tensor(0.0, context.context()) for _ in ends]
        record.record_operation_backprop_only(name, stand_ins, sources, backward)
        for end, stand_in in zip(ends, stand_ins, strict=True):
            record.record_operation_backprop_only(name, [end], [stand_in], _as_given)

    def _gradients(self, given: dict[int, Any], shapes: list[Any], saved: list[Any]) -> list[Any]:
        backward, needs = self._backward_from(tuple(given))
        if None not in needs:
            return backward.call(list(given.values()), [shapes[i] for i in given], [saved[i] for i in needs])
        # It needs a tensor that was not saved, such as the unused output of a split, for its shape.
        filled = {i: given.get(i, tf.zeros(shapes[i], end.dtype)) for i, end in enumerate(self._end_tensors)}
        gradients = self._gradients(filled, shapes, saved)
        return [gradient if size else None for gradient, size in zip(gradients, backward.sizes, strict=True)]

    def _backward_from(self, ends: tuple[int, ...]) -> tuple["_Backward", Any]:
        """Also gives the position of each of its needs among the saved tensors."""
        if ends not in self._backwards:
            with self._function.lock:
                backward = _Backward(self._function.graph, [self._end_tensors[i] for i in ends], self._source_tensors)
            positions = {id(tensor): i for i, tensor in enumerate(self.needs)}
            self._backwards[ends] = backward, [positions.get(id(tensor)) for tensor in backward.needs]
        return self._backwards[ends]  # type: ignore[no-any-return]


def _with_outputs(graph: Any, outputs: list[Any]) -> Any:
    own, graph.outputs = graph.outputs, outputs
    try:
        return atomic_function.from_func_graph(f"__forward_{graph.name}_{ops.uid()}", graph, {})
    finally:
        graph.outputs = own


class _BackwardGraph(func_graph.FuncGraph):  # type: ignore[misc]
    """Copies the forward graph's constants, which would otherwise be passed in at each call."""

    def capture(self, tensor: Any, name: Any = None, shape: Any = None) -> Any:
        is_foreign = tf.is_symbolic_tensor(tensor) and tensor.graph is not self and ops.get_default_graph() is self
        if is_foreign and tensor.op.type == "Const":
            return tf.constant(tf.get_static_value(tensor), tensor.dtype)
        return super().capture(tensor, name, shape)


class _Backward:
    """The gradients of some tensors of a graph, from those of later ones and from the tensors in `needs`."""

    def __init__(self, forward: Any, ends: list[Any], sources: list[Any]) -> None:
        with tf.init_scope(), record.stop_recording(), trace_warnings.noted(hold_back=True):
            graph = _BackwardGraph(f"__backward_{forward.name}")
            with graph.as_default():
                given = [tf.compat.v1.placeholder(end.dtype, end.shape) for end in ends]
                gradients = gradients_util._GradientsHelper(
                    ends, sources, given, stop_gradients=sources, src_graph=forward
                )
                parts = [_parts_of(gradient) for gradient in gradients]
                graph.outputs = [tf.identity(tensor) for part in parts for tensor in part]
            graph.inputs = given + graph.internal_captures
            graph.structured_outputs = list(graph.outputs)
            signature = function_type.from_structured_signature(
                ((), {}), graph.structured_outputs, graph.function_captures.capture_types
            )
            concrete = concrete_function.ConcreteFunction.from_func_graph(graph, signature, {})
        self._function = TapedFunction(concrete)
        self.needs = list(graph.external_captures)
        self.sizes = list(map(len, parts))

    def call(self, given: list[Any], shapes: list[tuple[int, ...]], needed: list[Any]) -> list[Any]:
        """`shapes` are those of the ends."""
        if not any(self.sizes):
            return [None] * len(self.sizes)
        given = [g if type(g) is ops.EagerTensor else tf.convert_to_tensor(g) for g in given]
        outputs = self._call_eagerly(given, shapes, needed) if tf.executing_eagerly() else None
        if outputs is None:  # A Jacobian traces this call, or a forward accumulator watches it.
            given = [g if g._shape_tuple() == s else tf.broadcast_to(g, s) for g, s in zip(given, shapes, strict=True)]
            with self._function.lock:
                outputs = self._function.concrete._call_flat(given, needed)
        rest = iter(outputs)
        return [
            next(rest) if size == 1 else tf.IndexedSlices(*[next(rest) for _ in range(size)]) if size else None
            for size in self.sizes
        ]

    def _call_eagerly(self, given: list[Any], shapes: list[tuple[int, ...]], needed: list[Any]) -> Sequence[Any] | None:
        """A backward function writes nothing, so its ops can run again. They also judge a gradient of another shape."""
        if [gradient._shape_tuple() for gradient in given] == shapes:
            with contextlib.suppress(tf.errors.OpError):
                return self._function.call(given + needed)
        return eager_replay.run(self._function.graph, given + needed)


def _parts_of(gradient: Any) -> list[Any]:
    if isinstance(gradient, tf.IndexedSlices):
        return [part for part in (gradient.values, gradient.indices, gradient.dense_shape) if part is not None]
    return [] if gradient is None else [gradient]
