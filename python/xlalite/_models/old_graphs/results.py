"""Tells the results of an old graph from what its loops and conditionals leave unused."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from xlalite._models.old_graphs.graph import SWITCHES, Node, UnsafeError, in_order
from xlalite._models.old_graphs.reading import read
from xlalite._models.old_graphs.scopes import find_scopes

_FLOW_MAKERS = ("TensorArrayV3", "TensorArrayScatterV3", "TensorArraySplitV3", "TensorArrayWriteV3")
_PASS_A_VALUE = ("Enter", "Exit", "Identity", "Merge", *SWITCHES)


def without_leftovers(function: Any, unused: Sequence[Any]) -> list[Any]:
    """Those of the `unused` tensors in a concrete function's graph that someone may have meant as results.

    These are not: a value inside a branch or a loop, the flow of an array, a guard that only a control edge needs, and
    a loop's counter if there is another result.
    """
    if not any(op.type in (*SWITCHES, "TensorArrayV3") for op in function.graph.get_operations()):
        return list(unused)
    library = {name: entry.cached_definition for name, entry in function.graph._functions.items()}
    _, nodes = read(function.function_def, library)
    by_name = {node.name: node for node in nodes}
    awaited = {source for node in nodes for source in node.waits_for}
    try:
        find_scopes(nodes)
    except UnsafeError:
        return list(unused)
    kept = [tensor for tensor in unused if not _is_leftover(by_name[tensor.op.name], awaited)]
    return [tensor for tensor in kept if not _is_counter(by_name[tensor.op.name], tensor)] or kept


def _is_leftover(node: Node, awaited: set[Node]) -> bool:
    if node.scope or node.op in SWITCHES or (node.op in _PASS_A_VALUE and node in awaited):
        return True
    while node.op in _PASS_A_VALUE:
        node = next(value.node for value in node.inputs if value.node.op != "NextIteration")
    return node.op in _FLOW_MAKERS


def _is_counter(node: Node, tensor: Any) -> bool:
    """Whether it is the last value of an integer that a loop's condition tests."""
    while node.op == "Identity":
        node = node.inputs[0].node
    if node.op != "Exit" or node.inputs[0].node.op != "Switch" or tensor.dtype not in (tf.int32, tf.int64):
        return False
    variable, condition = (value.node for value in node.inputs[0].node.inputs)
    return variable in in_order([condition], lambda op: [] if op.op == "Merge" else [v.node for v in op.inputs])
