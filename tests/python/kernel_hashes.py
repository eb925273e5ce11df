"""Prints a hash of each kernel that the op tests and the benchmark compile. A clean-up must leave all of them alone."""

import argparse
import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")

import keras
import xlalite
from op_cases import CASES, Draw
from support import ROOT, counting
from test_ops import ALL_OPS, Call, pairs, run, traced

import tensorflow as tf

sys.path.append(str(ROOT / "bench"))
from workloads import WORKLOADS, signature_of

# The loop IR, and the machine code or the CUDA source.
STAGES = ("kernel", "assembly", "cuda")
# They need downloads, or would double the time.
UNHASHED_GROUPS = {"data", "batch_1", "batch_7", "encoders", "odd_shapes", "tutorials", "user_loops"}


def op_tests():
    def compile_op(op, type_name):
        calls = [Call(op, arguments) for arguments in CASES[op].calls(Draw(op, tf.as_dtype(type_name), 0))]
        others = [Call(op, arguments) for arguments in CASES[op].calls(Draw(op, tf.as_dtype(type_name), 1))]
        valid = [
            pair
            for pair in zip(calls, others, strict=True)
            if not any(isinstance(call.expected(), Exception) for call in pair)
        ]
        with counting(**ALL_OPS, clustering_debug=True):
            function = traced([first for first, _ in valid], lambda a: [None] * a.ndim)
            for calls in zip(*valid, strict=True):  # The first program has fixed sizes, and the second open ones.
                run(function, calls)

    for op, type_name in pairs():
        compile_op(op, type_name)
        yield f"{op} of {type_name}"


def benchmark():
    for name, (group, build) in WORKLOADS.items():
        if group not in UNHASHED_GROUPS:
            keras.utils.set_random_seed(0)
            fn, calls = build()
            with counting(enable_lazy_compilation=False, clustering_debug=True):
                function = tf.function(fn).get_concrete_function(*signature_of(calls))
                for arguments in calls[:2]:
                    function(*map(tf.constant, arguments))
            yield name


def gpu_dumps():
    replay = Path(xlalite.__file__).parents[2] / "xlalite-replay"
    for path in ("bench/fusion.dump", "tests/gpu/ops.dump"):
        command = [replay, "--compile-for=sm_90", "--tf_xla_clustering_debug", ROOT / path]
        libraries = Path(tf.__file__).parents[1] / "nvidia/cuda_nvrtc/lib"
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"LD_LIBRARY_PATH": libraries})
        yield path


def main():
    parts = {"ops": op_tests, "benchmark": benchmark, "gpu": gpu_dumps}
    parser = argparse.ArgumentParser(prog="scripts/kernel-hashes", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part named {min(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TF_DUMP_GRAPH_PREFIX"] = folder
        for subject in (subject for name in names or parts for subject in parts[name]()):
            lines = set()  # Clusters compile in any order.
            for file in Path(folder).iterdir():
                if (stage := file.stem.rpartition("_")[2]) in STAGES:
                    lines.add(f"{subject}: {stage} {hashlib.sha256(file.read_bytes()).hexdigest()[:16]}\n")
                file.unlink()
            print(*sorted(lines), sep="", end="", flush=True)


if __name__ == "__main__":
    main()
