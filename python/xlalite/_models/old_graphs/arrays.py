"""Turns the ops on a TensorArray into ops on a list.

An array is a resource. A float, its flow, goes from each write to the next op, and so puts them in order. The list
takes the flow's way, and the handle is dropped. array_order.py checks that this loses no write.

    h, f = TensorArrayV3(n)   g = TensorArrayWriteV3(h, i, x, f)   y = TensorArrayReadV3(h, j, g)

becomes

    f = TensorListReserve(n)  g = TensorListSetItem(f, i, x)       y = TensorListGetItem(g, j)
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from xlalite._models.old_graphs.graph import SWITCHES, Body, Node, UnsafeError, Value, attribute_of, users_in
from xlalite._models.old_graphs.scopes import origin_of

_Users = dict[Value, list[tuple[Node, int]]]

_PASS_A_HANDLE = ("Enter", "Identity", *SWITCHES)
_PASS_A_FLOW = (*_PASS_A_HANDLE, "Exit", "Merge", "NextIteration")
_WRITES = ("TensorArrayScatterV3", "TensorArraySplitV3", "TensorArrayWriteV3")


@dataclasses.dataclass(frozen=True)
class _Array:
    dtype: Any
    size: Value  # At its start.
    item_shape: Any
    grows: bool
    has_equal_items: bool


@dataclasses.dataclass
class Lists:
    """The names of the ops that now make the lists, and of those that write them."""

    makers: set[str] = dataclasses.field(default_factory=set)
    writers: set[str] = dataclasses.field(default_factory=set)


def replace_arrays(body: Body) -> Lists:
    """Its nodes have their scopes."""
    nodes = body.nodes()
    users = users_in(nodes)
    lists = Lists()
    for maker in [node for node in nodes if node.op == "TensorArrayV3"]:
        handles, ops = _follow_handle(maker, users)
        flows = _follow_flow(maker, ops, users)
        for value in body.results:
            if value in handles or value in flows:
                raise UnsafeError(maker, "is itself a result")
        lists.makers.add(maker.name)
        lists.writers.update(node.name for node in ops if node.op in _WRITES)

        _retype(flows, tf.variant)
        for user, place in users.get(Value(maker, 1), ()):
            user.inputs[place] = Value(maker)
        # A control edge may start at an op that passes the handle on, so that op gets the size in its place.
        _retype(handles, tf.int32)
        for user, place in users.get(Value(maker, 0), ()):
            user.inputs[place] = maker.inputs[0]
        array = _array_of(maker)
        _reserve(maker, array)
        # Other rules look at the ops that ask for the size, so those go last.
        for node in sorted(ops, key=lambda node: node.op == "TensorArraySizeV3"):
            _RULES[node.op](node, array, users)
    for node in nodes:
        if node.op.startswith("TensorArray"):
            raise UnsafeError(node, "has no counterpart for a list")
    return lists


def _follow_handle(maker: Node, users: _Users) -> tuple[list[Value], list[Node]]:
    """The values that are the array's handle, and the ops on the array."""
    handles, ops = [Value(maker, 0)], []
    for handle in handles:
        for user, place in users.get(handle, ()):
            if user.op in _PASS_A_HANDLE:
                handles += [Value(user, result) for result in range(len(user.types))]
            elif user.op in _RULES and place == 0:
                ops.append(user)
            else:
                raise UnsafeError(user, f"takes the handle of {maker.name}, and has no counterpart for a list")
    return handles, ops


