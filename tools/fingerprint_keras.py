#!/usr/bin/env python3
"""Adds the fingerprints of the installed Keras and tf-keras to the tables in python/xlalite/_hooks/keras.

It prints each function that it adds. Read how those have changed, and run tests/python/test_keras_*.py, before you
commit the tables. To add another version, put it first on PYTHONPATH.
"""

import argparse
import ast
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "python/xlalite/_hooks/keras"


def entries(source: str) -> Iterator[tuple[str, ast.expr]]:
    """Each name in a dict of the type `known_code.Known`, with the node of its fingerprints."""
    for node in ast.walk(ast.parse(source)):
        is_table = isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "known_code.Known"
        if is_table and isinstance(table := node.value, ast.Dict):  # type: ignore[attr-defined]
            for key, value in zip(table.keys, table.values, strict=True):
                if key is not None:
                    yield ast.literal_eval(key), value


def update(path: Path, fingerprint_of: Callable[[str], str], *, anew: bool) -> None:
    source = path.read_text()
    lines = source.encode().splitlines(keepends=True)  # Columns count bytes.
    for name, node in sorted(entries(source), key=lambda entry: (-entry[1].lineno, -entry[1].col_offset)):
        if importlib.util.find_spec(name.partition(".")[0]) is None:
            continue
        known, found = [] if anew else ast.literal_eval(node).split(), fingerprint_of(name)
        if found in ("replaced", "unreadable"):
            sys.exit(f"{name} is {found}, so it has no fingerprint")
        if found not in known:
            print(f"{path.name}: {name} {found}")
            first, last = node.lineno - 1, (node.end_lineno or node.lineno) - 1
            text = f'"{" ".join([*known, found])}"'.encode()
            lines[first : last + 1] = [lines[first][: node.col_offset] + text + lines[last][node.end_col_offset :]]
    path.write_bytes(b"".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all modules of the hooks")
    parser.add_argument("--anew", action="store_true", help="forget all other versions")
    options = parser.parse_args()
    os.environ["KERAS_BACKEND"] = "tensorflow"
    fingerprint_of = runpy.run_path(str(FOLDER / "known_code.py"))["fingerprint_of"]  # It needs no build.
    for path in options.files or sorted(FOLDER.glob("*.py")):
        update(path, fingerprint_of, anew=options.anew)


if __name__ == "__main__":
    main()
