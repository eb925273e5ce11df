"""Runs an unchanged script with xlalite on."""

import atexit
import dataclasses
import importlib.abc
import importlib.util
import json
import os
import runpy
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from rich.console import Console

from xlalite._reports.report import suffix_of
from xlalite._reports.script.page import page
from xlalite._reports.script.recording import Recording
from xlalite._reports.script.terminal import rendered
from xlalite._reports.terminal import plain, width


class _AfterTensorFlow(importlib.abc.MetaPathFinder):
    """Scripts set TensorFlow's environment variables before they import it, so we must not import it first.

    If it is Keras that imports TensorFlow, we also wait for Keras, whose hooks need all of it.
    """

    def __init__(self, then: Callable[[], None]) -> None:
        self._then = then
        self._is_looking = False
        self._importing: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in ("tensorflow", "keras", "tf_keras") or self._is_looking:
            return None
        self._is_looking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_looking = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_go_on(module: ModuleType) -> None:
                self._importing.add(name)
                try:
                    execute(module)
                finally:
                    self._importing.remove(name)
                if not self._importing and "tensorflow" in sys.modules:
                    self._then()

            spec.loader.exec_module = execute_and_go_on  # type: ignore[method-assign]
        return spec


def report_at_exit(script: Path, file: Path) -> Recording:
    """Starts to watch the script. Raises ValueError or OSError at once if the report could not be saved."""
    is_json = suffix_of(file) == ".json"
    file = file.absolute()  # The script may change the folder.
    is_new = not os.path.lexists(file)
    os.close(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
    if is_new:
        file.unlink()
    process = os.getpid()

    def write() -> None:
        if os.getpid() != process:
            return
        report = recording.finish()
        content = json.dumps(dataclasses.asdict(report), indent=1) if is_json else page(report)
        try:
            file.write_text(content, encoding="utf-8", errors="replace")
            outcome = f"the report is in {file}"
        except OSError as error:
            outcome = f"the report could not be saved: {error}"
        print(f"xlalite: {plain(outcome).plain}", file=sys.stderr)
        Console(stderr=True, width=width()).print(rendered(report))

    atexit.register(write)  # It runs after the script's threads and its own handlers.
    recording = Recording(str(script))
    return recording


def run_program(script: Path, arguments: Sequence[str], switch_on: Callable[[], None]) -> None:
    """`switch_on` is called as soon as the script has imported TensorFlow."""
    sys.meta_path.insert(0, _AfterTensorFlow(switch_on))
    sys.argv = [str(script), *arguments]
    sys.path[0] = str(script.resolve().parent)
    runpy.run_path(str(script), run_name="__main__")
