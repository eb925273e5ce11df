"""A model that fits in its container with TensorFlow fits with xlalite."""

import ctypes
from pathlib import Path

import pytest
import xlalite
from support import COMPILE_EVERYTHING, assert_same, counting, fresh, normal

import tensorflow as tf

MIB = 1 << 20


@pytest.fixture
def leave_free(tmp_path):
    """Makes xlalite believe in a container of 4 GiB, of which so many MiB are free."""
    core = ctypes.CDLL(str(Path(xlalite.__file__).with_name("libxlalite_core.so")))
    read_memory_room_from, root = core._ZN7xlalite21read_memory_room_fromEPKc, bytes(tmp_path)
    for folder in ("proc/self", "sys/fs/cgroup"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    (tmp_path / "sys/fs/cgroup/memory.max").write_text(str(4096 * MIB))

    def leave(megabytes):
        (tmp_path / "sys/fs/cgroup/memory.current").write_text(str((4096 - megabytes) * MIB))
        read_memory_room_from(root)

    yield leave
    read_memory_room_from(b"/")


def test_packed_weights_yield_to_the_model(leave_free):
    weights, x = tf.Variable(normal(2048, 4096)), normal(16, 2048)
    expected, function = x @ weights, fresh(lambda x: x @ weights, x)

    def calls(count, free):
        leave_free(free)
        with counting(**COMPILE_EVERYTHING) as grown:
            results = [function(x) for _ in range(count)]
        assert_same(results[-1], expected, 1e-3)
        return grown

    grown = calls(4, free=50)  # Each call packs.
    assert (grown.compiled_runs, grown.kept_bytes) == (4, 0)
    assert calls(70, free=1000).kept_bytes >= 32 * MIB
    assert calls(1, free=10).kept_bytes <= -32 * MIB
    grown = calls(2, free=10)  # No call can pack.
    assert (grown.fallback_runs, grown.compiled_runs) == (2, 0)
