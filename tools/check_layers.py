"""Holds each include in src/ against the table of layers in docs/architecture.md."""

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
    for name, cell in re.findall(r"^\| `src/(\w+)` \|.*\|(.*)\|\s*$", manual, re.MULTILINE):
        layers[name] = {name}.union(*(layers[used] for used in re.findall(r"\w+", cell)))
    return layers


def faults(root: Path) -> Iterator[str]:
    layers = usable_layers((root / "docs/architecture.md").read_text())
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


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1] if len(sys.argv) > 1 else "."))) or 0)
