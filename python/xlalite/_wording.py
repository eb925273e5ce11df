"""The phrases and groupings that the terminal and the page share."""

import collections
from collections.abc import Iterable

from xlalite._report import Cluster, Op, Report


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs" if seconds >= 1e-6 else "<1 µs"
    return f"{seconds * 1e3:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def summary(report: Report) -> list[str]:
    inside = sum(op.cluster is not None for op in report.ops)
    placed = f"{inside} of {counted(len(report.ops), 'op')} in {counted(len(report.clusters), 'cluster')}."
    return [
        f"The whole graph stays with TensorFlow: {report.refusal}." if report.refusal else placed,
        f"One call takes {duration(report.seconds)}, and {duration(report.plain_seconds)} in plain TensorFlow "
        f"({report.plain_seconds / report.seconds:.2f}x).",
    ]


def costliest_clusters(report: Report) -> list[tuple[int, Cluster]]:
    return sorted(enumerate(report.clusters), key=lambda entry: -(entry[1].seconds or 0))


def cluster_notes(cluster: Cluster) -> list[str]:
    if cluster.seconds is None:
        return ["It did not run."]
    return [f"TensorFlow ran it: {reason}." for reason in cluster.hand_backs]


def census(ops: Iterable[Op]) -> str:
    counts = collections.Counter(op.type for op in ops).most_common()
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts)


def members(ops: Iterable[Op]) -> dict[int | None, list[Op]]:
    by_cluster = collections.defaultdict(list)
    for op in ops:
        by_cluster[op.cluster].append(op)
    return by_cluster
