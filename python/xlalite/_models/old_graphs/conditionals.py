"""Turns the Merge ops of a condition into If ops, or into Case ops if it has more than two branches.

    a, b = Switch(x, p)   y = Merge(f(a), g(b))

becomes

    y = Identity(If(p, x, else: f, then: g))
"""

from collections.abc import Sequence
from typing import cast

import tensorflow as tf
from xlalite._models.old_graphs.cutting import Cutter
from xlalite._models.old_graphs.graph import Branch, Node, Value, in_order

_DO_NO_WORK = ("Const", "Identity", "NoOp")


def make_conditionals(merges: Sequence[Node]) -> None:
    """The `merges` are in one scope. Their branches hold no Switch or Merge any more."""
    for group in _groups_of(merges):
        _make_conditional(group)


def _groups_of(merges: Sequence[Node]) -> list[list[Node]]:
    """Merges belong to one conditional if their branches share work.

    A shared predicate is not enough: one conditional may need the result of another with the same predicate. An
    optimiser lets such conditionals share their pivots and constants too, so each gets copies of those.
    """
    depth = len(merges[0].scope)
    leaders: dict[Node, Node] = {}

    def in_branches(node: Node) -> list[Node]:
        return [source for source in node.sources() if len(source.scope) > depth]

    def leader_of(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for node in in_order(merges, in_branches):
        working = [source for source in in_branches(node) if source in leaders]
        if working or node.op not in _DO_NO_WORK:
            leaders[node] = node
            for source in working:
                leaders[leader_of(source)] = node
    groups: dict[Node, list[Node]] = {}
    for merge in merges:
        groups.setdefault(leader_of(merge), []).append(merge)
    return list(groups.values())


def _make_conditional(merges: Sequence[Node]) -> None:
    first = merges[0]
    branch = cast(Branch, first.inputs[0].node.scope[-1])
    cutter = Cutter()
    for place in range(branch.count):
        scope = (*first.scope, Branch(branch.predicate, place, branch.count))
        results = [value for merge in merges for value in merge.inputs if value.node.scope == scope]
        cutter.cut([scope], results, [node for merge in merges for node in merge.waits_for if node.scope == scope])
    inputs, types = [branch.predicate, *cutter.outer_values], [merge.types[0] for merge in merges]
    attributes = {"Tin": [value.type for value in cutter.outer_values], "Tout": types}
    op = "If" if branch.predicate.type == tf.bool else "Case"
    made = first.around(op)
    made.become(op, inputs, types, **attributes, **({"Tcond": tf.bool} if op == "If" else {}))
    cutter.finish(made)
    for place, merge in enumerate(merges):
        merge.become_identity(Value(made, place))
        merge.waits_for = [node for node in merge.waits_for if len(node.scope) <= len(merge.scope)]
