"""Adds up the parts of a call by Keras layer."""

import collections
from collections.abc import Iterable, Sequence

from xlalite._reports.findings import EXECUTOR, FORWARD, RUNTIME, Blocker, Cluster, Layer, LayerTime
from xlalite._reports.layers import Layers
from xlalite._reports.measurement import Measurement

Account = tuple[Layer | None, str]  # With the part.
Totals = collections.defaultdict[Account, float]


def layer_times(
    layers: Layers, seconds: float, clusters: Sequence[Cluster], blockers: Sequence[Blocker], plain: Measurement
) -> tuple[LayerTime, ...]:
    """`blockers` has all ops outside the clusters, and all host calls.

    A kernel that works for several layers has one time. It is shared out as its ops' times in plain TensorFlow are.
    """
    totals, shared, plain_totals = Totals(float), Totals(float), Totals(float)

    def account_of(op: str) -> Account:
        return layers.of(op), layers.part_of(op)

    def share_out(time: float, ops: Iterable[str]) -> None:
        weights = Totals(float)
        for op in ops:
            weights[account_of(op)] += plain.weight_of(op) + 1e-12  # Ops that have no times get equal shares.
        weights = weights or Totals(float, {(None, FORWARD): 1})
        whole = sum(weights.values())
        for account, weight in weights.items():
            totals[account] += time * weight / whole
            shared[account] += time * weight / whole if len(weights) > 1 else 0

    in_host_calls: dict[int | None, float] = collections.defaultdict(float)
    for blocker in blockers:
        share_out(blocker.seconds, [blocker.name])
        in_host_calls[blocker.cluster] += blocker.seconds
    for number, cluster in enumerate(clusters):
        for kernel in cluster.kernels:
            share_out(kernel.seconds, kernel.ops)
        measured = in_host_calls[number] + sum(kernel.seconds for kernel in cluster.kernels)
        rest = max((cluster.seconds or 0) - measured, 0)
        if cluster.hand_backs:
            share_out(rest, cluster.ops)
        else:
            totals[None, RUNTIME] += rest
    for op, time in plain.op_seconds.items():
        plain_totals[account_of(op)] += time
    if not any(layer for layer, _ in [*totals, *plain_totals]):
        return ()

    totals[None, EXECUTOR] = max(seconds - sum(totals.values()), 0)
    plain_totals[None, EXECUTOR] = max(plain.seconds - sum(plain_totals.values()), 0)
    times = (
        LayerTime(*account, totals[account], shared[account], plain_totals[account] if plain.op_seconds else None)
        for account in dict.fromkeys([*totals, *plain_totals])
    )
    return tuple(sorted(times, key=lambda time: (-time.seconds, -(time.plain_seconds or 0))))
