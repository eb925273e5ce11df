"""Exports whole models with open sizes, and holds a C program against TensorFlow's results and the direct call's time.

    exported.py [--examples] [NAME...]
    exported.py --all WORKLOADS [NAME...]

With --examples, the export is told the three sizes. `minilm` needs what examples/sentence_embeddings.py needs.
With --all, it only exports each workload of that file or folder, and compares the results of its first call.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import compare
import numpy as np
import workloads
import xlalite

import tensorflow as tf

ROUNDS = 11
ROUND_SECONDS = 0.1
Call = tuple[np.ndarray, ...]


def minilm() -> tuple[Callable[..., Any], list[Call]]:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    import sentence_embeddings

    model, inputs = sentence_embeddings.load()
    return (lambda tokens, mask: model([tokens, mask])), [tuple(tensor.numpy() for tensor in inputs)]


def three_sizes(call: Call, has_open_length: bool) -> list[Call]:
    """The workload's own, a larger batch, and an odd one."""
    batch, *rest = call[0].shape
    sizes = [(2 * batch, rest[0] // 2 + 1), (batch + 2, rest[0] + 5)]
    return [call] + [
        tuple(np.resize(a, (rows, length) if has_open_length else (rows, *a.shape[1:])) for a in call)
        for rows, length in sizes
    ]


def save(call: Call, path: Path) -> None:
    path.write_bytes(b"".join(np.array([*a.shape, a.nbytes], np.int64).tobytes() + a.tobytes() for a in call))


def least_seconds(function: Callable[..., Any], call: Call) -> float:
    times: list[float] = []
    while sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        function(*call)
        times.append(time.perf_counter() - start)
    return min(times)


def measure(name: str, folder: Path, has_examples: bool) -> None:
    fn, (call,) = minilm() if name == "minilm" else workloads.WORKLOADS[name][1]()
    has_open_length = name in ("bert_base", "bert_mini", "minilm")
    calls = three_sizes(call, has_open_length)
    specs = [tf.TensorSpec([None, None] if has_open_length else [None, *a.shape[1:]], a.dtype) for a in call]
    start = time.perf_counter()
    xlalite.export(fn, folder, specs, examples=calls if has_examples else ())
    export_seconds = time.perf_counter() - start
    source, host = Path(__file__).with_name("run_exported.c"), folder / "host"
    build = ["cc", "-O2", source, "-o", host, f"-I{folder}", f"-L{folder}", "-lmodel", f"-Wl,-rpath,{folder}"]
    subprocess.run(list(map(str, build)), check=True)

    inputs, starts = folder / "inputs", []
    save(call, inputs)
    for _ in range(5):
        start = time.perf_counter()
        subprocess.run([host, folder / "model.weights", "0"], input=bytes(inputs), capture_output=True, check=True)
        starts.append(time.perf_counter() - start)
    kilobytes = (folder / "libmodel.so").stat().st_size >> 10
    milliseconds = 1e3 * statistics.median(starts)
    print(f"{name}: {export_seconds:.1f} s to export, {kilobytes} KB, {milliseconds:.0f} ms from start to end")

    plain, direct = tf.function(fn, input_signature=specs), xlalite.function(fn, specs)
    command = [str(host), str(folder / "model.weights"), str(ROUND_SECONDS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin and process.stdout
        for call in calls:
            for _ in range(4):
                direct(*call)
                xlalite.wait_for_compiles()
            save(call, inputs)
            ours, theirs = [], []
            for _ in range(ROUNDS):
                time.sleep(0.02)  # TensorFlow's threads stop spinning.
                print(inputs, file=process.stdin, flush=True)
                ours.append(float(process.stdout.readline().split()[1]))
                theirs.append(least_seconds(direct, call))
            expected = plain(*call).numpy().ravel()
            error = compare.distance([np.fromfile(f"{inputs}.out", np.float32)], [expected])
            ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
            print(f"  {list(call[0].shape)!s:20}{1e3 * statistics.median(ours):9.2f} ms, ", end="")
            print(f"{ratio:.2f}x the direct call's time, error {error:.0e}")


def check(build: Callable[[], Any], folder: Path) -> str:
    """As in compare.py, the sizes are open in which the calls differ."""
    fn, calls = build()
    specs = [
        tf.TensorSpec([n[0] if len(set(n)) == 1 else None for n in zip(*map(np.shape, own), strict=True)], own[0].dtype)
        for own in zip(*calls, strict=True)
    ]
    function = tf.function(lambda *inputs: tf.nest.flatten(fn(*inputs)), input_signature=specs)
    try:
        xlalite.export(function, folder)
    except ValueError as error:
        return f"is refused: {' '.join(str(error).split())[:300]}"
    results = xlalite.load(folder)(*calls[0])
    actual = list(results.values()) if isinstance(results, dict) else [results]
    return f"has an error of {compare.distance(actual, [one.numpy() for one in function(*calls[0])]):.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", action="store_true")
    parser.add_argument("names", nargs="*")
    parser.add_argument("--all", metavar="WORKLOADS")
    options = parser.parse_args()
    if options.all:
        for name, (_, build) in compare.load(options.all).items():
            if name in options.names or not options.names:
                with tempfile.TemporaryDirectory() as folder:
                    print(name, check(build, Path(folder)), flush=True)
        return
    inference = [name for name, (group, _) in workloads.WORKLOADS.items() if group == "inference"]
    for name in options.names or [*inference, "minilm"]:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), options.examples)


if __name__ == "__main__":
    main()
