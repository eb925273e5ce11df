"""The timings of gpu.py. No engine gets a figure unless its results agree, and it moves as many bytes as xlalite."""

import dataclasses
import json
import math
import re
import statistics
import sys
from pathlib import Path

from gpu_visit import ROOT, Deadline, Dump, Report, run

# Their time goes into arithmetic and windows. They keep the size that they have in bench/workloads, and have no peers.
FIXED_SCALES = {"nbody": 8, "batchnorm_pool": 16}
FIGURES = re.compile(
    r"it agrees .* takes ([\d.]+) microseconds.*; it moves (\d+) bytes, a copy (\d+) in ([\d.]+), "
    r"and a program for each op (\d+) in ([\d.]+)"
)
SECONDS_OF_A_WORKLOAD = 60


@dataclasses.dataclass(frozen=True)
class Figure:
    engine: str
    moved_bytes: int
    microseconds: float


@dataclasses.dataclass
class Workload:
    dump: Dump
    scale: int = 1
    ours: Figure | None = None  # At that scale.

    @property
    def tensors(self) -> Path:
        """The folder with our inputs and results, for the peers."""
        return self.dump.path.with_name(self.dump.name)


def measure(report: Report, deadline: Deadline, replay: Path, workload: Workload, *options: str) -> list[Figure]:
    """Ours, the copy's, and that of a program for each op. Empty if it fails."""
    command = [replay, "--gpu", "--yardsticks", f"--scale={workload.scale}", *options, workload.dump.path]
    ending = run(deadline.within(SECONDS_OF_A_WORKLOAD), *command)
    match = FIGURES.search(ending.output)
    if ending.status != 0 or match is None:
        report.fail(f"{workload.dump.name}, scaled by {workload.scale}", ending.words())
        return []
    return [
        Figure("xlalite", int(match[2]), float(match[1])),
        Figure("copy", int(match[3]), float(match[4])),
        Figure("op by op", int(match[5]), float(match[6])),
    ]


def check_workloads(
    report: Report, deadline: Deadline, replay: Path, dumps: list[Dump], megabytes: int
) -> list[Workload]:
    """Returns those that agree with the interpreter, each with the scale at which it moves that much."""
    workloads = []
    for dump in dumps:
        if figures := measure(report, deadline, replay, Workload(dump), "--runs=1"):
            report.write(f"{dump.name}: it and a program for each op agree with the interpreter")
            # Not all of the bytes grow with the scale.
            scale = FIXED_SCALES.get(dump.name, math.ceil(1.02e6 * megabytes / figures[0].moved_bytes))
            workloads.append(Workload(dump, scale if megabytes else 1))
    return workloads


def write_heading(report: Report) -> None:
    report.write(f"{'workload':20}{'engine':14}{'bytes':>12}{'us':>12}{'GB/s':>9}  our speed over its")


def write_row(report: Report, name: str, figure: Figure, ours: Figure) -> bool:
    if figure.moved_bytes != ours.moved_bytes:
        report.fail(f"{figure.engine} on {name}", f"it moves {figure.moved_bytes} bytes, and we {ours.moved_bytes}")
        return False
    rate = figure.moved_bytes / figure.microseconds / 1e3
    lead = figure.microseconds / ours.microseconds
    report.write(
        f"{name:20}{figure.engine:14}{figure.moved_bytes:12}{figure.microseconds:12.1f}{rate:9.1f}{lead:9.2f}x"
    )
    return True


def time_workloads(
    report: Report, deadline: Deadline, replay: Path, workloads: list[Workload], runs: int, has_peers: bool
) -> None:
    write_heading(report)
    for workload in workloads:
        options = [f"--runs={runs}"]
        if has_peers and workload.dump.name not in FIXED_SCALES:
            options.append(f"--save={workload.tensors}")
        figures = measure(report, deadline, replay, workload, *options)
        for figure in figures:
            workload.ours = figures[0]
            write_row(report, workload.dump.name, figure, figures[0])


def time_peers(report: Report, deadline: Deadline, workloads: list[Workload], peers: list[str], runs: int) -> None:
    """Each has one process, since JAX keeps the GPU's memory, and an equal share of the time that is left."""
    shared = [one for one in workloads if one.ours and one.tensors.exists()]
    ours = {one.dump.name: one.ours for one in shared if one.ours}
    if not peers or not shared:
        report.write("Skipped: there is no peer, or no workload for one.")
        return
    write_heading(report)
    leads: dict[str, float] = {}
    for place, peer in enumerate(peers):
        share = deadline.within(deadline.seconds_left() / (len(peers) - place))
        ending = run(share, sys.executable, ROOT / "bench/gpu_peers.py", peer, runs, *(one.tensors for one in shared))
        answers = [json.loads(line) for line in re.findall(r'^\{"workload".*\}$', ending.output, re.MULTILINE)]
        for answer in answers:
            name = answer["workload"]
            if "error" in answer:
                report.fail(f"{peer} on {name}", answer["error"])
                continue
            figure = Figure(f"{peer} ({answer['device']})", answer["bytes"], answer["microseconds"])
            if write_row(report, name, figure, ours[name]) and answer["device"] != "cpu":
                leads[name] = min(leads.get(name, math.inf), figure.microseconds / ours[name].microseconds)
        if len(answers) < len(shared):
            report.fail(f"{peer} after {len(answers)} of {len(shared)} workloads", ending.words())
    if leads:
        mean = statistics.geometric_mean(leads.values())
        report.write(f"On {len(leads)} workloads, the geometric mean of the lead over the fastest peer is {mean:.2f}x.")
