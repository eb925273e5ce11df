"""Watches each trace of a function, and the calls that go through TensorFlow. The plug-in counts the direct ones."""

import collections
import dataclasses
import functools
import inspect
import json
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from xlalite._core import plugin
from xlalite._hooks.observing import observe
from xlalite._reports import trial
from xlalite._reports.script.pipelines import Pass, Pipelines
from xlalite._reports.script.stacks import Activity, Place, Stack, Stacks, lines_of
from xlalite._reports.sources import Source, Sources

READS = re.compile("IteratorGetNext|ReduceDataset")  # The ops that wait for input.

_DEF = re.compile(r"\s*def\s")
_CODE_OF_KERAS = re.compile(r"keras/src/.*/train(er|ing)\.py$|/xlalite/_hooks/keras/")
_SHOWN_NAMES = {"xlalite_eager": "An eager call of Keras"}
_TRIALS = "xlalite.explain or xlalite.verify"
_LONGEST_TIMING = 1.0  # The profiler keeps an event for each op that runs, so it is stopped after so many seconds.
# The shares of the script's time that calls under the profiler may take, and the search for the lines of ops.
_SHARE_FOR_TIMING = 0.15
_SHARE_FOR_SOURCES = 0.02
_TIMED_CALLS_GROW = 1.5
_MOST_COMPARED_TRACES = 8


@dataclasses.dataclass(eq=False)
class Function:
    """All traces of one piece of Python code."""

    name: str
    place: Place | None  # Of its definition; or for a library's, of the line that led to its first trace.
    is_users: bool = False
    is_keras_own: bool = False  # Keras or our hooks have made the tf.function, so the user cannot change it.
    is_trial: bool = False  # explain or verify runs it, under flags that the script does not have.
    asks_for_xla: bool = False
    trace_count: int = 0
    tracing_seconds: float = 0
    signatures: list[dict[str, str]] = dataclasses.field(default_factory=list)  # Of its first traces.
    sources: dict[str, Source | None] = dataclasses.field(default_factory=dict)  # By the names of ops.


@dataclasses.dataclass(eq=False)
class Trace:
    function: Function
    calls: int = 0
    seconds: float = 0
    first_start: float = 0
    first_seconds: float = 0
    usage_after_first: Any = None
    next_timed_call: float = 1
    timed_seconds: float = 0  # Of the calls under the profiler, but for the time in which their graph was built.
    op_seconds: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)  # In those calls.
    read_share: float = 0  # Of that time.


def usage_of(name: str = "") -> dict[str, Any]:
    """What src/tensorflow/usage.cc writes."""
    usage: dict[str, Any] = json.loads(plugin.library().xlalite_usage(name.encode()))
    return usage


def blockers_in(usage: Any) -> list[Any]:
    return [*usage["ops_outside"], *usage["host_calls"]] if usage else []


