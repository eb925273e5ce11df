"""Turns the ops of a frame into a While op.

    v = Merge(Enter(x), NextIteration(f(on)))   off, on = Switch(v, LoopCond(c(v)))   y = Exit(off)

becomes

    y = Identity(While(x, cond: c, body: f))
"""

from collections.abc import Sequence

from xlalite._models.old_graphs.cutting import Cutter
from xlalite._models.old_graphs.graph import Branch, Node, UnsafeError, Value


def make_loop(condition: Node, variables: Sequence[Node], exits: Sequence[Node]) -> None:
    """Takes the LoopCond, the Merge ops and the Exit ops of a frame. It holds no other loop or conditional any more."""
    frame = condition.scope
    body = (*frame, Branch(Value(condition), 1, 2))
    starts, steps = [], []
    for merge in variables:
        start, step = sorted((value.node for value in merge.inputs), key=lambda node: node.op == "NextIteration")
        if step.scope != body:
            raise UnsafeError(step, "does not run once in each iteration")
        step.become_identity(step.inputs[0])
        starts.append(Value(start))
        steps.append(Value(step))
    awaited = [node for merge in variables for node in merge.waits_for]
    places = [variables.index(_variable_behind(node, variables, awaited)) for node in exits]
    condition.become_identity(condition.inputs[0])

    # The body computes again what it needs of the condition's values.
    cutter = Cutter(variables)
    cutter.cut([frame], [Value(condition)], awaited)
    cutter.cut([frame, body], steps, [])
    inputs = [*starts, *cutter.outer_values]
    types = [value.type for value in inputs]
    made = condition.around("While")
    made.scope = frame[:-1]
    made.become("While", inputs, types, T=types)
    cutter.finish(made)
    made.bodies[1].results += map(Value, cutter.outer_values.values())
    for place, node in zip(places, exits, strict=True):
        node.become_identity(Value(made, place))
        node.waits_for = []


def _variable_behind(exit_node: Node, variables: Sequence[Node], awaited: list[Node]) -> Node:
    """Adds to `awaited` what the ops on the way wait for."""
    node = exit_node
    while node not in variables:
        if node.op not in ("Exit", "Identity") or any(len(n.scope) > len(variables[0].scope) for n in node.waits_for):
            raise UnsafeError(exit_node, "does not give a variable of its loop")
        awaited += node.waits_for
        node = node.inputs[0].node
    return node
