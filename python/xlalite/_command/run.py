"""Runs an unchanged script with xlalite on."""

import importlib.abc
import importlib.util
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType


class _AfterTensorFlow(importlib.abc.MetaPathFinder):
    """Scripts set TensorFlow's environment variables before they import it, so we must not import it first."""

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then
        self._is_looking = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "tensorflow" or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_go_on(module: ModuleType) -> None:
                execute(module)
                self._then()

            spec.loader.exec_module = execute_and_go_on  # type: ignore[method-assign]
        return spec


def run_program(script: Path, arguments: Sequence[str], switch_on: Callable[[], None]) -> None:
    """`switch_on` is called as soon as the script has imported TensorFlow."""
    sys.meta_path.insert(0, _AfterTensorFlow(switch_on))
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script), run_name="__main__")
