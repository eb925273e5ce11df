"""A script's report as tables for a terminal."""

from rich.console import Group, RenderableType
from rich.padding import Padding

from xlalite._reports.script import wording
from xlalite._reports.script.findings import ScriptFindings
from xlalite._reports.terminal import plain, table
from xlalite._reports.wording import duration

_MOST_ROWS = 6
_WIDEST_BAR = 30


def rendered(report: ScriptFindings) -> RenderableType:
    shares = [
        [part.value, wording.time(seconds), f"{share:.0%}", "█" * round(share * _WIDEST_BAR)]
        for part, seconds, share in wording.parts(report)
    ]
    shown: list[RenderableType] = ["", plain(report.script, "bold"), plain(wording.summary(report))]
    shown += [*map(plain, report.notes), table("", ["Part", "Time", "Share", ""], shares, [1, 2])]
    for function in report.functions[:_MOST_ROWS]:
        shown += [plain(function.name, "bold") + plain(f"  {function.source or ''}"), plain(wording.about(function))]
        blockers = [
            [duration(one.seconds), f"{one.type} {one.name}", wording.why(one), str(one.source or "")]
            for one in function.blockers[:_MOST_ROWS]
        ]
        shown.append(table("", ["Time", "Op", "Why", "Source"], blockers, [0]) if blockers else "")
    if len(report.functions) > _MOST_ROWS:
        shown.append(plain(f"and {len(report.functions) - _MOST_ROWS} more, which the saved report lists\n", "dim"))
    lines = [
        [duration(line.seconds), wording.part_named(line.part), str(line.source), line.source.text]
        for line in report.lines[:_MOST_ROWS]
    ]
    shown += [table("Lines outside traced functions", ["Time", "Part", "Source", ""], lines, [0])] if lines else []
    shown += [plain("What would gain most", "bold"), *([] if report.advice else [plain(wording.NO_ADVICE)])]
    for number, advice in enumerate(report.advice, 1):
        source = [f"{advice.source}: {advice.source.text}"] if advice.source else []
        shown.append(plain(f"{number}. Gains {wording.gain(advice)}: ", "bold") + plain(advice.change))
        shown.append(Padding(plain("\n".join([*source, advice.why])), (0, 0, 0, 3), expand=False))
    return Group(*shown)
