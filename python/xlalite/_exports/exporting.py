"""xlalite.export: a model as a shared library, a C header and a file of weights."""

import concurrent.futures
import ctypes
import json
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xlalite._core import plugin
from xlalite._reports.sources import Sources
from xlalite._reports.trial import Subject

_FIRST_LINE = "/* A model that xlalite has exported. Its folder has format 1.\n"


class NeedsTensorFlowError(ValueError):
    """The model has ops that are not compiled."""


def export(
    model: Any,
    output: str | os.PathLike[str],
    input_signature: Sequence[Any] | None = None,
    *,
    examples: Sequence[Sequence[Any]] = (),
    name: str = "model",
    target: str = "native",
    product_precision: str | None = None,
) -> None:
    """Writes lib<name>.so, <name>.h and <name>.weights into the folder `output`. They run without TensorFlow.

    `model` is a function, a Keras model, or the path of a SavedModel, a Keras file or a GraphDef. The sizes that its
    signature leaves open stay open. Each of `examples` has the arguments of one call, whose sizes get the fastest code.
    Without a signature, all sizes stay open that the model allows.
    `target` is the oldest CPU that must run it, such as "avx2" or "skylake". `product_precision` takes the place
    of that flag. A model that needs TensorFlow raises ValueError, and leaves the folder as it was.
    """
    plugin.library()
    import numpy as np

    import tensorflow as tf
    from xlalite._exports import exported_graph

    check_destination(Path(output), name)
    seen = exported_graph.model_of(model, input_signature, examples)
    shapes = [[list(np.shape(array)) for array in tf.nest.flatten(example)] for example in examples]

    def write_form(form: Any) -> None:
        usual = shapes or usual_shapes(seen, form)
        write(exported_graph.Exported(form), Path(output), usual, name, target, product_precision)

    for warning in write_widest(seen, write_form):
        warnings.warn(f"xlalite.export: {warning}", stacklevel=2)


def files_of(name: str) -> list[str]:
    return [f"{name}.weights", f"lib{name}.so", f"{name}.h"]


def check_destination(folder: Path, name: str) -> None:
    """Only an earlier export may be overwritten."""
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,47}", name) or name.lower() == "xlalite":
        raise ValueError(f"the name {name!r} must have up to 48 letters, digits and underscores, and not be xlalite")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is no folder")
    header = folder / f"{name}.h"
    if header.is_file() and header.read_bytes().startswith(_FIRST_LINE.partition(".")[0].encode()):
        return
    for file in (folder / file for file in files_of(name) if (folder / file).exists()):
        raise ValueError(f"{file} is in the way, and is not from an earlier export")


def write_widest(model: Any, write_form: Callable[[Any], None]) -> list[str]:
    """Writes the model with the most open of its signatures that works. Returns warnings."""
    from xlalite._exports import open_sizes

    forms: list[Any] = []
    for form in map(model.with_inputs, model.wider_inputs):
        if all(_shapes_of(form) != _shapes_of(other) for other in (model, *forms)):
            forms.append(form)
    problem = ""
    for form in (*forms, model):
        try:
            if form is not model:
                open_sizes.require_unnoticed(form)
            write_form(form)
        except Exception as error:  # The user's code may raise anything if it finds a size open.
            if form is model or isinstance(error, OSError):
                raise
            problem = _cause_of(error)
            continue
        break
    shapes = ", ".join(f"{name} {shape}" for name, shape in zip(form.inputs, _shapes_of(form), strict=True))
    return [f"it takes only the inputs {shapes}, since more open sizes fail: {problem}"] if problem else []


def usual_shapes(model: Any, form: Any) -> list[list[list[int]]]:
    """If a form has opened the batch of a model, that batch and a batch of one get the fastest code."""
    if form is model or not all(spec.shape.is_fully_defined() for spec in model.inputs.values()):
        return []
    declared = _shapes_of(model)
    single = [[1, *shape[1:]] if shape else [] for shape in declared]
    return [single] if single == declared else [declared, single]


def _cause_of(error: Exception) -> str:
    """AutoGraph puts a traceback in front of it, and Keras a layer's arguments behind it."""
    if isinstance(error, NeedsTensorFlowError):
        return str(error)
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return next((line for line in reversed(lines) if re.match(r"\w+Error: ", line)), lines[0])


def _shapes_of(model: Any) -> list[Any]:
    return [None if spec.shape.rank is None else spec.shape.as_list() for spec in model.inputs.values()]


def write(
    exported: Any, folder: Path, shapes: list[list[list[int]]], name: str, target: str, precision: str | None = None
) -> None:
    """The files move into the folder only once all are whole."""
    folder = folder.resolve()
    home = next(place for place in (folder, *folder.parents) if place.exists())
    draft = home / f".xlalite-{uuid.uuid4().hex}"
    request = exported.request(shapes) | {"name": name, "target": target, "product_precision": precision}
    try:
        with exported.captured() as function:
            outcome = _compile(function, request, draft)
            if "blockers" in outcome:
                account = _account_of(outcome["blockers"], Sources(function))
                raise NeedsTensorFlowError(f"{account}\n{exported.note}".strip())
            if "error" in outcome:
                raise ValueError(outcome["error"])
        (draft / f"{name}.h").write_text(_header(request), encoding="ascii")
        folder.mkdir(parents=True, exist_ok=True)
        for file in files_of(name):
            (draft / file).replace(folder / file)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _compile(function: bytes, request: dict[str, Any], draft: Path) -> Any:
    """On another thread, so that this one hears Ctrl-C."""
    is_cancelled = ctypes.c_bool(False)
    paths = map(os.fsencode, (plugin.FOLDER / "empty_model.library", draft))
    arguments = (function, json.dumps(request).encode(), *paths, ctypes.byref(is_cancelled))
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        try:
            return json.loads(thread.submit(plugin.library().xlalite_export, *arguments).result())
        finally:
            is_cancelled.value = True


def _account_of(blockers: list[str], sources: Sources) -> str:
    """Each blocker reads "name (Op): reason". Those with one op, reason and line of the user's are listed once."""
    names: dict[str, dict[str, list[str]]] = {}
    for blocker in blockers:
        name, _, problem = blocker.partition(" (")
        source = sources.of(name)
        origin = f". It comes from {source.file}:{source.line}: {source.text}" if source else ""
        names.setdefault(problem, {}).setdefault(origin, []).append(name)
    lines = []
    for problem, origins in names.items():
        for origin, (first, *others) in origins.items():
            more = f" and {len(others)} more" if others else ""
            lines.append(f"{Subject.short_name(first)}{more} ({problem}{origin}")
    if len(blockers) == 1:
        return f"the model needs TensorFlow for the op {lines[0]}"
    return "\n  ".join([f"the model needs TensorFlow for {len(blockers)} ops:", *lines])


def _header(request: dict[str, Any]) -> str:
    import tensorflow as tf

    def row(port: dict[str, Any]) -> str:
        quoted = json.dumps(port["name"]).replace("*", "\\u002a")  # It must not end the comment.
        shape = "of any rank" if port["shape"] is None else port["shape"]
        return f" *   {quoted}: {tf.as_dtype(port['type']).name} {shape}\n"

    ports = "".join(f" * Its {side}, in order:\n{''.join(map(row, request[side]))}" for side in ("inputs", "outputs"))
    declarations = (plugin.FOLDER / "exported.h").read_text().replace("NAME_", f"{request['name']}_")
    return f"{_FIRST_LINE} * A size of -1 is open.\n{ports} */\n{declarations}"
