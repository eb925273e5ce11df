"""Turns the reference variables that no op writes into constants, with the values that they have now."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from xlalite._models.old_graphs.graph import Body, Node, UnsafeError, Value, users_in
from xlalite._models.old_graphs.reading import Library, signature_of

VARIABLES = ("Variable", "VariableV2")
_PASS_A_REFERENCE = ("RefEnter", "RefIdentity", "RefSwitch")
_MOST_BYTES = 2**31 - 2**27  # A protocol buffer holds 2 GiB, and the other ops need some of that.

_Users = dict[Value, list[tuple[Node, int]]]


def freeze_variables(bodies: Sequence[Body], library: Library) -> None:
    """Takes all functions of a model at once, since one may write a variable that another reads."""
    nodes = [node for body in bodies for node in body.nodes()]
    users = users_in(nodes)
    # A variable with no shared name belongs to one kernel, so no other function can read its value.
    variables = [node for node in nodes if node.op in VARIABLES and _key_of(node)[1]]
    written = {_key_of(node) for node in variables if _is_written(node, users, library)}
    frozen = [node for node in variables if _key_of(node) not in written]
    size = 0
    for variable, value in zip(frozen, _values_of(frozen), strict=True):
        for node in _references_to(variable, users)[1:]:
            node.op, node.types = node.op.removeprefix("Ref"), [dtype.base_dtype for dtype in node.types]
        size += value.shape.num_elements() * value.dtype.size
        if size > _MOST_BYTES:
            raise UnsafeError(variable, "would make the graph larger than 2 GiB as a constant")
        variable.become_constant(value.numpy(), value.dtype)


def _key_of(variable: Node) -> tuple[bytes, ...]:
    attributes = variable.attributes
    return tuple(attributes[name].s if name in attributes else b"" for name in ("container", "shared_name"))


def _uses_of(node: Node, users: _Users) -> list[tuple[Node, int]]:
    return [use for place in range(len(node.types)) for use in users.get(Value(node, place), ())]


def _references_to(variable: Node, users: _Users) -> list[Node]:
    """The variable, and then the nodes that pass it on as a reference."""
    found = [variable]
    for node in found:
        found += [user for user, place in _uses_of(node, users) if user.op in _PASS_A_REFERENCE and place == 0]
    return found


def _is_written(variable: Node, users: _Users, library: Library) -> bool:
    for node in _references_to(variable, users):
        for user, place in _uses_of(node, users):
            takes = signature_of(user.op, library).input_arg
            # The last of these may stand for a list of inputs.
            if user.op not in _PASS_A_REFERENCE and takes[min(place, len(takes) - 1)].is_ref:
                return True
    return False


def _values_of(variables: Sequence[Node]) -> list[Any]:
    def value_of(variable: Node) -> Any:
        container, name = _key_of(variable)
        with tf.device(variable.device):
            dtype = variable.types[0].base_dtype
            return tf.identity(tf.raw_ops.VariableV2(shape=None, dtype=dtype, container=container, shared_name=name))

    if not variables:
        return []
    try:
        return list(tf.compat.v1.wrap_function(lambda: list(map(value_of, variables)), [])())
    except tf.errors.FailedPreconditionError:
        raise UnsafeError(variables[0], "or another variable has no value") from None
