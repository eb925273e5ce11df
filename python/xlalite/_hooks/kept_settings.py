"""Lets a function keep the settings that it first ran with.

The plug-in meets a function when TensorFlow builds its kernel. TensorFlow drops all kernels when a seed is set, and
only those show which functions have run. So the plug-in looks at them before that, and before the settings change.
"""

import functools
from typing import Any

from xlalite._core import plugin
from xlalite._core.capsules import address_in


def keep() -> None:
    """The functions that have run keep the settings that they have now."""
    watch_kernels()
    from tensorflow.python.eager import context

    current = context.context_safe()
    if current is not None and current._context_handle is not None:
        _keep_in(current._context_handle)


def watch_kernels() -> None:
    with plugin.lock:
        plugin.library()
        _keep_before_kernels_go()


def _keep_in(handle: Any) -> None:
    plugin.library().xlalite_keep_settings(address_in(handle))


@functools.cache
def _keep_before_kernels_go() -> None:
    from tensorflow.python import pywrap_tfe

    clear = pywrap_tfe.TFE_ContextClearCaches

    def keep_and_clear(handle: Any) -> None:
        _keep_in(handle)
        clear(handle)
        plugin.library().xlalite_drop_warm_starts()

    pywrap_tfe.TFE_ContextClearCaches = keep_and_clear
