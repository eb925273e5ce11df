"""Runs a function with and without xlalite, and puts a report together."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from xlalite._reports import wording
from xlalite._reports.findings import Blocker, Cluster, Cut, Kernel, Op, Phase
from xlalite._reports.layer_times import layer_times
from xlalite._reports.layers import Layers
from xlalite._reports.measurement import Measurement, measure
from xlalite._reports.report import Report
from xlalite._reports.trial import COMPILED, PLAIN, Subject

_CODE_OF_LOOPS = "all iterations"  # As src/compiler/backend.cc describes it.


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Reports what xlalite makes of ``fn(*args, **kwargs)``, under the flags of the latest enable().

    It calls the function several times, and leaves its variables as it found them.
    """
    subject = Subject(fn, args, kwargs)
    from xlalite._hooks.keras.known_code import unknown

    with subject.trial(PLAIN) as trial:
        plain = measure(trial)
    with subject.trial(COMPILED) as trial:
        compiled = measure(trial)

    record = compiled.record
    nodes = record["nodes"]
    names = [subject.short_name(node["name"]) for node in nodes]
    layers = Layers(subject, [*names, *plain.op_seconds, *_ops_in_clusters(record)])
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
            seconds=(compiled if node["cluster"] is None else plain).seconds_of(names[i], bool(node["body"])),
            source=layers.source_of(names[i]),
            body=tuple(node["body"]),
            layer=layers.of(names[i]),
            part=layers.part_of(names[i]),
        )
        for i, node in enumerate(nodes)
        if node["is_counted"]
    )
    members = wording.members(ops)
    records = record["clusters"]
    clusters = tuple(_cluster(records[cluster], members[number], layers, plain) for cluster, number in numbers.items())
    cuts = (Cut(names[producer], names[consumer], reason) for producer, consumer, reason in record["unjoined"])
    blockers = [
        Blocker(op.name, op.type, op.reason, op.seconds or 0, op.source, None, op.layer) for op in members[None]
    ]
    for cluster, number in numbers.items():
        for call in records[cluster][1]["host_calls"]:
            name = subject.short_name(call["name"])
            source, layer = layers.source_of(name), layers.of(name)
            blockers.append(Blocker(name, call["type"], call["reason"], call["seconds"], source, number, layer))
    return Report(
        subject.name,
        compiled.seconds,
        plain.seconds,
        clusters,
        ops,
        tuple(cuts),
        record["refusal"],
        tuple(_costliest(blockers)),
        subject.is_eager,
        _added_up([record["setup_phases"], *(cluster["setup_phases"] for _, cluster in records)]),
        _added_up([cluster["compile_phases"] for _, cluster in records]),
        tuple(f"xlalite stays out of {hook}, since it does not know {code}." for hook, code in unknown.items()),
        layer_times(layers, compiled.seconds, clusters, blockers, plain),
    )


def _ops_in_clusters(record: Any) -> Iterator[str]:
    """Those of kernels and host calls, which may be inside loops and branches."""
    for _, cluster in record["clusters"]:
        yield from (Subject.short_name(call["name"]) for call in cluster["host_calls"])
        for program in cluster["programs"]:
            yield from itertools.chain(*map(_ops_of, program["kernels"]))


def _ops_of(kernel: str) -> tuple[str, ...]:
    """In a record they follow the kernel's description, one to a line."""
    return tuple(dict.fromkeys(map(Subject.short_name, kernel.splitlines()[1:])))


def _added_up(parts: list[Any]) -> tuple[Phase, ...]:
    totals: dict[str, float] = {}
    for name, seconds in itertools.chain(*parts):
        totals[name] = totals.get(name, 0) + seconds
    return tuple(Phase(name, seconds) for name, seconds in totals.items())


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


def _kernel(entry: str, seconds: float, layers: Layers, plain: Measurement) -> Kernel:
    """The compiler names a kernel after its ops, and this after their layers."""
    description, ops = entry.splitlines()[0], tuple(sorted(_ops_of(entry), key=plain.weight_of, reverse=True))
    if not ops:
        return Kernel(description, seconds)
    work = description.split(": ", 1)[-1]
    return Kernel(f"{wording.listed(map(layers.label_of, ops))}: {work}", seconds, ops, layers.source_of(ops[0]))


def _cluster(named: tuple[str, Any], ops: list[Op], layers: Layers, plain: Measurement) -> Cluster:
    name, record = named
    # A program with host calls also has the code that loops need. Without a loop, that is only part of the runtime.
    has_loops = any(op.body for op in ops)
    kernels = [
        _kernel(entry, seconds, layers, plain)
        for program in record["programs"]
        for entry, seconds in zip(program["kernels"], program["kernel_seconds"], strict=False)
        if entry and seconds > 0 and (has_loops or not entry.startswith(_CODE_OF_LOOPS))
    ]
    times = [op.seconds for op in ops if op.seconds is not None] + plain.seconds_of_calls(op.name for op in ops)
    return Cluster(
        name=name,
        ops=tuple(op.name for op in ops),
        kernels=tuple(kernels),
        seconds=record["seconds"] or None,
        plain_seconds=sum(times) if times else None,
        compile_seconds=sum(program["compile_seconds"] for program in record["programs"]),
        hand_backs=tuple(record["hand_backs"]),
    )
