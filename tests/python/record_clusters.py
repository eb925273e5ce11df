"""Writes the clusters of the op tests and of the fusion workloads as dumps that need no TensorFlow to be checked.

record_clusters.py              rewrites tests/gpu/ops.dump, with a few clusters of each op, and bench/fusion.dump
record_clusters.py FILE [I N]   writes every cluster of every op and type to FILE, or part I of N
"""

import os
import re
import sys
import tempfile
import zlib
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import ml_dtypes
import numpy as np
from op_cases import CASES, Draw
from support import COMPILE_EVERYTHING, ROOT, counting
from test_ops import TABLE, Call, run, traced, types_of

import tensorflow as tf

GPU_OPS = [op for op in TABLE if op["categories"] or re.search("VariableOp$|^ResourceApply", op["name"])]
INPUT = re.compile(r'^(input (?:handle )?(\w+)\[([\d, ]*)\]) "(\w*)"$', re.MULTILINE)
# Loops, lists, sizes from data and host calls are beyond the interpreter. Such dumps keep TensorFlow's results.
NEEDS_STEPS = re.compile(
    r" = (\w*(While|If|Case|Determinant|Solve)|\w*TensorList\w*|Optional\w+|OnesLike"
    r"|\w*FFT\w*|MatrixSolveLs|Cholesky|DenseBincount|MatrixInverse|Polygamma)\("
)
# The first size of these arguments is open, and starts at this length.
WORKLOADS = {
    "gelu_layernorm": ([0, 1], 16),
    "masked_softmax": ([0, 1], 1),
    "cross_entropy_grad": ([0, 1], 8),
    "adam_update": ([], 8),
    "black_scholes": ([0, 1, 2, 3], 10_001),
    "nbody": ([0, 1, 2], 128),
    "reaction_diffusion": ([0, 1], 32),
    "batchnorm_pool": ([0], 1),
}


def seeded(match):
    """Scalars and a few integers stay as they are, since they may be sizes or rates."""
    head, name, _, digits = match.groups()
    dtype = {"bool": bool, "bf16": ml_dtypes.bfloat16}.get(name) or np.dtype(f"{name[0]}{int(name[1:]) // 8}")
    values = np.frombuffer(bytes.fromhex(digits), dtype)
    is_float = "f" in name
    if values.size <= (1 if is_float else 8):
        return match[0]
    seed = zlib.crc32(f"{match.start()} {digits[:64]}".encode()) % 1000
    if not is_float:
        return f"{head} random {seed} {int(values.min())} {int(values.max())}"
    values = values.astype(np.float64)
    plain = values[np.abs(values) <= 100]
    low, high = np.percentile(plain, [10, 90]) if plain.size else (0, 1)
    return f"{head} random {seed} {low:.2g} {high:.2g}" + " special" * (plain.size < values.size)


def interpreted(name, dump):
    dump = re.split("^(?:result|variable|end)", dump, flags=re.MULTILINE)[0]
    dump = re.sub(r', (tensor = "[^"]*"|is_weight = \w+)', "", dump[dump.index("flags ") :])
    return f'xlalite dump 2\ncluster "{name}"\n{INPUT.sub(seeded, dump)}interpreted\nend\n'


def recorded(name, call, ops=GPU_OPS):
    """The dumps of the clusters that `call()` runs."""
    with tempfile.TemporaryDirectory() as folder:
        names = [op["name"] for op in ops] + ["DynamicStitch", "GatherV2"]
        with counting(**COMPILE_EVERYTHING, ops_to_cluster=names, always_defer_compilation=True, dump_directory=folder):
            call()
        dumps = [path.read_text("latin-1") for path in sorted(Path(folder).iterdir())]
    dumps = [dump for dump in dumps if "\nerror " not in dump]
    return [dump if ops is TABLE and NEEDS_STEPS.search(dump) else interpreted(name, dump) for dump in dumps]


def dumps_of_op(op, type_name, ops=GPU_OPS):
    calls = [Call(op, arguments) for arguments in CASES[op].calls(Draw(op, tf.as_dtype(type_name), 0))]
    calls = [call for call in calls if not isinstance(call.expected(), Exception)]
    dumps = recorded(f"{op} of {type_name}", lambda: run(traced(calls, lambda a: [None] * a.ndim), calls), ops)
    # Our order among NaNs is not the interpreter's.
    return [dump.replace(" special", "") if op == "TopKV2" else dump for dump in dumps]


def a_few_of(op):
    """Of float32 and of one other type, those with most data."""

    def elements(dump):
        return sum(
            np.prod([int(size) for size in dims.split(",")]) for dims in re.findall(r"\[([\d, ]+)\] random", dump)
        )

    types = types_of(op)
    others = [name for name in types if name != "float32"]
    chosen = [name for name in types if name == "float32"] + others[
        zlib.crc32(op["name"].encode()) % max(len(others), 1) :
    ][:1]
    return [dump for name in chosen for dump in sorted(dumps_of_op(op["name"], name), key=elements)[-1:]]


def dump_of_workload(name, open_arguments, length):
    sys.path.append(str(ROOT / "bench"))
    import workloads

    np.random.seed(0)
    fn, [arrays] = workloads.WORKLOADS[name][1]()
    shapes = [(None, *a.shape[1:]) if place in open_arguments else a.shape for place, a in enumerate(arrays)]
    function = tf.function(fn, [tf.TensorSpec(shape, a.dtype) for shape, a in zip(shapes, arrays, strict=True)])
    [dump] = recorded(name, lambda: function(*(a[:length] if p in open_arguments else a for p, a in enumerate(arrays))))
    if name == "masked_softmax":
        return re.sub(r'i32\[1\] "\w+"', "i32[1] random 1 56 255", dump)
    if name == "cross_entropy_grad":
        return re.sub(r'i32\[8\] "\w+"', "i32[8] random 1 0 7999", dump)
    if name == "adam_update":  # Keras fixes the shapes of its variables.
        return dump.replace("[512, 512] random", f"[{length}, 512] random").replace("[512, 512]", "[?, 512]")
    return dump


def main():
    if len(sys.argv) > 1:
        part, parts = map(int, sys.argv[2:] or (0, 1))
        pairs = [(op["name"], name) for op in TABLE[part::parts] for name in types_of(op) if "complex" not in name]
        dumps = [dump for op, name in pairs for dump in dumps_of_op(op, name, TABLE)]
        Path(sys.argv[1]).write_text("".join(dumps), "latin-1")
        return
    note = "# Made by tests/python/record_clusters.py.\n"
    (ROOT / "bench/fusion.dump").write_text(note + "".join(dump_of_workload(n, *w) for n, w in WORKLOADS.items()))
    (ROOT / "tests/gpu/ops.dump").write_text(note + "".join(dump for op in GPU_OPS for dump in a_few_of(op)))


if __name__ == "__main__":
    main()
