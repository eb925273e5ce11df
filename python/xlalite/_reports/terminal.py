"""A report as tables for a terminal."""

import collections
import io
import shutil
from collections.abc import Iterable

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from xlalite._reports import wording
from xlalite._reports.findings import Findings
from xlalite._reports.wording import counted, duration

_MOST_ROWS = 12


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
        lines = [f"{counted(len(cluster.ops), 'op')}: {wording.census(members[number])}"]
        lines += [f"- {duration(kernel.seconds)}: {kernel.description}" for kernel in kernels[:_MOST_ROWS]]
        if rest := kernels[_MOST_ROWS:]:
            lines.append(f"- {duration(sum(kernel.seconds for kernel in rest))}: {len(rest)} more")
        lines += wording.cluster_notes(cluster)
        clusters.append([str(number), duration(cluster.seconds), duration(cluster.plain_seconds), "\n".join(lines)])
    left = [[duration(op.seconds), f"{op.type} {op.name}", op.reason, str(op.source or "")] for op in report.left]
    blockers = [
        [duration(one.seconds), f"{one.type} {one.name}", wording.blocker_reason(one), str(one.source or "")]
        for one in wording.main_blockers(report)
    ]
    cuts = collections.Counter(cut.reason for cut in report.cuts)

    for title, headers, rows, numbers in (
        ("Blockers", ["Time", "Op", "Why", "Source"], blockers, [0]),
        ("Clusters", ["#", "Time", "Plain", "Ops and kernels"], clusters, [0, 1, 2]),
        ("Left to TensorFlow", ["Time", "Op", "Why", "Source"], left, [0]),
        ("Edges not joined", ["Count", "Why"], [[str(n), reason] for reason, n in cuts.most_common()], [0]),
    ):
        parts += [table(title, headers, rows[:_MOST_ROWS], numbers)] if rows else []
        if len(rows) > _MOST_ROWS:
            parts.append(Text(f"and {len(rows) - _MOST_ROWS} more, which a saved report lists\n", "dim"))
    return Group(*parts)


def as_text(report: Findings) -> str:
    output = io.StringIO()
    width = shutil.get_terminal_size((120, 0)).columns
    Console(file=output, width=width, force_jupyter=False, color_system=None).print(rendered(report))
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()).strip()