def _follow_flow(maker: Node, ops: list[Node], users: _Users) -> set[Value]:
    """The values that are the array's flow. Each op on the array takes one as its last input, and no other op does."""
    flows, waiting = {Value(maker, 1)}, [Value(maker, 1)]
    while waiting:
        for user, place in users.get(waiting.pop(), ()):
            if user.op not in _PASS_A_FLOW and (user not in ops or place != len(user.inputs) - 1):
                raise UnsafeError(user, f"takes the flow of {maker.name}, but is no op on that array")
            count = len(user.types) if user.op in SWITCHES else int(user.op in (*_PASS_A_FLOW, *_WRITES))
            new = {Value(user, result) for result in range(count)} - flows
            flows |= new
            waiting += new
    for node in ops:
        if node.inputs[-1] not in flows:
            raise UnsafeError(node, f"does not take the flow of {maker.name}")
    for node, _ in flows:
        if node.op == "Merge" and not flows.issuperset(node.inputs):
            raise UnsafeError(node, f"mixes the flow of {maker.name} with another value")
    return flows


def _retype(values: Iterable[Value], dtype: Any) -> None:
    for node, place in values:
        if node.op in _PASS_A_FLOW:
            node.types[place] = dtype
            node.attributes["T"] = attribute_of(dtype)
            node.attributes.pop("_output_shapes", None)


def _array_of(maker: Node) -> _Array:
    def is_set(name: str) -> bool:
        return name in maker.attributes and maker.attributes[name].b

    dtype, shape = tf.as_dtype(maker.attributes["dtype"].type), _shape_in(maker, "element_shape")
    return _Array(dtype, maker.inputs[0], shape, is_set("dynamic_size"), is_set("identical_element_shapes"))


def _shape_in(node: Node, attribute: str) -> Any:
    return tf.TensorShape(node.attributes[attribute].shape if attribute in node.attributes else None)


def _constant(node: Node, suffix: str, value: Any, dtype: Any = tf.int32) -> Value:
    made = node.beside(suffix)
    made.become_constant(value, dtype)
    return Value(made)


def _computed(node: Node, op: str, inputs: list[Value], dtype: Any, /, **attributes: Any) -> Value:
    made = node.beside(op)
    made.become(op, inputs, [dtype], **attributes)
    made.waits_for = list(node.waits_for)
    return Value(made)


def _sizes_of(shape: Any) -> Any:
    """As a list op takes them: -1 for an open size, and for an open rank."""
    return -1 if shape.rank is None else [-1 if size is None else size for size in shape.as_list()]


def _shape_for(node: Node, shape: Any) -> Value:
    return _constant(node, "element_shape", _sizes_of(shape))


def _reserve(node: Node, array: _Array) -> None:
    inputs = [_shape_for(node, array.item_shape), node.inputs[0]]
    node.become("TensorListReserve", inputs, [tf.variant], element_dtype=array.dtype, shape_type=tf.int32)


def _write(node: Node, array: _Array, users: _Users) -> None:
    _, index, item, flow = node.inputs
    grows = {"resize_if_index_out_of_bounds": array.grows}
    node.become("TensorListSetItem", [flow, index, item], [tf.variant], element_dtype=array.dtype, **grows)


def _read(node: Node, array: _Array, users: _Users) -> None:
    _, index, flow = node.inputs
    inputs = [flow, index, _shape_for(node, array.item_shape)]
    node.become("TensorListGetItem", inputs, [array.dtype], element_dtype=array.dtype)


def _size(node: Node, array: _Array, users: _Users) -> None:
    node.become("TensorListLength", [node.inputs[1]], [tf.int32])


def _scatter(node: Node, array: _Array, users: _Users) -> None:
    """TensorFlow 1 unstacks a tensor by scattering its rows. If they are all the items, the list needs no copy."""
    _, indices, rows, flow = node.inputs
    is_empty = origin_of(flow).node.op == "TensorListReserve" and _number_in(array.size) == 0
    if (count := _count_of(indices)) and ((array.grows and is_empty) or _is_length(count, array, flow)):
        node.waits_for += _awaited_by_range(indices)
        _replace_all(node, "TensorListFromTensor", [rows, _shape_for(node, array.item_shape)], array)
    else:
        node.become("TensorListScatterIntoExistingList", [flow, rows, indices], [tf.variant], element_dtype=array.dtype)


def _split(node: Node, array: _Array, users: _Users) -> None:
    _, whole, lengths, _ = node.inputs
    _replace_all(node, "TensorListSplit", [whole, _shape_for(node, tf.TensorShape(None)), lengths], array)


