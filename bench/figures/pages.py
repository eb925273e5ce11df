"""Fills in what stands between `<!-- figures: NAME -->` and `<!-- end -->` in the pages, and draws the chart."""

import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

from turns import Result, mean_lead, peers
from xlalite._reports.wording import counted

from figures.chart import chart
from figures.plan import GROUPS, Figures

BLOCK = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
PEERS = {
    "tf": "TensorFlow",
    "tf_onednn": "oneDNN",
    "xla": "XLA",
    "xla_jit": "XLA",
    "jax": "JAX",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "litert": "LiteRT",
    "llama.cpp": "llama.cpp",
}
JOBS = [name for name, group in GROUPS.items() if group.is_jobs]
GRAPHS = [name for name, group in GROUPS.items() if not group.is_jobs]
SCRIPTS = ("fit", "calls", "guides")  # The jobs behind the README's first sentence.
NOT_MEASURED = "This has not been measured."


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:,.{sum(round(ratio, 2) < bound for bound in (2, 20))}f}x"


def span(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys([times(min(ratios)), times(max(ratios))]))


def milliseconds(result: Result, engine: str | None) -> str:
    if engine is None or engine not in result.rows:
        return "failed" if engine in result.missing else ""
    row = result.rows[engine]
    decimals = sum(row["ms"] < bound for bound in (100, 10, 0.1, 0.01))
    return f"{row['ms']:,.{decimals}f}{' (differs)' * row['wrong']}"


def table(rows: Iterable[dict[str, str]]) -> str:
    """Leaves out the columns that are empty."""
    rows = list(rows)
    if not rows:
        return NOT_MEASURED
    head = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *([row[column] for column in head] for row in rows))]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def first_lead(result: Result) -> float | None:
    return result.lead(over="tf", figure="alone_ms")


def extra_megabytes(result: Result) -> float | None:
    return result.rows["xlalite"]["peak_mb"] - result.rows["tf"]["peak_mb"] if "xlalite" in result.rows else None


def of_xlalite(results: list[Result], figure: str) -> list[float]:
    return [row[figure] for result in results if figure in (row := result.rows.get("xlalite", {}))]


def summary(figures: Figures, heading: str, groups: list[str]) -> str:
    def row(group: str) -> dict[str, str]:
        results = [result for result in figures.of(group) if result.lead()]
        timed = dict.fromkeys(PEERS[peer] for result in results for peer in peers(result.rows) if peer != "tf")
        size = figures.sizes[group]
        return {
            heading: GROUPS[group].title,
            "How many": str(size) if len(results) == size else f"{len(results)} of {size}",
            "Over TensorFlow": f"**{times(mean_lead(results, over='tf'))}**",
            "In the first pass": times(mean_lead(results, over="tf", figure="alone_ms")) if group in JOBS else "",
            "Over the fastest peer": times(mean_lead(results)) if timed else "",
            "Peers beside TensorFlow": ", ".join(timed),
        }

    measured = [group for group in groups if mean_lead(figures.of(group))]
    return table(map(row, measured)) if measured else ""


def speed(figures: Figures) -> str:
    parts = []
    if leads := [lead for result in figures.of(*SCRIPTS) if (lead := result.lead(over="tf"))]:
        parts.append(
            f"With `xlalite.enable()` and no other change, the median of {counted(len(leads), 'whole script')} runs "
            f"**{times(statistics.median(leads))}** as fast as in TensorFlow once its code is compiled. "
            f"The range is {span(leads)}, and the largest gains are in scripts that make many small calls."
        )
    parts += [summary(figures, "Whole jobs", JOBS), summary(figures, "Single graphs", GRAPHS)]
    if not any(parts):
        return NOT_MEASURED
    parts.append(
        f"Each figure in a table is a geometric mean, on {counted(figures.cores, 'core')} ({figures.cpu}). "
        "A peer is another way to run the same work. The first pass includes building the model and compiling. "
        "An empty cell was not measured."
    )
    if faulty := [f"`{result.name}`" for result in figures.results if result.is_faulty()]:
        parts[-1] += f" On {', '.join(faulty)}, xlalite failed or its results differ by more than the tolerance."
    return "\n\n".join(filter(None, parts))


