"""Hooks in the steps of Keras 3's `fit` and `evaluate`."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras

from xlalite._hooks.keras import batches, hooks, known_code, steps, trainer_first_trace

_STEPS: known_code.Known = {
    "keras.src.models.model:Model._make_function": "1fcc3864 d87cc21b 5e628d4d",
    "keras.src.models.model:Model._autoconvert_optionals": "f4dbe7ba missing",
}
_knows_steps = known_code.Guard("the steps of Keras's fit and evaluate", _STEPS)

Trainer: Any = next(base for base in keras.Model.__mro__ if base.__module__.endswith("tensorflow.trainer"))


def install() -> None:
    hooks.wrap(Trainer, "_make_function", _make_function)


def reads_in_python(model: Any) -> bool:
    """Whether its functions for training and testing are ours, or will be once they are made."""
    if not _can_step(model) or not _is_stock(model, "_make_function"):
        return False
    for kind in ("train", "test"):
        function = getattr(model, f"{kind}_function")
        if not steps.takes_batches(function) or not _is_stock(model, f"make_{kind}_function"):
            return False
    return True


def _is_stock(model: Any, method: str) -> bool:
    return getattr(getattr(model, method), "__func__", None) is getattr(Trainer, method)


def _can_step(model: Any) -> bool:
    """An unrolled loop has a copy of each random op for each of its steps."""
    is_plain = model._distribute_strategy is None and not model.run_eagerly and batches.runs_plainly()
    return is_plain and _knows_steps() and model.unrolled_steps_per_execution == 1


def _make_function(original: Callable[..., Any], model: Any, step_function: Any) -> Any:
    if not _can_step(model):
        return original(model, step_function)
    function = original(model, trainer_first_trace.traced_once(model, step_function))
    parts = steps.closure_of(function)
    step = parts["one_step_on_data"]
    traces = steps.Traces(step, parts["multi_step_on_iterator"], autograph=False)
    # Since version 3.16, Keras itself reads the iterator for a single step, whose trace then sees each batch's shape.
    reads_outside = "get_next_as_optional" in function.__code__.co_names
    counts: dict[Any, int] = {}  # A trace of Keras's loop keeps the number of steps that it first saw.

    def prepare(iterator: Any) -> steps.Run | None:
        if model.steps_per_execution != 1:
            traced = traces.function_for(iterator.element_spec)
            return functools.partial(_run_some, traced, counts.setdefault(traced, model.steps_per_execution))
        if reads_outside:
            return functools.partial(_run_one, step.__wrapped__, batches.packer(iterator.element_spec))
        return traces.single_step_for(iterator)

    return steps.Steps(function, prepare)


def _run_one(step: Any, pack: Callable[[list[Any]], Any], source: steps.Source, _: Any) -> Any:
    return step(pack(next(source)))


def _run_some(step: Any, count: int, source: steps.Source, _: Any) -> Any:
    logs = step(*next(source))
    for tensors in itertools.islice(source, count - 1):
        logs = step(*tensors)
    return logs
