"""Switching xlalite on and off, and its totals."""

import ctypes
import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping

from xlalite import _kept_settings, _plugin

FlagValue = bool | int | float | str | os.PathLike[str] | Iterable[str]


@dataclasses.dataclass(frozen=True)
class Stats:
    """Totals over the whole process."""

    clusters: int
    ops_clustered: int
    ops_left: int
    compiles: int
    disk_hits: int
    compiled_runs: int
    fallback_runs: int
    compile_seconds: float
    kept_bytes: int = 0  # What is held right now of packed weights and other results of weights alone.
    clusters_returned: int = 0  # Those that went back to TensorFlow, for some sizes, because it was faster.
    direct_calls: int = 0  # Calls of a function that went straight to its cluster.
    warm_starts: int = 0  # Functions that came from a cache as one cluster, so that TensorFlow built no graph for them.


def enable(**flags: FlagValue) -> None:
    """Compiles the graphs that are first run after this call.

    Flags are named without ``tf_xla_``, as in ``auto_jit="fusible"``. They replace those of any earlier call, and
    win over ``TF_XLA_FLAGS`` and ``XLALITE_FLAGS``. A bad flag raises ValueError and changes nothing.
    """
    _kept_settings.keep()
    call_with_flags(_plugin.library().xlalite_enable, flags)
    _set_hooks(is_on=True)


def disable() -> None:
    """Leaves the graphs that are first run after this call to TensorFlow. Earlier ones stay as they are."""
    _kept_settings.keep()
    _plugin.library().xlalite_disable()
    _set_hooks(is_on=False)


def _set_hooks(*, is_on: bool) -> None:
    from xlalite import _calls, _keras, _xla  # They import TensorFlow.

    def is_set(flag: bytes) -> bool:
        return is_on and _plugin.library().xlalite_flag_value(flag) == b"true"

    with _plugin.lock:
        _calls.switch(is_set(b"xlalite_direct_calls"))
        _xla.replace(is_set(b"xlalite_replace_xla"))
        _keras.switch(is_set(b"xlalite_keras_hooks"))


def wait_for_compiles() -> None:
    """Returns once every compilation that has started is done."""
    while not _plugin.library().xlalite_wait(50):  # Short waits let Ctrl-C through.
        pass


def stats() -> Stats:
    """What xlalite has done in this process so far."""
    return Stats(**json.loads(_plugin.library().xlalite_stats()))


def call_with_flags(function: Callable[..., bytes | None], flags: Mapping[str, FlagValue], *more: object) -> None:
    words = [os.fsencode(word) for name, value in flags.items() for word in (name, _as_text(name, value))]
    with _plugin.lock:
        error = function((ctypes.c_char_p * len(words))(*words), len(words), *more)
    if error is not None:
        raise ValueError(error.decode(errors="replace"))


def _as_text(name: str, value: FlagValue) -> str:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    written = ",".join(map(str, value)) if isinstance(value, Iterable) and is_list else str(value)
    if "\0" in written:
        raise ValueError(f"{name} cannot hold a NUL character")
    return written