def _replace_all(node: Node, op: str, inputs: list[Value], array: _Array) -> None:
    """For an op that writes every item. It still takes the earlier list, which keeps the ops on the array in order."""
    made = _computed(node, op, inputs, tf.variant, element_dtype=array.dtype, shape_type=tf.int32)
    node.become("IdentityN", [made, node.inputs[-1]], [tf.variant] * 2, T=[tf.variant] * 2)


def _gather(node: Node, array: _Array, users: _Users) -> None:
    _, indices, flow = node.inputs
    declared = _shape_in(node, "element_shape")
    shape = _shape_for(node, array.item_shape if declared.rank is None else declared)
    # TensorFlow 1 stacks an array by gathering all of it.
    if (count := _count_of(indices)) and _is_length(count, array, flow):
        node.waits_for += _awaited_by_range(indices)
        node.become("TensorListStack", [flow, shape], [array.dtype], element_dtype=array.dtype)
    else:
        node.become("TensorListGather", [flow, indices, shape], [array.dtype], element_dtype=array.dtype)


def _number_in(value: Value) -> Any:
    """None unless it is a constant."""
    node = origin_of(value).node
    return tf.make_ndarray(node.attributes["value"].tensor).tolist() if node.op == "Const" else None


def _count_of(indices: Value) -> Value | None:
    """If they are `range(0, count, 1)`."""
    if indices.node.op != "Range":
        return None
    start, count, step = indices.node.inputs
    return count if (_number_in(start), _number_in(step)) == (0, 1) else None


def _awaited_by_range(indices: Value) -> list[Node]:
    """What an op must wait for if it no longer takes these indices."""
    return [*indices.node.waits_for, indices.node.inputs[1].node]


def _is_length(count: Value, array: _Array, flow: Value) -> bool:
    if count.node.op == "TensorArraySizeV3":
        return count.node.inputs[1] == flow
    is_same_number = _number_in(count) is not None and _number_in(count) == _number_in(array.size)
    return not array.grows and (is_same_number or origin_of(count) == origin_of(array.size))


def _concat(node: Node, array: _Array, users: _Users) -> None:
    """Items of one shape are stacked and reshaped, since those ops are compiled."""
    flow, row = node.inputs[1], _shape_in(node, "element_shape_except0")
    item = tf.TensorShape([None]).concatenate(row)
    if array.has_equal_items and Value(node, 1) not in users and row.is_fully_defined() and row.num_elements():
        # The stack of an empty list needs the whole shape of an item.
        length = _computed(node, "TensorListLength", [flow], tf.int32)
        is_empty = _computed(node, "Equal", [length, _constant(node, "zero", 0)], tf.bool, T=tf.int32)
        rows = array.item_shape[0] if array.item_shape.rank else None
        shapes = [_shape_for(node, tf.TensorShape([first, *row])) for first in (rows or 0, rows)]
        shape = _computed(node, "SelectV2", [is_empty, *shapes], tf.int32, T=tf.int32)
        stacked = _computed(node, "TensorListStack", [flow, shape], array.dtype, element_dtype=array.dtype)
        node.become("Reshape", [stacked, _shape_for(node, item)], [array.dtype], T=array.dtype, Tshape=tf.int32)
    else:
        inputs = [flow, _shape_for(node, item), _constant(node, "leading_dims", [], tf.int64)]
        types = [array.dtype, tf.int64]
        node.become("TensorListConcatV2", inputs, types, element_dtype=array.dtype, shape_type=tf.int32)


_RULES: dict[str, Callable[[Node, _Array, _Users], None]] = {
    "TensorArrayConcatV3": _concat,
    "TensorArrayGatherV3": _gather,
    "TensorArrayReadV3": _read,
    "TensorArrayScatterV3": _scatter,
    "TensorArraySizeV3": _size,
    "TensorArraySplitV3": _split,
    "TensorArrayWriteV3": _write,
}
