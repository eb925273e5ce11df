"""What both runners share: a process for each engine, rounds in which the engines take turns, and the leads."""

import argparse
import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import signal
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]  # One engine's figures on one workload or job.
Rows = dict[str, Row]  # By engine. An engine that failed has no row.
Settings = dict[str, str]  # Environment variables.

ROUND_SECONDS = 0.1
PAUSE_SECONDS = 0.05  # The previous engine's threads stop spinning.
MOST_SECONDS = 600  # An engine that gives no answer for so long has failed.
HOPELESS = 2  # A peer that takes this many times as long as another in a round gets no further round.
ROUNDING = {"openvino_default", "xlalite_bfloat16"}  # They round to bfloat16, so they compete only with each other.


def fork_on_request(requests: Connection, settings: Settings) -> None:
    """Imports Keras and its back end once. They start no thread until they run an op, so a fork is a fresh process."""
    os.environ.update(settings)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.dup2(2, 1)  # Keeps progress bars out of the table.
    importlib.import_module("keras")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the children.
    with contextlib.suppress(EOFError):
        while True:
            pipe, target, arguments = requests.recv()
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                try:
                    target(pipe, *arguments)
                except Exception:
                    traceback.print_exc(limit=-2)
                finally:
                    os._exit(0)
            pipe.close()
            requests.send(child)


@functools.cache
def forker(**settings: str) -> Connection:
    """TensorFlow reads some settings as it is imported, so each set of them has a process to fork from."""
    requests, far_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=fork_on_request, args=(far_end, settings), daemon=True).start()
    far_end.close()
    return requests


class Process:
    """Runs `target(pipe, *arguments)`."""

    def __init__(self, settings: Settings, target: Callable[..., None], *arguments: Any) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        with far_end:
            forker(**settings).send((far_end, target, arguments))
            self.id = forker(**settings).recv()

    def answer(self, request: bool | None = None) -> Any:
        """The process's next message, or None if it has failed."""
        with contextlib.suppress(EOFError, ConnectionError):
            if request is not None:
                self.pipe.send(request)
            if self.pipe.poll(MOST_SECONDS):
                return self.pipe.recv()
        return None

    def end(self) -> None:
        """Returns when the process has given its memory back."""
        if not self.pipe.poll():  # The pipe of a process that has ended is readable.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.id, signal.SIGKILL)
        self.pipe.poll(MOST_SECONDS)
        self.pipe.close()


def run_alone(settings: Settings, target: Callable[..., None], *arguments: Any) -> Any:
    """The first message of a new process, or None if it has failed."""
    process = Process(settings, target, *arguments)
    try:
        return process.answer()
    finally:
        process.end()


@contextlib.contextmanager
def serving(
    engines: dict[str, Settings], serve: Callable[..., None], *arguments: Any
) -> Iterator[tuple[dict[str, Process], Rows]]:
    """Starts `serve(pipe, engine, *arguments)` for one engine after the other. Each first sends its row."""
    processes, rows = {}, {}
    with contextlib.ExitStack() as stack:
        for engine, settings in engines.items():
            process = Process(settings, serve, engine, *arguments)
            stack.callback(process.end)
            if row := process.answer():
                processes[engine], rows[engine] = process, row
            elif engine == "tf":  # There is nothing to check the others against.
                break
        yield processes, rows


def first_passes(starts: int, time_first: Callable[[str], float | None]) -> dict[str, list[float]]:
    """Times the first pass of xlalite and TensorFlow in processes that run alone.

    A virtual machine is slow to give a second process fresh memory. TensorFlow gets one process fewer, since the one
    that then takes part in the rounds is the first to start, and so is alone too.
    """
    times: dict[str, list[float]] = {"tf": [], "xlalite": []}
    for engine in ([*times] * starts)[1:]:
        if milliseconds := time_first(engine):
            times[engine].append(milliseconds)
    return times


def add_first_passes(rows: Rows, alone: dict[str, list[float]]) -> None:
    if alone["xlalite"] and {"tf", "xlalite"} <= rows.keys():
        rows["tf"]["alone_ms"] = statistics.median([*alone["tf"], rows["tf"]["first_ms"]])
        rows["xlalite"]["alone_ms"] = statistics.median(alone["xlalite"])


