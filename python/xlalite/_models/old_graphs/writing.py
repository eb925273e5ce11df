"""Turns nodes into FunctionDefs."""

import itertools
from typing import Any

from tensorflow.core.framework import function_pb2

from xlalite._models.old_graphs.graph import PARAMETER, Body, Node, Value
from xlalite._models.old_graphs.reading import Library, results_of, signature_of

_BODY_ATTRIBUTES = {"If": ("else_branch", "then_branch"), "While": ("cond", "body")}
_numbers = itertools.count()


def new_function_name(stem: str) -> str:
    return f"{stem}_xlalite_{next(_numbers)}"


def write(body: Body, name: str, original: Any, library: Library) -> list[Any]:
    """The functions of its new loops and conditionals, and last its own. That keeps the interface of `original`."""
    function = function_pb2.FunctionDef()
    function.signature.CopyFrom(original.signature)
    function.signature.name = name
    function.signature.ClearField("control_output")
    for field in ("attr", "arg_attr", "resource_arg_unique_id"):
        getattr(function, field).MergeFrom(getattr(original, field))
    return _fill(function, body, library)


def _write_inner(body: Body, library: Library) -> list[Any]:
    function = function_pb2.FunctionDef()
    function.signature.name = new_function_name("body")
    for place, parameter in enumerate(body.parameters):
        function.signature.input_arg.add(name=f"input_{place}", type=parameter.types[0].as_datatype_enum)
    for place, result in enumerate(body.results):
        function.signature.output_arg.add(name=f"output_{place}", type=result.type.base_dtype.as_datatype_enum)
    function.signature.is_stateful = any(node.is_stateful for node in body.nodes())
    return _fill(function, body, library)


def _fill(function: Any, body: Body, library: Library) -> list[Any]:
    signature = function.signature
    nodes = [node for node in body.nodes() if node.op != PARAMETER]
    names = _names_of(nodes, {given.name for given in (*signature.input_arg, *signature.output_arg)})
    names |= {parameter: given.name for parameter, given in zip(body.parameters, signature.input_arg, strict=True)}
    values = {Value(parameter): names[parameter] for parameter in body.parameters}
    inner: list[Any] = []
    for node in nodes:
        for place, (result, _) in enumerate(results_of(signature_of(node.op, library), node.attributes)):
            values[Value(node, place)] = f"{names[node]}:{result}"
        entry = function.node_def.add(name=names[node], op=node.op, device=node.device, attr=node.attributes)
        entry.input.extend(values[value] for value in node.inputs)
        entry.input.extend(f"^{names[source]}" for source in dict.fromkeys(node.waits_for))
        if node.bodies:
            inner += _add_bodies(entry, node, library)
    for result, value in zip(signature.output_arg, body.results, strict=True):
        function.ret[result.name] = values[value]
    for node in dict.fromkeys(body.effects):
        signature.control_output.append(names[node])
        function.control_ret[names[node]] = names[node]
    return [*inner, function]


def _names_of(nodes: list[Node], taken: set[str]) -> dict[Node, str]:
    """A node keeps its name, unless another has it."""
    own = {node.name for node in nodes}
    names = {}
    for node in nodes:
        others = (name for number in itertools.count(1) if (name := f"{node.name}_{number}") not in own)
        names[node] = next(name for name in itertools.chain([node.name], others) if name not in taken)
        taken.add(names[node])
    return names


def _add_bodies(entry: Any, node: Node, library: Library) -> list[Any]:
    attributes = _BODY_ATTRIBUTES.get(node.op.removeprefix("Stateless"))
    functions = []
    for place, body in enumerate(node.bodies):
        functions += _write_inner(body, library)
        called = entry.attr[attributes[place]].func if attributes else entry.attr["branches"].list.func.add()
        called.name = functions[-1].signature.name
    # With no shapes here, TensorFlow would assume that a loop keeps those of its inputs.
    for _ in node.types:
        entry.attr["output_shapes"].list.shape.add(unknown_rank=True)
    entry.attr["_lower_using_switch_merge"].b = True
    return functions
