"""A report as one HTML page that loads nothing."""

import collections
from collections.abc import Iterable
from html import escape
from pathlib import Path

from xlalite._reports import bars, picture, wording
from xlalite._reports.findings import Blocker, Findings, Op
from xlalite._reports.markup import cell, filled, time_cell
from xlalite._reports.sources import Source
from xlalite._reports.wording import counted


def page(report: Findings) -> str:
    members = wording.members(report.ops)
    places = {op.name: place for place, op in enumerate(report.ops)}
    clusters = (_cluster(report, number, members[number]) for number, _ in wording.costliest_clusters(report))
    left = (_left(places[op.name], op) for op in report.left)
    blockers = (_blocker(places.get(one.name), one) for one in wording.main_blockers(report))
    cuts = (
        _row([f"op{places.get(cut.consumer)}"], *map(cell, (cut.producer, cut.consumer, cut.reason)))
        for cut in report.cuts
    )
    drawn = picture.drawn_ops(report.ops)
    is_drawable = 0 < len(drawn) <= picture.MOST_OPS
    return filled(
        Path(__file__).with_name("page.html"),
        function=escape(report.function),
        summary="<br>".join(map(escape, wording.summary(report))),
        tables=_table("Blockers", ["Time", "Op", "Why", "Source"], blockers)
        + _charts(report, places)
        + _table("Clusters", ["", "Time", "Plain", "Ops and kernels"], clusters)
        + _table("Left to TensorFlow", ["Time", "Op", "Why", "Source"], left)
        + _table("Edges not joined", ["From", "To", "Why"], cuts),
        picture=picture.picture(drawn) if is_drawable else f"<p>A picture needs 1 to {picture.MOST_OPS} ops.</p>",
    )


def _table(title: str, headers: list[str], rows: Iterable[str]) -> str:
    body = list(rows)
    head = "".join(f"<th>{header}</th>" for header in headers)
    table = f"<div class=rows><table><thead><tr>{head}</tr></thead><tbody>{''.join(body)}</tbody></table></div>"
    return f"<h2>{title} <small>{len(body)}</small></h2>{table}" if body else ""


def _row(shows: Iterable[str], *cells: str) -> str:
    """`shows` has the classes of the boxes in the picture that the row stands for."""
    return f'<tr tabindex="0" data-shows="{" ".join(shows)}">{"".join(cells)}</tr>'


def _charts(report: Findings, places: dict[str, int]) -> str:
    boxes = collections.defaultdict(list)
    for op in report.ops:
        boxes[op.layer, op.part].append(f"op{places[op.name]}")
    tables = []
    for title, rows in bars.charts(report).items():
        longest, has_sources = bars.longest(rows), any(row.source for row in rows)
        lines = (
            _row(
                (box for time in row.times for box in boxes[time.layer, time.part]),
                f"<td class=time>{escape(row.time)}</td>",
                time_cell(row.plain_seconds),
                _bar(row, longest),
                cell(row.label),
                _source(row.source) if has_sources else "",
            )
            for row in rows
        )
        tables.append(_table(title, ["Time", "Plain", "", "What", *(["Source"] if has_sources else [])], lines))
    legend = "Blue is the time with xlalite, pale blue an estimated share of it, and grey plain TensorFlow's time."
    return f"<p><small>{legend} {escape(bars.WHAT_IS_SHARED)}</small></p>{''.join(tables)}" if tables else ""


def _bar(row: bars.Bar, longest: float) -> str:
    own, shared, plain = (
        f'style="width:{100 * seconds / longest:.1f}%"'
        for seconds in (row.seconds - row.shared_seconds, row.shared_seconds, row.plain_seconds or 0)
    )
    ours, theirs = f"<i {own}></i><i class=shared {shared}></i>", f"<i class=plain {plain}></i>"
    return f"<td class=bars><div>{ours}</div><div>{theirs}</div></td>"


def _cluster(report: Findings, number: int, ops: list[Op]) -> str:
    cluster, kernels = report.clusters[number], wording.parts_of(report, number)
    lines = [f"<code class=kernel>{escape(wording.kernel_line(kernel))}</code>" for kernel in kernels]
    lines += [f"<p class=note>{escape(note)}</p>" for note in wording.cluster_notes(cluster)]
    return _row(
        [f"cluster{number}"],
        f'<td><span class=swatch style="background:{picture.colour(number)}">{number}</span></td>',
        time_cell(cluster.seconds),
        time_cell(cluster.plain_seconds),
        f"<td>{counted(len(ops), 'op')}: {escape(wording.census(ops))}{''.join(lines)}</td>",
    )


def _source(source: Source | None) -> str:
    """A long line is cut short, and shows whole under the pointer."""
    text = escape(source.text if source else "")
    return f'<td class=line title="{text}">{escape(str(source or ""))}<code>{text}</code></td>'


def _origin(op: Op | Blocker) -> str:
    return cell(wording.origin(op), op.source.text if op.source else "")


def _left(place: int, op: Op) -> str:
    return _row([f"op{place}"], time_cell(op.seconds), cell(op.type, op.name), cell(op.reason), _origin(op))


def _blocker(place: int | None, blocker: Blocker) -> str:
    cells = cell(blocker.type, blocker.name), cell(wording.blocker_reason(blocker)), _origin(blocker)
    return _row([f"cluster{blocker.cluster}" if place is None else f"op{place}"], time_cell(blocker.seconds), *cells)
