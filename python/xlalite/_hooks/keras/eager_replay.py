"""Runs a graph's ops one by one, so that the one which fails raises the error that it raises in eager code."""

from typing import Any

from tensorflow.core.framework import attr_value_pb2, tensor_shape_pb2
from tensorflow.python.eager import context, execute

import tensorflow as tf


def run(graph: Any, inputs: list[Any]) -> list[Any]:
    values = dict(zip(map(id, graph.inputs), inputs, strict=True))
    for op in graph.get_operations():
        if op.type == "Const":
            values[id(op.outputs[0])] = tf.constant(tf.get_static_value(op.outputs[0]), op.outputs[0].dtype)
        elif op.type not in ("Placeholder", "NoOp"):
            operands = [values[id(tensor)] for tensor in op.inputs]
            attrs = tuple(item for attr in op.op_def.attr for item in (attr.name, _plain(op.get_attr(attr.name))))
            try:
                results = execute.execute(op.type.encode(), len(op.outputs), operands, attrs, context.context())
            except tf.errors.OpError as error:
                error._message += " name: "  # TensorFlow's functions for single ops end their messages so.
                raise
            execute.record_gradient(op.type, operands, attrs, results)
            values.update(zip(map(id, op.outputs), results, strict=True))
    return [values[id(tensor)] for tensor in graph.outputs]


def _plain(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return list(map(_plain, attribute))
    if isinstance(attribute, tensor_shape_pb2.TensorShapeProto):
        return None if attribute.unknown_rank else tf.TensorShape(attribute).as_list()
    return attribute.name if isinstance(attribute, attr_value_pb2.NameAttrList) else attribute
