"""Fills a folder with the replay program, dumps of some workloads with made-up weights, and cores.py to time them."""

import argparse
import itertools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import cores
import keras
import numpy as np
import xlalite
from workloads import WORKLOADS

import tensorflow as tf

REPLAY = Path(__file__).resolve().parents[1] / "build/xlalite-replay"
MOST_BYTES = 60_000_000
FLOAT_INPUT = re.compile(r'(input (?:handle )?f32\[[\d, ]*\]) "')
# Smaller inputs keep their values. They may be rates, or statistics whose sign matters.
LEAST_MADE_UP_ELEMENTS = 4096
# Of the variables that a step writes, those of these sizes are checked. Larger ones take too much room. The smallest
# include biases whose gradient is only rounding, which differs with the number of threads.
CHECKED_VARIABLE_BYTES = range(4 << 10, 65 << 10)


def copy_program(folder: Path) -> None:
    """It has no code for one processor: the kernels are generated where it runs."""
    subprocess.run(["strip", "-o", folder / REPLAY.name, REPLAY], check=True)
    (folder / "lib").mkdir()
    for library in re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", REPLAY], text=True)):
        shutil.copy(library, folder / "lib")
    shutil.copy(cores.__file__, folder)


def record(name: str, folder: str) -> list[Path]:
    keras.utils.set_random_seed(0)
    fn, calls = WORKLOADS[name][1]()
    arguments = [tf.constant(array) for array in calls[0]]
    xlalite.enable(dump_directory=folder, always_defer_compilation=True)
    tf.function(fn)(*arguments)
    xlalite.disable()
    return sorted(Path(folder).iterdir())


def made_up(line: str, seed: int) -> str:
    """For a large input, uniform numbers with its mean and spread, as far as its range allows."""
    match = FLOAT_INPUT.match(line)
    if match is None:
        return line
    values = np.frombuffer(bytes.fromhex(line[match.end() : line.rindex('"')]), np.float32)
    if values.size < LEAST_MADE_UP_ELEMENTS:
        return line
    reach = 3**0.5 * values.std()
    low, high = max(values.mean() - reach, values.min()), min(values.mean() + reach, values.max())
    return f"{match[1]} random {seed} {low:.6g} {high:.6g}\n"


def outcome_lines(folder: Path, dump: Path) -> list[str]:
    """What this machine makes of the made-up inputs, on one thread. It is the reference for all other runs."""
    lines = []
    with tempfile.TemporaryDirectory() as saved:
        command = [*cores.replay_command(folder), "--threads=1", "--runs=0", "--no-check", f"--save={saved}", str(dump)]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        for role in ("result", "variable"):
            for path in sorted(Path(saved).glob(f"{role}.*"), key=lambda path: int(path.name.split(".")[1])):
                _, place, type_name, sizes = path.name.split(".")
                if type_name == "f32" and not np.isfinite(np.fromfile(path, np.float32)).all():
                    raise SystemExit(f"{dump}: with made-up weights, {role} {place} is not finite")
                if role == "result" or path.stat().st_size in CHECKED_VARIABLE_BYTES:
                    head = role if role == "result" else f"{role} {place}"
                    lines.append(f'{head} {type_name}[{sizes.replace("x", ", ")}] "{path.read_bytes().hex()}"\n')
    return lines


def shrink(folder: Path, recorded: Path, dump: Path) -> None:
    with recorded.open() as source:
        call = itertools.takewhile(lambda line: not line.startswith(("result ", "variable ", "end\n")), source)
        lines = ["xlalite dump 2\n", *(made_up(line, seed) for seed, line in enumerate(call) if seed > 0)]
    dump.write_text("".join([*lines, "interpreted\nend\n"]))
    dump.write_text("".join([*lines, *outcome_lines(folder, dump), "end\n"]))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/cores", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty one")
    parser.add_argument("--workloads", nargs="+", default=["bert_base", "resnet50", "train_transformer"])
    options = parser.parse_args()
    folder = options.folder.resolve()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"bench/workloads has no {', '.join(unknown)}")
    if folder.exists() and any(folder.iterdir()):
        parser.error(f"{folder} is not empty")
    folder.mkdir(parents=True, exist_ok=True)
    copy_program(folder)
    for name in options.workloads:
        model = folder / "models" / name
        model.mkdir(parents=True)
        with tempfile.TemporaryDirectory() as scratch:
            for place, recorded in enumerate(record(name, scratch)):
                shrink(folder, recorded, model / f"{place}.dump")
        print(f"{name}: {len(list(model.iterdir()))} clusters", flush=True)
    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"{folder} holds {size / 1e6:.1f} MB. Copy it to the other machine, and run its cores.py with Python 3.")
    if size >= MOST_BYTES:
        raise SystemExit(f"That is over {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
