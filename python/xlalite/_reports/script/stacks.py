"""Tells from a thread's Python stack what it is doing, and for which lines of the user's."""

import enum
import functools
import inspect
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

from xlalite._core import plugin
from xlalite._reports.sources import Source

Frames = Iterable[tuple[CodeType, int]]  # The code and the line of each, the innermost first.


class Activity(enum.Enum):
    IMPORT = enum.auto()
    TRACING = enum.auto()
    INPUT = enum.auto()
    CALL = enum.auto()  # Of a traced function, with the Python code around it.
    EAGER = enum.auto()
    PYTHON = enum.auto()


class Role(enum.Enum):
    """What a frame says about the frames that it has called."""

    USER = enum.auto()
    IMPORT = enum.auto()
    TRACING = enum.auto()
    INPUT = enum.auto()
    EXECUTOR = enum.auto()
    CALL = enum.auto()
    TENSORFLOW = enum.auto()
    KERAS_CALL = enum.auto()
    KERAS_LOOP = enum.auto()
    KERAS_BATCH = enum.auto()
    KERAS_STEP = enum.auto()
    KERAS_CALLBACK = enum.auto()
    CALLED_BY_GRAPH = enum.auto()
    GENERATOR = enum.auto()
    FILES = enum.auto()
    BUILDING = enum.auto()  # Of a model, a variable or a graph of TensorFlow 1.
    WAIT = enum.auto()
    COMMAND = enum.auto()
    RUNNER = enum.auto()
    OTHER = enum.auto()


