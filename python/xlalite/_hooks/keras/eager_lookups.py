"""Finds the functions that Keras looks up in modules during a trace, and tells when one has been replaced."""

import contextlib
import functools
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any

from tensorflow.python.framework import op_callbacks

from xlalite._hooks.keras import known_code
from xlalite._hooks.keras.eager_arguments import Untraceable
from xlalite._hooks.keras.eager_guard import is_library_code

_STRUCTURE_PACKAGES = {"optree", "tree"}  # Keras maps its functions over nested values with one of these.


class Lookups:
    def __init__(self) -> None:
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    def hold(self) -> bool:
        return all(map(operator.is_, map(dict.get, self._namespaces, self._names), self._values))

    @contextlib.contextmanager
    def watching(self, outermost: types.FrameType) -> Iterator[None]:
        """Looks at the frames between each new op and `outermost`. Raises `Untraceable` if the user has code there."""
        functions: dict[tuple[int, int], tuple[types.CodeType, dict[str, Any]]] = {}

        def note_frames(*_: Any, **__: Any) -> None:
            frame = sys._getframe().f_back
            while frame is not None and frame is not outermost:
                functions[id(frame.f_code), id(frame.f_globals)] = frame.f_code, frame.f_globals
                frame = frame.f_back

        op_callbacks.add_op_callback(note_frames)
        try:
            yield
        finally:
            op_callbacks.remove_op_callback(note_frames)
        entries: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        for code, own in functions.values():
            package = known_code.package_of(own)
            if package == "keras":
                entries |= {(id(space), name): (space, name) for space, name in _entries(own, code.co_names)}
            elif package not in known_code.TRUSTED_PACKAGES | _STRUCTURE_PACKAGES:
                raise Untraceable
        for namespace, name in entries.values():
            if not is_library_code(namespace[name]) and not _is_standard(namespace[name]):
                raise Untraceable
            self._namespaces.append(namespace)
            self._names.append(name)
            self._values.append(namespace[name])


def _entries(own: dict[str, Any], names: tuple[str, ...]) -> Iterator[tuple[dict[str, Any], str]]:
    """The functions, classes and modules that these names lead to, as in `backend.nn.relu`."""
    namespaces = [own]
    for namespace in namespaces:
        for name in namespace.keys() & names:
            value = namespace[name]
            is_module = issubclass(type(value), types.ModuleType)
            if is_module or callable(value):
                yield namespace, name
            is_followed = is_module and known_code.package_of(vars(value)) in ("keras", "tensorflow")
            if is_followed and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))


def _is_standard(value: Any) -> bool:
    """Whether it is a function of Python's own, or a cache around a library's."""
    if type(value) is functools._lru_cache_wrapper:
        return is_library_code(value.__wrapped__)
    return type(value) is types.FunctionType and known_code.package_of(value.__globals__) in sys.stdlib_module_names