def first_calls(figures: Figures) -> list[str]:
    sentences = []
    for subject, groups in (("Building a job and running its first pass", JOBS), ("A graph's first call", GRAPHS)):
        if ratios := [1 / lead for result in figures.of(*groups) if (lead := first_lead(result))]:
            mean = times(statistics.geometric_mean(ratios))
            sentences.append(
                f"{subject} takes {mean} as long as in TensorFlow on average, and {times(max(ratios))} at worst."
            )
    if slowdowns := of_xlalite(figures.results, "waiting_slowdown"):
        steps = max(of_xlalite(figures.results, "waiting_steps"))
        sentences.append(
            f"While the compiler works, the median training step of `fit` takes {span(slowdowns)} as long as in "
            f"TensorFlow, depending on the job. That lasted for up to {counted(int(steps), 'training step')}."
        )
    if ready := of_xlalite(figures.results, "ready_ms"):
        sentences.append(
            f"The median graph has its code {statistics.median(ready) / 1e3:.2f} s after its first call, "
            f"and the slowest after {max(ready) / 1e3:.2f} s."
        )
    return sentences


def memory(figures: Figures) -> list[str]:
    extra = {result.name: size for result in figures.results if (size := extra_megabytes(result)) is not None}
    if not extra:
        return []
    worst = max(extra, key=lambda name: extra[name])
    return [
        f"A process's peak of memory differs from TensorFlow's by {statistics.median(extra.values()):+,.0f} MB in the "
        f"median, and by {extra[worst]:+,.0f} MB at worst (`{worst}`)."
    ]


def losses(figures: Figures) -> list[str]:
    behind = [
        f"`{result.name}` ({times(lead)} the speed of {PEERS[result.fastest_peer()]})"
        for result in figures.results
        if (lead := result.lead()) and round(lead, 2) < 1
    ]
    return [f"xlalite is behind on {', '.join(behind)}."] if behind else []


def rounding(figures: Figures) -> list[str]:
    lead = mean_lead(figures.results, "xlalite_bfloat16", "openvino_default")
    sentence = (
        f'With `product_precision="bfloat16"`, whole models run {times(lead)} as fast as in OpenVINO, which rounds too.'
    )
    return [sentence] if lead else []


def bullets(*sources: Callable[[Figures], list[str]], otherwise: str = NOT_MEASURED) -> Callable[[Figures], str]:
    return lambda figures: "\n".join(f"- {line}" for source in sources for line in source(figures)) or otherwise


def details(figures: Figures, groups: list[str]) -> str:
    def row(result: Result) -> dict[str, str]:
        peer = min(set(peers(result.rows)) - {"tf"}, key=lambda peer: (result.rows[peer]["ms"], peer), default=None)
        extra = extra_megabytes(result)
        return {
            "Name": f"`{result.name}`",
            "Group": result.group,
            "TensorFlow": milliseconds(result, "tf"),
            "Best other peer": f"{PEERS[peer]} {milliseconds(result, peer)}" if peer else "",
            "xlalite": milliseconds(result, "xlalite"),
            "Lead": times(result.lead()),
            "First pass": times(first_lead(result)),
            "Export": milliseconds(result, "xlalite_export"),
            "Extra MB": "" if extra is None else f"{round(extra):,}",
        }

    return table(map(row, figures.of(*groups)))


def machine(figures: Figures) -> str:
    if not figures.results:
        return NOT_MEASURED
    text = (
        f"The figures were measured on {' and '.join(figures.dates)}, on {counted(figures.cores, 'core')} "
        f"({figures.cpu}), with {', '.join(figures.versions)}."
    )
    if partial := [f"`{group}`" for group, size in figures.sizes.items() if len(figures.of(group)) < size]:
        text += f" These groups have not been measured, or only in part: {', '.join(partial)}."
    return text


BLOCKS: dict[str, Callable[[Figures], str]] = {
    "speed": speed,
    "limits": bullets(first_calls, memory, losses),
    "machine": machine,
    "jobs": lambda figures: details(figures, [group for group in JOBS if group != "text"]),
    "graphs": lambda figures: details(figures, GRAPHS),
    "text": lambda figures: details(figures, ["text"]),
    "first_calls": bullets(first_calls),
    "memory": bullets(memory),
    "remarks": bullets(losses, rounding, otherwise=""),
}


def rendered(root: Path) -> dict[Path, str]:
    """What each page should hold."""
    figures = Figures.read(root)
    texts = {
        path: BLOCK.sub(lambda block: f"{block[1]}{BLOCKS[block[2]](figures)}\n{block[3]}", path.read_text())
        for path in (root / "README.md", root / "docs/performance.md")
    }
    return texts | {root / "docs/speed.svg": chart(figures)}


def write(root: Path) -> None:
    for path, text in rendered(root).items():
        path.write_text(text)
