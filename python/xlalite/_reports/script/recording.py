"""Watches a script while it runs, and puts its findings together at the end."""

import collections
import os
import time

from xlalite._core import plugin
from xlalite._hooks import observing
from xlalite._reports.script import advice, functions, loops
from xlalite._reports.script.eager_ops import EagerOps
from xlalite._reports.script.findings import Line, Part, ScriptFindings
from xlalite._reports.script.pipelines import Pipelines
from xlalite._reports.script.sampler import Sampler
from xlalite._reports.script.stacks import Activity, Place, Stacks
from xlalite._reports.script.traces import Traces

_LEAST_SHARE = 0.01  # Of the script's time, for a function or a line to be listed.
_PARTS = {
    Activity.IMPORT: Part.IMPORTS,
    Activity.TRACING: Part.TRACING,
    Activity.INPUT: Part.INPUT,
    Activity.EAGER: Part.EAGER,
    Activity.PYTHON: Part.PYTHON,
}


class Recording:
    """It begins when it is made, on the thread that will run the script."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._stacks = Stacks(script)
        self._sampler = Sampler(self._stacks)
        self._pipelines: Pipelines | None = None
        self._traces: Traces | None = None
        os.register_at_fork(after_in_child=self._stay_out_of_child)
        self._start = time.perf_counter()
        self._sampler.start()

    def watch_tensorflow(self) -> None:
        self._pipelines = Pipelines(self._stacks)
        self._traces = Traces(self._stacks, self._pipelines, self._start)
        self._sampler.eager_ops = EagerOps()
        self._sampler.at_each_look = self._traces.end_long_timing

    def _stay_out_of_child(self) -> None:
        self._sampler.leave_no_trace()
        if self._traces is not None:
            self._traces.is_on = False

    def finish(self) -> ScriptFindings:
        self._sampler.stop()
        seconds = time.perf_counter() - self._start - self._sampler.seconds_of_command
        least, samples = _LEAST_SHARE * seconds, dict(self._sampler.samples)
        totals, stacks = [], set(samples)
        if self._traces is not None:
            self._traces.is_on = False
            totals = functions.totals_of(self._traces, least)
            stacks |= self._traces.stacks_of_traces
        finder = loops.Loaders(stacks, {one.function.name for one in totals if one.calls and one.function.is_users})
        loaders = {stack: loader for stack in samples if (loader := finder.loader_of(stack))}

        parts = dict.fromkeys(Part, 0.0)
        by_line: dict[tuple[Place, Part], float] = collections.defaultdict(float)
        in_calls = 0.0
        for stack, spent in samples.items():
            if stack.activity is Activity.CALL:
                in_calls += spent.seconds
                continue
            part = Part.INPUT if stack in loaders else _PARTS[stack.activity]
            parts[part] += spent.seconds
            if stack.places and part is not Part.TRACING:
                by_line[stack.places[-1], part] += spent.seconds
        for part, taken in _split_calls(in_calls, totals).items():
            parts[part] += taken

        evidence = advice.Evidence(
            seconds=seconds,
            samples=samples,
            called_by_graphs=self._sampler.called_by_graphs,
            loaders=loaders,
            functions=[one for one in totals if not one.function.is_trial],
            pipelines=list(self._pipelines.by_lines.values()) if self._pipelines else [],
            has_disk_cache=bool(totals and plugin.library().xlalite_flag_value(b"tf_xla_persistent_cache_directory")),
        )
        times = (one.times() for one in totals if one.calls or one.function.is_users)
        lines = (Line(place.source(), part.key, taken) for (place, part), taken in by_line.items())
        return ScriptFindings(
            script=self._script,
            seconds=seconds,
            parts={part.key: taken for part, taken in parts.items()},
            functions=tuple(sorted((one for one in times if one.seconds >= least), key=lambda one: -one.seconds)),
            lines=tuple(sorted((line for line in lines if line.seconds >= least), key=lambda line: -line.seconds)),
            advice=advice.best_advice(evidence),
            notes=tuple(f"The report could not watch {name}: {why}." for name, why in observing.failures.items()),
        )


def _split_calls(sampled: float, totals: list[functions.Totals]) -> dict[Part, float]:
    """The calls' own clocks split the sampled time. If threads made calls side by side, those add up to more."""
    clocked = {
        Part.FIRST_CALLS: sum(one.first_calls for one in totals),
        Part.INPUT: sum(one.input for one in totals),
        Part.COMPILED: sum(one.compiled for one in totals),
        Part.KERNELS: sum(one.tensorflow for one in totals),
    }
    whole = sum(clocked.values())
    scale = sampled / whole if whole > sampled else 1
    return {part: scale * seconds for part, seconds in clocked.items()} | {Part.PYTHON: max(sampled - whole, 0)}
