"""Runs Keras's steps as calls of functions of plain tensors, which can be direct. The iterator is read outside them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.python.data.ops import iterator_ops
from tensorflow.python.data.util import nest
from tensorflow.python.eager import context
from tensorflow.python.ops import gen_dataset_ops, gen_optional_ops

import tensorflow as tf
from xlalite._hooks.keras import batches

Source = Iterator[list[Any]]  # An iterator's remaining batches, each as a flat list of tensors.
Run = Callable[[Source, Any], Any]  # It does what one call of Keras's function does. It gets the iterator too.


class Steps:
    """Stands for a model's `train_function` or its like, and leaves to that whatever is not a plain iterator."""

    def __init__(self, original: Any, prepare: Callable[[Any], Run | None]) -> None:
        """`prepare` gets each new iterator. If it gives nothing, Keras's function takes over for good."""
        self.__wrapped__, self._prepare = original, prepare
        self.reads_in_python = True

    def __call__(self, iterator: Any) -> Any:
        if not isinstance(iterator, iterator_ops.OwnedIterator) or not context.executing_eagerly():
            return self.__wrapped__(iterator)
        # The iterator keeps what was found out about it. We keep no iterator, which holds the user's data.
        steps, run, read = vars(iterator).get("_xlalite_steps", (None, None, None))
        if steps is not self:
            run = self._run_for(iterator)
            read = run and _reader_for(iterator)
            iterator._xlalite_steps = self, run, read
        if run is None:
            return self.__wrapped__(iterator)
        return run(vars(iterator).get("batches") or read(iterator), iterator)

    def _run_for(self, iterator: Any) -> Run | None:
        is_plain = all(type(spec) is tf.TensorSpec for spec in nest.flatten(iterator.element_spec))
        if not self.reads_in_python or not is_plain or tf.distribute.has_strategy():
            return None
        run = self._prepare(iterator)
        self.reads_in_python = run is not None
        return run

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def takes_batches(function: Any) -> bool:
    """Whether a model's function is ours and reads its iterators in Python, or has yet to be made."""
    return function is None or (isinstance(function, Steps) and function.reads_in_python)


def _is_end_known(iterator: Any) -> bool:
    if isinstance(iterator, batches.BatchIterator) and iterator.batches is not None:
        return True
    dataset = vars(iterator).get("_dataset")
    return dataset is not None and int(dataset.cardinality()) != tf.data.UNKNOWN_CARDINALITY


def _reader_for(iterator: Any) -> Callable[[Any], Source]:
    specs = nest.flatten(iterator.element_spec)
    types = [spec.dtype.as_datatype_enum for spec in specs]  # An op reads plain numbers several times as fast.
    shapes = [None if spec.shape.rank is None else spec.shape.as_list() for spec in specs]
    # TensorFlow logs a read beyond the end, unless it is that of an optional. That takes three ops, and not one.
    read = _read if _is_end_known(iterator) and not context.is_async() else _read_optionals
    return functools.partial(read, types, shapes)


def _read(types: list[int], shapes: list[Any], iterator: Any) -> Source:
    with contextlib.suppress(tf.errors.OutOfRangeError):
        while True:
            yield gen_dataset_ops.iterator_get_next(iterator._iterator_resource, types, shapes)


def _read_optionals(types: list[int], shapes: list[Any], iterator: Any) -> Source:
    while True:
        optional = gen_dataset_ops.iterator_get_next_as_optional(iterator._iterator_resource, types, shapes)
        if not gen_optional_ops.optional_has_value(optional):
            return
        yield gen_optional_ops.optional_get_value(optional, types, shapes)


class Traces:
    """A step's tf.functions. It has one wherever Keras's function of an iterator would have a trace.

    So the step sees the same static shapes, and a random op in it keeps its state for as long.
    """

    def __init__(self, step: Callable[[Any], Any], original: Any, *, autograph: bool) -> None:
        self._step, self._original, self._autograph = step, original, autograph
        self._lock = threading.Lock()
        self.functions: dict[Any, Any] = {}  # By the spec of their iterators.
        self._readers: dict[Any, Any] = {}  # For each of those, a function that reads its batch itself.

    def function_for(self, element_spec: Any) -> Any:
        """Its arguments are the tensors of a batch. Shapes are relaxed as under `reduce_retracing`."""
        wanted = iterator_ops.IteratorSpec(element_spec)
        with self._lock:
            best = None
            for known in self.functions:
                if wanted.is_subtype_of(known) and (best is None or known.is_subtype_of(best)):
                    best = known
            if best is None:
                best = wanted
                for known in self.functions:
                    best = best.most_specific_common_supertype([known]) or best
                self.functions[best] = self._make_function(best._element_spec)
            return self.functions[best]

    def _make_function(self, element_spec: Any) -> Any:
        step, pack = self._step, nest.pack_sequence_as

        def function(*tensors: Any) -> Any:
            return step(pack(element_spec, tensors))

        function.__name__ = self._original.__name__
        made = tf.function(function, input_signature=nest.flatten(element_spec), autograph=self._autograph)
        made._key_for_call_stats = self._original._key_for_call_stats  # TensorFlow warns of many traces with one key.
        return made

    def single_step_for(self, iterator: Any) -> Run | None:
        """Stands for a graph that reads one batch, and fails at the end of its iterator.

        The ops that need no batch nearly always run even then, so the optimizer counts a step and dropout takes a seed.
        We need a second graph to repeat that. So data of unknown length is left to Keras, unless we have a trace.
        """
        if not self.functions and not _is_end_known(iterator):
            return None
        return functools.partial(self._run_single_step, self.function_for(iterator.element_spec))

    def _run_single_step(self, function: Any, source: Source, iterator: Any) -> Any:
        tensors = next(source, None)
        if tensors is not None:
            return function(*tensors)
        if function not in self._readers:
            self._readers[function] = tf.function(lambda it: function(*nest.flatten(next(it))), autograph=False)
        return self._readers[function](iterator)


def closure_of(function: Any) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, (cell.cell_contents for cell in function.__closure__), strict=True))
