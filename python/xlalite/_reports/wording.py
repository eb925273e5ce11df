"""The phrases and groupings that the terminal and the page share."""

import collections
from collections.abc import Iterable

from xlalite._reports.findings import Blocker, Cluster, Findings, Kernel, Layer, Op, Phase

PART_OF_A_LOOP = "it is part of a loop or a branch that TensorFlow runs"
IN_THE_EXECUTOR = "Python and TensorFlow's executor"
IN_THE_RUNTIME = "xlalite's work between kernels"
HOW_TO_REPLACE_XLA = "With replace_xla=True, xlalite compiles what asks for jit_compile=True."
WHAT_EAGER_CALLS_GAIN = "Eager calls gain only inside Keras's own layers, losses, metrics and optimizers."
_ASKS_FOR_XLA = "jit_compile=True asked for XLA"
_MOST_BLOCKERS = 5
_LEAST_SHARE = 0.01  # Of a call, for a blocker to be shown.


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs" if seconds >= 1e-6 else "<1 µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int = 4) -> str:
    distinct = list(dict.fromkeys(names))
    first, rest = ", ".join(distinct[:most]), distinct[most:]
    return f"{first} and {len(rest)} more" if rest else first


def layer_and_class(layer: Layer | None) -> str:
    return f"{layer.name} ({layer.type})" if layer else ""


def origin(op: Op | Blocker) -> str:
    """Its line and its layer, as far as they are known, on a line each."""
    return "\n".join(filter(None, [str(op.source or ""), layer_and_class(op.layer)]))


def summary(report: Findings) -> list[str]:
    inside = sum(op.cluster is not None for op in report.ops)
    placed = f"{inside} of {counted(len(report.ops), 'op')} in {counted(len(report.clusters), 'cluster')}."
    taken = sum(op.reason == _ASKS_FOR_XLA for op in report.ops)
    parts = [
        (sum(cluster.seconds or 0 for cluster in report.clusters), "in clusters"),
        (sum(op.seconds or 0 for op in report.left), "in ops outside"),
        (report.other_seconds, f"in {IN_THE_EXECUTOR}"),
    ]
    return [
        f"The whole graph stays with TensorFlow: {report.refusal}." if report.refusal else placed,
        f"One call takes {duration(report.seconds)}, and {duration(report.plain_seconds)} in plain TensorFlow "
        f"({report.plain_seconds / report.seconds:.2f}x).",
        f"Of that, {', '.join(f'{duration(seconds)} is {where}' for seconds, where in parts if seconds)}.",
        *_breakdown("Setting up adds {} to the first call", report.setup_phases),
        *_breakdown("Compiling takes {} in the background", report.compile_phases),
        *([f"XLA took {counted(taken, 'function')}. {HOW_TO_REPLACE_XLA}"] if taken else []),
        *([f"These are its times as a graph. {WHAT_EAGER_CALLS_GAIN}"] if report.is_eager else []),
        *report.unhooked,
    ]


def _breakdown(sentence: str, phases: tuple[Phase, ...]) -> list[str]:
    total = duration(sum(phase.seconds for phase in phases))
    parts = ", ".join(f"{duration(phase.seconds)} to {phase.name}" for phase in phases)
    return [f"{sentence.format(total)}: {parts}."] if phases else []


def main_blockers(report: Findings) -> list[Blocker]:
    return [one for one in report.blockers[:_MOST_BLOCKERS] if one.seconds >= _LEAST_SHARE * report.seconds]


def blocker_reason(blocker: Blocker) -> str:
    return blocker.reason if blocker.cluster is None else f"a host call in cluster {blocker.cluster}: {blocker.reason}"


def parts_of(report: Findings, number: int) -> list[Kernel]:
    """Where a cluster's time goes, the costliest first."""
    cluster = report.clusters[number]
    host_calls = [one for one in report.blockers if one.cluster == number]
    parts = [
        *cluster.kernels,
        *(Kernel(f"host call of {one.type} {one.name}", one.seconds, (one.name,), one.source) for one in host_calls),
    ]
    rest = (cluster.seconds or 0) - sum(part.seconds for part in parts)
    where = "TensorFlow's run of it" if cluster.hand_backs else IN_THE_RUNTIME
    return sorted([*parts, Kernel(where, rest)] if rest > 0 else parts, key=lambda part: -part.seconds)


def kernel_line(kernel: Kernel) -> str:
    return f"{duration(kernel.seconds)}: {kernel.description}{f', at {kernel.source}' if kernel.source else ''}"


def costliest_clusters(report: Findings) -> list[tuple[int, Cluster]]:
    return sorted(enumerate(report.clusters), key=lambda entry: -(entry[1].seconds or 0))


def cluster_notes(cluster: Cluster) -> list[str]:
    if cluster.seconds is None:
        return ["It did not run."]
    return [f"TensorFlow ran it: {reason}." for reason in cluster.hand_backs]


def census(ops: Iterable[Op], most_types: int | None = None) -> str:
    counts = collections.Counter(op.type for op in ops).most_common()
    return listed((name if count == 1 else f"{count} {name}" for name, count in counts), most_types or len(counts))


def members(ops: Iterable[Op]) -> dict[int | None, list[Op]]:
    by_cluster = collections.defaultdict(list)
    for op in ops:
        by_cluster[op.cluster].append(op)
    return by_cluster
