"""Splits the time of each function's calls, from what its traces and the plug-in have counted."""

import collections
import dataclasses
from typing import Any

from xlalite._reports.script.findings import Blocker, FunctionTimes
from xlalite._reports.script.traces import READS, Function, Trace, Traces, usage_of

_CLUSTER_RUNS = ("runs_with_code", "runs_before_code", "runs_handed_back")
_LEAST_SHARE = 0.01  # Of its function's time, for a blocker to be listed. It then needs its line.
_MOST_BLOCKERS = 8


@dataclasses.dataclass
class Totals:
    """Those of all traces of a function."""

    function: Function
    calls: int = 0
    direct_calls: int = 0
    first_calls: float = 0
    input: float = 0
    compiled: float = 0
    tensorflow: float = 0
    cache_gain: float = 0  # What a disk cache would spare.
    # The seconds of each op that is not compiled, by the first four fields of a Blocker.
    ops: dict[tuple[str, str, str, bool], float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(float)
    )

    def times(self) -> FunctionTimes:
        function = self.function
        least = _LEAST_SHARE * (self.input + self.compiled + self.tensorflow)
        blockers = tuple(
            Blocker(*op, seconds, function.sources.get(op[0]))
            for op, seconds in sorted(self.ops.items(), key=lambda entry: -entry[1])[:_MOST_BLOCKERS]
            if seconds > least
        )
        return FunctionTimes(
            name=function.name,
            source=function.place.source() if function.place else None,
            calls=self.calls,
            direct_calls=self.direct_calls,
            traces=function.trace_count,
            tracing_seconds=function.tracing_seconds,
            first_call_seconds=self.first_calls,
            input_seconds=self.input,
            compiled_seconds=self.compiled,
            tensorflow_seconds=self.tensorflow,
            blockers=blockers,
        )


def totals_of(traces: Traces, least_seconds: float) -> list[Totals]:
    """Ops that have taken `least_seconds` get their lines, if those are not yet known."""
    usages = usage_of()
    for name, usage in usages.items():
        if usage["direct_calls"]["count"]:
            traces.trace_named(name)
    by_function: dict[Function, Totals] = {}
    for name, trace in list(traces.by_name.items()):
        totals = by_function.setdefault(trace.function, Totals(trace.function))
        _add(totals, trace, usages.get(name))
        if any(seconds >= least_seconds for seconds in totals.ops.values()):
            traces.find_sources(name, usages.get(name))
    return list(by_function.values())


def _seconds(usage: Any, *tallies: str) -> float:
    return sum(usage[tally]["seconds"] for tally in tallies) if usage else 0


def _count(usage: Any, tally: str) -> int:
    return usage[tally]["count"] if usage else 0


def _add(totals: Totals, trace: Trace, usage: Any) -> None:
    direct_calls = _count(usage, "direct_calls")
    if not trace.calls and not direct_calls:  # A graph has called it, and its time is that graph's.
        return
    building = _seconds_to_build(trace, usage)
    running = trace.seconds - building + _seconds(usage, "direct_calls")
    host_calls = usage["host_calls"] if usage else []
    in_tensorflow = _seconds(usage, "steps_in_tensorflow") + sum(_seconds(call, "runs") for call in host_calls)
    reading = trace.read_share * running
    # Clusters and ops may run side by side, and then add up to more than the call.
    compiled = min(max(_seconds(usage, "runs_with_code") - in_tensorflow, 0), running - reading)
    totals.calls += trace.calls + direct_calls
    totals.direct_calls += direct_calls
    totals.first_calls += building + _seconds(usage, "warm_starts")
    totals.input += reading
    totals.compiled += compiled
    totals.tensorflow += running - reading - compiled
    if trace.function.is_trial:
        return
    for call in host_calls:
        totals.ops[call["name"], call["type"], call["reason"], True] += _seconds(call, "runs")
    for op in usage["ops_outside"] if trace.timed_seconds else []:
        share = trace.op_seconds[op["name"]] / trace.timed_seconds
        totals.ops[op["name"], op["type"], op["reason"], False] += share * running
    if runs := _count(usage, "runs_with_code"):
        with_code = _seconds(usage, "runs_with_code") / runs * _count(usage, "runs_before_code")
        totals.cache_gain += max(_seconds(usage, "runs_before_code") - with_code, 0)
    if direct_calls and not _count(usage, "warm_starts"):
        totals.cache_gain += building


def _seconds_to_build(trace: Trace, usage: Any) -> float:
    """What the first call took outside its clusters, beyond what later calls take there."""
    if _count(usage, "warm_starts") or not trace.calls:
        return 0
    first = max(trace.first_seconds - _seconds(trace.usage_after_first, *_CLUSTER_RUNS), 0)
    if _count(usage, "direct_calls"):
        return first
    until_clustered = min((trace.usage_after_first or {}).get("clustered_at", 0) - trace.first_start, first)
    reads = usage and any(READS.search(op["type"]) for op in usage["ops_outside"])
    if trace.calls > 1 and not reads:  # A first read may wait for much longer than later ones.
        later = max(trace.seconds - _seconds(usage, *_CLUSTER_RUNS) - first, 0) / (trace.calls - 1)
        return max(first - later, until_clustered, 0)
    has_other_work = until_clustered > 0 and usage["ops_outside"] and not trace.function.asks_for_xla
    return until_clustered if has_other_work else first
