"""Copies the ops of a branch or a loop into functions."""

import dataclasses
from collections.abc import Container, Mapping, Sequence

from xlalite._models.old_graphs.graph import PARAMETER, Body, Node, Scope, UnsafeError, Value, in_order, is_reference


def parameter_for(value: Value) -> Node:
    return Node(value.node.name, PARAMETER, [], [value.type.base_dtype])


class Cutter:
    """Makes the bodies of one op. They share their parameters: first the loop's variables, then the outer values."""

    def __init__(self, variables: Sequence[Node] = ()) -> None:
        self._variables: Mapping[Node, Node] = {merge: parameter_for(Value(merge)) for merge in variables}
        self._copied: set[Node] = set()
        self._bodies: list[Body] = []
        self.outer_values: dict[Value, Node] = {}  # Each with its parameter.
        self._awaited: list[Node] = []

    def cut(self, scopes: Container[Scope], results: Sequence[Value], effects: Sequence[Node]) -> None:
        """The next body has those ops in the `scopes` that the `results` and the `effects` need."""

        def inside(nodes: Sequence[Node]) -> list[Node]:
            return [node for node in nodes if node.scope in scopes and node not in self._variables]

        copies: dict[Node, Node] = {}
        for node in in_order(inside([*(value.node for value in results), *effects]), lambda n: inside(n.sources())):
            if node.is_stateful and node in self._copied:
                raise UnsafeError(node, "has state, and both the condition and the body of its loop need it")
            inputs = [self._inner_value(value, copies) for value in node.inputs]
            copies[node] = dataclasses.replace(node, inputs=inputs, waits_for=self._inner_nodes(node.waits_for, copies))
        self._copied.update(copies)
        # Grappler would drop an op with state along with a result that nothing reads.
        must_run = [*self._inner_nodes(effects, copies), *(node for node in copies.values() if node.is_stateful)]
        self._bodies.append(Body([], [self._inner_value(value, copies) for value in results], must_run))

    def finish(self, node: Node) -> None:
        """Gives the op its bodies. It waits for all outer ops that any op in them has waited for."""
        for body in self._bodies:
            body.parameters = [*self._variables.values(), *self.outer_values.values()]
        node.bodies = self._bodies
        node.is_stateful = any(copied.is_stateful for copied in self._copied)
        node.op = node.op if node.is_stateful else f"Stateless{node.op}"
        inputs = {value.node for value in node.inputs}
        node.waits_for = [source for source in dict.fromkeys(self._awaited) if source not in inputs]

    def _inner_value(self, value: Value, copies: Mapping[Node, Node]) -> Value:
        if value.node in copies:
            return Value(copies[value.node], value.place)
        if value.node in self._variables:
            return Value(self._variables[value.node])
        if is_reference(value.type):
            raise UnsafeError(value.node, "is a variable that is written, and that a branch or a loop uses")
        return Value(self.outer_values.setdefault(value, parameter_for(value)))

    def _inner_nodes(self, nodes: Sequence[Node], copies: Mapping[Node, Node]) -> list[Node]:
        self._awaited += [node for node in nodes if node not in copies and node not in self._variables]
        return [copies[node] for node in nodes if node in copies]
