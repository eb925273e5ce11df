"""The rows of the charts of time by layer, which the terminal and the page share. Each chart adds up to the call."""

import collections
import dataclasses
from collections.abc import Callable, Iterable

from xlalite._reports.findings import EXECUTOR, FORWARD, GRADIENT, OPTIMIZER, RUNTIME, Findings, LayerTime
from xlalite._reports.sources import Source
from xlalite._reports.wording import IN_THE_EXECUTOR, IN_THE_RUNTIME, counted, duration, layer_and_class

WHAT_IS_SHARED = (
    "A time with ~ holds an estimated share of kernels that work for several layers. "
    'A layer that is "fused" runs within the time of others.'
)
_PARTS = {
    FORWARD: "the forward pass",
    GRADIENT: "the gradients",
    OPTIMIZER: "the optimizer",
    RUNTIME: IN_THE_RUNTIME,
    EXECUTOR: IN_THE_EXECUTOR,
}
_FEW_LAYERS = 12  # Up to this many rows can be read without totals by class.
_LEAST_MARKED_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Bar:
    label: str
    times: list[LayerTime]
    source: Source | None = None
    is_rest: bool = False  # It stands for all rows that are not shown.

    @property
    def seconds(self) -> float:
        return sum(time.seconds for time in self.times)

    @property
    def shared_seconds(self) -> float:
        return sum(time.shared_seconds for time in self.times)

    @property
    def plain_seconds(self) -> float | None:
        return sum(time.plain_seconds or 0 for time in self.times) or None

    @property
    def time(self) -> str:
        """A layer with no time at all has been absorbed by the kernels of others."""
        if not self.seconds and all(time.layer for time in self.times):
            return "fused"
        return f"{'~' if self.shared_seconds > _LEAST_MARKED_SHARE * self.seconds else ''}{duration(self.seconds)}"


def charts(report: Findings) -> dict[str, list[Bar]]:
    """By their titles, the coarsest first."""
    by_layer = [
        Bar(_label(time, layer_and_class(time.layer)), [time], time.layer.source if time.layer else None)
        for time in report.layers
    ]
    by_class = [
        Bar(_label(times[0], _class_and_count(times)), times)
        for times in _groups(report.layers, lambda time: (time.layer and time.layer.type, time.part))
    ]
    by_part = [Bar(_PARTS[times[0].part], times) for times in _groups(report.layers, lambda time: time.part)]
    is_training = any(time.part in (GRADIENT, OPTIMIZER) for time in report.layers)
    has_many = len(by_layer) > max(_FEW_LAYERS, 2 * len(by_class))
    found = {
        "Time by part of the training step": by_part if is_training else [],
        "Time by class of layer": by_class if has_many else [],
        "Time by layer": by_layer,
    }
    return {title: rows for title, rows in found.items() if rows}


def first(rows: list[Bar], count: int) -> list[Bar]:
    """One more row has the total of the others."""
    if len(rows) <= count + 1:
        return rows
    rest = [time for row in rows[count:] for time in row.times]
    return [*rows[:count], Bar(f"{len(rows) - count} more, which a saved report lists", rest, is_rest=True)]


def longest(rows: list[Bar]) -> float:
    return max(max(row.seconds, row.plain_seconds or 0) for row in rows if not row.is_rest)


def _groups(times: Iterable[LayerTime], key: Callable[[LayerTime], object]) -> list[list[LayerTime]]:
    groups = collections.defaultdict(list)
    for time in times:
        groups[key(time)].append(time)
    return sorted(groups.values(), key=lambda group: -sum(time.seconds for time in group))


def _class_and_count(times: list[LayerTime]) -> str:
    layer = times[0].layer
    return "" if layer is None else layer.type if len(times) == 1 else f"{layer.type} ({counted(len(times), 'layer')})"


def _label(time: LayerTime, name: str) -> str:
    if time.part in (RUNTIME, EXECUTOR):
        return _PARTS[time.part]
    if time.part == GRADIENT:
        return f"gradient of {name}" if name else "gradients outside every layer, and their sums"
    return name or "ops outside every layer"