class Traces:
    def __init__(self, stacks: Stacks, pipelines: Pipelines, start: float) -> None:
        from tensorflow.python.client import session
        from tensorflow.python.eager import context
        from tensorflow.python.eager.polymorphic_function import tracing_compilation

        self.by_name = {"": Trace(Function("Session.run", None), next_timed_call=float("inf"))}
        self._stacks, self._pipelines, self._start = stacks, pipelines, start
        self._functions: dict[tuple[str, Place | None], Function] = {}
        self._latest_by_name: dict[str, Function] = {}
        self._timing: list[tuple[Trace, float]] = []  # At most one. Whoever pops it ends the timing.
        self._ended_timings: dict[Trace, tuple[float, bytes]] = {}
        self._is_ending = threading.RLock()
        self._timed_seconds = self._seconds_for_sources = 0.0
        self.stacks_of_traces: set[Stack] = set()
        self.is_on = True
        plugin.library().xlalite_keep_usage()
        observe(tracing_compilation, "_create_concrete_function", self._note_trace)
        observe(context.Context, "call_function", lambda _, name, *__, **___: self._note_call(name.decode()))
        observe(session.BaseSession, "_call_tf_sessionrun", lambda *_, **__: self._note_call(""))

    def trace_named(self, name: str) -> Trace:
        """A tape makes functions that we have not seen traced. They are named after the one that it watched."""
        if name not in self.by_name:
            short = re.sub(r"^(__(inference|forward|backward)_)+|(_\d+)+$", "", name)
            function = self._latest_by_name.get(short) or self._latest_by_name.setdefault(short, Function(short, None))
            self.by_name.setdefault(name, Trace(function))
        return self.by_name[name]

    def end_long_timing(self) -> None:
        if any(time.perf_counter() - start > _LONGEST_TIMING for _, start in self._timing[:]):
            self.end_timing()

    def end_timing(self) -> None:
        with self._is_ending:
            if self._timing:
                trace, _ = self._timing.pop()
                self._ended_timings[trace] = time.perf_counter(), plugin.library().xlalite_end_timing()

    def find_sources(self, name: str, usage: Any) -> None:
        """TensorFlow knows the lines of a function's ops only for as long as the function lives."""
        function = self.by_name[name].function
        missing = [op["name"] for op in blockers_in(usage) if op["name"] not in function.sources]
        if missing and name:
            sources = Sources(name.encode())
            for op in missing:
                found = sources.of(op)
                function.sources[op] = found and self._stacks.place(found.file, found.line, "").source()

    def _note_trace(self, function_type: Any, _: Any, __: Any, options: Any) -> Callable[[Any], None]:
        stack = self._stacks.here()._replace(activity=Activity.TRACING)
        self.stacks_of_traces.add(stack)
        function = self._function_for(options, stack)
        if len(function.signatures) < _MOST_COMPARED_TRACES:
            parameters = function_type.parameters.items()
            function.signatures.append({name: _described(one.type_constraint) for name, one in parameters})
        start = time.perf_counter()

        def finish(concrete: Any) -> None:
            function.tracing_seconds += time.perf_counter() - start
            if concrete is not None:
                function.trace_count += 1
                self.by_name[concrete.name.decode()] = Trace(function)

        return finish

    def _function_for(self, options: Any, stack: Stack) -> Function:
        code = getattr(inspect.unwrap(options.python_function), "__code__", None)
        name, place = _SHOWN_NAMES.get(options.name, options.name), None
        if is_users := code is not None and self._stacks.is_users(code.co_filename):
            place = self._stacks.place(code.co_filename, code.co_firstlineno, name)
            if place.source().text.startswith("@"):
                below = enumerate(lines_of(place.file)[place.line :], place.line + 1)
                place = place._replace(line=next((at for at, text in below if _DEF.match(text)), place.line))
        elif stack.places:
            place = stack.places[-1]
            if code is not None and code.co_filename == trial.__file__:
                return self._functions.setdefault((_TRIALS, place), Function(_TRIALS, place, is_trial=True))
            if stack.keras_loop:
                name = f"{name} in {stack.keras_loop[0]}"
        function = self._functions.setdefault((name, place), Function(name, place, is_users))
        function.is_keras_own |= code is not None and bool(_CODE_OF_KERAS.search(code.co_filename))
        function.asks_for_xla |= bool((options.attributes or {}).get("_XlaMustCompile"))
        self._latest_by_name[options.name] = function
        return function

    def _note_call(self, name: str) -> Callable[[Any], None] | None:
        if not self.is_on:
            return None
        trace = self.trace_named(name)
        trace.calls += 1
        if not name and trace.calls.bit_count() == 1:  # Later runs of a session are those of the script's main loop.
            trace.function.place = next(reversed(self._stacks.here().places), None)
        is_first = trace.calls == 1
        is_timed = trace.calls >= trace.next_timed_call and self._begin_timing(trace)
        return functools.partial(
            self._end_call, name, is_first, is_timed, self._pipelines.latest_pass, time.perf_counter()
        )

    def _begin_timing(self, trace: Trace) -> bool:
        now = time.perf_counter()
        if self._timed_seconds > _SHARE_FOR_TIMING * (now - self._start) or not plugin.library().xlalite_begin_timing():
            return False
        trace.next_timed_call = trace.calls * _TIMED_CALLS_GROW
        self._timing.append((trace, now))
        return True

    def _end_call(self, name: str, is_first: bool, is_timed: bool, reading: Pass | None, start: float, _: Any) -> None:
        end, trace = time.perf_counter(), self.by_name[name]
        if is_timed:
            self.end_timing()
        trace.seconds += end - start
        if is_first:
            trace.first_start, trace.first_seconds = start, end - start
            usage = trace.usage_after_first = usage_of(name).get(name)
            if not usage or not usage["ops_outside"]:
                trace.next_timed_call = float("inf")
            if self._seconds_for_sources < _SHARE_FOR_SOURCES * (end - self._start):
                self.find_sources(name, usage)
                self._seconds_for_sources += time.perf_counter() - end
        if is_timed:
            self._add_op_times(trace, start)
        if trace.read_share and reading is not None:
            busy_since = max(start, trace.usage_after_first["clustered_at"])
            reading.note_read(start, end, trace.read_share * (end - busy_since))

    def _add_op_times(self, trace: Trace, start: float) -> None:
        (end, content), usage = self._ended_timings.pop(trace, (0, b"{}")), trace.usage_after_first
        if not usage or not usage["ops_outside"] or end <= max(start, usage["clustered_at"]):
            return
        seconds, times = end - max(start, usage["clustered_at"]), json.loads(content)
        self._timed_seconds += seconds
        if trace.calls == 2:  # The first call's time also has the making of its kernels, so a later call says more.
            trace.timed_seconds, trace.op_seconds = 0, collections.Counter()
        trace.timed_seconds += seconds
        trace.op_seconds.update({op["name"]: min(times.get(op["name"], 0), seconds) for op in usage["ops_outside"]})
        reads = sum(trace.op_seconds[op["name"]] for op in usage["ops_outside"] if READS.search(op["type"]))
        trace.read_share = min(reads / trace.timed_seconds, 1)


def _described(trace_type: Any) -> str:
    """The text of an object of the user's would run their code, so only shapes and Python's own values have one."""
    kind = type(trace_type).__name__
    if kind == "Literal" and type(trace_type.value) in (bool, int, float, str):
        return repr(trace_type.value)[:40]
    shapes = [str(spec.shape) for spec in trace_type.flatten()] if trace_type is not None else []
    return f"shape {', '.join(shapes[:4])}" if shapes else ""
