"""Checks and times the fusion workloads on a GPU, through the replay program. It needs no TensorFlow.

Each is scaled until it moves the given bytes, and is timed against a copy that moves as many, against a program for
each op, and against those of JAX and torch.compile that are installed.
"""

import argparse
import importlib.util
import math
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).parent
# Their time goes into arithmetic and windows. They keep the size that they have in workloads.py.
FIXED_SCALES = {"nbody": 8, "batchnorm_pool": 16}
TIMES = re.compile(r"takes ([\d.]+) microseconds; .* bytes, (\d+), takes ([\d.]+), .* each op ([\d.]+)")


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def measure(replay: str, dump: str, scale: int, runs: int) -> tuple[str, list[float]]:
    """The verdict, and then our microseconds, the bytes, and the microseconds of the copy and of the single ops."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(dump, file=file, flush=True)
        line = output_of(replay, "--gpu", "--yardsticks", f"--runs={runs}", f"--scale={scale}", file.name)
    match = TIMES.search(line)
    if match is None:
        raise SystemExit(line)
    return line.split(": ", 1)[1].split(",")[0], [float(number) for number in match.groups()]


def peer_times(peers: list[str], name: str, length: int) -> dict[str, float]:
    """Each has a process of its own, since JAX keeps the GPU's memory."""
    times = {}
    for peer in peers:
        try:
            times[peer] = float(output_of(sys.executable, FOLDER / "gpu_peers.py", peer, name, length))
        except subprocess.CalledProcessError:
            print(f"{peer} failed on {name}", file=sys.stderr)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("replay", help="the path of xlalite-replay")
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--no-peers", action="store_true")
    options = parser.parse_args()
    peers = [peer for peer in ("jax", "torch") if not options.no_peers and importlib.util.find_spec(peer)]

    leads = []
    print(f"{'workload':20}{'MB':>8}{'us':>10}{'of copy':>9}{'op by op':>10}")
    for dump in re.findall(r"^xlalite dump.*?^end$", (FOLDER / "fusion.dump").read_text(), re.DOTALL | re.MULTILINE):
        name = dump.split('"')[1]
        if options.names and name not in options.names:
            continue
        verdict, figures = measure(options.replay, dump, 1, 1)
        scale = FIXED_SCALES.get(name, math.ceil(1.02e6 * options.megabytes / figures[1])) if options.megabytes else 1
        ours, moved, copy, single_ops = measure(options.replay, dump, scale, options.runs)[1] if scale > 1 else figures
        times = {}
        if name not in FIXED_SCALES:
            lengths = re.findall(r"^input \w+\[(\d+)", dump, re.MULTILINE)
            times = peer_times(peers, name, scale * int(statistics.mode(lengths)))
        leads += [min(times.values()) / ours] if times else []
        others = "".join(f"  {peer} {time / ours:.2f}x" for peer, time in times.items())
        row = f"{name:20}{moved / 1e6:8.1f}{ours:10.1f}{copy / ours:9.0%}{single_ops / ours:9.2f}x{others}"
        print(f"{row}  ({verdict}, unscaled)", flush=True)
    if leads:
        print(f"The lead over the fastest peer is {statistics.geometric_mean(leads):.2f}x in the geometric mean.")


if __name__ == "__main__":
    main()