def seconds_of(function: Callable[[], Any]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def answer_rounds(pipe: Connection, time_pass: Callable[[], float]) -> None:
    """In an engine's process: times a round whenever it is asked to."""
    while pipe.recv():
        times = [time_pass()]
        while sum(times) < ROUND_SECONDS:
            times.append(time_pass())
        pipe.send(1e3 * statistics.median(times))


def take_turns(processes: dict[str, Process], rows: Rows, rounds: int) -> None:
    """Adds the times to the rows. A drift in the machine's speed falls on all engines alike."""
    times: dict[str, list[float]] = {engine: [] for engine in rows}
    playing = list(rows)
    for _ in range(rounds):
        for engine in playing:
            time.sleep(PAUSE_SECONDS)
            if milliseconds := processes[engine].answer(True):
                times[engine].append(milliseconds)
                low, median, high = np.percentile(times[engine], [25, 50, 75])
                rows[engine].update(ms=median, spread=(high - low) / median)
            else:
                del rows[engine]
        best = {peer: min(times[peer]) for peer in peers(rows)}
        hopeless = {peer for peer in best if peer != "tf" and best[peer] > HOPELESS * min(best.values())}
        playing = [engine for engine in playing if engine in rows and engine not in hopeless]


def distance(results: Sequence[Any], reference: Sequence[Any]) -> float:
    """The largest relative L2 distance between two lists of arrays."""

    def between(ours: Any, theirs: Any) -> Any:
        wide = theirs.astype(np.complex128 if theirs.dtype.kind == "c" else np.float64)
        return np.linalg.norm(ours.astype(wide.dtype) - wide) / np.maximum(np.linalg.norm(wide), 1e-30)

    if [array.shape for array in results] != [array.shape for array in reference]:
        return sys.float_info.max
    return float(np.nan_to_num(np.max(list(map(between, results, reference))), nan=sys.float_info.max))


def peers(rows: Rows, engine: str = "xlalite") -> list[str]:
    return [peer for peer in rows if not peer.startswith("xlalite") and (engine in ROUNDING or peer not in ROUNDING)]


@dataclass
class Result:
    """The figures of one workload or job."""

    name: str
    group: str
    rows: Rows
    missing: list[str]  # The engines that could not run it.

    def fastest_peer(self, engine: str = "xlalite") -> str:
        return min(peers(self.rows, engine), key=lambda peer: self.rows[peer]["ms"])

    def lead(self, engine: str = "xlalite", over: str | None = None, figure: str = "ms") -> float | None:
        """The fastest peer's figure, or that of `over`, divided by the engine's. None if either is missing."""
        if figure not in self.rows.get(engine, {}):
            return None
        theirs = self.rows.get(over or self.fastest_peer(engine), {})
        return float(theirs[figure] / self.rows[engine][figure]) if figure in theirs else None

    def is_faulty(self) -> bool:
        """Whether xlalite failed or was wrong."""
        wrong = [engine for engine, row in self.rows.items() if row["wrong"]]
        return any(engine.startswith("xlalite") for engine in self.missing + wrong)

    def lines(self) -> Iterator[str]:
        for engine, row in self.rows.items():
            times = f"{row['ms']:10.3f}{row['spread']:8.0%}{self.lead(engine, 'tf'):8.2f}x"
            costs = f"{row.get('alone_ms', row['first_ms']):10.0f}{row['peak_mb']:9.0f}{row['error']:8.0e}"
            notes = "".join(f" {key}={row[key]:.3g}" for key in NOTED if key in row)
            yield f"{self.name:26}{engine:17}{times}{costs}{notes}{' WRONG' * row['wrong']}"
        yield from (f"{self.name:26}{engine:17}did not run" for engine in self.missing)


HEADING = f"{'':26}{'engine':17}{'ms':>10}{'spread':>8}{'vs tf':>9}{'first ms':>10}{'peak MB':>9}{'error':>8}"
NOTED = ("ready_ms", "waiting_steps", "waiting_slowdown")


def result_of(name: str, group: str, engines: list[str], rows: Rows) -> Result:
    """Without TensorFlow's row, nothing is checked, so no row counts."""
    rows = rows if "tf" in rows else {}
    result = Result(name, group, rows, [engine for engine in engines if engine not in rows])
    print(*result.lines(), sep="\n", flush=True)
    return result


def peak_megabytes() -> float:
    """getrusage would count the parent's peak too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def by_group(results: list[Result]) -> dict[str, list[Result]]:
    return {first.group: [other for other in results if other.group == first.group] for first in results}


def mean_lead(results: list[Result], engine: str = "xlalite", over: str | None = None, figure: str = "ms") -> Any:
    """The geometric mean over the results that have a lead, or None."""
    leads = [lead for result in results if (lead := result.lead(engine, over, figure))]
    return statistics.geometric_mean(leads) if leads else None


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parser_of(description: str | None, engines: Sequence[str], rounds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="names or groups (default: all)")
    parser.add_argument("--engines", default=",".join(engines), help="default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=rounds, help="default: %(default)s")
    parser.add_argument("--starts", type=int, default=3, help="processes that time a first pass (default: 3)")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    return parser


def run(
    parser: argparse.ArgumentParser,
    known_engines: dict[str, Settings],
    list_groups: Callable[[], dict[str, str]],
    measure: Callable[[str, list[str], argparse.Namespace], Rows],
) -> bool:
    """A runner's command line. Returns whether xlalite failed or was wrong."""
    options, groups = parser.parse_args(), list_groups()
    engines = list(dict.fromkeys(["tf", *options.engines.split(",")]))
    if unknown := (set(engines) - set(known_engines)) | (set(options.names) - {*groups, *groups.values()}):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    print(HEADING)
    results = []
    for name, group in groups.items():
        if not options.names or {name, group} & set(options.names):
            results.append(result_of(name, group, engines, measure(name, engines, options)))
            if options.json:
                options.json.write_text(json.dumps([vars(result) for result in results], indent=1))
    for engine in engines:
        for group, members in by_group(results).items():
            if engine.startswith("xlalite") and (mean := mean_lead(members, engine)):
                print(f"{engine} over the fastest peer, {group}: {mean:.2f}x in the geometric mean")
    return any(result.is_faulty() for result in results)
