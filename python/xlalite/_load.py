"""xlalite.load: calls an export on NumPy arrays, without TensorFlow. NumPy is imported only as it is first used."""

import ctypes
import dataclasses
import operator
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from xlalite._export import files_of
from xlalite._model_library import TYPE_NAMES, ModelLibrary, Tensor
from xlalite._values import converted, numpy_type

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
    """An input or an output. An open size is None, and so is the shape of an output whose rank is open."""

    dtype: Any
    shape: tuple[int | None, ...] | None


class LoadedModel:
    """A call takes the inputs by position, by name or as one dict. It returns the one output, or a dict of all."""

    def __init__(self, folder: Path, name: str, threads: int, flags: int) -> None:
        weights, library, _ = (folder / file for file in files_of(name))
        self._library = ModelLibrary(library, name)
        self._handle = ctypes.c_void_p()
        self._library.check(self._library.load(os.fsencode(weights), threads, flags, ctypes.byref(self._handle)))
        # Other threads may still be in calls at exit.
        weakref.finalize(self, self._library.unload, self._handle).atexit = False
        signature = self._library.signature().contents
        inputs = signature.inputs[: signature.input_count]
        self._input_types = [port.type for port in inputs]
        self.inputs = _specs_of(inputs)
        self.outputs = _specs_of(signature.outputs[: signature.output_count])

    def __reduce__(self) -> Any:
        raise TypeError("a loaded export cannot be copied or pickled; call xlalite.load again")

    def __call__(self, /, *positional: Any, **named: Any) -> Any:
        arrays = self._arrays_of(positional, named)
        tensors = [
            Tensor(number, array.ndim, (ctypes.c_int64 * array.ndim)(*array.shape), array.ctypes.data)
            for number, array in zip(self._input_types, arrays, strict=True)
        ]
        outputs = ctypes.POINTER(Tensor)()
        try:
            given = (Tensor * len(tensors))(*tensors)
            self._library.check(self._library.run(self._handle, given, len(tensors), ctypes.byref(outputs)))
            results = {name: _copy_of(outputs[at], spec.dtype) for at, (name, spec) in enumerate(self.outputs.items())}
        finally:
            self._library.free_outputs(outputs)
        return results.popitem()[1] if len(results) == 1 else results

    def _arrays_of(self, positional: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        if len(positional) == 1 and isinstance(positional[0], Mapping) and not named:
            return self._arrays_of((), dict(positional[0]))
        given = dict(zip(self.inputs, positional, strict=False), **named)
        if len(positional) + len(named) != len(self.inputs) or given.keys() != self.inputs.keys():
            raise TypeError(
                f"the model takes the inputs {list(self.inputs)}, "
                f"but got {len(positional)} by position and {list(named)} by name"
            )
        return [converted(given[name], spec.dtype, name) for name, spec in self.inputs.items()]


def _specs_of(ports: list[Any]) -> dict[str, Spec]:
    specs: dict[str, Spec] = {}
    for port in ports:
        shape = None if port.rank < 0 else tuple(None if size < 0 else size for size in port.sizes[: port.rank])
        name = port.name.decode()
        while name in specs:  # The keys "a/b" and "a", "b" of nested results give one name.
            name += "_"
        specs[name] = Spec(numpy_type(TYPE_NAMES[port.type]), shape)
    return specs


def _copy_of(tensor: Tensor, dtype: Any) -> Any:
    import numpy as np

    array = np.empty(tensor.sizes[: tensor.rank], dtype)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return array
