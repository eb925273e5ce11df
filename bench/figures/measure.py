"""Measures what docs/figures.json lacks, and then writes the pages that show it. Delete that file to start anew.

The file is written after each workload and job, so a run that was stopped goes on from there. A peer that is not
installed is left out, and a later run that finds it measures its groups again. The exit status is 1 if xlalite failed
or was wrong on anything in the file.
"""

import argparse
import datetime
import importlib.metadata
import importlib.util
import os
import platform
import re
import shutil
import sys
import time
from pathlib import Path

import compare
import jobs
import turns

from figures import pages
from figures.plan import FILE, GROUPS, ROOT, SKIPPED_PEERS, Figures

MODULES_OF_ENGINES = {
    "jax": ["jax"],
    "onnxruntime": ["onnxruntime", "tf2onnx"],
    "openvino": ["openvino", "tf2onnx"],
    "openvino_default": ["openvino", "tf2onnx"],
    "litert": ["ai_edge_litert"],
    "llama.cpp": ["gguf"],
}
PACKAGES = ["tensorflow", "tensorflow-cpu", "keras", "jax", "onnxruntime", "openvino", "ai-edge-litert", "keras-hub"]
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2", "sse4_2": "SSE4", "asimd": "Neon"}
CPU_INFO = Path("/proc/cpuinfo").read_text()


def cpu() -> str:
    name = re.search(r"model name\s*: (.*)", CPU_INFO)
    vectors = [text for flag, text in VECTORS.items() if flag in CPU_INFO.split()]
    return " with ".join([name[1].strip() if name else platform.machine(), *vectors[:1]])


def versions() -> set[str]:
    installed = {name for name in PACKAGES if any(importlib.metadata.distributions(name=name))}
    return {f"{name} {importlib.metadata.version(name)}" for name in installed}


def is_available(engine: str) -> bool:
    if engine in turns.ROUNDING and not {"avx512_bf16", "amx_bf16"} & set(CPU_INFO.split()):
        return False
    if engine == "llama.cpp" and not shutil.which("llama-bench"):
        return False
    return all(map(importlib.util.find_spec, MODULES_OF_ENGINES.get(engine, [])))


def measure(name: str, group: str, engines: list[str], options: argparse.Namespace) -> turns.Result:
    starts = options.starts if GROUPS[group].times_first_pass else 0
    rounds = options.rounds or GROUPS[group].rounds
    if GROUPS[group].is_jobs:
        rows = jobs.measure(name, engines, rounds or 3, starts, times_steps=group in ("fit", "guides"))
    else:
        rows = compare.measure(name, engines, rounds or 5, starts)
    return turns.result_of(name, group, engines, rows)


def main() -> bool:
    parser = argparse.ArgumentParser(
        "scripts/benchmark", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="workloads, jobs or groups (default: all that are published)")
    parser.add_argument("--again", action="store_true", help="also measure those that the file has")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start nothing after this time")
    parser.add_argument(
        "--rounds", type=turns.positive, help="default: 5 for a graph, 21 for a pipeline, and 3 for another job"
    )
    parser.add_argument(
        "--starts", type=turns.positive, default=1, help="processes that time a first pass (default: 1)"
    )
    parser.add_argument("--pages", action="store_true", help="only write the pages")
    parser.add_argument("--root", type=Path, default=ROOT, help="the folder with README.md and docs")
    options = parser.parse_args()
    if options.pages:
        pages.write(options.root)
        return False

    start, figures = time.monotonic(), Figures.read(options.root)
    machine = cpu(), len(os.sched_getaffinity(0))
    if figures.results and (figures.cpu, figures.cores) != machine:
        parser.error(f"{FILE} is from {figures.cores} cores of another machine ({figures.cpu}); delete it first")
    figures.cpu, figures.cores = machine
    known = jobs.list_groups() | compare.list_groups()
    groups = {name: group for group in GROUPS for name in known if known[name] == group}
    if unknown := set(options.names) - {*groups, *GROUPS}:
        parser.error(f"no published workload, job or group is named {', '.join(sorted(unknown))}")
    figures.sizes = {group: list(groups.values()).count(group) for group in GROUPS}
    results = {result.name: result for result in figures.results}

    print(turns.HEADING)
    try:
        for name, group in groups.items():
            if options.names and not {name, group} & set(options.names):
                continue
            others = [engine for engine in GROUPS[group].engines if engine not in SKIPPED_PEERS.get(name, ())]
            engines = ["tf", "xlalite", *filter(is_available, others)]
            if name in results and not options.again and {*results[name].rows, *results[name].missing} >= set(engines):
                continue
            if time.monotonic() - start > 60 * options.minutes:
                print(f"The time is up before {name}. The same command goes on from there.")
                break
            result = measure(name, group, engines, options)
            if not result.rows:
                print(f"{name} is left out, since TensorFlow could not run it. It may need a package or a download.")
                continue
            results[name] = result
            figures.results = [results[name] for name in groups if name in results]
            figures.dates = sorted({*figures.dates, datetime.date.today().isoformat()})
            figures.versions = sorted({*figures.versions, *versions()})
            figures.write(options.root)
            print(f"[{(time.monotonic() - start) / 60:.1f} minutes, {len(results)} of {len(groups)}]", flush=True)
    finally:
        pages.write(options.root)
    return any(result.is_faulty() for result in figures.results)


if __name__ == "__main__":
    sys.exit(main())
