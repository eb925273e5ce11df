"""Runs a function with and without xlalite, and puts a report together."""

import itertools
import statistics
from collections.abc import Callable
from typing import Any

from xlalite._reports import wording
from xlalite._reports.findings import Blocker, Cluster, Cut, Kernel, Op, Phase
from xlalite._reports.report import Report
from xlalite._reports.trial import COMPILED, PLAIN, Subject, Trial

_MOST_RUNS = 15
_ENOUGH_SECONDS = 0.5
_PROFILED_RUNS = 3


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what xlalite makes of ``fn(*args, **kwargs)``, under the flags of the latest enable().

    It calls the function several times, and leaves its variables as it found them.
    """
    subject = Subject(fn, args, kwargs)
    from xlalite._hooks.keras.known_code import unknown

    with subject.trial(PLAIN) as plain:
        plain_seconds, plain_times, _ = _measure(plain)
    with subject.trial(COMPILED) as compiled:
        seconds, times, record = _measure(compiled)

    nodes = record["nodes"]
    names = [subject.short_name(node["name"]) for node in nodes]
    shown = _shown_inputs(nodes)
    # Clusters are numbered in the order in which they end, so that neighbours get different colours.
    ends = {node["cluster"]: i for i, node in enumerate(nodes) if node["cluster"] is not None}
    numbers = {cluster: number for number, cluster in enumerate(sorted(ends, key=ends.__getitem__))}
    ops = tuple(
        Op(
            name=names[i],
            type=node["type"],
            inputs=tuple(names[source] for source in shown[i]),
            cluster=numbers.get(node["cluster"]),
            reason=node["reason"],
            seconds=times.get(node["name"]) if node["cluster"] is None else _plain_seconds(node, plain_times),
            source=subject.sources.of(names[i]),
            body=tuple(node["body"]),
        )
        for i, node in enumerate(nodes)
        if node["is_counted"]
    )
    members = wording.members(ops)
    records = record["clusters"]
    clusters = (_cluster(records[cluster], members[number]) for cluster, number in numbers.items())
    cuts = (Cut(names[producer], names[consumer], reason) for producer, consumer, reason in record["unjoined"])
    blockers = [Blocker(op.name, op.type, op.reason, op.seconds or 0, op.source, None) for op in members[None]]
    for cluster, number in numbers.items():
        for call in records[cluster][1]["host_calls"]:
            name = subject.short_name(call["name"])
            blockers.append(
                Blocker(name, call["type"], call["reason"], call["seconds"], subject.sources.of(name), number)
            )
    return Report(
        subject.name,
        seconds,
        plain_seconds,
        tuple(clusters),
        ops,
        tuple(cuts),
        record["refusal"],
        tuple(_costliest(blockers)),
        subject.is_eager,
        _added_up([record["setup_phases"], *(cluster["setup_phases"] for _, cluster in records)]),
        _added_up([cluster["compile_phases"] for _, cluster in records]),
        tuple(f"xlalite stays out of {hook}, since it does not know {code}." for hook, code in unknown.items()),
    )


def _added_up(parts: list[Any]) -> tuple[Phase, ...]:
    totals: dict[str, float] = {}
    for name, seconds in itertools.chain(*parts):
        totals[name] = totals.get(name, 0) + seconds
    return tuple(Phase(name, seconds) for name, seconds in totals.items())


def _measure(trial: Trial) -> tuple[float, dict[str, float], Any]:
    """The time of the median call, that of each op in it, and its record. The first call builds the graph."""
    records = []
    while len(trial.seconds) < 4 or (len(trial.seconds) < _MOST_RUNS and sum(trial.seconds[1:]) < _ENOUGH_SECONDS):
        trial.run()
        records.append(trial.record())
    seconds = statistics.median_low(trial.seconds[1:])
    median = trial.seconds.index(seconds, 1)
    for (_, totals), (_, before) in zip(records[median]["clusters"], records[median - 1]["clusters"], strict=True):
        _subtract(totals, before)
    runs = [trial.seconds_by_op() for _ in range(_PROFILED_RUNS)]
    return seconds, {op: statistics.median(run.get(op, 0) for run in runs) for op in runs[0]}, records[median]


def _subtract(totals: Any, before: Any) -> None:
    """Leaves the times of the last call."""
    for key in ("seconds", "seconds_in_tensorflow"):
        totals[key] -= before[key]
    for program, earlier in zip(totals["programs"], before["programs"], strict=False):
        pairs = itertools.zip_longest(program["kernel_seconds"], earlier["kernel_seconds"], fillvalue=0)
        program["kernel_seconds"] = [now - then for now, then in pairs]
        program["runs"] -= earlier["runs"]
    earlier_calls = {call["name"]: call["seconds"] for call in before["host_calls"]}
    for call in totals["host_calls"]:
        call["seconds"] -= earlier_calls.get(call["name"], 0)


def _plain_seconds(node: Any, times: dict[str, float]) -> float | None:
    """TensorFlow takes a loop or a branch apart, and names the parts after it."""
    if not node["body"] or not times:
        return times.get(node["name"])
    return sum(seconds for name, seconds in times.items() if f"{name}/".startswith(f"{node['name']}/"))


def _costliest(blockers: list[Blocker]) -> list[Blocker]:
    """The ops that only keep a loop running are no cause, and nothing can be done about them."""
    causes = (blocker for blocker in blockers if blocker.reason != wording.PART_OF_A_LOOP)
    return sorted(causes, key=lambda blocker: -blocker.seconds)


def _shown_inputs(nodes: list[Any]) -> list[list[int]]:
    """For each node, the ops that it reads from, through any Identity between them."""
    shown: list[list[int]] = []
    for i, node in enumerate(nodes):
        found = [[source] if nodes[source]["is_counted"] else shown[source] for source in node["inputs"] if source < i]
        shown.append(list(dict.fromkeys(source for sources in found for source in sources)))
    return shown


def _cluster(entry: tuple[str, Any], ops: list[Op]) -> Cluster:
    name, record = entry
    kernels = [
        Kernel(description, seconds)
        for program in record["programs"]
        if program["runs"] > 0
        for description, seconds in zip(program["kernels"], program["kernel_seconds"], strict=True)
        if description
    ]
    plain = [op.seconds for op in ops if op.seconds is not None]
    return Cluster(
        name=name,
        ops=tuple(op.name for op in ops),
        kernels=tuple(kernels),
        seconds=record["seconds"] or None,
        plain_seconds=sum(plain) if plain else None,
        compile_seconds=sum(program["compile_seconds"] for program in record["programs"]),
        hand_backs=tuple(record["hand_backs"]),
    )
