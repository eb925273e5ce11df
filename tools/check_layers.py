"""Holds each include in src/ and each import in python/ against the table of layers in docs/architecture.md."""

import ast
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The one folder that may include each of these libraries.
LIBRARIES = {
    "llvm": "cpu",
    "Python.h": "extension",
    "tensorflow/core": "tensorflow",
    "tsl": "tensorflow",
    "xla": "tensorflow",
    "absl": "tensorflow",
}


def usable_layers(manual: str) -> dict[str, set[str]]:
    """A layer may use itself, those in its row, and all that they may use. Each row follows those that it names."""
    layers: dict[str, set[str]] = {}
    for name, cell in re.findall(r"^\| `(?:src|python/xlalite)/(\w+)` \|.*\|(.*)\|\s*$", manual, re.MULTILINE):
        layers[name] = {name}.union(*(layers[used] for used in re.findall(r"\w+", cell)))
    return layers


def include_faults(root: Path, layers: dict[str, set[str]]) -> Iterator[str]:
    for file in sorted(file for pattern in ("*.h", "*.cc") for file in (root / "src").rglob(pattern)):
        place = file.relative_to(root)
        layer = place.parts[1]
        if layer not in layers:
            yield f"{place}: its folder has no row in docs/architecture.md"
            continue
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
            owner = next((owner for name, owner in LIBRARIES.items() if f"{header}/".startswith(f"{name}/")), None)
            used = header.split("/")[0]
            if owner not in (None, layer) or used == ".." or (used in layers and used not in layers[layer]):
                yield f"{place}: {layer} may not include {header}"


def imports_of(package: Path) -> dict[str, set[str]]:
    """For each module, the package's modules that it imports, also inside its functions."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__"): file
        for file in sorted(package.rglob("*.py"))
    }
    imports: dict[str, set[str]] = {module: set() for module in files}
    for module, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in files:
                names = (f"{node.module}.{alias.name}" for alias in node.names if alias.name != "_native")
                imports[module] |= {name if name in files else node.module for name in names}
    return imports


def import_faults(root: Path, layers: dict[str, set[str]]) -> Iterator[str]:
    imports = imports_of(root / "python/xlalite")
    layer_of = {module: f"{module}.".split(".")[1] for module in imports}
    for module, used in imports.items():
        for other in sorted(used):
            if {layer_of[module], layer_of[other]} <= layers.keys() and layer_of[other] not in layers[layer_of[module]]:
                yield f"{module}: {layer_of[module]} may not import {other}"
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        yield f"these modules import each other: {', '.join(sorted(set(error.args[1])))}"


def faults(root: Path) -> list[str]:
    layers = usable_layers((root / "docs/architecture.md").read_text())
    return [*include_faults(root, layers), *import_faults(root, layers)]


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "."))) or 0)
