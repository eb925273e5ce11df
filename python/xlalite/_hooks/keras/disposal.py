"""Destroys iterators of tf.data on threads of their own.

An iterator's destructor may sleep until its autotuner next wakes up, which rounds a short epoch up to 0.33, 0.65 or
1.3 s. Nobody needs to wait for that, unless the dataset does something that the program could see.
"""

import _thread
import atexit
import os
import weakref
from typing import Any

from tensorflow.python.data.ops import iterator_ops

import tensorflow as tf

# A cache and a generator are not among them: they finish their work as their iterator ends.
_QUIET_DATASETS = {
    f"_{kind}Dataset"
    for kinds in (
        ("Range", "Tensor", "TensorSlice", "Concatenate", "Zip", "Options", "Prefetch", "Repeat", "Shuffle", "Shard"),
        ("Skip", "Take", "Batch", "PaddedBatch", "ParallelBatch", "Unbatch", "Filter", "Map", "ParallelMap"),
    )
    for kind in kinds
}
_QUIET_STATEFUL_OPS = ("Assert", "LookupTableFind", "Random", "ReadFile")

quiet_datasets: weakref.WeakSet[Any] = weakref.WeakSet()  # Those that are quiet whatever they are made of.
_pending: set[_thread.LockType] = set()  # Each is held until its iterator is gone.
_is_exiting = False


def is_quiet(dataset: Any) -> bool:
    """Whether reading it changes nothing outside its iterator."""
    waiting, seen = [dataset], set()
    while waiting:
        part = waiting.pop()
        if id(part) in seen or (isinstance(part, tf.data.Dataset) and part in quiet_datasets):
            continue
        seen.add(id(part))
        if type(part).__name__ not in _QUIET_DATASETS or not type(part).__module__.startswith("tensorflow."):
            return False
        if not all(_is_quiet_graph(wrapper.function.graph) for wrapper in part._functions()):
            return False
        waiting += part._inputs()
    return True


def _is_quiet_graph(graph: Any) -> bool:
    """An op that runs Python may claim to have no state."""
    for op in graph.get_operations():
        if "PyFunc" in op.type or (op._is_stateful and not op.type.startswith(_QUIET_STATEFUL_OPS)):
            return False
    return all(_is_quiet_graph(function.graph) for function in graph._functions.values())


def without_a_wait(iterator: Any) -> Any:
    """Has the iterator of a quiet dataset end in the background."""
    if type(iterator) is iterator_ops.OwnedIterator:
        iterator.__class__ = _Iterator
    return iterator


class _Iterator(iterator_ops.OwnedIterator):  # type: ignore[misc]
    def __del__(self) -> None:
        if _is_exiting:
            return
        # The garbage collector may call this anywhere, so it takes none of the locks of `threading`.
        done = _thread.allocate_lock()
        done.acquire()
        try:
            _thread.start_new_thread(_destroy, ([self.__dict__.pop("_iterator_resource", None)], done))
        except RuntimeError:  # No thread is to be had.
            return
        _pending.add(done)  # Only now, or Ctrl-C could leave a lock there that nobody releases.
        if not done.locked():
            _pending.discard(done)


def _destroy(last_reference: list[Any], done: _thread.LockType) -> None:
    last_reference.clear()
    done.release()
    _pending.discard(done)


def wait() -> None:
    for done in list(_pending):
        with done:
            pass


@atexit.register
def _wait_at_exit() -> None:
    """A thread that is still inside TensorFlow as Python ends would crash."""
    global _is_exiting
    _is_exiting = True
    wait()


os.register_at_fork(after_in_child=_pending.clear)
