"""Times a call and its parts, so that the parts add up to the call."""

import collections
import dataclasses
import functools
import itertools
import statistics
from collections.abc import Iterable
from typing import Any

from xlalite._reports.sources import without_bodies
from xlalite._reports.trial import Subject, Trial

_LEAST_RUNS, _MOST_RUNS = 4, 15
_ENOUGH_SECONDS = 0.5
_LEAST_PROFILES, _MOST_PROFILES = 3, 9

# One part of a call: its kind, and what tells it from the others of that kind.
Part = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    op_seconds: dict[str, float]  # Of the ops that TensorFlow runs. Empty while its profiler is in use.
    record: Any  # The times of its clusters are those of one call.

    def seconds_of(self, op: str, has_body: bool) -> float | None:
        """TensorFlow takes a loop or a branch apart, and names the parts after it."""
        if not has_body or not self.op_seconds:
            return self.op_seconds.get(op)
        return sum(seconds for name, seconds in self.op_seconds.items() if f"{name}/".startswith(f"{op}/"))

    def seconds_of_calls(self, ops: Iterable[str]) -> list[float]:
        """Of the calls around these ops that TensorFlow has run whole, and whose ops thus have no times."""
        around = {path for op in ops for path in _paths_to(op)[:-1] if "PartitionedCall" in path.rpartition("/")[2]}
        return [self.op_seconds[call] for call in around if call in self.op_seconds]

    def weight_of(self, op: str) -> float:
        """The time of an op that a kernel names, which may be in a loop, or be a whole loop."""
        return self._weights.get(without_bodies(op), 0)

    @functools.cached_property
    def _weights(self) -> dict[str, float]:
        weights: dict[str, float] = collections.defaultdict(float)
        for name, seconds in self.op_seconds.items():
            for path in _paths_to(without_bodies(name)):
                weights[path] += seconds
        return weights


def measure(trial: Trial) -> Measurement:
    """The call's time is the median one without the profiler, which slows small ops down.

    Further calls under the profiler are cut into parts that cover them. Each part gets its median, and one factor
    scales all of them so that they add up to the call. That also holds where ops have run side by side.
    """
    runs = trial.seconds  # The first call builds the graph.
    while len(runs) < _LEAST_RUNS or (len(runs) < _MOST_RUNS and sum(runs[1:]) < _ENOUGH_SECONDS):
        trial.run()
    seconds = statistics.median_low(runs[1:])

    profiles: list[dict[Part, float]] = []
    record = trial.record()
    while len(profiles) < _LEAST_PROFILES or len(profiles) < min(_MOST_PROFILES, _ENOUGH_SECONDS / seconds):
        before = _totals_in_clusters(record)
        profiled_seconds, events = trial.run_profiled()
        record = trial.record()
        parts = {part: total - before.get(part, 0) for part, total in _totals_in_clusters(record).items()}
        parts |= {("op", name): time for name, time in _ops_among(events, record["nodes"]).items()}
        parts["executor",] = profiled_seconds - sum(parts.values())
        profiles.append(parts)
    medians = {part: max(statistics.median(one.get(part, 0) for one in profiles), 0) for part in profiles[-1]}
    scale = seconds / sum(medians.values())
    parts = {part: scale * median for part, median in medians.items()}
    _write_times(record, parts)
    ops = {Subject.short_name(part[1]): time for part, time in parts.items() if part[0] == "op"}
    return Measurement(seconds, ops, record)


def _paths_to(op: str) -> list[str]:
    return list(itertools.accumulate(op.split("/"), "{}/{}".format))


def _ops_among(events: dict[str, float], nodes: list[Any]) -> dict[str, float]:
    """The profiler also times the executor, the clusters and their host calls."""
    outside = [node for node in nodes if node["cluster"] is None and node["is_counted"]]
    names, loops = {node["name"] for node in outside}, {node["name"] for node in outside if node["body"]}
    return {name: time for name, time in events.items() if name in names or not loops.isdisjoint(_paths_to(name))}


def _totals_in_clusters(record: Any) -> dict[Part, float]:
    """Over all calls so far."""
    totals: dict[Part, float] = {}
    for name, cluster in record["clusters"]:
        own: dict[Part, float] = {("host call", name, call["name"]): call["seconds"] for call in cluster["host_calls"]}
        for number, program in enumerate(cluster["programs"]):
            own |= {("kernel", name, number, place): time for place, time in enumerate(program["kernel_seconds"])}
        totals |= {**own, ("runtime", name): cluster["seconds"] - sum(own.values())}
    return totals


def _write_times(record: Any, parts: dict[Part, float]) -> None:
    for name, cluster in record["clusters"]:
        cluster["seconds"] = parts["runtime", name]
        for call in cluster["host_calls"]:
            call["seconds"] = parts["host call", name, call["name"]]
            cluster["seconds"] += call["seconds"]
        for number, program in enumerate(cluster["programs"]):
            places = range(len(program["kernel_seconds"]))
            program["kernel_seconds"] = [parts["kernel", name, number, place] for place in places]
            cluster["seconds"] += sum(program["kernel_seconds"])
