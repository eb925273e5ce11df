"""Cuts arrays into the batches that Keras's dataset would give, with no dataset, iterator or thread of tf.data."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from tensorflow.python.data.ops import debug_mode, iterator_ops
from tensorflow.python.data.util import nest, structure
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

import tensorflow as tf

# Cutting a batch of more elements takes over a millisecond, which tf.data hides behind the previous step. Over more
# batches than this, that outweighs the 20 to 40 ms that its dataset takes to build.
_LARGE_BATCH = 1 << 20
_MANY_BATCHES = 16

Order = npt.NDArray[np.int64] | None  # The samples of an epoch. None stands for their given order.


def runs_plainly() -> bool:
    """Whether this thread runs eagerly on the CPU, with no distribution strategy, and functions run as graphs."""
    eager = context.context()
    if not eager.executing_eagerly() or tf.distribute.has_strategy() or tf.config.functions_run_eagerly():
        return False
    return _has_only_cpus() or eager.device_spec.device_type == "CPU"


@functools.cache
def _has_only_cpus() -> bool:
    return all(device.device_type == "CPU" for device in tf.config.list_logical_devices())


def are_worth_cutting(arrays: list[Any], batch_size: Any) -> bool:
    """Whether they are dense, and so small that tf.data's threads would gain nothing."""
    if debug_mode.DEBUG_MODE or not isinstance(batch_size, int | np.integer) or batch_size < 1:
        return False
    if not are_dense(arrays):
        return False
    elements = int(batch_size) * sum(math.prod(array.shape[1:]) for array in arrays)
    return bool(elements <= _LARGE_BATCH or arrays[0].shape[0] <= _MANY_BATCHES * int(batch_size))


def are_dense(arrays: list[Any]) -> bool:
    """Whether each is a dense array with at least one sample."""
    return bool(arrays) and all(_is_dense(array) and len(array.shape) and array.shape[0] for array in arrays)


def _is_dense(array: Any) -> bool:
    if isinstance(array, ops.EagerTensor):
        return bool(array.dtype.is_numpy_compatible)
    return type(array) is np.ndarray or type(array).__module__.partition(".")[0] == "pandas"


def anew(tensor: Any) -> Any:
    """The same numbers as a dataset would give them: with no mask on them, and unknown to any tape."""
    return tensor._copy_nograd()


def random_orders(samples: int, epochs: int) -> Callable[[], Iterator[Order]]:
    """The orders of Keras's `tf.random.shuffle`. Its op must run in a dataset to get the same seed and state."""

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def shuffle(_: Any) -> Any:
        return tf.random.shuffle(tf.range(samples, dtype=tf.int64))

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    orders = tf.data.Dataset.range(epochs).map(shuffle).with_options(options)

    def draw() -> Iterator[Order]:
        iterator = iter(orders)
        for _ in range(epochs):  # TensorFlow logs a read beyond the end.
            yield next(iterator).numpy()

    return draw


def packer(element_spec: Any) -> Callable[[list[Any]], Any]:
    """`nest.pack_sequence_as` for a structure that is used often. That one takes 0.1 ms for a dict of twelve."""

    def plan(places: Any) -> Callable[[list[Any]], Any]:
        if type(places) is int:
            return operator.itemgetter(places)
        if type(places) is tuple:
            parts = [plan(part) for part in places]
            return lambda tensors: tuple([part(tensors) for part in parts])
        if type(places) is dict:
            items = [(key, plan(part)) for key, part in places.items()]
            return lambda tensors: {key: part(tensors) for key, part in items}
        numbers = nest.flatten(places)
        return lambda tensors: nest.pack_sequence_as(places, [tensors[number] for number in numbers])

    return plan(nest.pack_sequence_as(element_spec, list(range(len(nest.flatten(element_spec))))))


class Batches:
    """Stands for a dataset. `orders` gives the order of each epoch that one iterator goes through."""

    def __init__(self, arrays: Any, batch_size: int, orders: Callable[[], Iterable[Order]]) -> None:
        tensors = structure.normalize_element(arrays)  # A copy, as in a dataset: the user may write to the arrays.
        self._tensors = nest.flatten(tensors)
        self._batch_size, self._orders = int(batch_size), orders
        self._samples = int(self._tensors[0].shape[0])
        size = None if self._samples % self._batch_size else self._batch_size
        specs = [tf.TensorSpec([size, *tensor.shape[1:]], tensor.dtype) for tensor in self._tensors]
        self.element_spec = nest.pack_sequence_as(tensors, specs)

    def __iter__(self) -> "BatchIterator":
        return BatchIterator(self.element_spec, self._cut())

    def _cut(self) -> Iterator[list[Any]]:
        size, device = self._batch_size, context.context().device_name
        arrays = [(tensor._numpy(), tensor.dtype.as_datatype_enum) for tensor in self._tensors]
        for order in self._orders():
            for start in range(0, self._samples, size):
                rows = np.arange(start, min(start + size, self._samples)) if order is None else order[start:][:size]
                yield [ops.EagerTensor(array.take(rows, axis=0), device, dtype) for array, dtype in arrays]


class BatchIterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    """An iterator of tf.data that is read in Python. It gets a resource only if a graph or an op asks for one."""

    def __init__(self, element_spec: Any, batches: Iterator[list[Any]]) -> None:
        self._element_spec = element_spec
        self._get_next_call_count = 0
        self.batches: Iterator[list[Any]] | None = batches  # Flat lists of tensors, until the resource has them.

    def _next_internal(self) -> Any:
        if self.batches is None or not context.executing_eagerly():
            return super()._next_internal()
        tensors = next(self.batches, None)
        if tensors is None:
            raise tf.errors.OutOfRangeError(None, None, "End of sequence")
        return self._pack(tensors)

    @functools.cached_property
    def _pack(self) -> Callable[[list[Any]], Any]:
        return packer(self._element_spec)

    def __getattr__(self, name: str) -> Any:
        batches = vars(self).get("batches")
        if batches is None or name not in ("_iterator_resource", "_flat_output_types", "_flat_output_shapes"):
            raise AttributeError(name)
        self.batches = None
        with tf.init_scope():
            self._create_iterator(_as_dataset(self._element_spec, batches))
        return getattr(self, name)


def _as_dataset(element_spec: Any, batches: Iterator[list[Any]]) -> Any:
    elements = (nest.pack_sequence_as(element_spec, tensors) for tensors in batches)
    first = list(itertools.islice(elements, 2))
    if len(first) == 1 and structure.type_spec_from_value(first[0]) == element_spec:
        return tf.data.Dataset.from_tensors(first[0])  # It is ten times as quick to build.
    return tf.data.Dataset.from_generator(lambda: itertools.chain(first, elements), output_signature=element_spec)


def join(original: Callable[[Any], Any], tensors: Any) -> Any:
    """Keras's `potentially_ragged_concat`, which compares the shapes with two eager ops for each batch."""
    if len(tensors) > 1 and all(type(tensor) is ops.EagerTensor for tensor in tensors):
        shapes = {tensor._shape_tuple() for tensor in tensors}
        if () not in shapes and len({shape[1:] for shape in shapes}) == 1:
            return tf.concat(tensors, axis=0)
    return original(tensors)
