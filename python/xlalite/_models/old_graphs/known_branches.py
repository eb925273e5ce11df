"""Takes out the branches that a constant rules out, such as those for training behind a PlaceholderWithDefault.

    on = Const(false)   a, b = Switch(x, on)   y = Merge(f(a), g(b))

becomes

    a = Identity(x)     y = Identity(f(a))
"""

from collections.abc import Mapping

import tensorflow as tf
from xlalite._models.old_graphs.graph import Body, Node, UnsafeError, Value, is_loop_variable, users_in

# Inside a function, nothing can feed a PlaceholderWithDefault.
_KEEP_A_SCALAR = ("Enter", "Identity", "PlaceholderWithDefault", "Squeeze", "StopGradient", "Switch")


def drop_dead_branches(body: Body, arguments: Mapping[int, bool]) -> dict[Value, bool]:
    """`arguments` has the parameters that are known, by their places. Returns all booleans that are known."""
    nodes = body.nodes()
    known = {Value(body.parameters[place]): truth for place, truth in arguments.items()}
    for node in nodes:
        if (truth := _truth_of(node, known)) is not None:
            known |= {Value(node, place): truth for place in range(len(node.types))}
    taken = {
        node: int(known[node.inputs[1]]) for node in nodes if node.op.endswith("Switch") and node.inputs[1] in known
    }
    dead: set[Node] = set()

    def is_dead(value: Value) -> bool:
        return value.node in dead or taken.get(value.node, value.place) != value.place

    for node in nodes:
        if node.op == "Merge":
            if all(is_dead(value) for value in node.inputs if value.node.op != "NextIteration"):
                dead.add(node)
        elif any(map(is_dead, node.inputs)) or not dead.isdisjoint(node.waits_for):
            dead.add(node)
    for value in filter(is_dead, body.results):
        raise UnsafeError(value.node, "is a result, but its branch is never taken")

    users = users_in(nodes)
    for node in nodes:
        if node.op == "Merge" and node not in dead:
            _keep_live_inputs(node, [value for value in node.inputs if not is_dead(value)], Value(node, 1) in users)
            node.waits_for = [source for source in node.waits_for if source not in dead]
    body.effects = [node for node in body.effects if node not in dead]
    # A switch that is bypassed has only one result.
    for node in nodes:
        node.inputs = [Value(value.node) if value.node in taken else value for value in node.inputs]
    body.results = [Value(value.node) if value.node in taken else value for value in body.results]
    for switch in taken:
        _bypass(switch)
    return known


def _truth_of(node: Node, known: Mapping[Value, bool]) -> bool | None:
    if node.op == "Const" and node.types[0] == tf.bool and not node.attributes["value"].tensor.tensor_shape.dim:
        return bool(tf.make_ndarray(node.attributes["value"].tensor))
    if not node.inputs or node.inputs[0] not in known:
        return None
    if node.op == "LogicalNot":
        return not known[node.inputs[0]]
    return known[node.inputs[0]] if node.op in _KEEP_A_SCALAR else None


def _keep_live_inputs(merge: Node, live: list[Value], tells_which: bool) -> None:
    if len(live) == len(merge.inputs):
        return
    if len(live) > 1 or tells_which or is_loop_variable(merge):
        raise UnsafeError(merge, "is no plain choice between the branches of one condition")
    merge.become_identity(live[0])


def _bypass(switch: Node) -> None:
    """It still waits for the predicate, which may itself be in a branch or follow an assertion."""
    data, predicate = switch.inputs
    awaited = switch.beside("predicate")  # An edge from a Switch itself would not tell its branches apart.
    awaited.become_identity(predicate)
    switch.waits_for.append(awaited)
    if switch.op == "RefSwitch":
        switch.become("RefIdentity", [data], [data.type], T=data.type.base_dtype)
    else:
        switch.become_identity(data)
