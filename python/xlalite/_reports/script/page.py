"""A script's report as one HTML page that loads nothing."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from xlalite._reports.markup import cell, code, filled, time_cell
from xlalite._reports.script import wording
from xlalite._reports.script.findings import Advice, FunctionTimes, ScriptFindings
from xlalite._reports.sources import Source
from xlalite._reports.wording import duration


def page(report: ScriptFindings) -> str:
    parts = wording.parts(report)
    shares = (
        f'<td><span class="swatch {part.key}"></span> {escape(part.value)}</td>{_time(seconds)}'
        f"<td class=time>{share:.0%}</td>"
        for part, seconds, share in parts
    )
    lines = (_time(one.seconds) + cell(wording.part_named(one.part)) + _source(one.source) for one in report.lines)
    return filled(
        Path(__file__).with_name("page.html"),
        script=escape(report.script),
        summary=escape(" ".join([wording.summary(report), *report.notes])),
        bar="".join(
            f'<span class={part.key} style="width:{share:.2%}" title="{escape(part.value)}"></span>'
            for part, _, share in parts
        ),
        parts=_table(["Part", "Time", "Share"], shares),
        functions="<h2>Functions</h2>" * bool(report.functions) + "".join(map(_function, report.functions)),
        lines="<h2>Lines outside traced functions</h2>" * bool(report.lines)
        + _table(["Time", "Part", "Source"], lines),
        advice=f"<ol>{''.join(map(_advice, report.advice))}</ol>" if report.advice else f"<p>{wording.NO_ADVICE}</p>",
    )


def _table(headers: list[str], rows: Iterable[str]) -> str:
    head, body = "".join(f"<th>{header}</th>" for header in headers), "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>" if body else ""


def _time(seconds: float) -> str:
    return time_cell(seconds or None)


def _source(source: Source | None) -> str:
    return cell(str(source), source.text) if source else cell("")


def _quoted(source: Source | None) -> str:
    return code(f"{source}: {source.text}" if source else "")


def _function(function: FunctionTimes) -> str:
    blockers = (
        _time(one.seconds) + cell(one.type, one.name) + cell(wording.why(one)) + _source(one.source)
        for one in function.blockers
    )
    return (
        f"<section><h3>{escape(function.name)} <small>{escape(duration(function.seconds))}</small></h3>"
        f"{_quoted(function.source)}<p>{escape(wording.about(function))}</p>"
        f"{_table(['Time', 'Op', 'Why', 'Source'], blockers)}</section>"
    )


def _advice(advice: Advice) -> str:
    change = f"<b>Gains {wording.gain(advice)}:</b> {escape(advice.change)}"
    return f"<li>{change}{_quoted(advice.source)}<p>{escape(advice.why)}</p></li>"
