"""Replaces a function's Switch, Merge, Enter and Exit ops by conditionals and loops, from the innermost outwards."""

from collections import defaultdict

from xlalite._models.old_graphs.conditionals import make_conditionals
from xlalite._models.old_graphs.graph import SWITCHES, Body, Node, Scope, UnsafeError, Value, is_loop_variable
from xlalite._models.old_graphs.loops import make_loop
from xlalite._models.old_graphs.scopes import scope_of


def nest(body: Body) -> None:
    """Its nodes have their scopes."""
    for value in body.results:
        if scope_of(value):
            raise UnsafeError(value.node, "is a result, but has a value only in a branch or a loop")
    for node in body.effects:
        if node.scope:
            raise UnsafeError(node, "must run, but is in a branch or a loop")
    nodes = body.nodes()
    for source, place in (*body.results, *(value for node in nodes for value in node.inputs)):
        if source.op == "Merge" and place == 1:
            raise UnsafeError(source, "tells which input it has taken")

    merges: dict[Scope, list[Node]] = defaultdict(list)
    # By the scope of the frame.
    conditions: dict[Scope, Node] = {}
    variables: dict[Scope, list[Node]] = defaultdict(list)
    exits: dict[Scope, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.op == "Merge":
            (variables if is_loop_variable(node) else merges)[node.scope].append(node)
        elif node.op == "Exit":
            exits[scope_of(node.inputs[0])[: len(node.scope) + 1]].append(node)
        elif node.op == "LoopCond" and conditions.setdefault(node.scope, node) is not node:
            raise UnsafeError(node, "is the second condition of its loop")
    for frame, (node, *_) in exits.items():
        if frame not in variables or frame not in conditions:
            raise UnsafeError(node, "does not give a variable of its loop")

    _dissolve_borders(nodes)
    for depth in reversed(range(max(map(len, (*merges, *conditions)), default=0) + 1)):
        for frame, condition in conditions.items():
            if len(frame) == depth + 1:
                make_loop(condition, variables[frame], exits[frame])
        for scope, found in merges.items():
            if len(scope) == depth:
                make_conditionals(found)


def _dissolve_borders(nodes: list[Node]) -> None:
    """Afterwards an op reads the values of outer scopes directly, and each value has the scope of its node.

    Each result of a Switch becomes an Identity in its branch, and an Enter becomes one in front of its loop.
    """
    sides: dict[Value, Value] = {}
    for switch in (node for node in nodes if node.op in SWITCHES):
        for place in range(len(switch.types)):
            side = Node(switch.name, "", [], [], device=switch.device, scope=scope_of(Value(switch, place)))
            side.become_identity(switch.inputs[0])
            sides[Value(switch, place)] = Value(side)
    for node in (*nodes, *(value.node for value in sides.values())):
        node.inputs = [sides.get(value, value) for value in node.inputs]
    for (switch, _), (side, _) in sides.items():
        side.waits_for = _awaited_by(switch)
    for node in nodes:
        if node.op in SWITCHES:  # Control edges may still start here.
            node.waits_for = [*_awaited_by(node), node.inputs[0].node]
            node.become("NoOp", [], [])
        elif node.op == "Enter":
            node.become_identity(node.inputs[0])
            node.scope = node.scope[:-1]


def _awaited_by(switch: Node) -> list[Node]:
    """A conditional takes its predicate from the origin, so the control edges of the copies on the way must be kept."""
    predicate = switch.inputs[1].node
    return [*switch.waits_for, *([] if predicate.op == "LoopCond" else [predicate])]
