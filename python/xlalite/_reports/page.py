"""A report as one HTML page that loads nothing."""

import string
from collections.abc import Iterable
from html import escape
from pathlib import Path

from xlalite._reports import picture, wording
from xlalite._reports.findings import Blocker, Findings, Op
from xlalite._reports.sources import Source
from xlalite._reports.wording import counted, duration


def page(report: Findings) -> str:
    members = wording.members(report.ops)
    places = {op.name: place for place, op in enumerate(report.ops)}
    clusters = (_cluster(report, number, members[number]) for number, _ in wording.costliest_clusters(report))
    left = (_left(places[op.name], op) for op in report.left)
    blockers = (_blocker(places.get(one.name), one) for one in wording.main_blockers(report))
    cuts = (
        _row(f"op{places.get(cut.consumer)}", *map(_cell, (cut.producer, cut.consumer, cut.reason)))
        for cut in report.cuts
    )
    drawn = picture.drawn_ops(report.ops)
    is_drawable = 0 < len(drawn) <= picture.MOST_OPS
    folder = Path(__file__).parent
    return string.Template((folder / "page.html").read_text(encoding="utf-8")).substitute(
        style=(folder / "page.css").read_text(encoding="utf-8"),
        function=escape(report.function),
        summary=escape(" ".join(wording.summary(report))),
        tables=_table("Blockers", ["Time", "Op", "Why", "Source"], blockers)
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


def _row(shows: str, *cells: str) -> str:
    return f'<tr tabindex="0" data-shows="{shows}">{"".join(cells)}</tr>'


def _cell(content: str, detail: str = "") -> str:
    return f"<td>{escape(content)}{f'<code>{escape(detail)}</code>' if detail else ''}</td>"


def _time(seconds: float | None) -> str:
    return f"<td class=time>{escape(duration(seconds))}</td>"


def _cluster(report: Findings, number: int, ops: list[Op]) -> str:
    cluster, kernels = report.clusters[number], wording.parts_of(report, number)
    lines = [f"<code>{escape(f'{duration(kernel.seconds)}: {kernel.description}')}</code>" for kernel in kernels]
    lines += [f"<p class=note>{escape(note)}</p>" for note in wording.cluster_notes(cluster)]
    return _row(
        f"cluster{number}",
        f'<td><span class=swatch style="background:{picture.colour(number)}">{number}</span></td>',
        _time(cluster.seconds),
        _time(cluster.plain_seconds),
        f"<td>{counted(len(ops), 'op')}: {escape(wording.census(ops))}{''.join(lines)}</td>",
    )


def _source(source: Source | None) -> str:
    return _cell(str(source), source.text) if source else _cell("")


def _left(place: int, op: Op) -> str:
    return _row(f"op{place}", _time(op.seconds), _cell(op.type, op.name), _cell(op.reason), _source(op.source))


def _blocker(place: int | None, blocker: Blocker) -> str:
    cells = _cell(blocker.type, blocker.name), _cell(wording.blocker_reason(blocker)), _source(blocker.source)
    return _row(f"cluster{blocker.cluster}" if place is None else f"op{place}", _time(blocker.seconds), *cells)
