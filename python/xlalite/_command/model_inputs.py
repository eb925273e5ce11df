"""The inputs on which the command runs a model: those of --shape and --input, and made-up ones."""

import ast
import dataclasses
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tensorflow as tf
from xlalite._models.model_files import Model
from xlalite._models.values import converted

MOST_INPUT_ELEMENTS = 2**30
MOST_STRINGS = 2**24

Shapes = Sequence[tuple[str, list[int]]]


def shapes_for(
    model: Model, shapes: Shapes, note: Callable[[str], None], with_values: Container[str] = ()
) -> list[Any]:
    """A shape with no name goes to the next open input. An input that has no rank and gets no shape is a scalar.

    The sizes that stay open in the inputs `with_values` are 1.
    """
    given = {name: sizes for name, sizes in _with_own_names(model, shapes) if name}
    waiting = [name for name in model.inputs if name not in given]
    waiting = [name for name in waiting if not model.inputs[name].shape.is_fully_defined()] or waiting
    unnamed = [sizes for name, sizes in shapes if not name]
    if len(unnamed) > len(waiting):
        raise ValueError(f"--shape: there are more shapes than inputs, which are {list(model.inputs)}")
    if len(unnamed) < len(waiting):
        waiting.sort(key=lambda name: model.inputs[name].shape.rank is None)
    given.update(zip(waiting, unnamed, strict=False))

    found = []
    for name, spec in model.inputs.items():
        shape = tf.TensorShape(given.get(name, spec.shape))
        if name in with_values and not shape.is_fully_defined():
            shape = tf.TensorShape([1 if size is None else size for size in shape] if shape.rank else [])
        if shape.rank is None:
            note(f"the input {name!r} declares no shape, so it is a scalar unless you give --shape {name}=N,N,...")
            shape = tf.TensorShape([])
        if not shape.is_fully_defined():
            raise ValueError(f"the input {name!r} has the shape {shape}: give its sizes with --shape {name}=N,N,...")
        if not shape.is_compatible_with(spec.shape):
            raise ValueError(f"--shape: the input {name!r} has the shape {spec.shape}, which {shape} does not fit")
        found.append(shape)
    return found


def with_shapes(model: Model, shapes: Sequence[Any], are_fixed: bool) -> Model:
    """Unless they are fixed, they only give a rank to the inputs that lack one."""

    def spec_for(spec: Any, shape: Any) -> Any:
        return tf.TensorSpec(shape if are_fixed else spec.shape.with_rank(shape.rank), spec.dtype)

    return model.with_inputs(list(map(spec_for, model.inputs.values(), shapes)))


def inputs_for(
    model: Model, shapes: Shapes, note: Callable[[str], None], values: Sequence[tuple[str, str]] = ()
) -> list[Any]:
    """An array gives its input a shape, and a single value fills that of its input."""
    given = _read_values(model, values)
    shapes = _with_arrays(model, shapes, given)
    random = np.random.default_rng(0)
    inputs = []
    for (name, spec), shape in zip(model.inputs.items(), shapes_for(model, shapes, note, given), strict=True):
        most = MOST_STRINGS if spec.dtype == tf.string else MOST_INPUT_ELEMENTS
        if shape.num_elements() > most:
            raise ValueError(f"the input {name!r} of shape {shape} has more than {most} elements")
        if name in given:
            inputs.append(tf.constant(np.broadcast_to(given[name], shape), spec.dtype))
        elif spec.dtype == tf.string:
            note(f"the input {name!r} gets the strings '0' and '1' unless you give --input {name}=TEXT or {name}=@FILE")
            inputs.append(tf.strings.as_string(tf.cast(_made_up(shape, tf.int32, random), tf.int32)))
        elif spec.dtype.is_numeric or spec.dtype.is_bool:
            inputs.append(tf.cast(_made_up(shape, spec.dtype, random), spec.dtype))
        else:
            raise ValueError(f"cannot make up values for the input {name!r}, which is of type {spec.dtype.name}")
    return inputs


def with_constants(model: Model, shapes: Shapes, values: Sequence[tuple[str, str]]) -> tuple[Model, Shapes]:
    """The model without the inputs that have `values`, and the `shapes` that are for its other inputs."""
    if not values:
        return model, shapes
    given = _read_values(model, values)
    shapes = _with_arrays(model, shapes, given)
    fixed = Model(model.call, {name: model.inputs[name] for name in given})
    tensors = inputs_for(fixed, [shape for shape in shapes if shape[0] in given], print, values)
    constants = {name: tensor.numpy() for name, tensor in zip(fixed.inputs, tensors, strict=True)}

    def call(inputs: list[Any]) -> Any:
        by_name = dict(zip(others, inputs, strict=True))
        by_name |= {name: tf.constant(value, model.inputs[name].dtype) for name, value in constants.items()}
        return model.call([by_name[name] for name in model.inputs])

    def without_constants(specs: Iterable[Any]) -> list[Any]:
        return [spec for name, spec in zip(model.inputs, specs, strict=True) if name not in given]

    others = {name: spec for name, spec in model.inputs.items() if name not in given}
    wider = list(map(without_constants, model.wider_inputs))
    narrowed = dataclasses.replace(model, call=call, inputs=others, wider_inputs=wider)
    return narrowed, [shape for shape in shapes if shape[0] not in given]


