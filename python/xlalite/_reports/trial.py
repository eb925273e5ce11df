"""Runs one call of the user's function under flags of its own, whatever enable() has set for other graphs."""

import contextlib
import functools
import inspect
import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from xlalite._core import plugin
from xlalite._core.flags import FlagValue, call_with_flags
from xlalite._reports.sources import Sources

PLAIN: Mapping[str, FlagValue] = {"clustering_fuel": 0, "introduce_floating_point_jitter_to_tensors": ""}
COMPILED: Mapping[str, FlagValue] = {"enable_lazy_compilation": False}


class Subject:
    """A function, traced once for one call. Arrays and tensors are inputs; other arguments are part of the graph."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        plugin.library()
        import numpy as np

        import tensorflow as tf
        from xlalite._hooks import calls

        calls.install()
        if not callable(fn):
            raise TypeError(f"expected a function or a model, not {type(fn).__name__}")
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            raise RuntimeError("this needs eager execution, with tf.function building graphs")
        leaves = tf.nest.flatten((args, kwargs))
        places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | np.generic | tf.Tensor)]
        declared = getattr(fn, "input_signature", None) or getattr(fn, "structured_input_signature", None)
        specs = [spec for spec in tf.nest.flatten(declared) if isinstance(spec, tf.TensorSpec)]
        hints = [spec.dtype for spec in specs] if len(specs) == len(places) else [None] * len(places)
        self._inputs = [tf.convert_to_tensor(leaves[i], dtype_hint=hint) for i, hint in zip(places, hints, strict=True)]
        # Sizes that the function leaves open stay open, so that the graph is the one that its real calls get.
        fits = len(specs) == len(places) and all(map(tf.TensorSpec.is_compatible_with, specs, self._inputs))
        self._specs = [tf.TensorSpec(t.shape, t.dtype) for t in (specs if fits else self._inputs)]

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def arguments_with(inputs: tuple[Any, ...]) -> Any:
            given = dict(zip(places, inputs, strict=True))
            return tf.nest.pack_sequence_as((args, kwargs), [given.get(i, leaf) for i, leaf in enumerate(leaves)])

        def subject(*inputs: Any) -> Any:
            args_now, kwargs_now = arguments_with(inputs)
            return fn(*args_now, **kwargs_now)

        self.name = str(getattr(fn, "__name__", None) or getattr(fn, "name", type(fn).__name__))
        self.is_eager = inspect.isfunction(fn) or inspect.ismethod(fn)
        self._traced = tf.function(subject).get_concrete_function(*self._specs)
        self.variables = list(self._traced.variables)
        self._saved = [variable.read_value() for variable in self.variables]

    @functools.cached_property
    def sources(self) -> Sources:
        return Sources(self._traced.name)

    @staticmethod
    def short_name(node: str) -> str:
        """Without the call that fresh() puts around the function."""
        return re.sub("(?:Stateful)?PartitionedCall/", "", node, count=1)

    @contextlib.contextmanager
    def nudged(self, seed: int, epsilons: float) -> Iterator[None]:
        """Meanwhile each float of the inputs and the variables is off by a random share of about that size."""
        import numpy as np

        import tensorflow as tf

        random = np.random.default_rng(seed)

        def nudge(tensor: Any) -> Any:
            if tensor.dtype not in (tf.float32, tf.float64):
                return tensor
            share = epsilons * np.finfo(tensor.dtype.as_numpy_dtype).eps
            return tensor * tf.constant(1 + share * random.standard_normal(tensor.shape), tensor.dtype)

        exact = self._inputs, self._saved
        self._inputs, self._saved = ([nudge(tensor) for tensor in tensors] for tensors in exact)
        self.restore_variables()
        try:
            yield
        finally:
            self._inputs, self._saved = exact
            self.restore_variables()

    def restore_variables(self) -> None:
        for variable, value in zip(self.variables, self._saved, strict=True):
            variable.assign(value)

    def fresh(self) -> tuple[bytes, Callable[[], Any]]:
        """The name and the call of a function that TensorFlow has not run yet."""
        import tensorflow as tf

        function = tf.function(lambda *inputs: self._traced(*inputs), autograph=False)
        concrete = function.get_concrete_function(*self._specs)
        return concrete.name, lambda: concrete(*self._inputs)

    @contextlib.contextmanager
    def trial(self, flags: Mapping[str, FlagValue]) -> Iterator["Trial"]:
        trial = Trial(self, *self.fresh())
        call_with_flags(plugin.library().xlalite_begin_trial, flags, trial.name)
        try:
            yield trial
        finally:
            plugin.library().xlalite_drop_settings(trial.name)


class Trial:
    """Each run starts from the variables that the subject was found with, and leaves them so."""

    def __init__(self, subject: Subject, name: bytes, call: Callable[[], Any]) -> None:
        self.name = name
        self.seconds: list[float] = []
        self._subject = subject
        self._call = call

    def run(self, look: Callable[[Any], Any] = lambda results: results) -> Any:
        """`look` gets the results while the variables still hold what the call left in them."""
        try:
            start = time.perf_counter()
            results = self._call()
            self.seconds.append(time.perf_counter() - start)
            return look(results)
        finally:
            self._subject.restore_variables()

    def run_profiled(self) -> tuple[float, dict[str, float]]:
        """One run's time, and that of each op in it by its name. There are none while the profiler is in use."""
        is_profiled = plugin.library().xlalite_begin_timing()
        try:
            start = time.perf_counter()
            results = self._call()
            seconds = time.perf_counter() - start
            del results  # Freeing them is no part of the call, as in run().
        finally:
            times: dict[str, float] = json.loads(plugin.library().xlalite_end_timing()) if is_profiled else {}
            self._subject.restore_variables()
        return seconds, times

    def record(self) -> Any:
        """What src/report/graph_record.cc writes."""
        return json.loads(plugin.library().xlalite_trial_record(self.name))
