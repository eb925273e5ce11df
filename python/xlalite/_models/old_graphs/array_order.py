"""Refuses an array of which some op sees a write that its flow has not passed through.

An op on an array sees every write that has run before it. An op on a list sees only the writes that have made that
list. The two agree if the writes form one chain, and no op takes an earlier link after the next write.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from xlalite._models.old_graphs.arrays import Lists
from xlalite._models.old_graphs.graph import Body, Node, UnsafeError, Value, in_order


class _Link(NamedTuple):
    array: str
    writer: Node | None  # In this function. A loop or a conditional that holds a write counts as one.


def check_order(body: Body, lists: Lists, arguments: Sequence[str | None] = ()) -> tuple[set[str], list[str | None]]:
    """`arguments` has the array that each parameter is. Returns the arrays that it writes, and that of each result."""
    links = {Value(node): _Link(array, None) for node, array in zip(body.parameters, arguments, strict=False) if array}
    next_writers: dict[_Link, Node] = {}
    for node in body.nodes():
        taken = [links[value] for value in node.inputs if value in links]
        if node.op == "TensorListReserve" and node.name in lists.makers:
            links[Value(node)] = _Link(node.name, None)
        if not taken:
            continue
        written, results = _effects_of(node, lists, links)
        for link in taken:
            if link in next_writers and (link.array in written or next_writers[link] in in_order([node])):
                raise UnsafeError(node, f"takes {link.array} as it was before a write that it would see")
        next_writers |= {link: node for link in taken if link.array in written}
        latest = {link.array: _Link(link.array, node) if link.array in written else link for link in taken}
        links |= {Value(node, place): latest[array] for place, array in enumerate(results) if array in latest}
    for value in body.results:
        if value in links and links[value] in next_writers:
            raise UnsafeError(next_writers[links[value]], "writes an array, but its branch or loop drops the flow")
    return {link.array for link in next_writers}, _arrays_in(body.results, links)


def _arrays_in(values: Sequence[Value], links: Mapping[Value, _Link]) -> list[str | None]:
    return [links[value].array if value in links else None for value in values]


def _effects_of(node: Node, lists: Lists, links: Mapping[Value, _Link]) -> tuple[set[str], list[str | None]]:
    """The arrays that it writes, and that of each result."""
    arrays = _arrays_in(node.inputs, links)
    if not node.bodies:
        array = next(filter(None, arrays))
        if node.op == "Identity":
            return set(), [array]
        return ({array}, [array]) if node.name in lists.writers else (set(), [])
    is_loop = node.op.endswith("While")
    found = [check_order(body, lists, arrays if is_loop else arrays[1:]) for body in node.bodies]
    if is_loop and found[0][0]:
        raise UnsafeError(node, "writes an array in its condition")
    return set().union(*(written for written, _ in found)), found[-1][1]
