"""Finds the user's loops around the sampled lines, and the Python code in them that loads their input."""

import ast
import collections
import functools
import warnings
from collections.abc import Collection, Iterable
from typing import NamedTuple

from xlalite._reports.script.sampler import Samples
from xlalite._reports.script.stacks import Activity, Place, Role, Stack, lines_of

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
            return ast.parse("".join(lines_of(file)))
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


def _calls(trees: Iterable[ast.AST]) -> list[ast.Call]:
    return [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]


def _callees(trees: Iterable[ast.AST]) -> set[str]:
    return {getattr(call.func, "id", "") or getattr(call.func, "attr", "") for call in _calls(trees)}


class Loaders:
    """Python code loads input if TensorFlow's work in the same loop takes its results, and it takes none of that's."""

    def __init__(self, stacks: Collection[Stack], traced_names: set[str]) -> None:
        """No sample may have met a short call, so a statement also counts if it calls a traced function by name."""
        self._steps: dict[Loop, set[ast.AST]] = collections.defaultdict(set)  # The statements that use TensorFlow.
        self._functions_with_steps = set(traced_names)
        for loop in {loop for stack in stacks for loop in loops_of(stack)}:
            for node in ast.walk(loop.node):
                if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr) and _callees([node]) & traced_names:
                    self._steps[loop].add(node)
        for stack in stacks:
            is_step = stack.activity in _STEPS or Role.BUILDING in stack.roles
            if is_step and not any(place.is_iterator for place in stack.places):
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
        if statement is loop.node:
            return isinstance(statement, ast.For)
        if statement in self._steps[loop]:  # As in `step(load(i))`.
            name = callee.function if callee else None
            arguments = (argument for call in _calls([statement]) for argument in (*call.args, *call.keywords))
            return name not in self._functions_with_steps and name in _callees(arguments)
        taken, results = _names_around(loop.node, frozenset(self._steps[loop]))
        return bool(_names(statement, ast.Store) & taken) and not _names(statement, ast.Load) & results


@functools.cache
def _names_around(loop: ast.AST, steps: frozenset[ast.AST]) -> tuple[set[str], set[str]]:
    """The names whose values reach the steps, and those that the steps' results reach."""
    others = (node for node in ast.walk(loop) if isinstance(node, ast.stmt) and node not in steps and node is not loop)
    flows = [(_names(other, ast.Load), _names(other, ast.Store)) for other in others]
    taken = {name for step in steps for name in _names(step, ast.Load)}
    results = {name for step in steps for name in _names(step, ast.Store)}
    for _ in flows:  # A value may pass through each statement.
        taken.update(*(read for read, written in flows if written & taken))
        results.update(*(written for read, written in flows if read & results))
    return taken, results
