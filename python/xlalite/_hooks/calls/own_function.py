"""What xlalite.function returns: a tf.function that needs no enable(), and may read arrays where they lie."""

import weakref
from typing import Any

from tensorflow.core.function.polymorphism import function_cache

from xlalite._core import plugin
from xlalite._core.flags import call_with_flags
from xlalite._hooks.calls import routes


class _Traces(function_cache.FunctionCache):  # type: ignore[misc]
    """Gives each trace the latest flags before TensorFlow first runs it."""

    def add(self, fn: Any, context: Any = None) -> None:
        call_with_flags(plugin.library().xlalite_keep_latest_flags, {}, fn.name)
        weakref.finalize(self, plugin.library().xlalite_drop_settings, fn.name).atexit = False
        super().add(fn, context)


class Function(routes.Function):  # type: ignore[misc, valid-type]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._function_cache = _Traces()
        routes.Routes(self, may_spare_copies=True)
