"""Loads the plug-in into TensorFlow, and declares its C functions."""

import atexit
import ctypes
import functools
import os
import platform
import threading
from pathlib import Path

from xlalite._core import dlpack, interface

FOLDER = Path(__file__).parents[1]
REBUILD = (
    "pip install scikit-build-core && "
    "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps <xlalite's source folder or git URL>"
)

_SIGNATURES: dict[str, tuple[type | None, list[type]]] = {
    "xlalite_enable": (ctypes.c_char_p, [ctypes.POINTER(ctypes.c_char_p), ctypes.c_int]),
    "xlalite_flag_value": (ctypes.c_char_p, [ctypes.c_char_p]),
    "xlalite_is_keras_workaround": (ctypes.c_bool, [ctypes.c_char_p]),
    "xlalite_keep_settings": (None, [ctypes.c_void_p]),
    "xlalite_disable": (None, []),
    "xlalite_begin_trial": (ctypes.c_char_p, [ctypes.POINTER(ctypes.c_char_p), ctypes.c_int, ctypes.c_char_p]),
    "xlalite_trial_record": (ctypes.c_char_p, [ctypes.c_char_p]),
    "xlalite_keep_latest_flags": (ctypes.c_char_p, [ctypes.POINTER(ctypes.c_char_p), ctypes.c_int, ctypes.c_char_p]),
    "xlalite_open_entry": (ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_size_t]),
    "xlalite_close_entry": (None, [ctypes.c_void_p]),
    "xlalite_drop_warm_starts": (None, []),
    "xlalite_begin_capture": (None, [ctypes.c_char_p]),
    "xlalite_export": (ctypes.c_char_p, [*[ctypes.c_char_p] * 4, ctypes.POINTER(ctypes.c_bool)]),
    "xlalite_drop_settings": (None, [ctypes.c_char_p]),
    "xlalite_begin_timing": (ctypes.c_bool, []),
    "xlalite_end_timing": (ctypes.c_char_p, []),
    "xlalite_keep_usage": (None, []),
    "xlalite_usage": (ctypes.c_char_p, [ctypes.c_char_p]),
    "xlalite_wait": (ctypes.c_bool, [ctypes.c_int]),
    "xlalite_forget_graphs": (None, []),
    "xlalite_replace_clock": (None, [ctypes.c_void_p]),
    "xlalite_watch_dlpack": (None, [ctypes.c_bool]),
    "xlalite_note_dlpack_export": (None, [ctypes.c_void_p]),
    "xlalite_shut_down": (None, []),
    "xlalite_flags": (ctypes.c_char_p, []),
    "xlalite_ops": (ctypes.c_char_p, []),
    "xlalite_ops_with_listed_effects": (ctypes.c_char_p, []),
    "xlalite_stats": (ctypes.c_char_p, []),
}

lock = threading.RLock()
# A fork waits for it, since a child would have no thread that could release it.
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


def library() -> ctypes.CDLL:
    with lock:
        return _load()


@functools.cache
def _load() -> ctypes.CDLL:
    folders = [*sorted(FOLDER.glob("tensorflow-*")), FOLDER]
    builds = {(folder / "tensorflow_version.txt").read_text().strip(): folder for folder in folders}
    try:
        import tensorflow as tf
    except ModuleNotFoundError as error:
        package = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"
        raise ImportError(f"xlalite needs TensorFlow: pip install {package}=={list(builds)[-1]}") from error
    built_for = next((version for version in builds if version.split(".")[:2] == tf.__version__.split(".")[:2]), None)

    def refusal(reason: str) -> ImportError:
        return ImportError(
            f"xlalite was built for TensorFlow {built_for or ', '.join(builds)}, "
            f"but this is TensorFlow {tf.__version__}: {reason}. To rebuild it for this one: {REBUILD}"
        )

    if built_for is None:  # A minor release may change what an op or a pass does, which no header shows.
        raise refusal("a build serves only the patch releases of one version")
    if tf.__version__ != built_for:
        recorded = (builds[built_for] / "tensorflow_interface.json").read_text()
        if change := interface.first_change(recorded, tf.sysconfig.get_include(), tf.sysconfig.get_compile_flags()):
            raise refusal(change)
    path = str(builds[built_for] / "libxlalite.so")
    flags = os.environ.pop("XLALITE_FLAGS", None)  # With these, the plug-in would switch itself on as it loads.
    try:
        tf.load_op_library(path)  # It binds every symbol now, so a missing one cannot end the process later.
    except tf.errors.NotFoundError as error:
        raise refusal(error.message) from error
    finally:
        if flags is not None:
            os.environ["XLALITE_FLAGS"] = flags
    loaded = ctypes.CDLL(path)
    for name, (result, arguments) in _SIGNATURES.items():
        getattr(loaded, name).restype = result
        getattr(loaded, name).argtypes = arguments
    dlpack.report_exports_to(loaded)
    # The compile thread gets time to end before any library's static objects are destroyed.
    atexit.register(loaded.xlalite_shut_down)
    return loaded
