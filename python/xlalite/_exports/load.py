"""xlalite.load: calls an export on NumPy arrays, without TensorFlow. NumPy is imported only as it is first used."""

import ctypes
import dataclasses
import operator
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xlalite._exports.exporting import files_of
from xlalite._exports.model_library import TYPE_NAMES, ModelLibrary, Tensor
from xlalite._models.values import as_bytes, converted, numpy_type

_MAP_WEIGHTS = 2
_MOST_THREADS = 1024


def load(
    folder: str | os.PathLike[str], name: str | None = None, *, threads: int = 0, map_weights: bool = False
) -> "LoadedModel":
    """Opens what xlalite.export has written to `folder`. `name` is needed only if that holds several exports.

    A call uses up to `threads` threads, or one for each core if that is 0. With `map_weights`, the file of weights is
    mapped and not read, so processes share its pages.
    """
    folder = Path(folder)
    names = sorted(file.stem for file in folder.iterdir() if file.suffix == ".weights")
    names = [found for found in names if (folder / files_of(found)[1]).is_file()]
    if not names:
        raise ValueError(f"{folder} holds no export, which would have files such as libmodel.so and model.weights")
    if name not in names and (name is not None or len(names) > 1):
        raise ValueError(f"{folder} holds the exports {names}, so `name` must be one of those")
    if not 0 <= operator.index(threads) <= _MOST_THREADS:
        raise ValueError(f"threads is {threads}, but must be 0 to {_MOST_THREADS}")
    return LoadedModel(folder, name or names[0], int(threads), _MAP_WEIGHTS if map_weights else 0)


@dataclasses.dataclass(frozen=True)
class Spec:
    """An input, an output or a variable. Strings have the type `object`.

    An open size is None, and so is the shape of an output whose rank is open.
    """

    dtype: Any
    shape: tuple[int | None, ...] | None


class LoadedModel:
    """A call takes the inputs by position, by name or as one dict. It returns the one output, or a dict of all.

    `state` lists the variables that calls write, and the streams of the random ops.
    """

    def __init__(self, folder: Path, name: str, threads: int, flags: int) -> None:
        weights, library, _ = (folder / file for file in files_of(name))
        self._library = ModelLibrary(library, name)
        self._handle = ctypes.c_void_p()
        self._library.check(self._library.load(os.fsencode(weights), threads, flags, ctypes.byref(self._handle)))
        # Other threads may still be in calls at exit.
        weakref.finalize(self, self._library.unload, self._handle).atexit = False
        signature = self._library.signature().contents
        self.inputs = _specs_of(signature.inputs[: signature.input_count])
        self.outputs = _specs_of(signature.outputs[: signature.output_count])
        self.state: dict[str, Spec] = {}
        if self._library.knows_state:
            count = ctypes.c_int()
            ports = self._library.list_state(ctypes.byref(count))
            self.state = _specs_of(ports[: count.value])
        specs = (*self.inputs.values(), *self.state.values())
        self._type_numbers = {spec.dtype: _number_of(spec.dtype) for spec in specs}

    def __reduce__(self) -> Any:
        raise TypeError("a loaded export cannot be copied or pickled; call xlalite.load again")

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        arrays = self._arrays_of(positional, named)
        kept: list[Any] = []
        tensors = (Tensor * len(arrays))(*(self._tensor_on(array, kept) for array in arrays))
        results = self._results_of(self.outputs, self._library.run, tensors, len(tensors))
        return results.popitem()[1] if len(results) == 1 else results

    def get_state(self) -> dict[str, Any]:
        """Copies of all variables in `state`, as one call has left them."""
        return self._results_of(self.state, self._library_with_state().get_state)

    def set_state(self, values: Mapping[str, Any]) -> None:
        """Sets the named variables, between two calls. The others keep their values. An error changes none."""
        library = self._library_with_state()
        if unknown := [name for name in values if name not in self.state]:
            raise ValueError(f"the state has no variable {unknown[0]!r}, but only {list(self.state)}")
        kept: list[Any] = []
        tensors = (Tensor * len(self.state))()  # Zeros say that a variable stays as it is.
        for place, (name, spec) in enumerate(self.state.items()):
            if name in values:
                tensors[place] = self._tensor_on(converted(values[name], spec.dtype, name, "variable"), kept)
        library.check(library.set_state(self._handle, tensors, len(tensors)))

    def reset_state(self) -> None:
        """Gives each variable the value that it had at the export. A random op with no seed gets a new one."""
        self._library.check(self._library_with_state().reset_state(self._handle))

    def _library_with_state(self) -> ModelLibrary:
        if not self._library.knows_state:
            raise ValueError("this export is from a release with no functions for the state; export the model again")
        return self._library

    def _tensor_on(self, array: Any, kept: list[Any]) -> Tensor:
        """`kept` gets all that the tensor points to."""
        elements = _c_strings(array, kept) if array.dtype.kind == "O" else array
        kept.append(elements)
        sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
        return Tensor(self._type_numbers[array.dtype], array.ndim, sizes, elements.ctypes.data)

    def _results_of(self, specs: dict[str, Spec], function: Any, *arguments: Any) -> dict[str, Any]:
        tensors = ctypes.POINTER(Tensor)()
        try:
            self._library.check(function(self._handle, *arguments, ctypes.byref(tensors)))
            return {name: _copy_of(tensors[place], spec.dtype) for place, (name, spec) in enumerate(specs.items())}
        finally:
            self._library.free_outputs(tensors)

    def _arrays_of(self, positional: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if len(positional) == 1 and isinstance(positional[0], Mapping) and not named:
            return self._arrays_of((), dict(positional[0]))
        given = dict(zip(self.inputs, positional, strict=False), **named)
        if len(positional) + len(named) != len(self.inputs) or given.keys() != self.inputs.keys():
            raise TypeError(
                f"the model takes the inputs {list(self.inputs)}, "
                f"but got {len(positional)} by position and {list(named)} by name"
            )
        return [
            as_bytes(given[name], name) if spec.dtype.kind == "O" else converted(given[name], spec.dtype, name)
            for name, spec in self.inputs.items()
        ]


def _specs_of(ports: list[Any]) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for port in ports:
        shape = None if port.rank < 0 else tuple(None if size < 0 else size for size in port.sizes[: port.rank])
        name = port.name.decode()
        while name in specs:  # The keys "a/b" and "a", "b" of nested results give one name.
            name += "_"
        specs[name] = Spec(numpy_type(TYPE_NAMES[port.type]), shape)
    return specs


def _number_of(dtype: Any) -> int:
    wanted = "string" if dtype.kind == "O" else dtype.name
    return next(number for number, name in TYPE_NAMES.items() if name == wanted)


def _c_strings(array: Any, kept: list[Any]) -> Any:
    """A row with the address and the size of each string, as xlalite_string has them."""
    import numpy as np

    strings = array.reshape(-1).tolist()
    kept.append(np.frombuffer(b"".join(strings), np.uint8))
    sizes = np.fromiter(map(len, strings), np.int64, len(strings))
    return np.stack([kept[-1].ctypes.data + np.cumsum(sizes) - sizes, sizes], axis=1)


def _copy_of(tensor: Tensor, dtype: Any) -> Any:
    import numpy as np

    array = np.empty(tensor.sizes[: tensor.rank], dtype)
    elements = np.empty((array.size, 2), np.int64) if dtype.kind == "O" else array
    ctypes.memmove(elements.ctypes.data, tensor.data, elements.nbytes)
    if elements is not array:
        array.reshape(-1)[:] = np.array([ctypes.string_at(*string) for string in elements.tolist()], object)
    return array
