"""Passes the flags that a user gives in Python to a function of the plug-in."""

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping

from xlalite._core import plugin

FlagValue = bool | int | float | str | os.PathLike[str] | Iterable[str]


def call_with_flags(function: Callable[..., bytes | None], flags: Mapping[str, FlagValue], *more: object) -> None:
    words = [os.fsencode(word) for name, value in flags.items() for word in (name, _as_text(name, value))]
    with plugin.lock:
        error = function((ctypes.c_char_p * len(words))(*words), len(words), *more)
    if error is not None:
        raise ValueError(error.decode(errors="replace"))


def _as_text(name: str, value: FlagValue) -> str:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    written = ",".join(map(str, value)) if isinstance(value, Iterable) and is_list else str(value)
    if "\0" in written:
        raise ValueError(f"{name} cannot hold a NUL character")
    return written
