"""Direct calls: from Python to a function's compiled code, without TensorFlow's executor.

A call takes the first of these ways that is open:
1. Its arguments have a form that came before, and a route passes their memory on (routes.py).
2. TensorFlow finds the trace and converts the arguments, and the trace's entry makes the call (entries.py).
3. TensorFlow does all of it.

The hooks stay for the life of the process, since a function keeps the settings that it first ran with.
"""

import functools
import os

import numpy as np
from tensorflow.python import _pywrap_tfe

from xlalite import _native
from xlalite._core import plugin
from xlalite._hooks import kept_settings
from xlalite._hooks.calls import arguments, entries, routes


def install() -> None:
    with plugin.lock:
        _install_once()


@functools.cache
def _install_once() -> None:
    kept_settings.watch_kernels()
    _native.set_up(os.fsencode(_pywrap_tfe.__file__), np.ndarray, arguments.NUMBERS, arguments.describe)
    entries.install()
    routes.install()


def switch(is_on: bool) -> None:
    """While it is off, only functions that have routes already get more."""
    install()
    routes.are_for_all = is_on
