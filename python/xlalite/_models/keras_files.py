"""Opens a whole model that Keras 2 or 3 has saved, and runs no Python code that the file holds."""

import importlib
import importlib.util
import json
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import h5py
import keras

import tensorflow as tf

SUFFIXES = (".keras", ".h5", ".hdf5")

# Keras 2 wrote these arguments, and Keras 3 refuses them. None of them has an effect on these layers.
_UNUSED_KERNEL = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_UNUSED_ARGUMENTS = {"Depthwise": _UNUSED_KERNEL, "SeparableConv": _UNUSED_KERNEL, "Transpose": ("groups",)}


def load(path: Path) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        # Keras goes by the suffix, in lower case, though Keras 2 wrote HDF5 under any name.
        if h5py.is_hdf5(path):
            copy = shutil.copyfile(path, Path(folder, "model.h5"))
            version, config = _read_hdf5(copy)
        elif zipfile.is_zipfile(path):
            copy = shutil.copyfile(path, Path(folder, "model.keras"))
            version, config = _read_archive(copy)
        else:
            raise ValueError("it is no whole zip archive, and no HDF5 file")
        is_old = version.startswith(("1.", "2."))
        # The loader of Keras 2 has no safe mode for HDF5.
        json.loads(config, object_hook=_refuse_lambda if is_old else None)
        # TensorFlow's own package for Keras 2 builds the graph that the user's script runs.
        library = importlib.import_module("tf_keras") if is_old and importlib.util.find_spec("tf_keras") else keras
        needs_upgrade = is_old and library is keras
        if needs_upgrade and copy.suffix == ".h5":
            with h5py.File(copy, "r+") as file:
                file.attrs["model_config"] = json.dumps(json.loads(config, object_hook=_without_unused_arguments))
        try:
            return library.models.load_model(str(copy), compile=False)
        except Exception as error:
            advice = "export it as a SavedModel"
            if needs_upgrade:
                advice = f"Keras {version} saved it, so pip install --no-deps tf-keras, or {advice}"
            # Keras puts the cause after a layer's whole configuration, and advice for programmers after the cause.
            cause = str(error).rpartition("Exception encountered: ")[2].partition(". ")[0]
            raise ValueError(f"{cause[:200]}; {advice}") from error


def _read_hdf5(path: Path) -> tuple[str, str]:
    with h5py.File(path) as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds no model, at most its weights; save it with model.save(), not save_weights()")
        return tf.compat.as_str(file.attrs.get("keras_version", "")), tf.compat.as_str(file.attrs["model_config"])


def _read_archive(path: Path) -> tuple[str, str]:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("metadata.json"))["keras_version"], archive.read("config.json").decode()


def _refuse_lambda(entry: dict[str, Any]) -> None:
    if "function_type" in entry:
        raise ValueError(f"its Lambda layer {entry.get('name')!r} is Python code; export it as a SavedModel")


def _without_unused_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("time_major") is False:
        del entry["time_major"]
    for family, arguments in _UNUSED_ARGUMENTS.items():
        if family in str(entry.get("class_name")):
            entry["config"] = {name: value for name, value in entry["config"].items() if name not in arguments}
    return entry