# Each is searched in "FILE:FUNCTION" of a library's frame, and the first that fits counts.
_ROLES = {
    Role.IMPORT: r"^<frozen importlib\._bootstrap>:_find_and_load$",
    Role.TRACING: r"/tensorflow/python/.*:(_create_concrete_function|func_graph_from_py_func|_build_functions_for_out)",
    Role.GENERATOR: r"/tensorflow/python/data/ops/from_generator_op\.py:generator_py_func$",
    Role.CALLED_BY_GRAPH: r"/tensorflow/python/ops/script_ops\.py:__call__$",
    Role.INPUT: r"/tensorflow/python/(data/(ops|experimental)/|ops/gen_(\w*dataset|optional)_ops|distribute/input_lib)"
    r"|/data_adapters/(?!data_adapter_utils)|/torch/utils/data/|/xlalite/_hooks/keras/batches\.py:(_cut|draw)$",
    Role.EXECUTOR: r"/tensorflow/python/(eager/context\.py:call_function|client/session\.py:_call_tf_sessionrun)$",
    Role.CALL: r"/tensorflow/python/eager/polymorphic_function/|/xlalite/_hooks/calls/",
    Role.FILES: r"/tensorflow/python/(saved_model|checkpoint|training|lib/io|summary|ops/summary_ops)|keras/src/saving",
    Role.BUILDING: r"keras/src/.*:(build_wrapper|add_weight|symbolic_call|_functional_construction_call)$"
    r"|/tensorflow/python/.*(/variables\.py:__call__|:_apply_op_helper|:_create_op_internal|:_GradientsHelper)$",
    Role.TENSORFLOW: r"/tensorflow/python/(ops|eager|framework)/",
    Role.KERAS_LOOP: r"keras/src/.*/train(er|ing)\.py:(fit|evaluate|predict)$",
    Role.KERAS_BATCH: r"/_hooks/keras/steps\.py:__call__$|keras/src/.*/trainer\.py:(function|one_step_on_data)$",
    Role.KERAS_STEP: r"keras/src/.*:(train|test|predict)_step$",
    Role.KERAS_CALLBACK: r"keras/src/callbacks.*:on_\w+_batch_(begin|end)$",
    Role.KERAS_CALL: r"keras/src/.*:(__call__|apply|apply_gradients|update_state)$|/xlalite/_hooks/keras/eager",
    Role.WAIT: r"/(threading|queue|selectors)\.py:(wait|join|_wait_for_tstate_lock|_shutdown|get|select)$"
    r"|/concurrent/futures/thread\.py:_worker$",
    Role.COMMAND: r"/xlalite/_command/main\.py:_run$",
    Role.RUNNER: r"/xlalite/_command/run\.py:run_program$",
}
_LIBRARIES = (*(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")), f"{plugin.FOLDER}/", "<")
_INSTALLED_OR_GENERATED = re.compile(r"/(site|dist)-packages/|/__autograph_generated_file")
_ITERATING = ("__next__", "__iter__", "__getitem__")


@functools.cache
def lines_of(file: str) -> list[str]:
    """As they were when we first met the file. People edit a script while it runs."""
    return linecache.getlines(file)


class Place(NamedTuple):
    """A line of the user's, in a function that is running."""

    file: str
    line: int
    function: str
    is_iterator: bool = False

    def source(self) -> Source:
        return Source(self.file, self.line, "".join(lines_of(self.file)[self.line - 1 : self.line]).strip())


class Stack(NamedTuple):
    activity: Activity
    places: tuple[Place, ...]  # The outermost first.
    roles: frozenset[Role]
    keras_loop: tuple[str, Place] | None  # The outermost `fit`, `evaluate` or `predict`, and the line that called it.
    is_waiting: bool  # For another thread.


class Stacks:
    def __init__(self, script: str) -> None:
        self._script = script
        self._folder = os.getcwd()  # The script's own name may be relative, and it may leave this folder.
        self._roles: dict[tuple[str, str], Role] = {}

    def is_users(self, file: str) -> bool:
        return file == self._script or not (file.startswith(_LIBRARIES) or _INSTALLED_OR_GENERATED.search(file))

    def place(self, file: str, line: int, function: str, is_iterator: bool = False) -> Place:
        path = file if file.startswith("/") else os.path.join(self._folder, file)
        lines_of(path)
        return Place(path, line, function, is_iterator)

    def here(self) -> Stack:
        return self.read((frame.f_code, line or 0) for frame, line in traceback.walk_stack(sys._getframe(1)))

    def read(self, all_frames: Frames) -> Stack:
        frames: list[tuple[Role, CodeType, int]] = []
        for code, line in all_frames:
            key = code.co_filename, code.co_name
            role = self._roles.get(key) or self._roles.setdefault(key, self._role_of(*key))
            if role is not Role.OTHER and (role is Role.USER or not frames or frames[-1][0] is not role):
                frames.append((role, code, line))
            if role in (Role.RUNNER, Role.COMMAND):  # The launcher is not the user's.
                break
        activity, is_settled, places, keras_loop = Activity.PYTHON, False, [], None
        for role, code, line in reversed(frames):
            if role is Role.USER:
                is_iterator = bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name in _ITERATING
                places.append(self.place(code.co_filename, max(line, 0), code.co_name, is_iterator))
            elif role is Role.KERAS_LOOP and places and keras_loop is None:
                keras_loop = code.co_name, places[-1]
            activity, is_settled = _within(activity, is_settled, role)
        is_waiting = bool(frames) and frames[0][0] is Role.WAIT
        # Each caller is kept once. In a recursion, nearly every stack would be a new one, and fill the memory.
        distinct = (*dict.fromkeys(places[:-1]), *places[-1:])
        return Stack(activity, distinct, frozenset(role for role, _, _ in frames), keras_loop, is_waiting)

    def _role_of(self, file: str, function: str) -> Role:
        if self.is_users(file):
            return Role.USER
        return next((role for role, pattern in _ROLES.items() if re.search(pattern, f"{file}:{function}")), Role.OTHER)


def _within(activity: Activity, is_settled: bool, role: Role) -> tuple[Activity, bool]:
    """The activity inside one more frame. A settled one also covers the user's code that it calls."""
    if role is Role.IMPORT:
        return Activity.IMPORT, False
    if role is Role.USER and not is_settled:
        return Activity.PYTHON, False
    if activity in (Activity.IMPORT, Activity.TRACING):
        return activity, is_settled
    if role is Role.TRACING:
        return Activity.TRACING, True
    if role is Role.EXECUTOR and activity is not Activity.INPUT:
        return Activity.CALL, True
    if is_settled:
        return activity, True
    if role in (Role.INPUT, Role.FILES, Role.BUILDING):
        return Activity.INPUT if role is Role.INPUT else Activity.PYTHON, True
    if role is Role.CALL:
        return Activity.CALL, False
    if role is Role.KERAS_CALL or (role is Role.TENSORFLOW and activity is Activity.PYTHON):
        return Activity.EAGER, False
    return activity, False
