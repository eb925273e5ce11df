"""Turns a FunctionDef into nodes."""

from collections.abc import Mapping
from typing import Any

from tensorflow.python.framework import op_def_registry

import tensorflow as tf
from xlalite._models.old_graphs.graph import PARAMETER, Body, Node, Value

Library = Mapping[str, Any]  # Each FunctionDef by its name.


def signature_of(op: str, library: Library) -> Any:
    """An old graph may use the name of a function as an op."""
    return library[op].signature if op in library else op_def_registry.get(op)


def results_of(signature: Any, attributes: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """For each result of an op: how a FunctionDef names it, as in "output:1", and its type."""
    given = {attribute.name: attribute.default_value for attribute in signature.attr} | dict(attributes)
    results = []
    for result in signature.output_arg:
        if result.type_list_attr:
            types = list(given[result.type_list_attr].list.type)
        else:
            count = given[result.number_attr].i if result.number_attr else 1
            types = [given[result.type_attr].type if result.type_attr else result.type] * count
        for place, dtype in enumerate(map(tf.as_dtype, types)):
            results.append((f"{result.name}:{place}", dtype._as_ref if result.is_ref else dtype))
    return results


def read(function: Any, library: Library) -> tuple[Body, list[Node]]:
    """Also returns all nodes, with those that nothing needs."""
    parameters = [Node(given.name, PARAMETER, [], [tf.as_dtype(given.type)]) for given in function.signature.input_arg]
    nodes = {node.name: node for node in parameters}
    values = {node.name: Value(node) for node in parameters}
    for entry in function.node_def:
        signature = signature_of(entry.op, library)
        results = results_of(signature, entry.attr)
        # A colocation may name an op that moves to another function.
        attributes = {name: value for name, value in entry.attr.items() if name != "_class"}
        node = nodes[entry.name] = Node(entry.name, entry.op, [], [dtype for _, dtype in results], attributes)
        node.device, node.is_stateful = entry.device, signature.is_stateful
        values |= {f"{entry.name}:{name}": Value(node, place) for place, (name, _) in enumerate(results)}
    for entry in function.node_def:
        nodes[entry.name].inputs = [values[name] for name in entry.input if not name.startswith("^")]
        nodes[entry.name].waits_for = [nodes[name[1:]] for name in entry.input if name.startswith("^")]
    returned = [values[function.ret[result.name]] for result in function.signature.output_arg]
    effects = [nodes[function.control_ret[name]] for name in function.signature.control_output]
    return Body(parameters, returned, effects), list(nodes.values())
