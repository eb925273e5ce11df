"""Finds the user's loops around the sampled lines, and the Python code in them that loads their input."""

import ast
import collections
import functools
import linecache
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from xlalite._reports.script.sampler import Samples
from xlalite._reports.script.stacks import Activity, Place, Stack

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Module)
_STEPS = (Activity.TRACING, Activity.CALL, Activity.EAGER)


class Loop(NamedTuple):
    place: Place
    node: ast.AST


@functools.cache
def _tree(file: str) -> ast.AST:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The script has had them already.
            return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # The file has changed since it was run.
        return ast.Module([], [])


@functools.cache
def _around(place: Place) -> list[ast.AST]:
    """The nodes that span the line, from its function inwards."""
    path = [_tree(place.file)]
    while inner := [child for child in ast.iter_child_nodes(path[-1]) if _spans(child, place.line)]:
        path.append(inner[-1])
    return path[max(at for at, node in enumerate(path) if isinstance(node, _SCOPES)) :]


def _spans(node: ast.AST, line: int) -> bool:
    return bool(getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0))


def _loops_at(place: Place) -> list[Loop]:
    nodes = (node for node in _around(place) if isinstance(node, _LOOPS))
    return [Loop(Place(place.file, node.lineno, ""), node) for node in nodes]


def loops_of(stack: Stack) -> list[Loop]:
    """The outermost first, through all of the user's functions."""
    return list(dict.fromkeys(loop for place in stack.places for loop in _loops_at(place)))


def by_loop(samples: Samples) -> dict[Loop, Samples]:
    found: dict[Loop, Samples] = collections.defaultdict(dict)
    for stack, spent in samples.items():
        for loop in loops_of(stack):
            found[loop][stack] = spent
    return found


def _statement(place: Place) -> ast.AST:
    return next((node for node in reversed(_around(place)) if isinstance(node, ast.stmt)), _around(place)[0])


def _names(statement: ast.AST, use: type) -> set[str]:
    """Those that it reads or writes. The body of a loop or a branch is not part of it."""
    own = [child for child in ast.iter_child_nodes(statement) if not isinstance(child, ast.stmt)]
    names = (node for child in own for node in ast.walk(child) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, use)}


def _calls_in_arguments(statement: ast.AST) -> Iterator[str]:
    for outer in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
        for node in (node for argument in (*outer.args, *outer.keywords) for node in ast.walk(argument)):
            if isinstance(node, ast.Call):
                yield getattr(node.func, "id", None) or getattr(node.func, "attr", "")


class Loaders:
    """Python code loads input if TensorFlow's work in the same loop takes its results, and it takes none of that's."""

    def __init__(self, samples: Samples) -> None:
        self._steps: dict[Loop, set[ast.AST]] = collections.defaultdict(set)  # The statements that use TensorFlow.
        self._functions_with_steps: set[str] = set()
        for stack in samples:
            if stack.activity in _STEPS and not any(place.is_iterator for place in stack.places):
                self._functions_with_steps |= {place.function for place in stack.places}
                for place in stack.places:
                    for loop in _loops_at(place):
                        self._steps[loop].add(_statement(place))

    def loader_of(self, stack: Stack) -> tuple[Loop, Place] | None:
        """The loop that waits, and its line that does."""
        if stack.activity is not Activity.PYTHON:
            return None
        for place, callee in zip(stack.places, (*stack.places[1:], None), strict=False):
            for loop in reversed(_loops_at(place)):
                if loop in self._steps:
                    if self._feeds(_statement(place), callee, loop):
                        return loop, place
                    break
        return None

    def _feeds(self, statement: ast.AST, callee: Place | None, loop: Loop) -> bool:
        steps = self._steps[loop]
        if statement is loop.node:
            return isinstance(statement, ast.For)
        results = {name for step in steps for name in _names(step, ast.Store)}
        if statement in steps:  # As in `step(load(i))`.
            is_plain = callee is not None and callee.function not in self._functions_with_steps
            return is_plain and callee is not None and callee.function in _calls_in_arguments(statement)
        others = [node for node in ast.walk(loop.node) if isinstance(node, ast.stmt) and node not in steps]
        taken = {name for step in steps for name in _names(step, ast.Load)}
        for _ in others:  # A value may pass through each of them.
            for other in others:
                if _names(other, ast.Store) & taken and other is not loop.node:
                    taken |= _names(other, ast.Load)
                if _names(other, ast.Load) & results and other is not loop.node:
                    results |= _names(other, ast.Store)
        return bool(_names(statement, ast.Store) & taken) and not _names(statement, ast.Load) & results
