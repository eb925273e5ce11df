"""Whether a function of Keras is one that a hook was written for. Comments, docstrings and blank lines do not count."""

import functools
import hashlib
import itertools
import linecache
import operator
import pkgutil
import re
import types
from collections.abc import Mapping
from typing import Any

# For a name such as "keras.src.layers.layer:Layer.__call__", its fingerprints in the versions that we know, with spaces
# between them. `tools/fingerprint_keras.py` adds those of the installed version.
Known = Mapping[str, str]

unknown: dict[str, str] = {}  # For each hook that stays out, the first function that it does not know.

# We look through the decorators of these packages. Any other wrapper may do anything, whatever it says that it wraps.
TRUSTED_PACKAGES = {"contextlib", "keras", "tensorflow", "tf_keras", "xlalite"}
_DOCSTRING_OR_COMMENT = re.compile(r'(?<=:\n) *""".*?"""$|^ *#[^\n]*', re.DOTALL | re.MULTILINE)


def is_known(hook: str, functions: Known) -> bool:
    """`hook` says what is hooked, in words for a report. Reading the source takes time, so ask at the first use."""
    strange = next((name for name, known in functions.items() if fingerprint_of(name) not in known.split()), None)
    if strange is None:
        unknown.pop(hook, None)
    else:
        unknown[hook] = strange.replace(":", ".")
    return strange is None


class Guard:
    """`is_known` for a hook that asks at each use. It reads source again only if a function has been replaced."""

    def __init__(self, hook: str, *tables: Known) -> None:
        self._hook = hook
        self._functions = {name: known for table in tables for name, known in table.items()}
        self._names = [re.split("[:.]", name)[-1] for name in self._functions]
        self._latest: tuple[list[Any] | None, bool] = None, False

    @functools.cached_property
    def _owners(self) -> list[Any]:
        paths = zip(self._functions, self._names, strict=True)
        return [_find(path.removesuffix(name).removesuffix(".")) for path, name in paths]

    def __call__(self) -> bool:
        found = list(map(getattr, self._owners, self._names, itertools.repeat(None)))
        seen, verdict = self._latest
        if seen is None or not all(map(operator.is_, found, seen)):
            verdict = is_known(self._hook, self._functions)
            self._latest = found, verdict
        return verdict


def fingerprint_of(name: str) -> str:
    found = _find(name)
    if found is None:
        return "missing"
    if isinstance(found, property):
        found = found.fget
    if type(found) is types.MethodType:
        found = found.__func__
    while is_trusted(found) and hasattr(found, "__wrapped__"):
        found = found.__wrapped__
    return _fingerprint(found.__code__) if is_trusted(found) else "replaced"


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def is_trusted(function: Any) -> bool:
    """Whether it is a library's own. `functools.wraps` copies `__module__`, and wrapt's proxies fool `isinstance`."""
    return type(function) is types.FunctionType and package_of(function.__globals__) in TRUSTED_PACKAGES


def package_of(module_globals: Mapping[str, Any]) -> str:
    return str(module_globals.get("__name__")).partition(".")[0]


def _fingerprint(code: types.CodeType) -> str:
    """It goes by the text, which is the same under every Python, and takes a hundredth of the time of a parse."""
    lines = linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]
    if not lines:
        return "unreadable"
    margin = re.match(" *", lines[0])[0]  # type: ignore[index]
    header = next((number for number, line in enumerate(lines) if not re.match(rf"{margin}[@ )]", line)), 0)
    last = max(header, *((line or 0) - code.co_firstlineno for _, _, line in code.co_lines()))
    is_inside = re.compile(rf"{margin}[ )]|\s*(#|$)").match
    text = "".join([*lines[: last + 1], *itertools.takewhile(is_inside, lines[last + 1 :])])
    kept = [line for line in _DOCSTRING_OR_COMMENT.sub("", text).splitlines() if line.strip()]
    return hashlib.sha256("\n".join(kept).encode()).hexdigest()[:8]
