"""Runs a function with and without xlalite, and puts a report together."""

import statistics
from collections.abc import Callable
from typing import Any

from xlalite import _wording
from xlalite._report import Cluster, Cut, Kernel, Op, Report
from xlalite._trial import COMPILED, PLAIN, Subject, Trial

_MOST_RUNS = 15
_ENOUGH_SECONDS = 0.5
_PROFILED_RUNS = 3


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what xlalite makes of ``fn(*args, **kwargs)``, under the flags of the latest enable().

    It calls the function several times, and leaves its variables as it found them.
    """
    subject = Subject(fn, args, kwargs)
    with subject.trial(PLAIN) as plain:
        plain_seconds, plain_times = _measure(plain)
    with subject.trial(COMPILED) as compiled:
        seconds, times = _measure(compiled)
        record = compiled.record()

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
            seconds=(times if node["cluster"] is None else plain_times).get(node["name"]),
            source=subject.sources.of(names[i]),
        )
        for i, node in enumerate(nodes)
        if node["is_counted"]
    )
    members = _wording.members(ops)
    calls = len(compiled.seconds) + (_PROFILED_RUNS if times else 0)
    records = record["clusters"]
    clusters = (_cluster(records[cluster], members[number], calls) for cluster, number in numbers.items())
    cuts = (Cut(names[producer], names[consumer], reason) for producer, consumer, reason in record["unjoined"])
    return Report(subject.name, seconds, plain_seconds, tuple(clusters), ops, tuple(cuts), record["refusal"])


def _measure(trial: Trial) -> tuple[float, dict[str, float]]:
    """The time of a call, and of each op in it. The first call, which builds the graph, does not count."""
    while len(trial.seconds) < 3 or (len(trial.seconds) < _MOST_RUNS and sum(trial.seconds[1:]) < _ENOUGH_SECONDS):
        trial.run()
    runs = [trial.seconds_by_op() for _ in range(_PROFILED_RUNS)]
    by_op = {op: statistics.median(run.get(op, 0) for run in runs) for op in runs[0]}
    return statistics.median(trial.seconds[1:]), by_op


def _shown_inputs(nodes: list[Any]) -> list[list[int]]:
    """For each node, the ops that it reads from, through any Identity between them."""
    shown: list[list[int]] = []
    for i, node in enumerate(nodes):
        found = [[source] if nodes[source]["is_counted"] else shown[source] for source in node["inputs"] if source < i]
        shown.append(list(dict.fromkeys(source for sources in found for source in sources)))
    return shown


def _cluster(entry: tuple[str, Any], ops: list[Op], calls: int) -> Cluster:
    name, record = entry
    programs = [program for program in record["programs"] if program["runs"] > 0]
    totals = [statistics.median(program["seconds"]) * program["runs"] for program in programs]
    if record["seconds_in_tensorflow"]:
        totals.append(statistics.median(record["seconds_in_tensorflow"]) * sum(record["hand_backs"].values()))
    kernels = (
        Kernel(description, statistics.median(run[k] for run in program["kernel_seconds"]) * program["runs"] / calls)
        for program in programs
        for k, description in enumerate(program["kernels"])
    )
    plain = [op.seconds for op in ops if op.seconds is not None]
    return Cluster(
        name=name,
        ops=tuple(op.name for op in ops),
        kernels=tuple(kernels),
        seconds=sum(totals) / calls if totals else None,
        plain_seconds=sum(plain) if plain else None,
        compile_seconds=sum(program["compile_seconds"] for program in record["programs"]),
        hand_backs=tuple(record["hand_backs"]),
    )
