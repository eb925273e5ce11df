"""Finds the line of the user's script that made an op, from the stack traces that TensorFlow keeps."""

import dataclasses
import itertools
import linecache
import re
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# Inlining puts the call's name, and for these attributes a word, before the names in a function.
_BODIES = {"f": "", "then_branch": "then/", "else_branch": "else/", "body": "body/", "cond": "cond/"}
_WORD_OF_A_BODY = re.compile(r"/(then|else|body|cond|branch\d+)(?=/)")
_PACKAGE = f"{Path(__file__).parents[1]}/"
_HOOKS = f"{_PACKAGE}_hooks/"
_MOST_OPS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Source:
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.line}"


class Sources:
    def __init__(self, function: bytes) -> None:
        import tensorflow as tf

        modules = filter(None, map(sys.modules.get, ("keras", "tf_keras")))
        self._keras = tuple(f"{Path(str(module.__file__)).parent}/" for module in modules)
        self._frameworks = (f"{Path(tf.__file__).parent}/", *self._keras, _HOOKS, "<frozen")
        self._libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib"))
        self._by_path: dict[str, Source | None] = {}
        self.scopes_in_keras: set[str] = set()  # The parts of the names of the ops that were made inside Keras.
        self._calls: dict[str, list[str]] = {}  # The paths of the ops that call each function.
        self._forward_functions: dict[str, str] = {}  # For each function that computes the gradient of another.
        self._add(function.decode(), "", None)

    def of(self, node: str) -> Source | None:
        """Grappler puts words of its own before the name of an op that it replaces, and sometimes after it."""
        path = re.sub(r"/_\d+(?=/)", "", node)
        starts = [0, *(match.end() for match in re.finditer("[/_]", path))]
        ends = [len(path), *reversed([match.start() for match in re.finditer("[/_-]", path)])]
        spans = (path[start:end] for end in ends for start in starts if start < end)
        return self._by_path.get(max((span for span in spans if span in self._by_path), key=len, default=""))

    def forward_calls(self) -> dict[str, str]:
        """For each call that computes the gradient of one call of a tf.function, that call."""
        return {
            backward: self._calls[forward][0]
            for function, forward in self._forward_functions.items()
            for backward in self._calls.get(function, [])
            if len(self._calls.get(forward, [])) == 1
        }

    def users_line(self, stack: Iterable[tuple[str, int]]) -> Source | None:
        """The innermost frame outside TensorFlow and Keras, and outside all libraries if there is one."""
        # The line that asked for the report made no op.
        inner = itertools.takewhile(
            lambda place: place[0].startswith(_HOOKS) or not place[0].startswith(_PACKAGE), stack
        )
        foreign = [place for place in inner if not place[0].startswith(self._frameworks)]
        for file, line in [place for place in foreign if not place[0].startswith(self._libraries)] or foreign:
            return Source(file, line, linecache.getline(file, line).strip())
        return None

    def _add(self, function: str, prefix: str, caller: Source | None) -> None:
        from tensorflow.python.eager import context

        if len(self._by_path) > _MOST_OPS or not context.context().has_function(function):
            return
        info = context.context().get_graph_debug_info(function)
        traces = {name.partition("@")[0]: trace for name, trace in info.name_to_trace_id.items()}
        definition = context.get_function_def(function)
        self._calls.setdefault(function, []).append(prefix.removesuffix("/"))
        if "forward_function_name" in definition.attr:
            self._forward_functions[function] = definition.attr["forward_function_name"].s.decode()
        for node in definition.node_def:
            stack = _stack(info, traces[node.name]) if node.name in traces else []
            source = self._by_path[prefix + node.name] = self.users_line(stack) or caller
            self._by_path.setdefault(without_bodies(prefix + node.name), source)
            if any(file.startswith(self._keras) for file, _ in stack):
                self.scopes_in_keras.update((prefix + node.name).split("/")[:-1])
            for attribute, word in _BODIES.items():
                if attribute in node.attr and node.attr[attribute].HasField("func"):
                    self._add(node.attr[attribute].func.name, f"{prefix}{node.name}/{word}", source)
            for place, branch in enumerate(node.attr["branches"].list.func if "branches" in node.attr else ()):
                self._add(branch.name, f"{prefix}{node.name}/branch{place}/", source)


def without_bodies(node: str) -> str:
    """An op's name without the words that inlining adds, which is how a kernel knows an op in a loop or a branch."""
    return _WORD_OF_A_BODY.sub("", re.sub(r"/_\d+(?=/)", "", node))


def _stack(info: Any, trace: int) -> list[tuple[str, int]]:
    """The file and the line of each frame, the innermost first."""
    frames = [info.frames_by_id[frame] for frame in reversed(info.traces_by_id[trace].frame_id)]
    return [(info.files[frame.file_index], frame.line) for frame in frames]
