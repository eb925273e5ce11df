"""Watches how each pipeline of tf.data is built, and how long its reads wait."""

import dataclasses
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from xlalite._hooks.observing import observe
from xlalite._reports.script.stacks import Place, Stacks

COST_OF_A_READ = 150e-6  # About what a read takes even if its element is ready.


@dataclasses.dataclass(eq=False)
class Stage:
    method: str  # Such as "map".
    place: Place | None
    is_users: bool  # Or a library made it, such as Keras.
    is_serial_map: bool = False  # TensorFlow itself runs the others in parallel, as it does all that have no state.
    runs_python: bool = False
    most_reads_of_a_pass: int = 0


@dataclasses.dataclass(eq=False)
class Pipeline:
    """All datasets that the same lines have built, such as one for each epoch."""

    stages: list[Stage]  # The last first.
    wait_seconds: float = 0
    other_seconds: float = 0  # Between its reads.
    reads: int = 0
    first_reads: int = 0  # Those that no earlier pass through the same dataset has made.


@dataclasses.dataclass(eq=False)
class Pass:
    """One iterator's way through a pipeline."""

    pipeline: Pipeline
    last_stage: Stage
    reads: int = 0
    latest_read: float | None = None

    def note_read(self, start: float, end: float, wait: float) -> None:
        pipeline = self.pipeline
        self.reads += 1
        pipeline.reads += 1
        if self.reads > self.last_stage.most_reads_of_a_pass:
            self.last_stage.most_reads_of_a_pass = self.reads
            pipeline.first_reads += 1
        pipeline.wait_seconds += wait
        pipeline.other_seconds += end - (self.latest_read or start) - wait
        self.latest_read = end


class Pipelines:
    def __init__(self, stacks: Stacks) -> None:
        from tensorflow.python.data.ops import dataset_ops, iterator_ops
        from tensorflow.python.ops import gen_dataset_ops

        self.by_lines: dict[frozenset[tuple[str, Place | None]], Pipeline] = {}
        self.latest_pass: Pass | None = None
        self._stacks = stacks
        self._stages: weakref.WeakKeyDictionary[Any, Stage] = weakref.WeakKeyDictionary()
        self._passes: dict[int, Pass] = {}  # By the id of their iterator's resource.
        observe(dataset_ops.DatasetV2, "__init__", self._note_stage)
        observe(iterator_ops.OwnedIterator, "_create_iterator", self._note_pass)
        for name in "iterator_get_next", "iterator_get_next_as_optional":
            observe(gen_dataset_ops, name, self._note_read)

    def _note_stage(self, dataset: Any, *_: Any, **__: Any) -> None:
        caller: FrameType | None = sys._getframe(2)
        method = ""
        while caller is not None and "/tensorflow/python/" in caller.f_code.co_filename:
            method = caller.f_code.co_name if "/data/" in caller.f_code.co_filename else method
            caller = caller.f_back
        is_users = caller is not None and self._stacks.is_users(caller.f_code.co_filename)
        stage = self._stages[dataset] = Stage(method, next(reversed(self._stacks.here().places), None), is_users)
        if method == "map" and hasattr(dataset, "_map_func"):
            graph = dataset._map_func.function.graph
            ops = [op for one in (graph, *(f.graph for f in graph._functions.values())) for op in one.get_operations()]
            stage.runs_python = any("PyFunc" in op.type for op in ops)
            stage.is_serial_map = type(dataset).__name__ == "_MapDataset" and any(op._is_stateful for op in ops)

    def _note_pass(self, iterator: Any, dataset: Any) -> Callable[[Any], None]:
        stages = list(self._stages_of(dataset))
        own = [stage for stage in stages if stage.is_users] or stages[-1:]
        lines = frozenset((stage.method, stage.place) for stage in own)

        def finish(_: Any) -> None:
            if (resource := vars(iterator).get("_iterator_resource")) is not None:
                self.latest_pass = Pass(self.by_lines.setdefault(lines, Pipeline(stages)), own[0])
                self._passes[id(resource)] = self.latest_pass
                weakref.finalize(iterator, self._passes.pop, id(resource), None).atexit = False

        return finish

    def _stages_of(self, dataset: Any) -> Iterator[Stage]:
        waiting, seen = [dataset], set()
        while waiting:
            part = waiting.pop()
            if id(part) not in seen:
                seen.add(id(part))
                yield self._stages.get(part) or Stage("", None, False)
                waiting += part._inputs()

    def _note_read(self, iterator: Any, *_: Any, **__: Any) -> Callable[[Any], None] | None:
        current, start = self._passes.get(id(iterator)), time.perf_counter()
        if current is None or not hasattr(iterator, "_numpy"):  # It is being traced.
            return None

        def finish(_: Any) -> None:
            end = time.perf_counter()
            current.note_read(start, end, max(end - start - COST_OF_A_READ, 0))

        return finish
