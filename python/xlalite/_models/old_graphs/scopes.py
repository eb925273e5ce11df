"""Finds the loops and branches around each op, and refuses a graph in which they do not nest.

An op runs only if all its inputs and control edges are live. So its scope is the innermost of theirs, and the others
must be around that one. Only a Merge or an Exit leads out of a scope.
"""

from collections.abc import Iterable

from xlalite._models.old_graphs.graph import (
    SWITCHES,
    Branch,
    Frame,
    Node,
    Scope,
    UnsafeError,
    Value,
    in_order,
    is_loop_variable,
    is_reference,
)

_REFUSED = {
    **dict.fromkeys(("RefEnter", "RefExit", "RefMerge", "RefNextIteration", "RefSwitch"), "passes on a variable"),
    **dict.fromkeys(("Stack", "StackV2"), "keeps the values of a loop for its gradient"),
    "ControlTrigger": "runs even in a branch that is not taken",
}


def find_scopes(nodes: list[Node]) -> None:
    """Sets the scope of each of the `nodes`, and of all that they need."""
    starts = {_frame_of(node): node for node in nodes if _starts_a_loop_variable(node)}

    def start_beside(node: Node) -> list[Node]:
        """A loop is where its variables start. A constant may enter it from further out, as in nested loops."""
        is_constant = node.op == "Enter" and not _starts_a_loop_variable(node)
        return [starts[_frame_of(node)]] if is_constant and _frame_of(node) in starts else []

    for node in in_order(nodes, lambda node: [*node.sources(), *start_beside(node)]):
        if node.op in _REFUSED:
            raise UnsafeError(node, _REFUSED[node.op])
        if any(map(_starts_a_loop_variable, node.sources())) and not is_loop_variable(node):
            raise UnsafeError(node, "takes a value that only the first iteration has")
        if any(source.op == "NextIteration" for source in node.sources()) and not is_loop_variable(node):
            raise UnsafeError(node, "takes a value that the first iteration lacks")
        node.scope = _scope_of_merge(node) if node.op == "Merge" else _scope_of_op(node)
        for start in start_beside(node):
            if _is_within(start.scope[:-1], node.scope[:-1]):
                node.scope = start.scope
    for node in filter(is_loop_variable, nodes):
        if any(not _is_within(node.scope, source.scope) for source in node.waits_for):
            raise UnsafeError(node, "waits for an op in a branch")


def scope_of(value: Value) -> Scope:
    node = value.node
    if node.op not in SWITCHES:
        return node.scope
    return (*node.scope, Branch(origin_of(node.inputs[1]), value.place, len(node.types)))


def _is_within(inner: Scope, outer: Scope) -> bool:
    return inner[: len(outer)] == outer


def _is_loop_branch(step: Frame | Branch) -> bool:
    return isinstance(step, Branch) and step.predicate.node.op == "LoopCond"


def _frame_of(enter: Node) -> Frame:
    return Frame(enter.attributes["frame_name"].s)


def _starts_a_loop_variable(node: Node) -> bool:
    return node.op == "Enter" and not ("is_constant" in node.attributes and node.attributes["is_constant"].b)


def origin_of(value: Value) -> Value:
    """The value of which it is a copy. The switches of one conditional take different copies of its predicate."""
    while value.node.op in ("Enter", "Identity", *SWITCHES) and not is_reference(value.node.inputs[0].type):
        value = value.node.inputs[0]
    return value


def _innermost(node: Node, scopes: Iterable[Scope]) -> Scope:
    innermost: Scope = ()
    for scope in scopes:
        if _is_within(scope, innermost):
            innermost = scope
        elif not _is_within(innermost, scope):
            raise UnsafeError(node, "takes values from branches or loops of which neither is inside the other")
    return innermost


def _scope_of_op(node: Node) -> Scope:
    scope = _innermost(node, [*map(scope_of, node.inputs), *(source.scope for source in node.waits_for)])
    if node.op == "Enter":
        return (*scope, _frame_of(node))
    if node.op == "LoopCond" and not (scope and isinstance(scope[-1], Frame)):
        raise UnsafeError(node, "is outside a loop, or in a branch")
    if node.op != "Exit":
        return scope
    if len(scope) < 2 or not isinstance(scope[-1], Branch) or not _is_loop_branch(scope[-1]) or scope[-1].place != 0:
        raise UnsafeError(node, "does not leave its loop at the end")
    return scope[:-2]


def _scope_of_merge(merge: Node) -> Scope:
    if is_loop_variable(merge):
        starts = [value.node for value in merge.inputs if _starts_a_loop_variable(value.node)]
        if len(starts) != 1 or len(merge.inputs) != 2:
            raise UnsafeError(merge, "is no plain variable of a loop")
        return starts[0].scope
    scopes = list(map(scope_of, merge.inputs))
    outer, last = scopes[0][:-1], scopes[0][-1] if scopes[0] else None
    if isinstance(last, Branch) and not _is_loop_branch(last) and len(scopes) == last.count:
        branches = {(*outer, Branch(last.predicate, place, last.count)) for place in range(last.count)}
        # A Merge runs whether or not its control edges are live.
        awaits_only_these = all(node.scope in branches or _is_within(outer, node.scope) for node in merge.waits_for)
        if set(scopes) == branches and awaits_only_these:
            return outer
    raise UnsafeError(merge, "is no plain choice between the branches of one condition")
