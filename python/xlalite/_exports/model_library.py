"""The C interface of an exported library, as exported.h declares it."""

import ctypes
import os
import struct
import tempfile
import weakref
from pathlib import Path
from typing import Any


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("sizes", ctypes.POINTER(ctypes.c_int64)),
        ("data", ctypes.c_void_p),
    )


class Port(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), *Tensor._fields_[:3])


class Signature(ctypes.Structure):
    _fields_ = (
        ("input_count", ctypes.c_int32),
        ("output_count", ctypes.c_int32),
        ("inputs", ctypes.POINTER(Port)),
        ("outputs", ctypes.POINTER(Port)),
    )


TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "string",
    8: "complex64",
    9: "int64",
    10: "bool",
    14: "bfloat16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}

_ERRORS = {1: ValueError, 2: ValueError, 4: MemoryError, 5: ValueError}  # By xlalite_status.
_PROCESS = ctypes.CDLL(None)


class ModelLibrary:
    """It is closed with its last reference."""

    def __init__(self, path: Path, name: str) -> None:
        library = _open_a_copy(path)
        weakref.finalize(self, _PROCESS.dlclose, ctypes.c_void_p(library._handle)).atexit = False

        def function(suffix: str, result: Any) -> Any:
            if not hasattr(library, f"{name}_{suffix}"):
                raise ValueError(f"{path} is no export with the name {name!r}. Its files must keep their names")
            found = library[f"{name}_{suffix}"]
            found.restype = result
            return found

        self.signature = function("signature", ctypes.POINTER(Signature))
        self.load = function("load", ctypes.c_int)
        self.run = function("run", ctypes.c_int)
        self.free_outputs = function("free_outputs", None)
        self._unload = function("unload", None)
        self._error = function("error", ctypes.c_char_p)
        self.knows_state = hasattr(library, f"{name}_list_state")  # Earlier releases lack these functions.
        if self.knows_state:
            self.list_state = function("list_state", ctypes.POINTER(Port))
            self.get_state = function("get_state", ctypes.c_int)
            self.set_state = function("set_state", ctypes.c_int)
            self.reset_state = function("reset_state", ctypes.c_int)

    def unload(self, model: ctypes.c_void_p) -> None:
        """A finalizer that holds this method keeps the library open until it has run."""
        self._unload(model)

    def check(self, status: int) -> None:
        if status != 0:
            raise _ERRORS.get(status, RuntimeError)(self._error().decode(errors="replace"))


def _open_a_copy(path: Path) -> ctypes.CDLL:
    """A write to the file itself, as `cp` makes it, would change the code of a running model."""
    image = path.read_bytes()
    if not _is_whole(image):
        raise ValueError(f"{path} is cut short, or is no library")
    with open(os.memfd_create(path.name), "wb") as copy, tempfile.TemporaryDirectory() as folder:
        copy.write(image)
        copy.flush()
        # The link gives it a path of its own, since dlopen returns any open library that had the same one.
        link = Path(folder) / path.name
        link.symlink_to(f"/proc/self/fd/{copy.fileno()}")
        return ctypes.CDLL(str(link))


def _is_whole(image: bytes) -> bool:
    """dlopen ends the process with a bus error if a library ends inside one of its segments."""
    try:
        magic, table, entry_size, entries = struct.unpack_from("<4s28xQ14xHH", image)
        segments = [struct.unpack_from("<8xQ16xQ", image, table + entry * entry_size) for entry in range(entries)]
    except (struct.error, OverflowError):
        return False
    return magic == b"\x7fELF" and all(start + size <= len(image) for start, size in segments)
