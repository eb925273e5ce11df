"""Hooks in the `fit`, `evaluate` and `predict` of Keras 2, which is the package tf-keras."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from tensorflow.python.data.util import nest, structure
from tf_keras.src.engine import data_adapter, training, training_utils

import tensorflow as tf
from xlalite._hooks.keras import batches, disposal, hooks, known_code, steps

_STEPS: known_code.Known = {
    "tf_keras.src.engine.training:Model.make_predict_function": "bd6aa68b",
    "tf_keras.src.engine.training:Model.make_test_function": "712413d9",
    "tf_keras.src.engine.training:Model.make_train_function": "21de444d",
}
_EPOCHS: known_code.Known = {
    "tf_keras.src.engine.data_adapter:DataHandler._configure_dataset_and_inferred_steps": "586e56ca",
    "tf_keras.src.engine.data_adapter:DataHandler.enumerate_epochs": "bec3ca3d",
    "tf_keras.src.engine.data_adapter:TensorLikeDataAdapter.__init__": "bba02b8f 05e0540f",
    "tf_keras.src.engine.data_adapter:TensorLikeDataAdapter.should_recreate_iterator": "092f4b07",
    "tf_keras.src.engine.data_adapter:TensorLikeDataAdapter.slice_inputs": "89cf4955 fed4235b",
    "tf_keras.src.engine.data_adapter:single_batch_iterator": "ea04509a",
}
_JOIN: known_code.Known = {
    "tf_keras.src.engine.training:potentially_ragged_concat": "149cbfbd",
}
_knows_steps = known_code.Guard("the steps of tf-keras's fit, evaluate and predict", _STEPS)
_knows_epochs = known_code.Guard("the batches of tf-keras's fit, evaluate and predict", _EPOCHS)
_knows_join = known_code.Guard("the outputs of tf-keras's predict", _JOIN)

_KINDS = ("train", "test", "predict")


def install() -> None:
    for kind in _KINDS:
        hooks.wrap(training.Model, f"make_{kind}_function", functools.partial(_make_function, kind))
    hooks.wrap(training, "potentially_ragged_concat", _join)
    hooks.wrap(data_adapter.TensorLikeDataAdapter, "__init__", _adapt_arrays)
    hooks.wrap(data_adapter.DataHandler, "enumerate_epochs", _enumerate_epochs)
    hooks.wrap(data_adapter, "single_batch_iterator", _single_batch_iterator)


class _Steps(steps.Steps):
    def __init__(self, kind: str, model: Any, original: Any) -> None:
        step_function = steps.closure_of(original.python_function)["step_function"]

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def iterator_of(data: Any) -> Iterator[Any]:
            return iter([data])

        def step(data: Any) -> Any:
            return step_function(model, iterator_of(data))

        def prepare(iterator: Any) -> steps.Run | None:
            run = traces.single_step_for(iterator)
            if run and kind == "train":  # TensorBoard's callback writes its graph.
                object.__setattr__(model, "train_tf_function", traces.function_for(iterator.element_spec))
            return run

        self._traces = traces = steps.Traces(step, original, autograph=True)
        super().__init__(original, prepare)

    def experimental_get_tracing_count(self) -> int:
        functions = [self.__wrapped__, *self._traces.functions.values()]
        return sum(function.experimental_get_tracing_count() for function in functions)


def _can_step(model: Any) -> bool:
    if model._distribution_strategy is not None or model._cluster_coordinator or not batches.runs_plainly():
        return False
    if not _knows_steps() or model.run_eagerly or model.autotune_steps_per_execution:
        return False
    # AutoGraph traces a loop of steps twice, and a layer with a seed takes the next one in each trace.
    return model._steps_per_execution is None or bool(model._steps_per_execution.numpy() == 1)


def _make_function(kind: str, original: Callable[..., Any], model: Any, force: bool = False) -> Any:
    earlier = getattr(model, f"{kind}_function")
    function = original(model, force)
    if function is earlier or not _can_step(model):
        return function
    function = _Steps(kind, model, function)
    setattr(model, f"{kind}_function", function)
    return function


def _reads_in_python(model: Any) -> bool:
    """Whether all its functions are ours, or will be once they are made."""
    if not isinstance(model, training.Model) or not _can_step(model):
        return False
    for kind in _KINDS:
        make = f"make_{kind}_function"
        is_stock = getattr(getattr(model, make), "__func__", None) is getattr(training.Model, make)
        if not is_stock or not steps.takes_batches(getattr(model, f"{kind}_function")):
            return False
    return True


class _Batches(batches.Batches):
    make_dataset: Callable[[], Any]

    def map(self, function: Any) -> Any:
        """Keras applies class weights so."""
        return self.make_dataset().map(function)


def _adapt_arrays(original: Callable[..., None], adapter: Any, *args: Any, **kwargs: Any) -> None:
    def make_dataset(owner: Any) -> Any:
        original(owner, *args, **kwargs)
        disposal.quiet_datasets.add(owner._dataset)
        return owner._dataset

    if type(adapter) is not data_adapter.TensorLikeDataAdapter or not _knows_epochs():
        original(adapter, *args, **kwargs)
    elif _reads_in_python(kwargs.get("model")) and _cut_arrays(adapter, *args, **kwargs):
        adapter._dataset.make_dataset = functools.partial(make_dataset, object.__new__(type(adapter)))
    else:
        make_dataset(adapter)


def _cut_arrays(adapter: Any, x: Any, y: Any = None, **given: Any) -> bool:
    """Sets the adapter up as its constructor would, but with no dataset. Returns whether that was possible."""
    weights, shuffle, epochs = given.get("sample_weights"), given.get("shuffle"), given.get("epochs", 1)
    arrays = tf.nest.flatten([part for part in (x, y, weights) if part is not None])
    if isinstance(shuffle, str) or type(epochs) is not int or not batches.are_dense(arrays):
        return False
    samples = int(arrays[0].shape[0])
    size = given.get("batch_size") or (math.ceil(samples / given["steps"]) if given.get("steps") else 32)
    if not batches.are_worth_cutting(arrays, size):
        return False

    x, y, weights = data_adapter._process_tensorlike((x, y, weights))
    modes = data_adapter.broadcast_sample_weight_modes(weights, given.get("sample_weight_modes"))
    weights, _, _ = training_utils.handle_partial_sample_weights(y, weights, modes, check_all_flat=True)
    inputs = data_adapter.pack_x_y_sample_weight(x, y, weights)
    data_adapter._check_data_cardinality(inputs)
    orders = batches.random_orders(samples, epochs) if shuffle else functools.partial(itertools.repeat, None, epochs)
    adapter._dataset = _Batches(inputs, size, orders)
    adapter._size, adapter._partial_batch_size = math.ceil(samples / size), samples % size
    adapter._batch_size, adapter._shuffle = size, shuffle
    return True


def _enumerate_epochs(original: Callable[[Any], Any], handler: Any) -> Iterator[tuple[int, Any]]:
    epochs: Iterator[tuple[int, Any]] = original(handler)
    if not batches.runs_plainly() or not _knows_epochs() or not disposal.is_quiet(handler._dataset):
        return epochs
    return ((epoch, disposal.without_a_wait(iterator)) for epoch, iterator in epochs)


def _single_batch_iterator(
    original: Callable[..., Any],
    strategy: Any,
    x: Any,
    y: Any = None,
    sample_weight: Any = None,
    class_weight: Any = None,
) -> Any:
    parts = (x,) if y is None else (x, y) if sample_weight is None else (x, y, sample_weight)
    is_plain = batches.runs_plainly() and strategy is tf.distribute.get_strategy() and not class_weight
    if not is_plain or not batches.are_dense(tf.nest.flatten(parts)) or not _knows_epochs():
        return original(strategy, x, y, sample_weight, class_weight)
    parts = data_adapter._process_tensorlike(parts)
    data_adapter._check_data_cardinality(parts)
    batch = structure.normalize_element(parts)
    tensors = list(map(batches.anew, nest.flatten(batch)))
    return batches.BatchIterator(structure.type_spec_from_value(batch), iter([tensors]))


def _join(original: Callable[[Any], Any], tensors: Any) -> Any:
    return batches.join(original, tensors) if _knows_join() else original(tensors)
