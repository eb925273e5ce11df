#!/usr/bin/env python3
"""Times single ops, each between two point-wise neighbours, against TensorFlow and XLA, and prints the worst first.

    sweep_ops.py --seed 1                        every op of the table, and those that only XLA compiles
    sweep_ops.py FFT Cholesky --sizes large --types float32,complex64

The calls are those of the op tests, with sizes that are drawn from the seed. Of an op's calls, the one with the most
elements is timed. A case that loses is timed again with more rounds. The exit status is 1 if one still does.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python"))

import numpy as np
import xlalite
from op_cases import CASES, Draw, Variable, case, flow
from tensorflow.python.framework import kernels, op_def_registry
from test_ops import TABLE, Call, Inputs, types_of

import tensorflow as tf

TYPES = ("float32", "float64", "bfloat16", "complex64", "int32")
# The ranges of the short and of the long sizes, and what each is a multiple of.
SIZES = {
    "small": ((2, 8, 1), (16, 64, 8)),
    "large": ((32, 64, 16), (1024, 4096, 256)),
    "awkward": ((3, 7, 1), (5000, 20_000, 1)),
}
MOST_ELEMENTS = 1 << 22
LEAST_LEAD = 0.95


class TooLarge(Exception):
    pass


class SweptDraw(Draw):  # type: ignore[misc]
    """Its sizes stay the same within one case, and it draws no special values."""

    def __init__(self, op: str, dtype: tf.DType, size: str, seed: int) -> None:
        super().__init__(op, dtype, 0)
        self.random = np.random.default_rng([seed, *op.encode(), *size.encode()])
        self.short, self.long = (
            int(self.random.integers(low // step, high // step + 1)) * step for low, high, step in SIZES[size]
        )

    def small(self) -> int:
        return self.short

    def tail(self) -> int:
        return self.long

    def ordinary(self, *shape: int, **options: Any) -> Any:
        if np.prod(shape) > MOST_ELEMENTS:
            raise TooLarge
        return super().ordinary(*shape, **options)

    def special(self, *shape: int, dtype: tf.DType | None = None) -> Any:
        return self.ordinary(*shape, dtype=dtype)


def ops_of_xla_alone() -> list[str]:
    """Those that take nothing but tensors of one type. They get a case here: a batch of square matrices."""
    tf.function(tf.negative, jit_compile=True)(1.0)  # Registers XLA's kernels.
    names = {k.op for k in kernels.get_all_registered_kernels().kernel if k.device_type == "XLA_CPU_JIT"} - set(CASES)
    found = []
    for name in sorted(names):
        definition = op_def_registry.get(name)
        is_plain = (
            all(a.name == "T" or a.HasField("default_value") for a in definition.attr) and not definition.is_stateful
        )
        if (
            is_plain
            and definition.input_arg
            and all(a.type_attr == "T" for a in definition.input_arg)
            and hasattr(tf.raw_ops, name)
        ):
            count = len(definition.input_arg)
            case(name)(
                lambda draw, count=count: [
                    [draw.ordinary(draw.tail() // 64 + 1, draw.small(), draw.small(), low=0) for _ in range(count)]
                ]
            )
            found.append(name)
    return found


def valid_calls(draw: SweptDraw) -> Iterator[Call]:
    calls = []
    try:
        for arguments in CASES[draw.op].calls(draw):
            calls.append(Call(draw.op, arguments))
    except (TooLarge, MemoryError):
        pass
    for call in sorted(calls, key=lambda call: -sum(array.size for array in call.inputs)):
        try:
            call.eagerly(call.inputs)
        except (tf.errors.OpError, TypeError, ValueError):
            continue
        yield call


def between_neighbours(call: Call, dtype: tf.DType) -> tuple[Callable[..., Any], list[Any]]:
    """Each neighbour multiplies by an argument that is 1. Few integers stay constants, since they may be sizes.

    The index of a branch is data, or the branch would be gone before any engine sees it.
    """
    inputs = Inputs(call.inputs)
    is_data = [
        not isinstance(a, Variable) and (a.dtype.kind != "i" or a.size > 8 or call.apply is flow.branches)
        for a in call.inputs
    ]

    def fn(one: Any, *arguments: Any) -> Any:
        def neighbour(x: Any) -> Any:
            return x * one if x.dtype == dtype else x

        rest = iter(arguments)
        given = [
            neighbour(next(rest)) if flag else tensor if isinstance(array, Variable) else tf.constant(array)
            for flag, tensor, array in zip(is_data, inputs.tensors, call.inputs, strict=True)
        ]
        return tf.nest.map_structure(neighbour, call(given))

    return fn, [tf.ones([], dtype), *(tensor for flag, tensor in zip(is_data, inputs.tensors, strict=True) if flag)]


def seconds_of(function: Callable[..., Any], arguments: list[Any], budget: float) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < budget:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(call: Call, dtype: tf.DType, budget: float) -> dict[str, float]:
    """The median seconds of a call under each engine that can run it."""
    fn, arguments = between_neighbours(call, dtype)
    seconds = {}
    for engine in ("tf", "xla", "xlalite"):
        function = tf.function(lambda *arguments: fn(*arguments), autograph=False, jit_compile=engine == "xla")
        if engine == "xlalite":
            xlalite.enable()
        try:
            for _ in range(3):
                function(*arguments)
                xlalite.wait_for_compiles()
            seconds[engine] = seconds_of(function, arguments, budget)
        except (tf.errors.OpError, ValueError):
            if engine != "xla":
                raise
        finally:
            xlalite.disable()
    return seconds


def lead_of(seconds: dict[str, float]) -> float:
    return min(time for engine, time in seconds.items() if engine != "xlalite") / seconds["xlalite"]


def sweep(ops: dict[str, list[str]], sizes: list[str], seed: int, budget: float) -> Iterator[dict[str, Any]]:
    for op, type_names in ops.items():
        for dtype in map(tf.as_dtype, type_names):
            timed = set()
            for size in sizes:
                call = next(valid_calls(SweptDraw(op, dtype, size, seed)), None)
                shapes = call and str([list(array.shape) for array in call.inputs])
                if call is None or shapes in timed:
                    continue
                timed.add(shapes)
                seconds = measure(call, dtype, budget)
                if lead_of(seconds) < LEAST_LEAD:
                    seconds = measure(call, dtype, 10 * budget)
                yield {"op": op, "type": dtype.name, "shapes": shapes, "seconds": seconds, "lead": lead_of(seconds)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", nargs="*", help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--types", default=",".join(TYPES))
    parser.add_argument("--sizes", default=",".join(SIZES))
    parser.add_argument("--seconds", type=float, default=0.01, help="for each engine and case")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    options = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    types, sizes = options.types.split(","), options.sizes.split(",")
    ops = {op["name"]: [name for name in types_of(op) if name in types] for op in TABLE}
    ops |= dict.fromkeys(ops_of_xla_alone(), types)
    if unknown := (set(options.ops) - set(ops)) | (set(sizes) - set(SIZES)) | (set(types) - set(TYPES)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")

    rows = []
    for row in sweep({op: ops[op] for op in options.ops or ops}, sizes, options.seed, options.seconds):
        rows.append(row)
        print(f"{row['op']} {row['type']} {row['shapes']} {row['lead']:.2f}x", file=sys.stderr)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    if not rows:
        parser.error("no op takes these types")
    print(f"{'op':42}{'type':10}{'tf us':>9}{'xla us':>9}{'xlalite':>9}{'lead':>8}  shapes")
    for row in sorted(rows, key=lambda row: row["lead"]):
        times = "".join(f"{1e6 * row['seconds'].get(engine, np.nan):9.0f}" for engine in ("tf", "xla", "xlalite"))
        print(f"{row['op']:42}{row['type']:10}{times}{row['lead']:7.2f}x  {row['shapes']}")
    leads = [row["lead"] for row in rows]
    losers = sum(lead < LEAST_LEAD for lead in leads)
    mean = statistics.geometric_mean(leads)
    print(f"{len(rows)} cases, of which {losers} lose. Geometric mean of the leads: {mean:.2f}x")
    return int(losers > 0)


if __name__ == "__main__":
    sys.exit(main())
