"""The flags and the ops of the plug-in as tables, for the command and for the manual."""

import json

from xlalite._core import plugin

Rows = list[list[str]]

_TYPE_SETS = {
    "complex": {"complex64", "complex128"},
    "floats": {"float16", "bfloat16", "float32", "float64"},
    "integers": {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def flags() -> Rows:
    """The headers come first."""
    listed = json.loads(plugin.library().xlalite_flags())
    rows = ([flag["name"], flag["type"], flag["default"], flag["help"]] for flag in listed)
    return [["Flag", "Type", "Default", "Meaning"], *rows]


def ops() -> Rows:
    listed = json.loads(plugin.library().xlalite_ops())
    rows = ([op["name"], ", ".join(op["categories"]), _types(op["types"])] for op in listed)
    return [["Op", "Categories", "Types"], *rows]


def _types(names: list[str]) -> str:
    for group, members in _TYPE_SETS.items():
        if members <= set(names):
            names = [group, *(name for name in names if name not in members)]
    return ", ".join(names)


def markdown(rows: Rows) -> str:
    headers, *body = rows
    lines = [headers, ["---"] * len(headers), *([f"`{name}`", *rest] for name, *rest in body)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
