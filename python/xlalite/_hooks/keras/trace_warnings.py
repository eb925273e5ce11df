"""Notes the warnings that Keras and TensorFlow give while this thread builds a graph, and can hold them back.

`catch_warnings` would also take the warnings of other threads, and have those that were shown once shown again.
"""

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from xlalite._hooks.keras import known_code

_lock = threading.RLock()
_warners: dict[int, tuple[list[str], bool]] = {}  # For each thread, its list and whether it holds warnings back.


@contextlib.contextmanager
def noted(*, hold_back: bool) -> Iterator[list[str]]:
    """The list gets the package that each warning came from."""
    thread = threading.get_ident()
    outer = _warners.get(thread)
    try:
        with _lock:
            if not _warners:
                warnings.warn = functools.partial(_note_or_warn, warnings.warn)
            _warners[thread] = [], hold_back
        yield _warners[thread][0]
    finally:
        with _lock:
            _warners.pop(thread, None)
            if outer is not None:
                _warners[thread] = outer
            warn: Any = warnings.warn
            if not _warners and getattr(warn, "func", None) is _note_or_warn:
                warnings.warn = warn.args[0]


def _note_or_warn(
    warn: Callable[..., None], message: Any, category: Any = None, stacklevel: int = 1, *args: Any, **kwargs: Any
) -> None:
    package = known_code.package_of(sys._getframe(1).f_globals)
    warners, hold_back = _warners.get(threading.get_ident(), ([], False))
    is_noted = package in ("keras", "tensorflow")
    if is_noted:
        warners.append(package)
    if not (is_noted and hold_back):
        warn(message, category, stacklevel + 1, *args, **kwargs)