def _own_name(model: Model, name: str, option: str) -> str:
    """`x` and `x:0` name the same tensor."""
    for own in (name, name.removesuffix(":0"), f"{name}:0"):
        if own in model.inputs:
            return own
    raise ValueError(f"{option}: the model has no input {name!r}, only {list(model.inputs)}")


def _with_own_names(model: Model, shapes: Shapes) -> list[tuple[str, list[int]]]:
    return [(name and _own_name(model, name, "--shape"), sizes) for name, sizes in shapes]


def _with_arrays(model: Model, shapes: Shapes, values: Mapping[str, Any]) -> Shapes:
    """Adds the shapes of the arrays among the `values`. A shape with no name is an array's if no input lacks one."""
    shapes = _with_own_names(model, shapes)
    arrays = {name: list(array.shape) for name, array in values.items() if array.ndim}
    named = {name for name, _ in shapes if name}
    others = [spec for name, spec in model.inputs.items() if name not in named and name not in arrays]
    wanted = sum(not spec.shape.is_fully_defined() for spec in others)
    for name in (name for name in arrays if name not in named):
        unnamed = [sizes for owner, sizes in shapes if not owner]
        if len(unnamed) > wanted and arrays[name] in unnamed:
            shapes.remove(("", arrays[name]))
        elif len(arrays) == 1 and len(unnamed) == 1 and not others:
            shapes = [(owner or name, sizes) for owner, sizes in shapes]
    for name, sizes in shapes:
        if arrays.get(name, sizes) != sizes:
            raise ValueError(f"the input {name!r} has the shape {arrays[name]}, but --shape says {sizes}")
    return [*shapes, *arrays.items()]


def _read_values(model: Model, values: Sequence[tuple[str, str]]) -> Mapping[str, Any]:
    given = {}
    for spelling, text in values:
        name = _own_name(model, spelling, "--input")
        dtype, shape = model.inputs[name].dtype, model.inputs[name].shape
        try:
            if dtype == tf.string:
                array = _strings_in(text)
            else:
                array = converted(_numbers_in(text), np.dtype(dtype.as_numpy_dtype), name)
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise ValueError(f"--input {name}: {error}") from error
        if array.ndim and not shape.is_compatible_with(array.shape):
            raise ValueError(f"--input: the input {name!r} has the shape {shape}, which {array.shape} does not fit")
        given[name] = array
    return given


def _names_array_file(text: str) -> bool:
    return text.lower().endswith(".npy")


def _array_in_file(path: str) -> Any:
    """It runs no code from the file, and so refuses an array of Python objects."""
    with Path(path).expanduser().open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _numbers_in(text: str) -> Any:
    if _names_array_file(text):
        return _array_in_file(text)
    try:
        # `true` becomes Python's `True`. NaN and infinity have no literals, so NumPy reads those from strings.
        literal, quoted = re.subn(r"[-+]?(Nan|Inf(inity)?)\b", r"'\g<0>'", text.strip().title())
        return np.array(ast.literal_eval(literal), float) if quoted else ast.literal_eval(literal)
    except (SyntaxError, TypeError, ValueError):
        raise ValueError(f"{text!r} is no number, list of numbers or .npy file") from None


def _strings_in(text: str) -> Any:
    if text.startswith("@"):
        return np.array(Path(text[1:]).expanduser().read_bytes(), object)
    if _names_array_file(text):
        array = _array_in_file(text).astype(object)
    elif re.match(r"""(\[\s*)+["']""", text):
        array = np.array(ast.literal_eval(text), object)
    else:
        array = np.array(os.fsencode(text), object)
    if not all(isinstance(element, str | bytes) for element in array.flat):
        raise ValueError("it takes strings, in rows of one length")
    return array


def _made_up(shape: Any, dtype: Any, random: np.random.Generator) -> Any:
    if shape.rank == 0:  # It may be a count, a divisor, a rate, or the switch for training.
        return False if dtype.is_bool else 1 if dtype.is_integer else 0.5
    # Both kinds must suit any table, since Keras declares floats for the indices of an embedding.
    if dtype.is_integer or dtype.is_bool:
        return random.integers(2, size=shape, dtype=np.int8)
    return random.random(shape, np.float32)
