"""A model as an export sees it: one graph with flat inputs and results, and the values that it captures."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorflow.python.util import nest

import tensorflow as tf
from xlalite._core import plugin
from xlalite._exports.captures import Captures
from xlalite._exports.cpu_tracing import tracing_for_the_cpu
from xlalite._models import model_files, old_graphs


class Exported:
    def __init__(self, model: model_files.Model) -> None:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            raise RuntimeError("an export needs eager execution, with tf.function building graphs")
        for name, spec in model.inputs.items():
            if spec.shape.rank is None:
                raise ValueError(f"the input {name!r} has no rank; give it one with --shape, or in an input_signature")
        self._inputs = [_port(name, spec) for name, spec in model.inputs.items()]
        self._outputs: list[dict[str, Any]] = []

        def call(inputs: list[Any]) -> list[Any]:
            results = [(path, result) for path, result in _with_paths(model.call(inputs)) if result is not None]
            results = [((name,), r) for name, (_, r) in zip(model.output_names, results, strict=False)] or results
            tensors = [tf.convert_to_tensor(result) for _, result in results]
            self._outputs = [_port(_name(path, "output"), t) for (path, _), t in zip(results, tensors, strict=True)]
            return tensors

        with tracing_for_the_cpu():
            self._concrete = model_files.as_function(
                model_files.Model(call, model.inputs), "exported"
            ).get_concrete_function()
        self._concrete, self.note = old_graphs.upgraded(self._concrete)
        self._captures = Captures(self._concrete)

    def request(self, shapes: list[list[list[int]]]) -> dict[str, Any]:
        """What src/tensorflow/api/export.cc reads."""
        for example in shapes:
            if len(example) != len(self._inputs):
                raise ValueError(f"an example has {len(example)} inputs, but the model takes {len(self._inputs)}")
            for shape, port in zip(example, self._inputs, strict=True):
                if len(shape) != len(port["shape"]) or any(
                    b not in (a, -1) for a, b in zip(shape, port["shape"], strict=True)
                ):
                    raise ValueError(
                        f"the input {port['name']!r} has the shape {port['shape']}, which {shape} does not fit"
                    )
        captures = {"weights": self._captures.weights, "tables": self._captures.tables}
        return {"inputs": self._inputs, "outputs": self._outputs, "usual_shapes": shapes} | captures

    @contextlib.contextmanager
    def captured(self) -> Iterator[bytes]:
        """Has TensorFlow optimise the graph as it would for a call. Meanwhile the plug-in knows that by this name."""
        name = self._concrete.name
        plugin.library().xlalite_begin_capture(name)
        try:
            unread = [tf.zeros([0], tf.as_dtype(port["type"])) for port in self._inputs]
            with contextlib.suppress(tf.errors.AbortedError), tf.device("CPU:0"):
                self._concrete._call_flat(unread, self._concrete.captured_inputs)
            yield name
        finally:
            plugin.library().xlalite_drop_settings(name)


def model_of(model: Any, signature: Sequence[Any] | None, examples: Sequence[Sequence[Any]]) -> model_files.Model:
    """Takes the arguments of xlalite.export."""
    if isinstance(model, str | os.PathLike):
        return _narrowed(model_files.load(Path(model), None, ()), signature)
    if not callable(model):
        raise TypeError(f"expected a function, a model or a path, not {type(model).__name__}")
    if hasattr(model, "structured_input_signature"):
        return _narrowed(model_files.of_concrete(model), signature)
    if signature is None and getattr(model, "inputs", None):
        return model_files.of_keras(model)
    if signature is None:
        signature = getattr(model, "input_signature", None)
    if signature is not None:
        return dataclasses.replace(
            _of_function(model, tuple(signature)), output_names=model_files.output_names_of(model)
        )
    if not examples:
        raise ValueError("the model does not declare its inputs; pass an input_signature or examples")
    seen = _of_function(model, tf.nest.map_structure(_spec_of_all, *map(tuple, examples)))
    specs = list(seen.inputs.values())
    # The last axis is the likeliest to be fixed, as a count of features.
    wider = [[_opened(spec, keeps_last) for spec in specs] for keeps_last in (False, True)]
    return dataclasses.replace(seen, wider_inputs=[*wider, list(map(model_files.with_open_batch, specs))])


def _opened(spec: Any, keeps_last: bool) -> Any:
    if spec.shape.rank is None:
        return spec
    kept = spec.shape.as_list()[1:][-1:] if keeps_last else []
    return tf.TensorSpec([None] * (spec.shape.rank - len(kept)) + kept, spec.dtype)


def _port(name: str, tensor: Any) -> dict[str, Any]:
    dtype = tensor.dtype
    if not (dtype.is_bool or dtype == tf.string or (dtype.is_numeric and not dtype.is_quantized)):
        raise ValueError(f"{name!r} is of type {dtype.name}, but an export takes and gives only numbers and strings")
    shape = None if tensor.shape.rank is None else [-1 if size is None else size for size in tensor.shape]
    return {"name": name, "type": tensor.dtype.as_datatype_enum, "shape": shape}


def _with_paths(structure: Any) -> list[tuple[tuple[Any, ...], Any]]:
    return list(nest.flatten_with_tuple_paths(structure))


def _name(path: tuple[Any, ...], otherwise: str) -> str:
    return "/".join(map(str, path if path and isinstance(path[0], str) else (otherwise, *path)))


def _spec_of_all(*examples: Any) -> Any:
    """A size is open where the examples differ."""
    specs = [tf.TensorSpec.from_tensor(tf.convert_to_tensor(example)) for example in examples]
    if (spec := specs[0].most_specific_common_supertype(specs[1:])) is None:
        raise ValueError("the examples have different types")
    return spec


def _of_function(function: Any, signature: tuple[Any, ...]) -> model_files.Model:
    parameters = [p.name for p in inspect.signature(function).parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    specs: dict[str, Any] = {}
    for (place, *path), spec in _with_paths(signature):
        if not isinstance(spec, tf.TensorSpec):
            raise TypeError(f"an export takes only tensors, but the signature has {spec!r}")
        name = spec.name or _name((parameters[place] if place < len(parameters) else f"input_{place}", *path), "")
        specs[f"{name}_{len(specs)}" if name in specs else name] = spec
    # Each set of specs needs a tf.function of its own, which would otherwise take a trace with more open sizes.
    return model_files.Model(lambda inputs: tf.function(function)(*tf.nest.pack_sequence_as(signature, inputs)), specs)


def _narrowed(model: model_files.Model, signature: Sequence[Any] | None) -> model_files.Model:
    if signature is None:
        return model
    specs = tf.nest.flatten(signature)
    widest = model.wider_inputs[0] if model.wider_inputs else model.inputs.values()
    if len(specs) != len(widest) or not all(map(tf.TensorSpec.is_compatible_with, widest, specs)):
        raise ValueError(f"the input_signature does not fit the model's inputs, which are {model.inputs}")
    return model.with_inputs(specs)
