"""Rewrites the control flow, arrays and variables of TensorFlow 1 as the ops of TensorFlow 2, which are compiled.

Freezing in TensorFlow 2 leaves the same control flow. TensorFlow's own pass for this is inside its bridges to XLA and
MLIR, from which Python gets no graph back.
"""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from tensorflow.core.function.polymorphism import function_type
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function import atomic_function, concrete_function

from xlalite._models.old_graphs.array_order import check_order
from xlalite._models.old_graphs.arrays import replace_arrays
from xlalite._models.old_graphs.graph import SWITCHES, Body, Node, UnsafeError
from xlalite._models.old_graphs.known_branches import drop_dead_branches
from xlalite._models.old_graphs.nesting import nest
from xlalite._models.old_graphs.reading import Library, read
from xlalite._models.old_graphs.scopes import find_scopes
from xlalite._models.old_graphs.variables import VARIABLES, freeze_variables
from xlalite._models.old_graphs.writing import new_function_name, write

_OLD_OPS = (*SWITCHES, *VARIABLES, "TensorArrayV3")
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_CONTROL_OPS = ("Case", "If", "While", "StatelessCase", "StatelessIf", "StatelessWhile")


def upgraded(concrete: Any) -> tuple[Any, str]:
    """A concrete function that computes the same with no old ops, and an empty note.

    It is the same function if that has no old ops, or if a rewrite is not safe. The note then says why not.
    """
    library = {name: function.cached_definition for name, function in concrete.graph._functions.items()}
    top = concrete.function_def
    library[top.signature.name] = top
    model = _Model(library)
    if not model.is_old(top.signature.name):
        return concrete, ""
    try:
        model.add(top.signature.name, {})
        functions = model.rewrite()
    except UnsafeError as error:
        return concrete, f"the ops of TensorFlow 1 stay as they are, since {error}"
    return _concrete_of(functions, concrete), ""


@dataclasses.dataclass
class _Function:
    original: Any
    name: str
    body: Body


class _Model:
    """The functions of a model that hold old ops, or call one that does."""

    def __init__(self, library: Library) -> None:
        self._library = dict(library)
        self._is_old: dict[str, bool] = {}
        self._functions: dict[Any, _Function] = {}  # Each follows those that it calls.

    def is_old(self, name: str) -> bool:
        if name not in self._is_old:
            self._is_old[name] = False  # It may call itself.
            self._is_old[name] = name in self._library and any(
                node.op in _OLD_OPS or any(self.is_old(called.name) for called in _called_by(node.op, node.attr))
                for node in self._library[name].node_def
            )
        return self._is_old[name]

    def add(self, name: str, arguments: Mapping[int, bool]) -> str:
        """Reads a function for the calls that give it these constants. Returns its new name."""
        key = (name, *arguments.items())
        if key not in self._functions:
            body, _ = read(self._library[name], self._library)
            known = drop_dead_branches(body, arguments)
            for node in body.nodes():
                self._add_callees(node, {at: known[value] for at, value in enumerate(node.inputs) if value in known})
            self._functions[key] = _Function(self._library[name], new_function_name(name), body)
        return self._functions[key].name

    def _add_callees(self, node: Node, constants: Mapping[int, bool]) -> None:
        if node.op in (*_CALLS, *_CONTROL_OPS):
            # The attributes are still those of the original function.
            node.attributes = copy.deepcopy(node.attributes)
        for called in _called_by(node.op, node.attributes):
            if self.is_old(called.name):
                called.name = self.add(called.name, constants if node.op in _CALLS else {})

    def rewrite(self) -> list[Any]:
        """The new FunctionDefs. The model's own is the last."""
        freeze_variables([function.body for function in self._functions.values()], self._library)
        written = []
        for function in self._functions.values():
            body = function.body
            find_scopes(body.nodes())
            lists = replace_arrays(body)  # The handles go first, or loops and branches would take them as inputs.
            nest(body)
            check_order(body, lists)  # It treats a loop or a conditional as one op.
            written += write(body, function.name, function.original, self._library)
        return written


def _called_by(op: str, attributes: Mapping[str, Any]) -> Iterator[Any]:
    """The NameAttrList of each function that a call, a loop or a conditional runs."""
    if op in _CALLS or op in _CONTROL_OPS:
        for value in attributes.values():
            yield from [value.func] if value.HasField("func") else value.list.func


def _concrete_of(functions: list[Any], original: Any) -> Any:
    """TensorFlow removes the `functions` again along with the result."""
    *inner, top = functions
    children = [atomic_function.from_function_def(function, function_type.FunctionType([])) for function in inner]
    children += original.graph._functions.values()
    context.context().add_function_def(top)
    options = original._inference_function.call_options
    made = concrete_function.ConcreteFunction(
        atomic_function.AtomicFunction(top.signature.name, context.context(), original.function_type, children, options)
    )
    made.set_external_captures(original.captured_inputs)
    made.graph.variables = original.graph.variables
    return made
