"""Loads a SavedModel, a Keras file or a GraphDef as a function."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tensorflow.python.saved_model import load_v1_in_v2, loader_impl

import tensorflow as tf
from xlalite._models import keras_files
from xlalite._models.old_graphs.results import without_leftovers

MOST_GRAPH_BYTES = 2**31 - 1  # Protocol buffers hold no more.
_SETUP_SIGNATURES = ("__saved_model_init_op", "__saved_model_train_op")
# Formats that other engines run, by their suffixes.
_FOREIGN_FORMATS = {".tflite": "a TensorFlow Lite (LiteRT)", ".onnx": "an ONNX"}


@dataclasses.dataclass
class Model:
    call: Callable[[list[Any]], Any]
    inputs: dict[str, Any]  # Each one's tf.TensorSpec.
    # Where sizes in `inputs` are only those of some call: lists of specs that leave more open, the most open first.
    wider_inputs: Sequence[Sequence[Any]] = ()
    output_names: Sequence[str] = ()  # Of the results, if they are a list whose items have names.

    def with_inputs(self, specs: Sequence[Any]) -> "Model":
        return Model(self.call, dict(zip(self.inputs, specs, strict=True)), output_names=self.output_names)


def load(
    path: Path, signature: str | None, outputs: Sequence[str], option: str = "--output", feeds: Sequence[str] = ()
) -> Model:
    """`option` is the one that has given the `outputs`. A tensor of a GraphDef that `feeds` names is an input."""
    if not path.exists():
        raise ValueError(f"{path}: no such file or folder")
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        path = path.parent
    if not path.is_dir() and not path.is_file():
        raise ValueError(f"{path}: it is neither a file nor a folder")
    if path.is_file() and (foreign := _FOREIGN_FORMATS.get(path.suffix.lower())):
        raise ValueError(f"{path}: this is {foreign} model. Give the SavedModel or Keras file from which it was made")
    is_keras = path.suffix.lower() in keras_files.SUFFIXES
    kind = "SavedModel" if path.is_dir() else "Keras model" if is_keras else "GraphDef"
    if (signature and kind != "SavedModel") or (outputs and kind != "GraphDef"):
        raise ValueError(f"{path}: --signature is for a SavedModel and {option} for a GraphDef, but this is a {kind}")
    try:
        if kind == "SavedModel":
            return _saved_model(path, signature)
        return _keras_model(path) if kind == "Keras model" else _graph_def(path, outputs, feeds)
    except Exception as error:  # Each loader has many kinds of its own.
        raise ValueError(f"{path}: cannot load it as a {kind}: {getattr(error, 'message', error)}") from error


def _saved_model(path: Path, signature: str | None) -> Model:
    graphs = loader_impl.parse_saved_model(str(path)).meta_graphs
    if not graphs:
        raise ValueError("it holds no graph")
    graph = next((graph for graph in graphs if list(graph.meta_info_def.tags) == ["serve"]), graphs[0])
    names = [name for name in graph.signature_def if name not in _SETUP_SIGNATURES]
    if not names:
        raise ValueError("it has no signature; save it with one, as in tf.saved_model.save(..., signatures=...)")
    name = signature or (names[0] if len(names) == 1 else "serving_default")
    if name not in names:
        raise ValueError(f"it has no signature {name!r}; --signature may name one of {sorted(names)}")
    tags = list(graph.meta_info_def.tags)
    # Only Keras 2 can rebuild the objects of its optimizers. The loader for TensorFlow 1 reads just the graph.
    if graph.HasField("object_graph_def") and not any(node.slot_variables for node in graph.object_graph_def.nodes):
        loaded = tf.saved_model.load(str(path), tags=tags)
    else:
        loader = load_v1_in_v2._EagerSavedModelLoader(str(path))
        # That loader fails on a whole model if it cannot make a function of any one signature.
        signatures = loader.get_meta_graph_def_from_tags(tags).signature_def
        for other in set(names) - {name}:
            del signatures[other]
        loaded = loader.load(tags)
    specs = dict(sorted(loaded.signatures[name].structured_input_signature[1].items()))
    return Model(lambda inputs: loaded.signatures[name](**dict(zip(specs, inputs, strict=True))), specs)


def _keras_model(path: Path) -> Model:
    model = keras_files.load(path)
    if not getattr(model, "inputs", None):
        raise ValueError("it does not declare its inputs; export it as a SavedModel")
    return of_keras(model)


def of_concrete(function: Any) -> Model:
    """Its inputs are in the order of its graph."""
    tensors = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    specs = {tensor.op.name: tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors}
    return Model(lambda inputs: function._call_flat(inputs, function.captured_inputs), specs)


def of_keras(model: Any) -> Model:
    structure = model.inputs[0] if type(model).__name__ == "Sequential" else model.input
    specs = {tensor.name: tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tf.nest.flatten(structure)}
    # Keras takes any batch, although a model that `fit` or a call has built declares the size that it saw then.
    has_state = any(getattr(layer, "stateful", False) for layer in model._flatten_layers())
    wider = [] if has_state else [list(map(with_open_batch, specs.values()))]
    names = output_names_of(model)
    return Model(lambda inputs: model(tf.nest.pack_sequence_as(structure, inputs), training=False), specs, wider, names)


def output_names_of(model: Any) -> list[str]:
    """Those of a Keras model that gives a list of several tensors, if no two are the same."""
    names = list(getattr(model, "output_names", None) or ())
    if len(names) < 2 or len(set(names)) < len(names):
        return []
    outputs = getattr(model, "output", None)  # A subclassed model of Keras 2 has only made-up names.
    return names if isinstance(outputs, list | tuple) and not any(map(tf.nest.is_nested, outputs)) else []


def with_open_batch(spec: Any) -> Any:
    return tf.TensorSpec([None, *spec.shape[1:]] if spec.shape.rank else spec.shape, spec.dtype)


def _graph_def(path: Path, outputs: Sequence[str], feeds: Sequence[str]) -> Model:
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
    named = [imported.graph.get_tensor_by_name(_tensor_name(name)) for name in outputs]
    fetches = named or without_leftovers(imported, [end for end in ends if end.op.type not in ("Const", "Placeholder")])
    if not fetches:
        raise ValueError("it computes nothing")
    tensors = {tensor.name: tensor for op in ops for tensor in op.outputs}
    fed = {tensor.ref(): name for name in feeds if (tensor := tensors.get(_tensor_name(name))) is not None}
    needed_before = _ops_behind(fetches)
    stand_ins = {tensor: _placeholder_for(tensor.deref()) for tensor in fed}
    fetches = [stand_ins.get(tensor.ref(), tensor) for tensor in fetches]
    # A placeholder is no input if the results reach it only through tensors that are fed.
    cut_off = needed_before - _ops_behind(fetches)
    names = {op.outputs[0].ref(): op.name for op in ops if op.type == "Placeholder" and op not in cut_off}
    names |= {stand_ins[tensor].ref(): name for tensor, name in fed.items()}
    inputs = {name: tensor.deref() for tensor, name in names.items()}
    pruned = imported.prune(list(inputs.values()), fetches)
    specs = {name: tf.TensorSpec(tensor.shape, tensor.dtype) for name, tensor in inputs.items()}
    return Model(lambda values: pruned(*values), specs)


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _placeholder_for(tensor: Any) -> Any:
    """It takes the tensor's place in the graph. `prune` cannot feed one result of an op and still compute another."""
    if tensor.op.type == "Placeholder":
        return tensor
    with tensor.graph.as_default():
        placeholder = tf.compat.v1.placeholder(tensor.dtype, tensor.shape)
    for op in tensor.consumers():
        for place in [place for place, used in enumerate(op.inputs) if used is tensor]:
            op._update_input(place, placeholder)
    return placeholder


def _ops_behind(fetches: Sequence[Any]) -> set[Any]:
    seen, waiting = set(), [tensor.op for tensor in fetches]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
    return seen


def as_function(model: Model, name: str) -> Any:
    """A tf.function whose sizes are as open as the model's."""

    def call(*inputs: Any) -> Any:
        return model.call(list(inputs))

    call.__name__ = name
    signature = [tf.TensorSpec(spec.shape, spec.dtype) for spec in model.inputs.values()]
    return tf.function(call, input_signature=signature, autograph=False)
