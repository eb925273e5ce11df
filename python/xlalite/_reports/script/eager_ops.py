"""Counts eager ops, and measures the arithmetic in them that a tf.function would still have to do."""

import re
import time
from typing import Any

_COST_OF_AN_OP = 30e-6  # About what an eager op takes before its kernel does any arithmetic.
_SMALL_TENSOR = 4096  # With no more elements, an op's time is that cost, or a pause of the thread.
_FUSED_SHARE = 0.4  # What fusion leaves of a large op. A product stays as it is.
_PRODUCTS = re.compile("MatMul|Conv|Einsum")
_READS = re.compile("Iterator|Dataset|Optional")
# Timing an op costs a microsecond. Above this many ops a second, only one interval in so many is timed.
_MANY_OPS = 10_000
_ONE_IN = 7


class EagerOps:
    def __init__(self) -> None:
        from tensorflow.python import pywrap_tfe
        from tensorflow.python.framework import ops

        self._module, self._tensor_class = pywrap_tfe, ops.EagerTensor
        self._execute, self._timed = pywrap_tfe.TFE_Py_FastPathExecute, self._execute_and_time
        self._count, self._arithmetic = 0, 0.0
        self._rate = 0.0
        self._intervals, self._weight = 0, 0

    def end_interval(self, seconds: float) -> tuple[int, float]:
        """Estimates of the ops since the last call, and of the seconds of their arithmetic."""
        count, arithmetic, weight = self._count, self._arithmetic, self._weight
        self._count, self._arithmetic = 0, 0.0
        if weight:
            self._rate += 0.1 * (count / seconds - self._rate)
        self._intervals += 1
        step = _ONE_IN if self._rate > _MANY_OPS else 1
        self._weight = 0 if self._intervals % step else step
        self._use(self._timed if self._weight else self._execute)
        return count * weight, arithmetic

    def stop(self) -> None:
        self._use(self._execute)

    def _use(self, execute: Any) -> None:
        if self._module.TFE_Py_FastPathExecute in (self._execute, self._timed):  # Or someone else has a hook there.
            self._module.TFE_Py_FastPathExecute = execute

    def _execute_and_time(self, *arguments: Any) -> Any:
        """The arguments are the context, the op's type and name, and its inputs and attributes."""
        weight, start = self._weight, time.perf_counter()
        result = self._execute(*arguments)
        beyond = time.perf_counter() - start - _COST_OF_AN_OP
        self._count += 1
        if beyond > 0 and not _READS.search(arguments[1]) and self._has_large_tensor([result, *arguments[3:]]):
            self._arithmetic += weight * beyond * (1 if _PRODUCTS.search(arguments[1]) else _FUSED_SHARE)
        return result

    def _has_large_tensor(self, values: list[Any]) -> bool:
        return any(
            self._has_large_tensor(value) if type(value) is list else value._num_elements() > _SMALL_TENSOR
            for value in values
            if type(value) in (list, self._tensor_class)
        )
