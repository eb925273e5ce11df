"""Loads a SavedModel, a .keras file or a GraphDef as a function, with made-up inputs."""

import dataclasses
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from google.protobuf import text_format

import tensorflow as tf

MOST_GRAPH_BYTES = 2**31 - 1  # Protocol buffers hold no more.
MOST_INPUT_ELEMENTS = 2**30


@dataclasses.dataclass
class Model:
    call: Callable[[list[Any]], Any]
    inputs: dict[str, Any]  # Each one's tf.TensorSpec.


def load(path: Path, signature: str | None, outputs: Sequence[str]) -> Model:
    if not path.exists():
        raise ValueError(f"{path}: no such file or folder")
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        path = path.parent
    if not path.is_dir() and not path.is_file():
        raise ValueError(f"{path}: it is neither a file nor a folder")
    kind = "SavedModel" if path.is_dir() else "Keras model" if path.suffix.lower() == ".keras" else "GraphDef"
    if (signature and kind != "SavedModel") or (outputs and kind != "GraphDef"):
        raise ValueError(f"{path}: --signature is for a SavedModel and --output for a GraphDef, but this is a {kind}")
    try:
        if kind == "SavedModel":
            return _saved_model(path, signature)
        return _keras_model(path) if kind == "Keras model" else _graph_def(path, outputs)
    except Exception as error:  # Each loader has many kinds of its own.
        raise ValueError(f"{path}: cannot load it as a {kind}: {getattr(error, 'message', error)}") from error


def _saved_model(path: Path, signature: str | None) -> Model:
    loaded = tf.saved_model.load(str(path))
    names = list(loaded.signatures)
    name = signature or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise ValueError(f"it has no signature {name!r}; --signature may name one of {names}")
    specs = dict(sorted(loaded.signatures[name].structured_input_signature[1].items()))
    return Model(lambda inputs: loaded.signatures[name](**dict(zip(specs, inputs, strict=True))), specs)


def _keras_model(path: Path) -> Model:
    if not zipfile.is_zipfile(path):
        raise ValueError("it is no whole zip archive")
    model = keras.saving.load_model(path, compile=False)
    if not getattr(model, "inputs", None):
        raise ValueError("it does not declare its inputs; export it as a SavedModel")
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    specs = {tensor.name: tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tf.nest.flatten(structure)}
    return Model(lambda inputs: model(tf.nest.pack_sequence_as(structure, inputs), training=False), specs)


def _graph_def(path: Path, outputs: Sequence[str]) -> Model:
    if path.stat().st_size > MOST_GRAPH_BYTES:
        raise ValueError("it is larger than 2 GiB")
    graph = tf.compat.v1.GraphDef()
    if path.suffix.lower() in (".pbtxt", ".txt"):
        text_format.Parse(path.read_text(encoding="utf-8-sig"), graph)
    else:
        graph.ParseFromString(path.read_bytes())
    imported = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph, name=""), [])
    ops = imported.graph.get_operations()
    ends = [op.outputs[0] for op in ops if op.outputs and not any(tensor.consumers() for tensor in op.outputs)]
    named = [imported.graph.get_tensor_by_name(name if ":" in name else f"{name}:0") for name in outputs]
    fetches = named or [tensor for tensor in ends if tensor.op.type not in ("Const", "Placeholder")]
    if not fetches:
        raise ValueError("it computes nothing")
    feeds = [op.outputs[0] for op in ops if op.type == "Placeholder"]
    pruned = imported.prune(feeds, fetches)
    return Model(
        lambda inputs: pruned(*inputs), {feed.op.name: tf.TensorSpec(feed.shape, feed.dtype) for feed in feeds}
    )


def inputs_for(model: Model, shapes: Sequence[tuple[str, list[int]]]) -> list[Any]:
    """Floats are normal, and integers 0 or 1, to suit any table. A shape with no name goes to the next open input."""
    given = {name: sizes for name, sizes in shapes if name}
    for name in given.keys() - model.inputs.keys():
        raise ValueError(f"--shape: the model has no input {name!r}, only {list(model.inputs)}")
    waiting = [name for name in model.inputs if name not in given]
    waiting = [name for name in waiting if not model.inputs[name].shape.is_fully_defined()] or waiting
    unnamed = [sizes for name, sizes in shapes if not name]
    if len(unnamed) > len(waiting):
        raise ValueError(f"--shape: there are more shapes than inputs, which are {list(model.inputs)}")
    given.update(zip(waiting, unnamed, strict=False))

    random = np.random.default_rng(0)
    inputs = []
    for name, spec in model.inputs.items():
        shape = tf.TensorShape(given.get(name, spec.shape))
        if not shape.is_fully_defined():
            raise ValueError(f"the input {name!r} has the shape {shape}: give its sizes with --shape {name}=N,N,...")
        if not shape.is_compatible_with(spec.shape):
            raise ValueError(f"--shape: the input {name!r} has the shape {spec.shape}, which {shape} does not fit")
        if shape.num_elements() > MOST_INPUT_ELEMENTS:
            raise ValueError(f"the input {name!r} of shape {shape} has more than {MOST_INPUT_ELEMENTS} elements")
        if not spec.dtype.is_numeric and not spec.dtype.is_bool:
            raise ValueError(f"cannot make up values for the input {name!r}, which is of type {spec.dtype.name}")
        is_whole = spec.dtype.is_integer or spec.dtype.is_bool
        values = (
            random.integers(2, size=shape, dtype=np.int8) if is_whole else random.standard_normal(shape, np.float32)
        )
        inputs.append(tf.cast(values, spec.dtype))
    return inputs


def as_function(model: Model, name: str) -> Any:
    """A tf.function whose sizes are as open as the model's."""

    def call(*inputs: Any) -> Any:
        return model.call(list(inputs))

    call.__name__ = name
    signature = [tf.TensorSpec(spec.shape, spec.dtype) for spec in model.inputs.values()]
    return tf.function(call, input_signature=signature, autograph=False)
