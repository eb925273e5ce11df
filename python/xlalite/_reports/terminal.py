"""A report as tables for a terminal."""

import collections
import io
import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from xlalite._reports import bars, wording
from xlalite._reports.findings import Findings
from xlalite._reports.wording import counted, duration

_MOST_ROWS = 12
_BAR_WIDTH = 20


def plain(content: str, style: str = "") -> Text:
    """The user's text stays text: no markup, and no control character."""
    return Text("".join(c if c.isprintable() or c == "\n" else "?" for c in content), style)


def table(title: str, headers: Iterable[str], rows: Iterable[Iterable[str]], numbers: Iterable[int] = ()) -> Table:
    columns = [Column(header, overflow="fold") for header in headers]
    for place in numbers:
        columns[place].justify, columns[place].no_wrap = "right", True
    made = Table(*columns, title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        made.add_row(*map(plain, row))
    return made


def rendered(report: Findings) -> RenderableType:
    parts: list[RenderableType] = [plain(report.function, "bold"), *map(plain, wording.summary(report)), ""]
    members = wording.members(report.ops)
    clusters = []
    for number, cluster in wording.costliest_clusters(report):
        kernels = wording.parts_of(report, number)
        lines = [f"{counted(len(cluster.ops), 'op')}: {wording.census(members[number], _MOST_ROWS)}"]
        lines += [f"- {wording.kernel_line(kernel)}" for kernel in kernels[:_MOST_ROWS]]
        if rest := kernels[_MOST_ROWS:]:
            lines.append(f"- {duration(sum(kernel.seconds for kernel in rest))}: {len(rest)} more")
        lines += wording.cluster_notes(cluster)
        clusters.append([str(number), duration(cluster.seconds), duration(cluster.plain_seconds), "\n".join(lines)])
    left = [[duration(op.seconds), f"{op.type} {op.name}", op.reason, wording.origin(op)] for op in report.left]
    blockers = [
        [duration(one.seconds), f"{one.type} {one.name}", wording.blocker_reason(one), wording.origin(one)]
        for one in wording.main_blockers(report)
    ]
    cuts = collections.Counter(cut.reason for cut in report.cuts)

    parts += _first_rows("Blockers", ["Time", "Op", "Why", "Source"], blockers, [0])
    charts = bars.charts(report)
    parts += [_chart(title, bars.first(rows, _MOST_ROWS)) for title, rows in charts.items()]
    parts += (
        [Text(f"█ is the time with xlalite, and ░ what it saves. {bars.WHAT_IS_SHARED}\n", "dim")] if charts else []
    )
    parts += _first_rows("Clusters", ["#", "Time", "Plain", "Ops and kernels"], clusters, [0, 1, 2])
    parts += _first_rows("Left to TensorFlow", ["Time", "Op", "Why", "Source"], left, [0])
    parts += _first_rows("Edges not joined", ["Count", "Why"], [[str(n), why] for why, n in cuts.most_common()], [0])
    return Group(*parts)


def _first_rows(title: str, headers: list[str], rows: list[list[str]], numbers: list[int]) -> list[RenderableType]:
    parts: list[RenderableType] = [table(title, headers, rows[:_MOST_ROWS], numbers)] if rows else []
    if len(rows) > _MOST_ROWS:
        parts.append(Text(f"and {len(rows) - _MOST_ROWS} more, which a saved report lists\n", "dim"))
    return parts


def _chart(title: str, rows: list[bars.Bar]) -> Table:
    scale = _BAR_WIDTH / bars.longest(rows)
    has_sources = any(row.source for row in rows)
    cells = [
        [
            row.time,
            duration(row.plain_seconds),
            ""
            if row.is_rest
            else ("█" * round(row.seconds * scale)).ljust(round((row.plain_seconds or 0) * scale), "░"),
            row.label,
            *([str(row.source or "")] if has_sources else []),
        ]
        for row in rows
    ]
    made = table(title, ["Time", "Plain", "", "What", *(["Source"] if has_sources else [])], cells, [0, 1])
    made.columns[2].no_wrap = True
    return made


def width() -> int:
    """Output that goes to a file or a pipe gets room for a table with source lines."""
    return shutil.get_terminal_size((120, 0)).columns


def as_text(report: Findings) -> str:
    output = io.StringIO()
    Console(file=output, width=width(), force_jupyter=False, color_system=None).print(rendered(report))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).strip()
