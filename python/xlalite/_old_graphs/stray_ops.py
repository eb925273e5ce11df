"""Keeps the effects that no result needs. A function runs all its ops with state, such as an unused assertion."""

from xlalite._old_graphs.graph import SWITCHES, Body, Node, UnsafeError, in_order
from xlalite._old_graphs.variables import VARIABLES

_HAVE_NO_EFFECT = ("ReadVariableOp", "VarHandleOp", *VARIABLES)


def add_stray_ops(body: Body, nodes: list[Node]) -> list[Node]:
    """Makes effects of those among all its `nodes`, and of the ops behind them. Returns the new effects."""
    needed = set(body.nodes())
    behind: dict[Node, None] = {}
    order = [node for node in in_order(nodes) if node not in needed]
    # The edge that leads back to a loop's start is against the order, so it takes another round.
    count = -1
    while count < len(behind):
        count = len(behind)
        for node in order:
            if _has_an_effect(node) or any(source in behind for source in node.sources()):
                behind[node] = None
    body.effects += behind
    return list(behind)


def settle_stray_ops(body: Body, added: list[Node]) -> None:
    """Keeps as effects only the `added` ops outside all loops and branches. Those must lead to the others."""
    inner = {node for node in added if node.scope or node.op in SWITCHES}
    live = set(body.nodes())
    body.effects = [node for node in body.effects if node not in inner]
    for node in (inner & live) - set(body.nodes()):
        if _has_an_effect(node):
            raise UnsafeError(node, "has state, but nothing outside its branch or loop waits for it")


def _has_an_effect(node: Node) -> bool:
    return node.is_stateful and node.op not in _HAVE_NO_EFFECT and not node.op.startswith("TensorArray")
