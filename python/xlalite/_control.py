"""Switching xlalite on and off, and its totals."""

import dataclasses
import json

from xlalite._core import plugin
from xlalite._core.flags import FlagValue, call_with_flags
from xlalite._hooks import kept_settings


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
    kept_settings.keep()
    call_with_flags(plugin.library().xlalite_enable, flags)
    _set_hooks(is_on=True)


def disable() -> None:
    """Leaves the graphs that are first run after this call to TensorFlow. Earlier ones stay as they are."""
    kept_settings.keep()
    plugin.library().xlalite_disable()
    _set_hooks(is_on=False)


def _set_hooks(*, is_on: bool) -> None:
    from xlalite._hooks import (
        calls,
        xla,  # They import TensorFlow.
    )
    from xlalite._hooks import keras as keras_hooks

    def is_set(flag: bytes) -> bool:
        return is_on and plugin.library().xlalite_flag_value(flag) == b"true"

    with plugin.lock:
        calls.switch(is_set(b"xlalite_direct_calls"))
        xla.replace(is_set(b"xlalite_replace_xla"))
        keras_hooks.switch(is_set(b"xlalite_keras_hooks"))


def wait_for_compiles() -> None:
    """Returns once every compilation that has started is done."""
    while not plugin.library().xlalite_wait(50):  # Short waits let Ctrl-C through.
        pass


def stats() -> Stats:
    """What xlalite has done in this process so far."""
    return Stats(**json.loads(plugin.library().xlalite_stats()))
