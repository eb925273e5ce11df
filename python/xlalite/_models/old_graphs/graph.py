"""The form in which a function is rewritten: nodes that point at their sources."""

import dataclasses
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

PARAMETER = "_Arg"
SWITCHES = ("Switch", "_SwitchN")


class UnsafeError(Exception):
    """A rewrite might change what the graph computes."""

    def __init__(self, node: "Node", problem: str) -> None:
        super().__init__(f"{node.name} ({node.op}) {problem}")


class Value(NamedTuple):
    node: "Node"
    place: int = 0

    @property
    def type(self) -> Any:
        return self.node.types[self.place]


@dataclasses.dataclass(frozen=True)
class Frame:
    """A loop, with its condition. Its body is the branch within it that its LoopCond takes."""

    name: bytes


@dataclasses.dataclass(frozen=True)
class Branch:
    """One of the `count` results of the switches on a predicate. Of two, the first is for false."""

    predicate: Value
    place: int
    count: int


Scope = tuple[Frame | Branch, ...]  # The loops and branches around an op, the outermost first.


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    name: str
    op: str
    inputs: list[Value]
    types: list[Any]  # The tf.DType of each result.
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)  # Each is an AttrValue.
    waits_for: list["Node"] = dataclasses.field(default_factory=list)  # Its control edges.
    device: str = ""
    is_stateful: bool = False
    scope: Scope = ()
    bodies: list["Body"] = dataclasses.field(default_factory=list)  # Of a new loop or conditional.

    def sources(self) -> list["Node"]:
        return [*(value.node for value in self.inputs), *self.waits_for]

    def become(self, op: str, inputs: list[Value], types: list[Any], **attributes: Any) -> None:
        """Turns it into another op, which has no state. It keeps its name, its users and its control edges."""
        self.op, self.inputs, self.types, self.is_stateful = op, inputs, types, False
        self.attributes = {name: attribute_of(value) for name, value in attributes.items()}

    def become_identity(self, value: Value) -> None:
        self.become("Identity", [value], [value.type.base_dtype], T=value.type.base_dtype)

    def become_constant(self, value: Any, dtype: Any) -> None:
        self.become("Const", [], [dtype], dtype=dtype, value=tf.make_tensor_proto(value, dtype))

    def beside(self, suffix: str) -> "Node":
        """A new NoOp in the same scope, which is to become another op."""
        return Node(f"{self.name}/{suffix}", "NoOp", [], [], device=self.device, scope=self.scope)

    def around(self, op: str) -> "Node":
        """A new NoOp that is to become the `op` of which this node is a part, named as in "rnn/while/While".

        TensorFlow names the parts of an op that it takes apart after that op, so the name scope alone would clash.
        """
        place = re.sub(r"(/_\d+)*$", "", self.name).rpartition("/")[0]  # Freezing has numbered the parts.
        return Node(f"{place or self.name}/{op}", "NoOp", [], [], device=self.device, scope=self.scope)


@dataclasses.dataclass(eq=False)
class Body:
    """A function. It has the nodes that its results and its effects need, since TensorFlow runs no others."""

    parameters: list[Node]
    results: list[Value]
    effects: list[Node]

    def ends(self) -> list[Node]:
        return [*(value.node for value in self.results), *self.effects]

    def nodes(self) -> list[Node]:
        return in_order(self.ends())


def attribute_of(value: Any) -> Any:
    made = tf.compat.v1.AttrValue
    if isinstance(value, tf.DType):
        return made(type=value.as_datatype_enum)
    if isinstance(value, list):
        return made(list=made.ListValue(type=[dtype.as_datatype_enum for dtype in value]))
    if isinstance(value, bool):
        return made(b=value)
    return made(i=value) if isinstance(value, int) else made(tensor=value)


def is_reference(dtype: Any) -> bool:
    return bool(dtype != dtype.base_dtype)


def is_loop_variable(node: Node) -> bool:
    return node.op == "Merge" and any(value.node.op == "NextIteration" for value in node.inputs)


def in_order(ends: Iterable[Node], sources_of: Callable[[Node], Iterable[Node]] = Node.sources) -> list[Node]:
    """The `ends` and all that they need. Each follows its sources, except that a Merge precedes its NextIteration."""
    order: list[Node] = []
    is_done: dict[Node, bool] = {}
    waiting = list(ends)
    for end in waiting:
        if end in is_done:
            continue
        is_done[end] = False
        path = [(end, iter(sources_of(end)))]
        while path:
            node, sources = path[-1]
            source = next(sources, None)
            if source is None:
                is_done[node] = True
                order.append(path.pop()[0])
            elif source.op == "NextIteration" and node.op == "Merge":
                waiting.append(source)
            elif source not in is_done:
                is_done[source] = False
                path.append((source, iter(sources_of(source))))
            elif not is_done[source]:
                raise UnsafeError(source, "would depend on its own result")
    return order


def users_in(nodes: Iterable[Node]) -> dict[Value, list[tuple[Node, int]]]:
    """For each value that is used: the nodes that take it, each with the place of that input."""
    users: dict[Value, list[tuple[Node, int]]] = {}
    for node in nodes:
        for place, value in enumerate(node.inputs):
            users.setdefault(value, []).append((node, place))
    return users
